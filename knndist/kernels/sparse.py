"""Products of sparse rows through an inverted index, and exact sums with dense rows' bits."""

from typing import Any, NamedTuple

import numpy as np

from knndist.kernels.jit import compiled
from knndist.kernels.sums import PARTS, Operands
from knndist.rows.blocks import Array


class Compressed(NamedTuple):
    """A CSR or CSC matrix, in the one set of index types that the loops are compiled for."""

    starts: Any
    indices: Any
    values: Any

    @classmethod
    def of(cls, matrix: Any) -> "Compressed":
        indices = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
        return cls(matrix.indptr.astype(np.int64), indices, matrix.data)


@compiled
def add_products(
    queries: Compressed, first: int, stop: int, postings: Compressed, products: Array
) -> None:
    """Add the products of the queries from `first` to `stop` with rows that are held by column."""
    for query in range(first, stop):
        sums = products[query - first]
        for at in range(queries.starts[query], queries.starts[query + 1]):
            column, value = queries.indices[at], queries.values[at]
            start, end = postings.starts[column], postings.starts[column + 1]
            for posting in range(np.uint64(start), np.uint64(end)):
                sums[postings.indices[posting]] += value * postings.values[posting]


@compiled
def dot(queries: Compressed, rows: Compressed, pairs: Array, scratch_row: Array) -> Array:
    """Return each pair's exact dot product.

    `scratch_row` has a zero for each column. Each query is scattered into it while its pairs last.
    """
    dots, parts, at = np.empty(pairs.shape[1]), np.empty(PARTS), 0
    while at < len(dots):
        query = pairs[0, at]
        for held in range(queries.starts[query], queries.starts[query + 1]):
            scratch_row[queries.indices[held]] = queries.values[held]
        while at < len(dots) and pairs[0, at] == query:
            parts[:] = 0
            start, end = rows.starts[pairs[1, at]], rows.starts[pairs[1, at] + 1]
            for entry in range(np.uint64(start), np.uint64(end)):
                column = rows.indices[entry]
                parts[column & (PARTS - 1)] += np.float64(scratch_row[column]) * rows.values[entry]
            low, high = parts[0] + parts[1] + (parts[2] + parts[3]), parts[4] + parts[5]
            dots[at] = low + (high + (parts[6] + parts[7]))
            at += 1
        for held in range(queries.starts[query], queries.starts[query + 1]):
            scratch_row[queries.indices[held]] = 0
    return dots


@compiled
def aligned(queries: Compressed, rows: Compressed, pairs: Array, capacity: int) -> Operands:
    """Return the first pairs that fit in `capacity`, as dense rows without their common zeros.

    Each column keeps its number mod 8 and its order, so every sum has the bits of the dense one.
    """
    left, right = np.zeros(capacity), np.zeros(capacity)
    starts, lengths = np.empty(pairs.shape[1], np.int64), np.empty(pairs.shape[1], np.int64)
    filled, used, count = np.empty(PARTS, np.int64), 0, 0
    for query, row in zip(pairs[0], pairs[1]):  # noqa: B905
        a, a_end = queries.starts[query], queries.starts[query + 1]
        b, b_end = rows.starts[row], rows.starts[row + 1]
        if used + PARTS * (a_end - a + b_end - b) > capacity:
            break
        filled[:], length = 0, 0
        while a < a_end or b < b_end:
            a_column = np.int64(queries.indices[a]) if a < a_end else 1 << 40
            b_column = np.int64(rows.indices[b]) if b < b_end else 1 << 40
            part = min(a_column, b_column) % PARTS
            slot = used + filled[part] + part
            filled[part] += PARTS
            length = max(length, filled[part])
            if a_column <= b_column:
                left[slot], a = queries.values[a], a + 1
            if b_column <= a_column:
                right[slot], b = rows.values[b], b + 1
        starts[count], lengths[count] = used, length
        used, count = used + length, count + 1
    return Operands(left, right, starts[:count], starts[:count], lengths[:count])
