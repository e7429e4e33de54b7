"""The plots of `compare` and `diagnose`."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from knndist.analysis.results import Comparison, DataContrast, Predictor, ProjectionCost
from knndist.report.canvas import (
    BLUE,
    GREY,
    ORANGE,
    Key,
    Plot,
    chart,
    finish_plot,
    from_zero,
    in_percent,
)
from knndist.report.text import short
from knndist.rows.blocks import Array

_MAX_TICKS = 7


def _values(records: Sequence[object], field: str) -> Array:
    return np.array([getattr(record, field) for record in records], float)


def title_of(name: str, k: int | None = None) -> str:
    return f"k-NN, k = {k}" if name == "knn" else name.capitalize()


def model_errors(comparison: Comparison) -> Plot:
    models = comparison.models
    axes, places = chart("Model", "Error rate (%)"), np.arange(len(models))
    series = [
        (_values(models, "train_errors") / _values(models, "train_scored"), "training", "#a9b3bd")
    ]
    if comparison.test_rows:
        series.append((_values(models, "test_errors") / comparison.test_rows, "test", BLUE))
    width = 0.7 / len(series)
    for at, (rates, _, color) in enumerate(series):
        axes.bar(places - 0.35 + (at + 0.5) * width, rates, 0.92 * width, color=color)
    names = [model.name.replace("knn", "k-NN") for model in models]
    axes.set_xticks(places, names, fontsize=10.5)
    axes.grid(False, axis="x")
    from_zero(axes)
    in_percent(axes.yaxis)
    keys = (Key(f"{name} rows", color, "square") for _, name, color in series)
    return finish_plot(axes, "Errors of each model", *keys)


def curse(measured: DataContrast) -> Plot:
    cube = measured.cube
    axes = _against_dimensions(cube, "Dimensions of the cube", "Nearest ÷ typical distance")
    axes.plot(_values(cube, "dimensions"), _values(cube, "ratio"), "--o", color=GREY)
    keys = [Key("random points in a cube", GREY, "dash")]
    if measured.ratio is not None:
        axes.axhline(measured.ratio, color=BLUE, clip_on=False)
        keys.append(Key("this data", BLUE))
    axes.set_ylim(min(0, measured.ratio or 0), max(1, measured.ratio or 0))
    return finish_plot(axes, "This data beside random points", *keys)


def distance_spreads(measured: DataContrast) -> Plot:
    axes = chart("From a row to", f"Distance ({measured.metric})")
    for place, spread in enumerate((measured.nearest, measured.typical)):
        lowest, low, median, high, highest = spread.quantiles
        axes.vlines(place, lowest, highest, color=BLUE, linewidth=1.5)
        axes.vlines(place, low, high, color="#9cc8e1", linewidth=44)
        axes.plot([place - 0.165, place + 0.165], [median] * 2, color=ORANGE, solid_capstyle="butt")
    axes.set_xticks([0, 1], ["its nearest row", "a random row"])
    axes.set(xlim=(-0.5, 1.5), ylim=(min(0, axes.dataLim.y0), None))
    axes.grid(False, axis="x")
    keys = Key("median", ORANGE), Key("middle half", "#9cc8e1", "square"), Key("middle 90 %", BLUE)
    return finish_plot(axes, "Nearest and typical distances", *keys)


def projection_distortion(measured: ProjectionCost) -> Plot:
    sizes = measured.sizes
    axes = _against_dimensions(sizes, "Columns after projection", "Change in squared distance (%)")
    lines = (
        ("median", "-o", Key("median", BLUE, "circle")),
        ("worst", "-^", Key("worst", ORANGE, "triangle")),
        ("epsilon", "--", Key("Johnson–Lindenstrauss ε", GREY, "dash")),
    )
    for name, look, key in lines:
        axes.plot(_values(sizes, "dimensions"), _values(sizes, name), look, color=key.color)
    from_zero(axes)
    in_percent(axes.yaxis)
    return finish_plot(axes, "Distortion", *(key for *_, key in lines))


def projection_errors(measured: ProjectionCost) -> Plot:
    sizes = measured.sizes
    axes = _against_dimensions(sizes, "Columns after projection", "Error rate (%)")
    axes.plot(_values(sizes, "dimensions"), _values(sizes, "error_rate"), "-o", color=BLUE)
    axes.axhline(measured.error_rate or 0, color=GREY, linestyle="--")
    from_zero(axes)
    in_percent(axes.yaxis)
    keys = Key("projected", BLUE), Key("with every column", GREY, "dash")
    return finish_plot(axes, "Error within the sample", *keys)


def _against_dimensions(table: Sequence[object], x: str, y: str) -> Axes:
    axes, ticks = chart(x, y), _values(table, "dimensions").astype(int).tolist()
    ticks = ticks[:: 1 + (len(ticks) - 1) // _MAX_TICKS]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.minorticks_off()
    return axes


def class_rate(predictor: Predictor) -> Plot:
    name, bins = column_title(predictor.name), predictor.bins
    axes = chart(name, f"Class {short(predictor.class_name, 10)} (%)", 200)
    middles = _values(bins, "mean")
    color = ORANGE if predictor.flagged else BLUE
    axes.plot(middles, _values(bins, "monotone"), "--", color=GREY, linewidth=1.5)
    axes.plot(middles, _values(bins, "rate"), "-o", color=color, clip_on=False, zorder=3)
    from_zero(axes)
    in_percent(axes.yaxis)
    finding = "not monotonic" if predictor.flagged else "no clear turn"
    keys = Key("share of rows", color), Key("best monotonic fit", GREY, "dash")
    return finish_plot(axes, f"{short(name)}: {finding}", *keys)


def column_title(name: str) -> str:
    """Return a title for a column, whose name is only its number if the file has no header."""
    return f"column {name}" if name.isdecimal() else name
