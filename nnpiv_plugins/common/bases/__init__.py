"""Functions that are linear in a basis, with penalties chosen by marginal likelihood."""
