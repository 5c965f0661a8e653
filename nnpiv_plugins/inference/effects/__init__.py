"""Studies in one call, which `nnpiv_core.effects` offers."""
