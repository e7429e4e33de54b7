"""Assigns rows to their nearest centers, and bounds the distance from a query to each cell.

Both loops start from `products`, which holds −2 z·c for each row z and center c. Adding ‖c‖² gives
the score h(z, c) = ‖z − c‖² − ‖z‖².
docs/explanation/methods.md derives the bound and its allowance.
"""

import numpy as np
from llvmlite import ir
from numba import types

from knndist.kernels.jit import compiled, inlined
from knndist.kernels.quantization import MAX_SQUARED_NORM
from knndist.kernels.vectors import I32, Value, ir_function
from knndist.rows.blocks import Array

MOST_CELLS = 1 << 13
"""A cell's number must fit in the low bits of a float32, and leave enough bits to compare."""


@ir_function(types.int32)
def _bits_of(builder: ir.IRBuilder, value: Value) -> Value:
    return builder.bitcast(value, I32)


@inlined
def _nearest_center(products: Array, center_norms: Array, norm: np.float32) -> int:
    """Return a center that is nearest to within 0.1 %. The bounds hold for any choice.

    With the center's number in the low bits of its distance, one vectorized minimum finds both.
    """
    least = np.int32(2**31 - 1)
    for center in range(len(center_norms)):
        bits = _bits_of(abs(products[center] + center_norms[center] + norm))
        least = min(least, np.int32(bits & -MOST_CELLS | center))
    return int(least & (MOST_CELLS - 1))


@compiled
def assign(
    products: Array, center_norms: Array, norms: Array, slack: float, cells: Array, margins: Array
) -> None:
    """Write each row's cell, and lower that cell's `margins` to what the row allows."""
    for row in range(len(products)):
        scores = products[row]
        cell = cells[row] = _nearest_center(scores, center_norms, np.float32(norms[row]))
        least = margins[cell]
        if norms[row] < MAX_SQUARED_NORM:
            own = scores[cell] + center_norms[cell] + np.float32(2 * slack * norms[row])
            for center in range(len(least)):
                least[center] = min(least[center], scores[center] + center_norms[center] - own)
        else:
            for center in range(len(least)):
                least[center] = -np.inf


@compiled
def bound_cells(
    products: Array,
    center_norms: Array,
    norms: Array,
    slack: float,
    offsets: Array,
    factors: Array,
    cells: Array,
) -> None:
    """Write each query's cell, and replace its products by a lower bound for each cell."""
    for query in range(len(products)):
        scores = products[query]
        home = cells[query] = _nearest_center(scores, center_norms, np.float32(norms[query]))
        if norms[query] < MAX_SQUARED_NORM:
            own = scores[home] + center_norms[home] + np.float32(2 * slack * norms[query])
            offset, factor = offsets[home], factors[home]
            for cell in range(len(scores)):
                excess = scores[cell] + center_norms[cell] - own + offset[cell]
                scores[cell] = max(excess * factor[cell], np.float32(0))
        else:
            for cell in range(len(scores)):
                scores[cell] = 0
