"""Each query's k best rows, as a max-heap under the total order (distance, tie key)."""

import numpy as np

from knndist.kernels.jit import compiled, inlined
from knndist.rows import Array

NOBODY = -1
"""Holds a place in a heap. It loses every tie."""

UNSALTED = 0
"""The salt under which a row's tie key is its number."""


@inlined
def _scrambled(value: np.uint64) -> np.uint64:
    """SplitMix64's finaliser. It is a bijection, so two rows never share a key."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@compiled
def salts(seed: int, numbers: Array) -> Array:
    """A seeded salt for each number, never UNSALTED."""
    salted = np.empty(len(numbers), np.uint64)
    for at, number in enumerate(numbers):
        salted[at] = _scrambled(_scrambled(~np.uint64(seed)) + np.uint64(number)) | np.uint64(1)
    return salted


@inlined
def _precedes(distance: float, row: int, other: float, other_row: int, salt: np.uint64) -> bool:
    if distance != other:
        return distance < other
    if salt == UNSALTED or NOBODY in (row, other_row):
        return bool(np.uint64(row) < np.uint64(other_row))
    return bool(_scrambled(salt + np.uint64(row)) < _scrambled(salt + np.uint64(other_row)))


@inlined
def _replace_worst(
    distances: Array, rows: Array, size: int, distance: float, row: int, salt: np.uint64
) -> None:
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size:
            child += _precedes(
                distances[child], rows[child], distances[child + 1], rows[child + 1], salt
            )
        if not _precedes(distance, row, distances[child], rows[child], salt):
            break
        distances[at], rows[at], at = distances[child], rows[child], child
    distances[at], rows[at] = distance, row


@compiled
def offer(
    heap_distances: Array,
    heap_rows: Array,
    salt: Array,
    queries: Array,
    rows: Array,
    distances: Array,
) -> None:
    """Let each (query, row, distance) into its query's heap if it beats the worst there."""
    k = heap_rows.shape[1]
    for at, query in enumerate(queries):
        held, holders = heap_distances[query], heap_rows[query]
        if _precedes(distances[at], rows[at], held[0], holders[0], salt[query]):
            _replace_worst(held, holders, k, distances[at], rows[at], salt[query])


@compiled
def sort_heaps(heap_distances: Array, heap_rows: Array, salt: Array) -> None:
    """Nearest first, in place."""
    for query in range(len(heap_rows)):
        held, holders = heap_distances[query], heap_rows[query]
        for size in range(len(held) - 1, 0, -1):
            last, last_row = held[size], holders[size]
            held[size], holders[size] = held[0], holders[0]
            _replace_worst(held, holders, size, last, last_row, salt[query])
