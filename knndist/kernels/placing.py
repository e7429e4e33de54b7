"""Rows as the screen sees them: centred, scaled, and in float32."""

import numpy as np
from llvmlite import ir
from numba import types

from knndist.kernels.jit import compiled, compiled_in_any_order
from knndist.kernels.numba_internals import cgutils
from knndist.kernels.vectors import F32, I8, I64, Memory, emitted
from knndist.rows import Array

_AHEAD = 8
"""Rows come in shuffled runs, which the CPU cannot foresee."""


@emitted(types.void)
def _fetch(builder: ir.IRBuilder, row: Memory) -> None:
    line = I64(64 // {I8: 1, F32: 4}.get(row.element, 8))
    with cgutils.for_range_slice(builder, I64(0), row.shape[0], line) as (at, _):
        (row + at).prefetch()


@compiled
def place(rows: Array, chosen: Array, weights: Array, centre: Array, unit: float) -> Array:
    """(weight · row − centre) · unit for the chosen rows, rounded to float32 only at the end."""
    placed = np.empty((len(chosen), len(centre)), np.float32)
    for at, number in enumerate(chosen):
        row, weight, target = rows[number], weights[number], placed[at]
        _fetch(rows[chosen[min(at + _AHEAD, len(chosen) - 1)]])
        for j in range(len(centre)):
            target[j] = (row[j] * weight - centre[j]) * unit
    return placed


@compiled_in_any_order
def squares(placed: Array) -> Array:
    norms = np.empty(len(placed))
    for at in range(len(placed)):
        row, norm = placed[at], 0.0
        for j in range(len(row)):
            norm += np.float64(row[j]) * row[j]
        norms[at] = norm
    return norms
