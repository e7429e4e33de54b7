"""The size and style that all plots share, and their conversion to inline SVG."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from knndist.report.text import short
from knndist.rows.blocks import Array

Json = dict[str, Any]
"""An object read from a JSON file, such as metrics.json."""

BLUE, ORANGE, GREEN, GREY, INK = "#0072b2", "#d55e00", "#009e73", "#7b8590", "#1c2733"
"""The first three come from the Okabe–Ito palette, which suits color-blind readers."""

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 340, 58, 14, 16, 42
"""Sizes in points. A phone is about this wide, so it shows the text at its full size."""

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "knndist",
    "text.parse_math": False,
    "font.size": 12,
    "xtick.labelsize": 11,
    "ytick.labelsize": 11,
    "text.color": INK,
    "axes.labelcolor": INK,
    "xtick.labelcolor": "#56616d",
    "ytick.labelcolor": "#56616d",
    "xtick.color": "#b9c0c8",
    "ytick.color": "#b9c0c8",
    "axes.edgecolor": "#b9c0c8",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.limits": (-3, 5),
    "grid.color": "#e9ecef",
    "lines.linewidth": 2,
    "lines.markersize": 4.5,
}


class Key(NamedTuple):
    """One entry of a legend. The page puts it below the plot, in HTML, so that it can wrap."""

    name: str
    color: str
    mark: str = "line"
    """The CSS class that draws its symbol."""


class Plot(NamedTuple):
    title: str
    svg: Markup
    legend: Sequence[Key]


@contextmanager
def drawing() -> Iterator[None]:
    """Ignore the user's matplotlibrc, and missing glyphs, since the browser draws the text."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def chart(x: str, y: str, height: int = 260) -> Axes:
    figure = Figure((_WIDTH / 72, height / 72), dpi=144)
    inner = (_WIDTH - _LEFT - _RIGHT) / _WIDTH, (height - _TOP - _BOTTOM) / height
    axes = figure.add_axes((_LEFT / _WIDTH, _BOTTOM / height, *inner))
    axes.set(xlabel=short(x, 34), ylabel=short(y, 34))
    axes.locator_params(nbins=6, steps=[1, 2, 5, 10])
    return axes


def column(table: Sequence[Json], key: str) -> Array:
    """Return one field of every row. None becomes NaN, which leaves a gap in a line."""
    return np.array([row[key] for row in table], float)


def from_zero(axes: Axes) -> None:
    highest = axes.dataLim.y1
    axes.set_ylim(0, 1.15 * highest if highest > 0 else 0.01)


def in_percent(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}"))


def in_whole_numbers(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def ring(axes: Axes, x: float | None, y: float | None) -> None:
    """Draw a ring around the setting that the run used."""
    look: dict[str, Any] = {"color": ORANGE, "mfc": "none", "mew": 2, "ms": 11}
    axes.plot(*np.array([x, y], float), "o", clip_on=False, zorder=5, **look)


def finish_plot(axes: Axes, title: str, *keys: Key) -> Plot:
    """Return the plot as inline SVG, without the group ids that would repeat within a page."""
    file = io.StringIO()
    axes.figure.savefig(  # type: ignore[union-attr]
        file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    box, body = re.findall(r'<svg [^>]*viewBox="([^"]*)"[^>]*>(.*)', file.getvalue(), re.DOTALL)[0]
    body = re.sub(r'(?<=<g) id="[^"]*"|(?<=>)\n *', "", body)
    opening = Markup('<svg viewBox="{}" role="img" aria-label="{}">').format(box, short(title, 200))
    return Plot(title, opening + Markup(body), keys)  # Matplotlib has escaped the text.
