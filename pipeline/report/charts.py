"""Charts as SVG. They hold no text of the user's: names go in HTML legends, where a browser has the fonts for them."""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from .pages import data_url

# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
OTHER_COLOUR, INK = "#a8b0ba", "#1c2430"
STYLE: dict[Any, Any] = {
    "svg.hashsalt": "noisemill",  # Ids would be random.
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": OTHER_COLOUR,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.formatter.useoffset": False,
    "grid.color": "#e8ebef",
    **dict.fromkeys(("axes.labelcolor", "xtick.color", "ytick.color"), "#566170"),
}
RECIPE_LINE: dict[str, Any] = {"color": INK, "linestyle": (0, (4, 2)), "linewidth": 1.2}

Series = Sequence[tuple[str, np.ndarray]]  # Each one's colour and values.


@contextmanager
def plain_style() -> Iterator[None]:
    """Shuts out the user's matplotlibrc, which could change the bytes or ask for LaTeX."""
    with matplotlib.style.context(["default", STYLE]):
        yield


def colour_of(position: int) -> str:
    return COLOURS[position] if position < len(COLOURS) else OTHER_COLOUR


def stacked_histogram(
    series: Series, edges: np.ndarray, x_label: str, expected: np.ndarray | None = None, limits: Sequence[float] = ()
) -> Markup:
    """With what the recipe asks as dashed lines: the `expected` count in each bin, or `limits`."""

    def draw(axes: Axes) -> None:
        below = np.zeros(len(edges) - 1)
        for colour, values in series:
            above = below + np.histogram(values, edges)[0]
            axes.stairs(above, edges, baseline=below, fill=True, color=colour, linewidth=0)
            below = above
        if expected is not None:
            axes.stairs(expected, edges, **RECIPE_LINE)
        for limit in limits:
            axes.axvline(limit, **RECIPE_LINE)
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], integer=True))
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))

    return _chart(draw, x_label, "Samples")


def counted_histogram(
    counts: Sequence[int], edges: Sequence[float], limit: float, takes_below: bool, x_label: str
) -> Markup:
    """With the side of the limit that is left out shaded."""

    def draw(axes: Axes) -> None:
        axes.axvspan(edges[0] if takes_below else edges[-1], limit, color=COLOURS[5], alpha=0.12, linewidth=0)
        axes.stairs(counts, edges, fill=True, color=COLOURS[0], linewidth=0)
        axes.axvline(limit, **RECIPE_LINE)
        axes.set_yscale("symlog", linthresh=1, linscale=0.3)  # The few that matter would not show beside the rest.
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))

    return _chart(draw, x_label, "Segments")


def overlaid_histogram(counts_by_colour: Mapping[str, Sequence[int]], edges: Sequence[float], x_label: str) -> Markup:
    def draw(axes: Axes) -> None:
        for colour, counts in counts_by_colour.items():
            shares = 100 * np.array(counts) / sum(counts)
            axes.stairs(shares, edges, fill=True, facecolor=(colour, 0.45), edgecolor=colour, linewidth=1.2)

    return _chart(draw, x_label, "Pairs (%)")


def ranked_uses(series: Series) -> Markup:
    """Each series of counts from largest to smallest, over its mean."""

    def draw(axes: Axes) -> None:
        for colour, counts in series:
            steps = min(len(counts), 200)
            ranked = np.sort(counts)[::-1][np.linspace(0, len(counts) - 1, steps).round().astype(int)]
            axes.stairs(ranked / counts.mean(), np.linspace(0, 100, steps + 1), baseline=None, color=colour, lw=1.8)
        axes.axhline(1, **RECIPE_LINE)

    return _chart(draw, "Noises, from most to least used (%)", "Uses over an even share")


def _chart(draw: Callable[[Axes], None], x_label: str, y_label: str) -> Markup:
    with plain_style():
        figure = Figure(figsize=(4.6, 2.5))
        axes = figure.add_axes((0.13, 0.19, 0.83, 0.77))  # A layout engine would draw everything twice.
        axes.locator_params(axis="x", nbins=6)
        axes.locator_params(axis="y", nbins=4)
        draw(axes)
        axes.set(xlabel=x_label, ylabel=y_label, ylim=(0, None))
        figure.savefig(
            file := io.BytesIO(), format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    return data_url("image/svg+xml", file.getvalue())
