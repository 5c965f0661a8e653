"""Backends, estimators and exports by name, found through the `nnpiv` entry-point group."""
