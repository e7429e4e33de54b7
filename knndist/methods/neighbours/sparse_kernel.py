"""The screen's kernel for sparse rows: an inverted index, with the frequent columns dense."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from knndist.kernels import dots, sparse
from knndist.methods.neighbours.kernels import Kernel, Rounded, Slabs, multiplied, unrounded
from knndist.methods.neighbours.points import Frame, Points
from knndist.rows import Array

FREQUENT = 1 / 8
"""A column that this share of the queries have is quicker through BLAS."""


class _SparseQueries(NamedTuple):
    places: Array
    """For each column, its place among those that the queries have, from 1, the frequent first."""

    frequent: Array
    rare: csr_array


def _sparse_rows(points: Points, chosen: Array, frame: Frame) -> Rounded:
    rows: csr_array = points.rows[chosen]
    owners = np.repeat(np.arange(len(chosen)), np.diff(rows.indptr))
    with np.errstate(all="ignore"):
        rows.data = (rows.data * points.weights[chosen][owners] * frame.unit).astype(np.float32)
        return Rounded(
            rows, unrounded(np.bincount(owners, rows.data.astype(float) ** 2, len(chosen)))
        )


def _renumbered(rows: csr_array, places: Array, width: int) -> csr_array:
    return csr_array((rows.data, places[rows.indices], rows.indptr), shape=(rows.shape[0], width))


def _sparse_queries(points: Points, chosen: Array, frame: Frame) -> Rounded:
    rows, facts = _sparse_rows(points, chosen, frame)
    columns, holders = np.unique(rows.indices, return_counts=True)
    places = np.zeros(rows.shape[1], np.int32)
    places[columns[np.argsort(-holders, kind="stable")]] = 1 + np.arange(len(columns))
    rows, split = (
        _renumbered(rows, places, 1 + len(columns)),
        1 + (holders > FREQUENT * len(chosen)).sum(),
    )
    return Rounded(_SparseQueries(places, rows[:, 1:split].toarray(), rows[:, split:]), facts)


def _sparse_products(queries: Rounded, rows: Rounded) -> Slabs:
    places, frequent, rare = queries.codes
    split = 1 + frequent.shape[1]
    by_column = _renumbered(rows.codes, places, split + rare.shape[1]).tocsc()
    postings = sparse.Compressed.of(by_column)._replace(
        starts=by_column.indptr[split:].astype(np.int64)
    )
    asked = sparse.Compressed.of(rare)
    for slab, products in multiplied(frequent, by_column[:, 1:split].toarray()):
        sparse.add_products(asked, slab.start, slab.stop, postings, products)
        yield slab, dots.Multiplied(products)


SPARSE = Kernel("sparse", _sparse_queries, _sparse_rows, _sparse_products, strip_cells=1 << 30)
