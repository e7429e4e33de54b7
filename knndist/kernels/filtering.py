"""Rules out pairs by one linear test, whatever the metric and the kernel.

    FACTOR_q · SCALE_x · dot + BASE_x + SLOPE_q · ERROR_x  >  LIMIT_q

bounds.py computes the row terms and the query coefficients, so that this holds only for pairs that
are provably too far apart. A pair for which either side is NaN is never ruled out.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from knndist.kernels.dots import GROUP, PANEL
from knndist.kernels.jit import compiled
from knndist.kernels.numba_internals import trailing_zeros
from knndist.kernels.vectors import (
    F32,
    I64,
    WIDE,
    ArrayPointer,
    Value,
    concatenate,
    ir_function,
    multiply_add,
)
from knndist.rows.blocks import Array

SCALE, BASE, ERROR = range(3)
"""A training row's terms. A deferred pair stores them, with SCALE times its dot product."""

FACTOR, SLOPE, LIMIT, LIKELY_LIMIT = range(4)
"""A query's coefficients. LIKELY_LIMIT is the limit without any error; it only orders the work."""


class Hits(NamedTuple):
    """For each query and panel with a candidate: a bit mask, the position, and the products."""

    candidates: Any
    positions: Any
    products: Any
    """None if they are not wanted."""


def scaled_products(
    builder: ir.IRBuilder, dots: ArrayPointer, row_terms: ArrayPointer, lane: int
) -> Value:
    """Return SCALE_x · dot for one query and the WIDE rows from `lane` on."""
    product = (dots + lane).load(WIDE)
    if dots.element != F32:
        product = builder.sitofp(product, ir.VectorType(F32, WIDE))
    return builder.fmul(product, (row_terms[SCALE] + lane).load(WIDE))


@ir_function(types.int64)
def test_tile(
    builder: ir.IRBuilder,
    operands: Any,
    group: Value,
    panel: Value,
    coefficients: ArrayPointer,
    row_terms: ArrayPointer,
    hits: Hits,
    count: Value,
) -> Value:
    """Append a tile's hits to the `count` hits so far, and return the new count.

    A miss is written too, and later overwritten, which avoids a branch.
    """
    dots, first = operands.dots(builder, group, panel), builder.mul(panel, I64(PANEL))
    row_terms, coefficients = row_terms + first, coefficients.ending_in(4)
    for query in range(GROUP):
        factor, slope, limit = (
            (coefficients[query] + at).broadcast(WIDE) for at in (FACTOR, SLOPE, LIMIT)
        )
        flags = []
        for lane in range(0, PANEL, WIDE):
            product = scaled_products(builder, dots[query], row_terms, lane)
            base, error = ((row_terms[term] + lane).load(WIDE) for term in (BASE, ERROR))
            base = multiply_add(builder, error, slope, base)
            margin = multiply_add(builder, product, factor, base)
            flags.append(builder.fcmp_unordered("<=", margin, limit))
            if isinstance(hits.products, ArrayPointer):
                (hits.products.ending_in(PANEL)[count] + lane).store(product)
        kept = builder.bitcast(concatenate(builder, flags), I64)
        hits.candidates[count].store(kept)
        hits.positions[count].store(builder.add(first, I64(query)))
        count = builder.add(count, builder.zext(builder.icmp_unsigned("!=", kept, I64(0)), I64))
    return count


@compiled
def filter_candidates(
    operands: Any,
    first_query: int,
    group: int,
    coefficients: Array,
    row_terms: Array,
    rows: Array,
    pairs: Array,
    deferred: Array,
    ends: Array,
) -> int:
    """Filter `rows` for the queries from `group` on, and return the group at which it stopped.

    Candidates go into `pairs`, which fills from both `ends`; the loop stops before they could meet.
    Likely neighbors go to the back. Pairs that pass only because of the quantization error are
    deferred in front, since a smaller radius will rule out most of them by the end of the block.
    """
    panels, (front, back) = row_terms.shape[1] // PANEL, ends
    capacity = GROUP * panels
    spare = np.empty((capacity + 1) * PANEL, np.float32)
    aligned = spare[-spare.ctypes.data % 64 // 4 :][: capacity * PANEL].reshape(capacity, PANEL)
    hits = Hits(np.empty(capacity, np.uint64), np.empty(capacity, np.int64), aligned)
    while group * GROUP < len(coefficients) and back - front >= GROUP * len(rows):
        group_coefficients, count = coefficients[group * GROUP : (group + 1) * GROUP], 0
        for panel in range(panels):
            count = test_tile(operands, group, panel, group_coefficients, row_terms, hits, count)
        for hit in range(count):
            bits, member = hits.candidates[hit], hits.positions[hit] & (PANEL - 1)
            while bits:
                lane = np.int64(trailing_zeros(bits))
                bits &= bits - np.uint64(1)
                row, product = hits.positions[hit] - member + lane, hits.products[hit, lane]
                if row >= len(rows) or member >= len(group_coefficients):
                    break
                estimate = product * group_coefficients[member, FACTOR] + row_terms[BASE, row]
                is_deferred = estimate > group_coefficients[member, LIKELY_LIMIT]
                slot = front if is_deferred else back - 1
                pairs[0, slot], pairs[1, slot] = first_query + group * GROUP + member, rows[row]
                deferred[front, SCALE], deferred[front, BASE] = product, row_terms[BASE, row]
                deferred[front, ERROR] = row_terms[ERROR, row]
                front += is_deferred
                back -= not is_deferred
        group += 1
    ends[0], ends[1] = front, back
    return group


@compiled
def refilter_deferred(pairs: Array, deferred: Array, count: int, coefficients: Array) -> int:
    """Keep the deferred pairs that pass with new coefficients, and return how many they are."""
    kept = 0
    for at in range(count):
        query = pairs[0, at]
        product, base, error = deferred[at, SCALE], deferred[at, BASE], deferred[at, ERROR]
        pairs[0, kept], pairs[1, kept] = query, pairs[1, at]
        deferred[kept, SCALE], deferred[kept, BASE], deferred[kept, ERROR] = product, base, error
        margin = product * coefficients[query, FACTOR] + (error * coefficients[query, SLOPE] + base)
        kept += not margin > coefficients[query, LIMIT]
    return kept
