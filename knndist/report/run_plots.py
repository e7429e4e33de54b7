"""The plots of a run, from its metrics."""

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
    in_whole_numbers,
    ring,
)
from knndist.rows.blocks import Array

Point = tuple[float, float]

_MOST_MARKERS = 30
_AREA: Facts = {"color": BLUE, "alpha": 0.07, "linewidth": 0}


def error_against_k(metrics: Facts) -> Plot:
    score, name = ("rmse", "RMSE") if "rmse" in metrics else ("error_rate", "Error rate (%)")
    tested, tuned = metrics.get("by_k"), metrics.get("tuning", {}).get("by_k")
    axes, keys = chart("Neighbors, k", name), []
    lines = [
        (tested, "test rows", BLUE, "line"),
        (tuned, "training rows, each left out", GREY, "dash"),
    ]
    if metrics["leave_one_out"]:
        lines = [(tuned or tested, "each row left out", BLUE, "line")]
    for table, label, color, mark in lines:
        if table:
            look = ("-" if mark == "line" else "--") + "o" * (len(table) <= _MOST_MARKERS)
            axes.plot(column(table, "k"), column(table, score), look, color=color, clip_on=False)
            keys.append(Key(label, color, mark))
    ring(axes, metrics["k"], (lines[0][0] or tuned)[metrics["k"] - 1][score])
    in_whole_numbers(axes.xaxis)
    from_zero(axes)
    if score == "error_rate":
        in_percent(axes.yaxis)
    return finished(
        axes, "The error with each k", *keys, Key(f"k = {metrics['k']}", ORANGE, "ring")
    )


def roc(metrics: Facts) -> Plot:
    """The lowest threshold, 0, still passes over rows with no vote; (1, 1) takes them too."""
    axes, points = chart("False-alarm rate (%)", "Detection rate (%)", 300), metrics["by_threshold"]
    false, true = (np.r_[1, column(points, key)] for key in ("false_alarm_rate", "detection_rate"))
    axes.plot(false, true, color=BLUE)
    axes.fill_between(false, true, **_AREA)
    axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1)
    chosen = metrics["false_alarm_rate"], metrics["detection_rate"]
    return _about_corner(axes, "ROC curve", chosen, (0, 1), metrics["threshold"])


def precision_recall(metrics: Facts) -> Plot:
    """In steps, whose area is the average precision."""
    axes = chart("Detection rate, or recall (%)", "Precision (%)", 300)
    points = [point for point in metrics["by_threshold"] if point["tp"] + point["fp"]]
    base = (metrics["tp"] + metrics["fn"]) / metrics["scored"]
    recall = np.r_[1, column(points, "detection_rate"), 0]
    precision = np.pad(np.r_[base, column(points, "precision")], (0, 1), "edge")
    axes.step(recall, precision, where="post", color=BLUE)
    axes.fill_between(recall, precision, step="post", **_AREA)
    axes.plot([0, 1], [base, base], "--", color=GREY, linewidth=1)
    chosen = metrics["detection_rate"], metrics["precision"]
    return _about_corner(axes, "Precision against recall", chosen, (1, 1), metrics["threshold"])


def _about_corner(axes: Axes, title: str, chosen: Point, ideal: Point, threshold: float) -> Plot:
    """A good detector's curve hugs the frame, so then only the corner near `ideal` is shown."""
    gap = np.abs(np.subtract(chosen, ideal)).max()
    reach = next((reach for reach in (0.05, 0.1, 0.2) if 0 < 4 * gap <= reach), 1)
    x, y = np.outer(ideal, [1 - reach] * 2) + reach * np.array([-0.04, 1.04])
    axes.set(xlim=x, ylim=y)
    ring(axes, *chosen)
    in_percent(axes.xaxis, axes.yaxis)
    keys = [Key("k-NN", BLUE), Key(f"threshold {threshold:.4g}", ORANGE, "ring")]
    if reach < 1:
        return finished(axes, f"{title}, zoomed in", *keys)
    return finished(axes, title, *keys, Key("guessing", GREY, "dash"))


def predicted_against_true(points: Sequence[Sequence[float]]) -> Plot:
    axes, values = chart("True value", "Prediction", height=300), np.array(points)
    ends = [values.min(), values.max()]
    axes.plot(*values.T, "o", color=BLUE, alpha=0.45, ms=4, mew=0, rasterized=True)
    axes.plot(ends, ends, "--", color=GREY, linewidth=1)
    keys = Key("a row", BLUE, "circle"), Key("no error", GREY, "dash")
    return finished(axes, "Prediction against the true value", *keys)


def errors(points: Sequence[Sequence[float]]) -> Plot:
    axes, (truth, predicted) = chart("Prediction − true value", "Rows", 300), np.transpose(points)
    misses = predicted - truth
    reach = np.abs(misses).max() or 1
    axes.hist(misses, 25, range=(-reach, reach), color=BLUE, rwidth=0.85)
    in_whole_numbers(axes.yaxis)
    return finished(axes, "The errors")


def distance_against_rank(distances: Array) -> Plot:
    axes, ranks = (
        chart("Neighbor, from the nearest", "Distance"),
        1 + np.arange(distances.shape[1]),
    )
    low, median, high = np.quantile(distances, [0.1, 0.5, 0.9], axis=0)
    width = min(10, 200 / len(ranks))
    axes.vlines(ranks, low, high, color="#c5deed", linewidth=width)
    axes.plot(ranks, median, "-" + "o" * (len(ranks) <= _MOST_MARKERS), color=BLUE)
    axes.set_xlim(0.5, len(ranks) + 0.5)
    in_whole_numbers(axes.xaxis)
    keys = Key("median", BLUE), Key("the middle 80 % of rows", "#c5deed", "square")
    return finished(axes, "How far the neighbors are", *keys)
