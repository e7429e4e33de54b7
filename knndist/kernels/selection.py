"""Each query's k best rows, as a max-heap under the total order (distance, tie key)."""

from typing import Any, NamedTuple

import numpy as np

from knndist.kernels.hashing import scrambled
from knndist.kernels.jit import compiled, inlined
from knndist.rows import Array

NOBODY = -1
"""Holds a place in a heap. As uint64 it is the largest tie key, so it loses every tie."""

UNSALTED = 0
"""The salt under which a row's tie key is its number."""


class Heaps(NamedTuple):
    distances: Any
    rows: Any
    salts: Any
    vacant: Any
    """How many of each heap's first places hold NOBODY."""


@compiled
def salts(seed: int, numbers: Array) -> Array:
    """A seeded salt for each number, never UNSALTED."""
    salted = np.empty(len(numbers), np.uint64)
    for at, number in enumerate(numbers):
        salted[at] = scrambled(scrambled(~np.uint64(seed)) + np.uint64(number)) | np.uint64(1)
    return salted


@inlined
def _tie_key(salt: np.uint64, row: int) -> np.uint64:
    if salt == UNSALTED or row == NOBODY:
        return np.uint64(row)
    return scrambled(salt + np.uint64(row))


@compiled
def tie_keys(salt: np.uint64, rows: Array) -> Array:
    keys = np.empty(len(rows), np.uint64)
    for at in range(len(rows)):
        keys[at] = _tie_key(salt, rows[at])
    return keys


@inlined
def precedes(distance: float, row: int, other: float, other_row: int, salt: np.uint64) -> bool:
    if distance != other:
        return distance < other
    return bool(_tie_key(salt, row) < _tie_key(salt, other_row))


@inlined
def sink(
    distances: Array, rows: Array, at: int, size: int, distance: float, row: int, salt: np.uint64
) -> None:
    """Put a row in place of the one `at`, and let it sink as far as it must."""
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size:
            child += precedes(
                distances[child], rows[child], distances[child + 1], rows[child + 1], salt
            )
        if not precedes(distance, row, distances[child], rows[child], salt):
            break
        distances[at], rows[at], at = distances[child], rows[child], child
    distances[at], rows[at] = distance, row


@compiled
def offer(heaps: Heaps, queries: Array, rows: Array, distances: Array) -> None:
    """Let each (query, row, distance) into its query's heap if it beats the worst there.

    A heap fills from its leaves up, so that until it is full a row has little way to sink.
    """
    heap_distances, heap_rows, salts, vacant = heaps
    for at in range(len(queries)):
        query = queries[at]
        held, holders, salt = heap_distances[query], heap_rows[query], salts[query]
        if precedes(distances[at], rows[at], held[0], holders[0], salt):
            vacant[query] = max(vacant[query] - 1, 0)
            sink(held, holders, vacant[query], len(held), distances[at], rows[at], salt)


@compiled
def sort_heaps(heap_distances: Array, heap_rows: Array, salt: Array) -> None:
    """Nearest first, in place."""
    for query in range(len(heap_rows)):
        held, holders = heap_distances[query], heap_rows[query]
        for size in range(len(held) - 1, 0, -1):
            last, last_row = held[size], holders[size]
            held[size], holders[size] = held[0], holders[0]
            sink(held, holders, 0, size, last, last_row, salt[query])
