"""Rules out pairs by one linear test, whatever the metric and the kernel.

    FACTOR_q · SCALE_x · dot + BASE_x + SLOPE_q · ERROR_x  >  LIMIT_q

methods/neighbours/bounds.py fills in the terms, so that this holds only for pairs that are provably
too far apart. NaN is never ruled out.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros

from knndist.kernels.dots import GROUP, PANEL
from knndist.kernels.jit import compiled
from knndist.kernels.vectors import F32, I64, Memory, Value, emitted, multiply_add
from knndist.rows import Array

SCALE, BASE, ERROR = range(3)
"""A training row's terms. A parked pair keeps them, with SCALE times its dot product."""

FACTOR, SLOPE, LIMIT, LIKELY = range(4)
"""A query's terms. LIKELY is the limit if the error were nil; it only orders the work."""


@emitted(types.boolean)
def _test_tile(
    builder: ir.IRBuilder,
    operands: Any,
    group: Value,
    panel: Value,
    aims: Memory,
    terms: Memory,
    products: Memory,
    survivors: Memory,
) -> Value:
    """True if any pair survives. Sets a bit for each, and stores the products of its query."""
    dots, terms = operands.dots(builder, group, panel), terms + builder.mul(panel, I64(PANEL))
    any_kept = cgutils.alloca_once_value(builder, I64(0))
    with cgutils.for_range(builder, aims.shape[0]) as loop:
        query = loop.index
        product = dots[query].load(PANEL)
        if dots.element != F32:
            product = builder.sitofp(product, ir.VectorType(F32, PANEL))
        scale, base, error = (terms[term].load(PANEL) for term in (SCALE, BASE, ERROR))
        factor, slope, limit = (
            (aims[query] + at).broadcast(PANEL) for at in (FACTOR, SLOPE, LIMIT)
        )
        product = builder.fmul(product, scale)
        margin = multiply_add(builder, product, factor, multiply_add(builder, error, slope, base))
        kept = builder.bitcast(builder.fcmp_unordered("<=", margin, limit), I64)
        survivors[query].store(kept)
        with builder.if_then(builder.icmp_unsigned("!=", kept, I64(0)), likely=False):
            products[query].store(product)
            builder.store(kept, any_kept)
    return builder.icmp_unsigned("!=", builder.load(any_kept), I64(0))


@compiled
def sift(
    operands: Any,
    first_query: int,
    group: int,
    aims: Array,
    terms: Array,
    rows: Array,
    pairs: Array,
    parked: Array,
    ends: Array,
) -> int:
    """Screen the queries of `operands` against `rows`, from `group` on; return where it stopped.

    Survivors go into `pairs`, which fills from both `ends` and is never overrun. The likely ones go
    to the back. Those that only the error lets through are parked in front, as most will be out by
    the time that the block is done.
    """
    products, survivors = np.empty((GROUP, PANEL), np.float32), np.zeros(GROUP, np.uint64)
    front, back = ends
    while group * GROUP < len(aims) and back - front >= GROUP * len(rows):
        members = aims[group * GROUP : (group + 1) * GROUP]
        for panel in range(terms.shape[1] // PANEL):
            if not _test_tile(operands, group, panel, members, terms, products, survivors):
                continue
            for member in range(len(members)):
                bits = survivors[member]
                while bits:
                    lane = np.int64(trailing_zeros(bits))
                    bits &= bits - np.uint64(1)
                    row, product = panel * PANEL + lane, products[member, lane]
                    if row >= len(rows):
                        break
                    guess = product * members[member, FACTOR] + terms[BASE, row]
                    doubtful = guess > members[member, LIKELY]
                    slot = front if doubtful else back - 1
                    pairs[0, slot], pairs[1, slot] = first_query + group * GROUP + member, rows[row]
                    parked[front, SCALE], parked[front, BASE] = product, terms[BASE, row]
                    parked[front, ERROR] = terms[ERROR, row]
                    front += doubtful
                    back -= not doubtful
        group += 1
    ends[0], ends[1] = front, back
    return group


@compiled
def sift_again(pairs: Array, parked: Array, count: int, aims: Array) -> int:
    """Close up the parked pairs that survive tighter aims, and return how many they are."""
    kept = 0
    for at in range(count):
        query = pairs[0, at]
        product, base, error = parked[at, SCALE], parked[at, BASE], parked[at, ERROR]
        pairs[0, kept], pairs[1, kept] = query, pairs[1, at]
        parked[kept, SCALE], parked[kept, BASE], parked[kept, ERROR] = product, base, error
        margin = product * aims[query, FACTOR] + (error * aims[query, SLOPE] + base)
        kept += not margin > aims[query, LIMIT]
    return kept
