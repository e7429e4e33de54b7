"""Rules out pairs by one linear test, whatever the metric and the kernel.

    FACTOR_q · SCALE_x · dot + BASE_x + SLOPE_q · ERROR_x  >  LIMIT_q

methods/neighbours/bounds.py fills in the terms, so that this holds only for pairs that are provably
too far apart. NaN is never ruled out.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from knndist.kernels.dots import GROUP, PANEL
from knndist.kernels.jit import compiled
from knndist.kernels.numba_internals import trailing_zeros
from knndist.kernels.vectors import F32, I64, WIDE, Memory, Value, emitted, joined, multiply_add
from knndist.rows import Array

SCALE, BASE, ERROR = range(3)
"""A training row's terms. A parked pair keeps them, with SCALE times its dot product."""

FACTOR, SLOPE, LIMIT, LIKELY = range(4)
"""A query's terms. LIKELY is the limit if the error were nil; it only orders the work."""


class _Hits(NamedTuple):
    """Of each query and panel with a survivor: the products, a bit a survivor, and the place."""

    products: Any
    survivors: Any
    places: Any


@emitted(types.int64)
def _test_tile(
    builder: ir.IRBuilder,
    operands: Any,
    group: Value,
    panel: Value,
    aims: Memory,
    terms: Memory,
    hits: _Hits,
    count: Value,
) -> Value:
    """Add to the `count` hits so far. A miss is written too, and then overwritten: no branch."""
    dots, terms = operands.dots(builder, group, panel), terms + builder.mul(panel, I64(PANEL))
    for query in range(GROUP):
        factor, slope, limit = (
            (aims.ending_in(4)[query] + at).broadcast(WIDE) for at in (FACTOR, SLOPE, LIMIT)
        )
        verdicts = []
        for lane in range(0, PANEL, WIDE):
            product = (dots[query] + lane).load(WIDE)
            if dots.element != F32:
                product = builder.sitofp(product, ir.VectorType(F32, WIDE))
            scale, base, error = ((terms[term] + lane).load(WIDE) for term in (SCALE, BASE, ERROR))
            product = builder.fmul(product, scale)
            (hits.products.ending_in(PANEL)[count] + lane).store(product)
            base = multiply_add(builder, error, slope, base)
            margin = multiply_add(builder, product, factor, base)
            verdicts.append(builder.fcmp_unordered("<=", margin, limit))
        kept = builder.bitcast(joined(builder, verdicts), I64)
        hits.survivors[count].store(kept)
        hits.places[count].store(builder.add(builder.mul(panel, I64(PANEL)), I64(query)))
        count = builder.add(count, builder.zext(builder.icmp_unsigned("!=", kept, I64(0)), I64))
    return count


@compiled
def _lines(count: int) -> Array:
    spare = np.empty((count + 1) * PANEL, np.float32)
    return spare[-spare.ctypes.data % 64 // 4 :][: count * PANEL].reshape(count, PANEL)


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
    panels, (front, back) = terms.shape[1] // PANEL, ends
    room = GROUP * panels
    hits = _Hits(_lines(room), np.empty(room, np.uint64), np.empty(room, np.int64))
    while group * GROUP < len(aims) and back - front >= GROUP * len(rows):
        members, count = aims[group * GROUP : (group + 1) * GROUP], 0
        for panel in range(panels):
            count = _test_tile(operands, group, panel, members, terms, hits, count)
        for hit in range(count):
            bits, member = hits.survivors[hit], hits.places[hit] & (PANEL - 1)
            while bits:
                lane = np.int64(trailing_zeros(bits))
                bits &= bits - np.uint64(1)
                row, product = hits.places[hit] - member + lane, hits.products[hit, lane]
                if row >= len(rows) or member >= len(members):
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
