"""The curse of dimensionality: the nearest row comes to be hardly nearer than any other."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from knndist.rows.blocks import Array

CUBE_DIMENSIONS = (2, 5, 10, 20, 50, 100, 1000)
QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


def contrast(nearest: Array, typical: Array) -> dict[str, Any]:
    """From each row's distance to its nearest, and the distances between rows taken at random."""
    near, far = _spread(nearest), _spread(typical)
    ratio = near["mean"] / far["mean"] if far["mean"] else None
    return {"nearest": near, "typical": far, "ratio": ratio}


def _spread(distances: Array) -> dict[str, Any]:
    """An infinite distance stands for a row that has no neighbor outside its group."""
    found = distances[np.isfinite(distances)]
    found = found if found.size else np.zeros(1)
    return {"mean": float(found.mean()), "quantiles": np.quantile(found, QUANTILES).tolist()}


def like_cube(ratio: float, cube_ratios: Sequence[float]) -> float:
    """The dimension of the unit cube that has this ratio, within those that were tried."""
    rising = np.maximum.accumulate(cube_ratios)
    return float(np.exp(np.interp(ratio, rising, np.log(CUBE_DIMENSIONS))).round(1))
