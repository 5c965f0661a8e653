"""Curves proposed by supervised learning, which the moment conditions then weight."""
