"""The plots of a run, from its metrics."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from knndist.report.canvas import (
    BLUE,
    GREY,
    ORANGE,
    Json,
    Key,
    Plot,
    chart,
    column,
    finish_plot,
    from_zero,
    in_percent,
    in_whole_numbers,
    ring,
)
from knndist.rows.blocks import Array

Point = tuple[float, float]

_MAX_MARKERS = 30
_AREA: Json = {"color": BLUE, "alpha": 0.07, "linewidth": 0}


def _marker(points: int) -> str:
    return "o" if points <= _MAX_MARKERS else ""


def error_against_k(metrics: Json) -> Plot:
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
            look = ("-" if mark == "line" else "--") + _marker(len(table))
            axes.plot(column(table, "k"), column(table, score), look, color=color, clip_on=False)
            keys.append(Key(label, color, mark))
    ring(axes, metrics["k"], (lines[0][0] or tuned)[metrics["k"] - 1][score])
    in_whole_numbers(axes.xaxis)
    from_zero(axes)
    if score == "error_rate":
        in_percent(axes.yaxis)
    return finish_plot(
        axes, "The error with each k", *keys, Key(f"k = {metrics['k']}", ORANGE, "ring")
    )


def roc(metrics: Json) -> Plot:
    """Plot the ROC curve. The point (1, 1) is added, since no threshold flags a share of 0."""
    axes, points = chart("False-alarm rate (%)", "Detection rate (%)", 300), metrics["by_threshold"]
    false, true = (np.r_[1, column(points, key)] for key in ("false_alarm_rate", "detection_rate"))
    axes.plot(false, true, color=BLUE)
    axes.fill_between(false, true, **_AREA)
    axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1)
    chosen = metrics["false_alarm_rate"], metrics["detection_rate"]
    return _zoomed(axes, "ROC curve", chosen, (0, 1), metrics["threshold"])


def precision_recall(metrics: Json) -> Plot:
    """Plot the curve in steps, so that its area is the average precision."""
    axes = chart("Detection rate, or recall (%)", "Precision (%)", 300)
    points = [point for point in metrics["by_threshold"] if point["tp"] + point["fp"]]
    base = (metrics["tp"] + metrics["fn"]) / metrics["scored"]
    recall = np.r_[1, column(points, "detection_rate"), 0]
    precision = np.pad(np.r_[base, column(points, "precision")], (0, 1), "edge")
    axes.step(recall, precision, where="post", color=BLUE)
    axes.fill_between(recall, precision, step="post", **_AREA)
    axes.plot([0, 1], [base, base], "--", color=GREY, linewidth=1)
    chosen = metrics["detection_rate"], metrics["precision"]
    return _zoomed(axes, "Precision against recall", chosen, (1, 1), metrics["threshold"])


def _zoomed(axes: Axes, title: str, chosen: Point, ideal: Point, threshold: float) -> Plot:
    """Finish the plot, zooming in on the `ideal` corner if the chosen point is close to it."""
    gap = np.abs(np.subtract(chosen, ideal)).max()
    extent = next((extent for extent in (0.05, 0.1, 0.2) if 0 < 4 * gap <= extent), 1)
    x, y = np.outer(ideal, [1 - extent] * 2) + extent * np.array([-0.04, 1.04])
    axes.set(xlim=x, ylim=y)
    ring(axes, *chosen)
    in_percent(axes.xaxis, axes.yaxis)
    keys = [Key("k-NN", BLUE), Key(f"threshold {threshold:.4g}", ORANGE, "ring")]
    if extent < 1:
        return finish_plot(axes, f"{title}, zoomed in", *keys)
    return finish_plot(axes, title, *keys, Key("guessing", GREY, "dash"))


def predicted_against_true(points: Sequence[Sequence[float]]) -> Plot:
    axes, values = chart("True value", "Prediction", height=300), np.array(points)
    ends = [values.min(), values.max()]
    axes.plot(*values.T, "o", color=BLUE, alpha=0.45, ms=4, mew=0, rasterized=True)
    axes.plot(ends, ends, "--", color=GREY, linewidth=1)
    keys = Key("a row", BLUE, "circle"), Key("no error", GREY, "dash")
    return finish_plot(axes, "Prediction against the true value", *keys)


def errors(points: Sequence[Sequence[float]]) -> Plot:
    axes, (truth, predicted) = chart("Prediction − true value", "Rows", 300), np.transpose(points)
    misses = predicted - truth
    extent = np.abs(misses).max() or 1
    axes.hist(misses, 25, range=(-extent, extent), color=BLUE, rwidth=0.85)
    in_whole_numbers(axes.yaxis)
    return finish_plot(axes, "The errors")


def distance_against_rank(distances: Array) -> Plot:
    axes = chart("Neighbor, from the nearest", "Distance")
    ranks = 1 + np.arange(distances.shape[1])
    low, median, high = np.quantile(distances, [0.1, 0.5, 0.9], axis=0)
    width = min(10, 200 / len(ranks))
    axes.vlines(ranks, low, high, color="#c5deed", linewidth=width)
    axes.plot(ranks, median, "-" + _marker(len(ranks)), color=BLUE)
    axes.set_xlim(0.5, len(ranks) + 0.5)
    in_whole_numbers(axes.xaxis)
    keys = Key("median", BLUE), Key("the middle 80 % of rows", "#c5deed", "square")
    return finish_plot(axes, "How far the neighbors are", *keys)
