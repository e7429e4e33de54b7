"""Centers and scales rows into float32, which is the form that the filters start from."""

import numpy as np
from llvmlite import ir
from numba import types

from knndist.kernels.jit import compiled, compiled_in_any_order
from knndist.kernels.numba_internals import cgutils
from knndist.kernels.vectors import F32, I8, I64, ArrayPointer, ir_function
from knndist.rows.blocks import Array

_AHEAD = 12
"""How many rows ahead to prefetch. The CPU cannot predict the order in which rows are chosen."""


@ir_function(types.void)
def _prefetch_row(builder: ir.IRBuilder, row: ArrayPointer) -> None:
    line = I64(64 // {I8: 1, F32: 4}.get(row.element, 8))
    with cgutils.for_range_slice(builder, I64(0), row.shape[0], line) as (at, _):
        (row + at).prefetch()
    (row + builder.sub(row.shape[0], I64(1))).prefetch()


@compiled
def center_and_scale(
    rows: Array, chosen: Array, weights: Array, center: Array, scale: float
) -> Array:
    """Return (weight · row − center) · scale for the chosen rows, rounded to float32 at the end."""
    scaled = np.empty((len(chosen), len(center)), np.float32)
    for at, number in enumerate(chosen):
        row, weight, target = rows[number], weights[number], scaled[at]
        upcoming = chosen[min(at + _AHEAD, len(chosen) - 1)]
        _prefetch_row(rows[upcoming])
        _prefetch_row(weights[upcoming : upcoming + 1])
        for j in range(len(center)):
            target[j] = (row[j] * weight - center[j]) * scale
    return scaled


@compiled_in_any_order
def squared_norms(scaled: Array) -> Array:
    """Return the squared length of each row, summed in float64."""
    norms = np.empty(len(scaled))
    for at in range(len(scaled)):
        row, norm = scaled[at], 0.0
        for j in range(len(row)):
            norm += np.float64(row[j]) * row[j]
        norms[at] = norm
    return norms
