"""Removing the units and the centre from a problem, and restoring them in the fit."""
