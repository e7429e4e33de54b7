"""Checks candidates on full-width bytes, which costs a fraction of scoring them in float64."""

import math
from typing import NamedTuple, Self

import numpy as np

from knndist.kernels import centering, sums
from knndist.kernels.quantization import GRID_STEP, quantize_uniformly
from knndist.metrics.bounds import rounding_slack
from knndist.metrics.exact import pair_sums
from knndist.metrics.points import CenterAndScale, Pairs, Points
from knndist.rows.blocks import Array, spans

_SLAB_VALUES = 1 << 17


class ByteRows(NamedTuple):
    """Points rounded to one grid, with a bound on how far that moved each."""

    codes: Array
    errors: Array

    @classmethod
    def of(cls, points: Points, transform: CenterAndScale) -> Self:
        count, width = points.rows.shape
        codes, errors = np.empty((count, width), np.uint8), np.empty(count)
        for slab in spans(count, max(1, _SLAB_VALUES // width)):
            chosen = np.arange(slab.start, slab.stop)
            rows = centering.center_and_scale(points.rows, chosen, points.weights, *transform)
            codes[slab], (_, errors[slab]) = quantize_uniformly(rows)
        # The grid ends at ±1, so the slack also covers the earlier rounding to float32.
        return cls(codes, errors + rounding_slack(width) * math.sqrt(width))


def recheck(queries: ByteRows, rows: ByteRows, pairs: Pairs, scaled_radii: Array) -> Pairs:
    """Return the pairs that the triangle inequality cannot put beyond their own radius."""
    distances = GRID_STEP * pair_sums(sums.EUCLIDEAN, queries.codes, rows.codes, pairs)
    errors = queries.errors.take(pairs[0]) + rows.errors.take(pairs[1])
    return pairs.compress(distances - errors <= scaled_radii, axis=1)
