"""Each query's k best rows, under the total order (distance, tie key).

A heap would pay a chain of dependent loads for each row that enters. These lists are only added
to, and cut back to their best k when they are full.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from knndist.kernels.hashing import scrambled
from knndist.kernels.jit import compiled, inlined
from knndist.kernels.numba_internals import cgutils
from knndist.kernels.vectors import F64, I16, I64, Memory, Value, emitted, splat
from knndist.rows import Array

NOBODY = -1
"""Holds a place that no row has taken."""

UNSALTED = 0
"""The salt under which a row's tie key is its number."""

_FEW = 16


class Lists(NamedTuple):
    distances: Any
    rows: Any
    """Queries × room, which is more than k."""

    counts: Any
    worst: Any
    """No row beyond this is wanted. It is the k-th distance as of the last cut."""

    salts: Any
    k: int
    scratch: Any
    """As long as a list."""


@compiled
def salts(seed: int, numbers: Array) -> Array:
    """A seeded salt for each number, never UNSALTED."""
    salted = np.empty(len(numbers), np.uint64)
    for at, number in enumerate(numbers):
        salted[at] = scrambled(scrambled(~np.uint64(seed)) + np.uint64(number)) | np.uint64(1)
    return salted


@inlined
def _tie_key(salt: np.uint64, row: int) -> np.uint64:
    return np.uint64(row) if salt == UNSALTED else scrambled(salt + np.uint64(row))


@compiled
def tie_keys(salt: np.uint64, rows: Array) -> Array:
    keys = np.empty(len(rows), np.uint64)
    for at in range(len(rows)):
        keys[at] = _tie_key(salt, rows[at])
    return keys


@inlined
def _precedes(distance: float, row: int, other: float, other_row: int, salt: np.uint64) -> bool:
    if distance != other:
        return distance < other
    return bool(_tie_key(salt, row) < _tie_key(salt, other_row))


@emitted(types.boolean)
def _sort_few(builder: ir.IRBuilder, distances: Memory, rows: Memory, count: Value) -> Value:
    """By distance alone: each goes to its rank, without a branch. Says if any two are equal."""
    held, holders = Memory.on_stack(builder, F64, _FEW), Memory.on_stack(builder, I64, _FEW)
    held.store(others := distances.load_first(count, _FEW))
    holders.store(rows.load_first(count, _FEW))
    tied = cgutils.alloca_once_value(builder, I64(0))

    def those(relation: str, distance: Value, before: Value) -> Value:
        flags = builder.fcmp_ordered(relation, others, splat(builder, distance, _FEW))
        lanes = builder.sub(builder.shl(I64(1), before), I64(1))
        return builder.and_(builder.zext(builder.bitcast(flags, I16), I64), lanes)

    with cgutils.for_range(builder, count) as at:
        distance = held[at.index].scalar()
        equal = those("==", distance, at.index)
        rank = builder.ctpop(builder.or_(those("<", distance, count), equal))
        distances[rank].store(distance)
        rows[rank].store(holders[at.index].scalar())
        builder.store(builder.or_(builder.load(tied), equal), tied)
    return builder.icmp_unsigned("!=", builder.load(tied), I64(0))


@inlined
def _settle_ties(distances: Array, rows: Array, salt: np.uint64) -> None:
    for last in range(1, len(rows)):
        at = last
        while at and _precedes(distances[at], rows[at], distances[at - 1], rows[at - 1], salt):
            rows[at], rows[at - 1], at = rows[at - 1], rows[at], at - 1


@inlined
def _partition(distances: Array, rows: Array, salt: np.uint64) -> int:
    """Around a random member, whose new place is returned. All are swapped, so nothing branches."""
    last, before = np.uint64(len(rows) - 1), np.uint64(0)
    chosen = scrambled(np.uint64(rows[0]) + last) % last
    pivot, pivot_row = distances[chosen], rows[chosen]
    distances[chosen], rows[chosen] = distances[last], rows[last]
    for at in range(last):
        distance, row = distances[at], rows[at]
        distances[at], rows[at] = distances[before], rows[before]
        distances[before], rows[before] = distance, row
        before += np.uint64(_precedes(distance, row, pivot, pivot_row, salt))
    distances[last], rows[last] = distances[before], rows[before]
    distances[before], rows[before] = pivot, pivot_row
    return np.int64(before)  # type: ignore[return-value]


@inlined
def _cut(lists: Lists, query: int, first: int) -> None:
    """Keep the best k, by a quicksort that sees only to the places from `first` to k."""
    count, k, salt, ends = lists.counts[query], lists.k, lists.salts[query], lists.scratch
    start, depth, ends[0] = 0, 0, count
    while depth >= 0 and start < k:
        end = ends[depth]
        distances, rows = lists.distances[query, start:end], lists.rows[query, start:end]
        if end > first and end - start > _FEW:
            depth += 1
            ends[depth] = start + _partition(distances, rows, salt)
            continue
        if end > first and _sort_few(distances, rows, end - start):
            _settle_ties(distances, rows, salt)
        start, depth = end + 1, depth - 1
    if count >= k:
        lists.counts[query], lists.worst[query] = k, lists.distances[query, k - 1]


@inlined
def admit(lists: Lists, query: int, distance: float, row: int) -> None:
    """A row that is too far is written too, and then overwritten."""
    count = lists.counts[query]
    lists.distances[query, count], lists.rows[query, count] = distance, row
    lists.counts[query] = count = count + (distance <= lists.worst[query])
    if count == lists.rows.shape[1]:
        _cut(lists, query, lists.k - 1)


@compiled
def offer(lists: Lists, queries: Array, rows: Array, distances: Array) -> None:
    for at in range(len(queries)):
        admit(lists, queries[at], distances[at], rows[at])


@compiled
def sort(lists: Lists) -> None:
    """Leave each list's first k places in order, nearest first, with NOBODY in those to spare."""
    for query in range(len(lists.counts)):
        _cut(lists, query, 0)
        for at in range(lists.counts[query], lists.k):
            lists.distances[query, at], lists.rows[query, at] = np.inf, NOBODY
