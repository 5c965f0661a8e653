"""Resolving oracle parameters, and validating what the oracles return."""
