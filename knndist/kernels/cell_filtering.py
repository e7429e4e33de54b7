"""Filters each cell's rows for only the queries that need that cell."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from knndist.kernels.dots import GROUP, PANEL
from knndist.kernels.filtering import BASE, FACTOR, LIMIT, SLOPE, Hits, scaled_products, test_tile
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
    multiply_add,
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
def _next_group(visits: Visits, visit: int, cell: int) -> tuple[int, int]:
    """Return the cell of this visit, which is `cell` or later, and where its group ends."""
    while visits.starts[cell + 1] <= visit:
        cell += 1
    return cell, min(visit + GROUP, visits.starts[cell + 1])


@inlined
def _append_pairs(bits: np.uint64, query: int, rows: Array, pairs: Array, found: int) -> int:
    """Append a pair for each of a panel's `rows` whose bit is set, and return the new count."""
    while bits:
        row = rows[trailing_zeros(bits)]
        bits &= bits - np.uint64(1)
        pairs[0, np.uint64(found)], pairs[1, np.uint64(found)] = query, row
        found += row != PADDING
    return found


@ir_function(types.void)
def _estimate_tile(
    builder: ir.IRBuilder,
    operands: Any,
    panel: Value,
    coefficients: ArrayPointer,
    row_terms: ArrayPointer,
    estimates: ArrayPointer,
    start: Value,
) -> None:
    """Write each query's squared distances to a panel's rows, less its own squared norm."""
    dots = operands.dots(builder, I64(0), panel)
    row_terms += builder.mul(panel, I64(PANEL))
    for query in range(GROUP):
        factor = (coefficients.ending_in(4)[query] + FACTOR).broadcast(WIDE)
        for lane in range(0, PANEL, WIDE):
            product = scaled_products(builder, dots[query], row_terms, lane)
            base = (row_terms[BASE] + lane).load(WIDE)
            (estimates[query] + start + lane).store(multiply_add(builder, product, factor, base))


@inlined
def _seed_radius(estimates: Array, norm: float, wanted: int, guess: float) -> float:
    """Return a squared distance that `wanted` of the estimates, or a few more, do not exceed."""
    low, high = 0.0, np.inf
    for _ in range(_MOST_BISECTIONS):
        within, limit = np.int32(0), np.float32(guess - norm)
        for at in range(len(estimates)):
            within = np.int32(within + (estimates[at] <= limit))
        if wanted <= within <= wanted + wanted // 8:
            return guess
        low, high = (guess, high) if within < wanted else (low, guess)
        guess = min(1.5 * guess + 2.0**-40, (low + high) / 2) if low else 0.6 * guess
    return high


@compiled
def seed_cells(
    operands: Any,
    packed: PackedRows,
    queries: PackedQueries,
    visits: Visits,
    visit: int,
    pairs: Array,
    most: int,
    seeds: int,
) -> tuple[int, int]:
    """As `filter_cells`, but give each query the `seeds` rows whose estimated distances are least.

    Each query must visit only its home cell. A later visit to that cell leaves the seeds out.
    """
    estimates = np.empty((GROUP, queries.seeded.shape[1] * PANEL), np.float32)
    coefficients, cell, found = np.zeros((GROUP, 4), np.float32), 0, 0
    while visit < len(visits.queries) and found <= most:
        cell, stop = _next_group(visits, visit, cell)
        members, visit = visits.queries[visit:stop], stop
        _gather(queries, members, operands.queries, coefficients)
        first, panels = packed.first_panels[cell], packed.first_panels[cell + 1]
        panels -= first
        for at in range(panels):
            _estimate_tile(
                operands, first + at, coefficients, packed.row_terms, estimates, at * PANEL
            )
        for slot, query in enumerate(members):
            own, norm = estimates[slot, : panels * PANEL], queries.norms[query]
            guess = 0.7 * abs(min(own[0], own[1], own[2], own[3]) + norm)
            limit = _seed_radius(own, norm, seeds, guess) - norm
            for at in range(panels):
                queries.seeded[query, at] = bits = _between(own, at * PANEL, PANEL, -np.inf, limit)
                rows = packed.rows[(first + at) * PANEL :]
                found = _append_pairs(bits, queries.numbers[query], rows, pairs, found)
    return visit, found


@compiled
def filter_cells(
    operands: Any,
    packed: PackedRows,
    queries: PackedQueries,
    visits: Visits,
    visit: int,
    pairs: Array,
    most: int,
) -> tuple[int, int]:
    """Make the visits from `visit` on, until `pairs` holds over `most` candidates.

    Return the next visit and the number of candidates. `operands` holds the rows' codes, and room
    for one group of queries.
    """
    capacity = GROUP * queries.seeded.shape[1]
    hits = Hits(np.empty(capacity, np.uint64), np.empty(capacity, np.int64), None)
    coefficients, cell, found = np.zeros((GROUP, 4), np.float32), 0, 0
    while visit < len(visits.queries) and found <= most:
        cell, stop = _next_group(visits, visit, cell)
        members, visit = visits.queries[visit:stop], stop
        _gather(queries, members, operands.queries, coefficients)
        first, count = packed.first_panels[cell], 0
        for panel in range(first, packed.first_panels[cell + 1]):
            count = test_tile(operands, 0, panel, coefficients, packed.row_terms, hits, count)
        for hit in range(count):
            bits, slot = hits.candidates[hit], hits.positions[hit] & (PANEL - 1)
            if slot < len(members):
                query, start = members[slot], hits.positions[hit] - slot
                if queries.homes[query] == cell:
                    bits &= ~queries.seeded[query, start // PANEL - first]
                found = _append_pairs(
                    bits, queries.numbers[query], packed.rows[start:], pairs, found
                )
    return visit, found
