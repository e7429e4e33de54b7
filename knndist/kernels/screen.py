"""Rules out pairs that are provably farther apart than their query's reach.

With e the norm of what rounding lost from a row, ‖q − x‖ ≥ ‖q̃ − x̃‖ − e_q − e_x. So for
R = reach + e_q, a pair is out when ‖q̃ − x̃‖² > (R + e_x)², which is

    (‖x̃‖² − e_x²) − 2 q̃·x̃ − 2 R e_x  >  R² − ‖q̃‖².

Each term is moved to the safe side by `slack`; docs/methods.md derives it. NaN is never out.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros

from knndist.kernels.dots import GROUP, PANEL
from knndist.kernels.jit import compiled, inlined
from knndist.kernels.rounding import LOST, NORM, SCALE
from knndist.kernels.vectors import F32, I64, Memory, Value, emitted, multiply_add
from knndist.rows import Array

MAX_WIDTH = 2**20
"""The slack is derived for rows up to this wide. Their int32 sums cannot overflow either."""

BASE, ERROR = NORM, LOST
"""`bound_terms` turns a row's facts into SCALE, BASE = ‖x̃‖² − e² and ERROR = e."""

_FACTOR, _SLOPE, _LIMIT = range(3)


def slack(width: int) -> float:
    """Exceeds the relative error of float32 in a norm, a dot product and the test together."""
    return (width + 16) * 2.0**-22


@compiled
def bound_terms(facts: Array, slack: float) -> None:
    for at in range(facts.shape[1]):
        norm, lost = np.float64(facts[NORM, at]), np.float64(facts[LOST, at])
        error = math.sqrt(lost) * (1 + slack) + math.sqrt(norm) * 2.0**-21 + 2.0**-50
        facts[BASE, at], facts[ERROR, at] = norm * (1 - slack) - error**2 * (1 + slack), error


@emitted(types.boolean)
def _test_tile(
    builder: ir.IRBuilder,
    operands: Any,
    group: Value,
    panel: Value,
    aims: Memory,
    terms: Memory,
    scores: Memory,
    survivors: Memory,
) -> Value:
    """True if any pair survives. Sets a bit for each, and stores the scores of their queries."""
    dots, terms = operands.dots(builder, group, panel), terms + builder.mul(panel, I64(PANEL))
    any_kept = cgutils.alloca_once_value(builder, I64(0))
    with cgutils.for_range(builder, aims.shape[0]) as loop:
        query = loop.index
        products = dots[query].load(PANEL)
        if dots.element != F32:
            products = builder.sitofp(products, ir.VectorType(F32, PANEL))
        scale, base, error = (terms[term].load(PANEL) for term in (SCALE, BASE, ERROR))
        factor, slope, limit = ((aims[query] + at).broadcast(PANEL) for at in range(3))
        score = multiply_add(builder, builder.fmul(products, scale), factor, base)
        margin = multiply_add(builder, error, slope, score)
        kept = builder.bitcast(builder.fcmp_unordered("<=", margin, limit), I64)
        survivors[query].store(kept)
        with builder.if_then(builder.icmp_unsigned("!=", kept, I64(0)), likely=False):
            scores[query].store(score)
            builder.store(kept, any_kept)
    return builder.icmp_unsigned("!=", builder.load(any_kept), I64(0))


@inlined
def _aim(aims: Array, terms: Array, reach: Array, first: int, slack: float) -> None:
    """The query's side of the test, for the group that starts at `first`."""
    for at in range(GROUP):
        query = first + at
        if query < len(reach):
            radius = (reach[query] + terms[ERROR, query]) * (1 + slack)
            norm = terms[BASE, query] + terms[ERROR, query] ** 2
            aims[at, _FACTOR], aims[at, _SLOPE] = -2 * terms[SCALE, query], -2 * radius
            aims[at, _LIMIT] = radius**2 - norm
        else:
            aims[at, _LIMIT] = -np.inf


@compiled
def sift(
    operands: Any,
    first_group: int,
    groups: tuple[int, int],
    query_terms: Array,
    row_terms: Array,
    rows: Array,
    reach: Array,
    slack: float,
    pairs: Array,
    floors: Array,
    ends: Array,
) -> int:
    """Screen a range of query groups against `rows`, and return the group to go on from.

    Survivors go into `pairs`, which fills from both `ends` and is never overrun. Those that look
    within reach go to the back. Those that only the error lets through go to the front, with a
    floor under their distance, as most will be out by the time that the block is done.
    `operands` begin at `first_group`.
    """
    aims, scores = np.zeros((GROUP, 3), np.float32), np.empty((GROUP, PANEL), np.float32)
    survivors = np.zeros(GROUP, np.uint64)
    for group in range(groups[0], groups[1]):
        if ends[1] - ends[0] < GROUP * len(rows):
            return group
        _aim(aims, query_terms, reach, group * GROUP, slack)
        for panel in range(row_terms.shape[1] // PANEL):
            if not _test_tile(
                operands, group - first_group, panel, aims, row_terms, scores, survivors
            ):
                continue
            for member in range(GROUP):
                bits = survivors[member]
                while bits:
                    lane = np.int64(trailing_zeros(bits))
                    bits &= bits - np.uint64(1)
                    query, row = group * GROUP + member, panel * PANEL + lane
                    if query >= len(reach) or row >= len(rows):
                        continue
                    q_error, x_error = query_terms[ERROR, query], row_terms[ERROR, row]
                    square = (
                        scores[member, lane] + query_terms[BASE, query] + q_error**2 + x_error**2
                    )
                    guess = math.sqrt(square) if square > 0 else 0.0
                    doubtful = not square <= reach[query] ** 2
                    slot = ends[0] if doubtful else ends[1] - 1
                    ends[0] += doubtful
                    ends[1] -= not doubtful
                    pairs[0, slot], pairs[1, slot] = query, rows[row]
                    floors[slot] = guess * (1 - slack) - (q_error + x_error) * (1 + slack)
    return groups[1]


@compiled
def drop_out_of_reach(pairs: Array, floors: Array, count: int, reach: Array) -> int:
    """Close up the first `count` pairs, and return how many remain."""
    kept = 0
    for at in range(count):
        query, floor = pairs[0, at], floors[at]
        pairs[0, kept], pairs[1, kept], floors[kept] = query, pairs[1, at], floor
        kept += not floor > reach[query]
    return kept
