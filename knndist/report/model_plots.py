"""The plots of `compare` and `diagnose`."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from knndist.report.canvas import (
    BLUE,
    GREY,
    ORANGE,
    Facts,
    Key,
    Plot,
    chart,
    column,
    finished,
    from_zero,
    in_percent,
)
from knndist.report.text import short

_MOST_TICKS = 7


def title_of(model: Facts) -> str:
    name: str = model["name"]
    return f"k-NN, k = {model['k']}" if name == "knn" else name.capitalize()


def model_errors(comparison: Facts) -> Plot:
    models = comparison["models"]
    axes, places = chart("Model", "Error rate (%)"), np.arange(len(models))
    series = [
        (column(models, "train_errors") / column(models, "train_scored"), "training", "#a9b3bd")
    ]
    if comparison["test_rows"]:
        series.append((column(models, "test_errors") / comparison["test_rows"], "test", BLUE))
    width = 0.7 / len(series)
    for at, (rates, _, color) in enumerate(series):
        axes.bar(places - 0.35 + (at + 0.5) * width, rates, 0.92 * width, color=color)
    names = [model["name"].replace("knn", "k-NN") for model in models]
    axes.set_xticks(places, names, fontsize=10.5)
    axes.grid(False, axis="x")
    from_zero(axes)
    in_percent(axes.yaxis)
    keys = (Key(f"{name} rows", color, "square") for _, name, color in series)
    return finished(axes, "Errors of each model", *keys)


def curse(facts: Facts) -> Plot:
    cube = facts["cube"]
    axes = _against_dimensions(cube, "Dimensions of the cube", "Nearest ÷ typical distance")
    axes.plot(column(cube, "dimensions"), column(cube, "ratio"), "--o", color=GREY)
    keys = [Key("random points in a cube", GREY, "dash")]
    if facts["ratio"] is not None:
        axes.axhline(facts["ratio"], color=BLUE, clip_on=False)
        keys.append(Key("this data", BLUE))
    axes.set_ylim(min(0, facts["ratio"] or 0), max(1, facts["ratio"] or 0))
    return finished(axes, "This data beside random points", *keys)


def distance_spreads(facts: Facts) -> Plot:
    axes = chart("From a row to", f"Distance ({facts['metric']})")
    for place, key in enumerate(("nearest", "typical")):
        lowest, low, median, high, highest = facts[key]["quantiles"]
        axes.vlines(place, lowest, highest, color=BLUE, linewidth=1.5)
        axes.vlines(place, low, high, color="#9cc8e1", linewidth=44)
        axes.plot([place - 0.165, place + 0.165], [median] * 2, color=ORANGE, solid_capstyle="butt")
    axes.set_xticks([0, 1], ["its nearest row", "a random row"])
    axes.set(xlim=(-0.5, 1.5), ylim=(min(0, axes.dataLim.y0), None))
    axes.grid(False, axis="x")
    keys = Key("median", ORANGE), Key("middle half", "#9cc8e1", "square"), Key("middle 90 %", BLUE)
    return finished(axes, "Nearest and typical distances", *keys)


def projection_distortion(facts: Facts) -> Plot:
    sizes = facts["sizes"]
    axes = _against_dimensions(sizes, "Columns after projection", "Change in squared distance (%)")
    lines = (
        ("median", "-o", Key("median", BLUE, "circle")),
        ("worst", "-^", Key("worst", ORANGE, "triangle")),
        ("epsilon", "--", Key("Johnson–Lindenstrauss ε", GREY, "dash")),
    )
    for name, look, key in lines:
        axes.plot(column(sizes, "dimensions"), column(sizes, name), look, color=key.color)
    from_zero(axes)
    in_percent(axes.yaxis)
    return finished(axes, "Distortion", *(key for *_, key in lines))


def projection_errors(facts: Facts) -> Plot:
    sizes = facts["sizes"]
    axes = _against_dimensions(sizes, "Columns after projection", "Error rate (%)")
    axes.plot(column(sizes, "dimensions"), column(sizes, "error_rate"), "-o", color=BLUE)
    axes.axhline(facts["error_rate"], color=GREY, linestyle="--")
    from_zero(axes)
    in_percent(axes.yaxis)
    keys = Key("projected", BLUE), Key("with every column", GREY, "dash")
    return finished(axes, "Error within the sample", *keys)


def _against_dimensions(table: Sequence[Facts], x: str, y: str) -> Axes:
    axes, ticks = chart(x, y), [row["dimensions"] for row in table]
    ticks = ticks[:: 1 + (len(ticks) - 1) // _MOST_TICKS]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.minorticks_off()
    return axes


def class_rate(predictor: Facts) -> Plot:
    name, bins = column_title(predictor["name"]), predictor["bins"]
    axes, middles = (
        chart(name, f"Class {short(predictor['class'], 10)} (%)", 200),
        column(bins, "mean"),
    )
    color = ORANGE if predictor["flagged"] else BLUE
    axes.plot(middles, column(bins, "monotone"), "--", color=GREY, linewidth=1.5)
    axes.plot(middles, column(bins, "rate"), "-o", color=color, clip_on=False, zorder=3)
    from_zero(axes)
    in_percent(axes.yaxis)
    finding = "not monotonic" if predictor["flagged"] else "no clear turn"
    keys = Key("share of rows", color), Key("best monotonic fit", GREY, "dash")
    return finished(axes, f"{short(name)}: {finding}", *keys)


def column_title(name: str) -> str:
    """Columns without a header are named by their place."""
    return f"column {name}" if name.isdecimal() else name
