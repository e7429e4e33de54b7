"""Filters each cell's rows for only the queries that need that cell."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from knndist.kernels.dots import GROUP, PANEL
from knndist.kernels.filtering import BASE, FACTOR, LIMIT, SLOPE, Hits, new_hits, test_tile
from knndist.kernels.jit import compiled, inlined
from knndist.kernels.numba_internals import trailing_zeros
from knndist.kernels.vectors import (
    F32,
    I64,
    WIDE,
    ArrayPointer,
    Value,
    concatenate,
    ir_function,
    splat,
)
from knndist.rows.blocks import Array

PADDING = -1
"""The row in the places that fill up a cell's last panel."""

_MOST_BISECTIONS = 24


class Visits(NamedTuple):
    """The queries that need each cell: cell c has queries[starts[c] : starts[c + 1]]."""

    starts: Any
    queries: Any


class PackedRows(NamedTuple):
    """Rows in cell order, with each cell padded to whole panels."""

    row_terms: Any
    rows: Any
    """The row of the block in each place, or PADDING."""

    first_panels: Any
    """Cell c has the panels from first_panels[c] up to first_panels[c + 1]."""


class PackedQueries(NamedTuple):
    codes: Any
    coefficients: Any
    norms: Any
    numbers: Any
    """What `pairs` calls each query."""

    homes: Any
    seeded: Any
    """For each query and each panel of its home cell, a bit for each row that was a seed."""


@ir_function(types.uint64)
def _between(
    builder: ir.IRBuilder, values: ArrayPointer, start: Value, count: Value, low: Value, high: Value
) -> Value:
    """Return a bit for each of up to 64 values from `start` on that has low < value ≤ high."""
    low, high = (splat(builder, builder.fptrunc(end, F32), WIDE) for end in (low, high))
    flags = []
    for lane in range(0, PANEL, WIDE):
        vector = (values + start + lane).load_first(builder.sub(count, I64(lane)), WIDE)
        above = builder.fcmp_ordered(">", vector, low)
        flags.append(builder.and_(above, builder.fcmp_ordered("<=", vector, high)))
    is_short = builder.icmp_signed("<", count, I64(PANEL))
    valid = builder.select(is_short, builder.sub(builder.shl(I64(1), count), I64(1)), I64(-1))
    return builder.and_(builder.bitcast(concatenate(builder, flags), I64), valid)


@ir_function(types.int64)
def _count_bits(builder: ir.IRBuilder, bits: Value) -> Value:
    return builder.ctpop(bits)


@compiled
def plan_visits(bounds: Array, lows: Array, highs: Array) -> Visits:
    """List for each cell the queries whose bound for it has low < bound ≤ high."""
    queries, cells = bounds.shape
    words, total = (cells + PANEL - 1) // PANEL, 0
    masks = np.empty((queries, words), np.uint64)
    for query in range(queries):
        for word in range(words):
            first, rest = query * cells + word * PANEL, cells - word * PANEL
            masks[query, word] = _between(bounds, first, rest, lows[query], highs[query])
            total += _count_bits(masks[query, word])
    found, starts, at = np.empty((total, 2), np.int32), np.zeros(cells + 2, np.int64), 0
    for query in range(queries):
        for word in range(words):
            bits = masks[query, word]
            while bits:
                cell = word * PANEL + np.int64(trailing_zeros(bits))
                bits &= bits - np.uint64(1)
                found[at, 0], found[at, 1], at = query, cell, at + 1
                starts[cell + 2] += 1
    for at in range(cells):
        starts[at + 2] += starts[at + 1]
    visitors = np.empty(total, np.int32)
    for at in range(total):
        visitors[starts[found[at, 1] + 1]] = found[at, 0]
        starts[found[at, 1] + 1] += 1
    return Visits(starts[:-1], visitors)


@inlined
def _gather(queries: PackedQueries, members: Array, codes: Array, coefficients: Array) -> None:
    """Copy up to GROUP queries into the operands of one tile."""
    source, target = queries.codes, codes.reshape(-1)
    for slot in range(len(members)):
        query = np.uint64(members[slot])
        group, lane = query // np.uint64(GROUP), query % np.uint64(GROUP)
        for word in range(np.uint64(source.shape[1])):
            target[word * np.uint64(GROUP) + np.uint64(slot)] = source[group, word, lane]
        for term in (FACTOR, SLOPE, LIMIT):
            coefficients[slot, term] = queries.coefficients[query, term]
    for slot in range(len(members), GROUP):
        coefficients[slot, LIMIT] = -np.inf


@inlined
def _threshold(estimates: Array, count: int, wanted: int) -> float:
    """Return a value that `wanted` of the estimates, or a few more, do not exceed."""
    low, high, guess = 0.0, np.inf, estimates[0] * 0.5 + 2.0**-40
    for _ in range(_MOST_BISECTIONS):
        within = 0
        for start in range(0, count, PANEL):
            within += _count_bits(_between(estimates, start, PANEL, -np.inf, guess))
        if wanted <= within <= wanted + wanted // 8:
            return float(guess)
        low, high = (guess, high) if within < wanted else (low, guess)
        guess = min(4 * guess, (low + high) / 2)
    return high


@inlined
def _keep_seeds(
    hits: Hits, count: int, slot: int, norm: float, factor: float, bases: Array, seeds: int
) -> None:
    """Narrow one query's hits to the `seeds` rows whose estimated distances are least."""
    estimates, filled = hits.estimates, 0
    for hit in range(count):
        if hits.positions[hit] & (PANEL - 1) == slot:
            products, base = hits.products[hit], bases[hits.positions[hit] - slot :]
            target = estimates[filled:]
            for lane in range(PANEL):
                target[lane] = products[lane] * factor + (base[lane] + np.float32(norm))
            filled += PANEL
    threshold, filled = _threshold(estimates, filled, seeds) if filled else 0.0, 0
    for hit in range(count):
        if hits.positions[hit] & (PANEL - 1) == slot:
            hits.candidates[hit] &= _between(estimates, filled, PANEL, -np.inf, threshold)
            filled += PANEL


@compiled
def filter_cells(
    operands: Any,
    packed: PackedRows,
    queries: PackedQueries,
    visits: Visits,
    visit: int,
    seeds: int,
    pairs: Array,
    most: int,
) -> tuple[int, int]:
    """Make the visits from `visit` on, until `pairs` holds over `most` candidates.

    Return the next visit and the number of candidates. `operands` holds the rows' codes, and room
    for one group of queries. With `seeds`, each query visits its home cell and gets about that many
    candidates, the nearest by the estimate. A later visit to that cell leaves those out.
    """
    hits, coefficients = new_hits(queries.seeded.shape[1]), np.zeros((GROUP, 4), np.float32)
    cell, found = 0, 0
    while visit < len(visits.queries) and found <= most:
        while visits.starts[cell + 1] <= visit:
            cell += 1
        members = visits.queries[visit : min(visit + GROUP, visits.starts[cell + 1])]
        _gather(queries, members, operands.queries, coefficients)
        first, count = packed.first_panels[cell], 0
        for panel in range(first, packed.first_panels[cell + 1]):
            count = test_tile(operands, 0, panel, coefficients, packed.row_terms, hits, count)
        for slot in range(len(members) if seeds else 0):
            norm, factor = queries.norms[members[slot]], coefficients[slot, FACTOR]
            _keep_seeds(hits, count, slot, norm, factor, packed.row_terms[BASE], seeds)
        for hit in range(count):
            bits, slot = hits.candidates[hit], hits.positions[hit] & (PANEL - 1)
            if slot >= len(members):
                continue
            query, start = members[slot], hits.positions[hit] - slot
            if seeds:
                queries.seeded[query, start // PANEL - first] = bits
            elif queries.homes[query] == cell:
                bits &= ~queries.seeded[query, start // PANEL - first]
            while bits:
                row = packed.rows[start + np.int64(trailing_zeros(bits))]
                bits &= bits - np.uint64(1)
                pairs[0, found], pairs[1, found] = queries.numbers[query], row
                found += row != PADDING
        visit += len(members)
    return visit, found
