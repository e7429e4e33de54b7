"""Selects each query's k best rows, under the total order (distance, tie key).

A heap would pay a chain of dependent loads for each row that enters. Short lists are kept sorted
instead. Long ones are only appended to, and are truncated to their best k when they are full.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from knndist.kernels.hashing import splitmix64
from knndist.kernels.jit import compiled, inlined
from knndist.kernels.numba_internals import cgutils
from knndist.kernels.vectors import F64, I16, I64, ArrayPointer, Value, ir_function, splat
from knndist.rows.blocks import Array

NO_ROW = -1
"""The row number in a place that no row has taken."""

UNSALTED = 0
"""The salt under which a row's tie key is its number."""

_FEW = 16
_AHEAD = 16
_MOST_INSERTED = 16
"""Up to this k, keeping a list sorted is faster than truncating it."""


class TopKBuffers(NamedTuple):
    """The arrays behind a TopK, in a form that compiled code can take."""

    distances: Any
    rows: Any
    """Like `distances`, it has a line for each query and more than k columns."""

    counts: Any
    max_distances: Any
    """No row beyond this distance is wanted. It is the k-th distance at the last truncation."""

    salts: Any
    k: int
    scratch: Any
    """The quicksort's stack, which is as long as a list."""


@compiled
def salts(seed: int, numbers: Array) -> Array:
    """Return a seeded salt for each number. None of them is UNSALTED."""
    salted = np.empty(len(numbers), np.uint64)
    for at, number in enumerate(numbers):
        salted[at] = splitmix64(splitmix64(~np.uint64(seed)) + np.uint64(number)) | np.uint64(1)
    return salted


@inlined
def _tie_key(salt: np.uint64, row: int) -> np.uint64:
    return np.uint64(row) if salt == UNSALTED else splitmix64(salt + np.uint64(row))


@compiled
def tie_keys(salt: np.uint64, rows: Array) -> Array:
    """Return the keys that order these rows when their distances are equal."""
    keys = np.empty(len(rows), np.uint64)
    for at in range(len(rows)):
        keys[at] = _tie_key(salt, rows[at])
    return keys


@inlined
def _precedes(distance: float, row: int, other: float, other_row: int, salt: np.uint64) -> bool:
    if distance != other:
        return distance < other
    return bool(_tie_key(salt, row) < _tie_key(salt, other_row))


@ir_function(types.boolean)
def _sort_few(
    builder: ir.IRBuilder, distances: ArrayPointer, rows: ArrayPointer, count: Value
) -> Value:
    """Sort by distance alone, without a branch, and return whether any two distances are equal."""
    held, holders = (
        ArrayPointer.on_stack(builder, F64, _FEW),
        ArrayPointer.on_stack(builder, I64, _FEW),
    )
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
def _order_ties(distances: Array, rows: Array, salt: np.uint64) -> None:
    for last in range(1, len(rows)):
        at = last
        while at and _precedes(distances[at], rows[at], distances[at - 1], rows[at - 1], salt):
            rows[at], rows[at - 1], at = rows[at - 1], rows[at], at - 1


@inlined
def _partition(distances: Array, rows: Array, salt: np.uint64) -> int:
    """Partition around a random member without a branch, and return that member's new place."""
    last, before = np.uint64(len(rows) - 1), np.uint64(0)
    chosen = splitmix64(np.uint64(rows[0]) + last) % last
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
def truncate(buffers: TopKBuffers, query: int, first: int) -> None:
    """Keep the best k, by a quicksort that orders only the places from `first` to k."""
    count, k, salt, ends = buffers.counts[query], buffers.k, buffers.salts[query], buffers.scratch
    start, depth, ends[0] = 0, 0, count
    while depth >= 0 and start < k:
        end = ends[depth]
        distances, rows = buffers.distances[query, start:end], buffers.rows[query, start:end]
        if end > first and end - start > _FEW:
            depth += 1
            ends[depth] = start + _partition(distances, rows, salt)
            continue
        if end > first and _sort_few(distances, rows, end - start):
            _order_ties(distances, rows, salt)
        start, depth = end + 1, depth - 1
    if count >= k:
        buffers.counts[query], buffers.max_distances[query] = k, buffers.distances[query, k - 1]


@inlined
def _append(buffers: TopKBuffers, query: int, distance: float, row: int) -> None:
    """Append a row to a long list. One that is too far is written and later overwritten."""
    count = buffers.counts[query]
    buffers.distances[query, count], buffers.rows[query, count] = distance, row
    buffers.counts[query] = count = count + (distance <= buffers.max_distances[query])
    if count == buffers.rows.shape[1]:
        truncate(buffers, query, buffers.k - 1)


@inlined
def _insert(buffers: TopKBuffers, query: int, distance: float, row: int) -> None:
    """Insert a row into a list that is kept sorted."""
    distances, rows = buffers.distances[query], buffers.rows[query]
    at, one = np.uint64(buffers.counts[query]), np.uint64(1)
    while at and distance <= distances[at - one]:
        if distance == distances[at - one]:
            salt = buffers.salts[query]
            if _tie_key(salt, row) > _tie_key(salt, rows[at - one]):
                break
        distances[at], rows[at] = distances[at - one], rows[at - one]
        at -= one
    distances[at], rows[at] = distance, row
    buffers.counts[query] = count = min(buffers.counts[query] + 1, buffers.k)
    if count == buffers.k:
        buffers.max_distances[query] = distances[count - 1]


@inlined
def push(buffers: TopKBuffers, query: int, distance: float, row: int) -> None:
    """Give a row that is within its `max_distances` to a query's list."""
    if buffers.k > _MOST_INSERTED:
        _append(buffers, query, distance, row)
    else:
        _insert(buffers, query, distance, row)


@ir_function(types.void)
def _prefetch_list(builder: ir.IRBuilder, buffers: TopKBuffers, query: Value) -> None:
    query = builder.sext(query, I64)
    for line in (buffers.distances[query], buffers.rows[query]):
        line.prefetch()
        (line + buffers.k).prefetch()
    buffers.counts[query].prefetch()
    buffers.max_distances[query].prefetch()


@compiled
def push_many(buffers: TopKBuffers, queries: Array, rows: Array, distances: Array) -> None:
    """Give each row to its query's list."""
    if buffers.k > _MOST_INSERTED:
        for at in range(len(queries)):
            _append(buffers, queries[at], distances[at], rows[at])
        return
    for at in range(len(queries)):
        _prefetch_list(buffers, queries[min(at + _AHEAD, len(queries) - 1)])
        query = np.int64(np.uint32(queries[at]))
        if distances[at] <= buffers.max_distances[query]:
            _insert(buffers, query, distances[at], rows[at])  # type: ignore[arg-type]


@compiled
def allowed_pairs(
    pairs: Array, numbers: tuple[Array, Array], groups: tuple[Array, Array], leave_one_out: bool
) -> tuple[Array, Array]:
    """Return the pairs that may be neighbors, and their rows' numbers.

    Each tuple holds the queries' values and the rows'. The groups are empty if there are none.
    """
    count, has_groups = pairs.shape[1], len(groups[0]) > 0
    kept, found, at = np.empty(2 * count, np.int32), np.empty(count, np.int64), np.uint64(0)
    rows = np.empty(count, np.int32)
    for pair in range(count):
        query, row = np.uint32(pairs[0, pair]), np.uint32(pairs[1, pair])
        kept[at], rows[at], found[at] = query, row, numbers[1][row]
        is_barred = leave_one_out & (numbers[1][row] == numbers[0][query])
        if has_groups:
            is_barred |= (groups[1][row] >= 0) & (groups[1][row] == groups[0][query])
        at += np.uint64(not is_barred)
    for place in range(at):
        kept[at + place] = rows[place]
    return kept[: 2 * np.int64(at)].reshape(2, -1), found[:at]


@compiled
def kth_distances(buffers: TopKBuffers, queries: Array) -> Array:
    """Return these queries' k-th distances, or their bounds if they have fewer than k rows."""
    found, k = np.empty(len(queries)), buffers.k
    for at, query in enumerate(queries):
        if k > _MOST_INSERTED:
            count, limit = buffers.counts[query], buffers.max_distances[query]
            if count > k or (count == k and buffers.distances[query, k - 1] != limit):
                truncate(buffers, query, k - 1)
        found[at] = buffers.max_distances[query]
    return found


@compiled
def write_sorted(buffers: TopKBuffers, candidates: Array) -> None:
    """Write each list into a line of records, nearest first, with NO_ROW in the empty places."""
    for query in range(len(candidates)):
        if buffers.k > _MOST_INSERTED:
            truncate(buffers, query, 0)
        for at in range(buffers.k):
            place, is_taken = candidates[query, at], at < buffers.counts[query]
            place["distance"] = buffers.distances[query, at] if is_taken else np.inf
            place["row"] = buffers.rows[query, at] if is_taken else NO_ROW
            place["salt"] = buffers.salts[query]
