"""Plot styles and axes. matplotlib is an extra, so it is imported on first use."""

from typing import Any

from nnpiv_core.plugin import MissingLibraryError

# The Okabe-Ito palette, which is colour-blind safe.
COLORS = "#0072B2", "#E69F00", "#CC79A7", "#009E73", "#D55E00", "#56B4E9"

PLAIN_TEXT = {"parse_math": False, "usetex": False}
"""Keywords that disable mathtext and TeX parsing of user-supplied text."""


def get_axes(ax: Any = None) -> Any:
    """`ax`, or the axes of a new figure."""
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise MissingLibraryError(
            'Plots need matplotlib, which is not installed. Run: pip install "nnpiv-core[plot]"'
        ) from error
    _, ax = pyplot.subplots(layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax
