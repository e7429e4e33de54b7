"""The filter's kernel for sparse rows: an inverted index, with the frequent columns held dense."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from knndist.kernels import dots, sparse
from knndist.metrics.points import CenterAndScale, Points
from knndist.rows.blocks import Array
from knndist.search.filters.backends import Kernel, Quantized, Slabs, blas_products, exact_stats

FREQUENT = 1 / 8
"""A column that this share of the queries have is multiplied faster by BLAS."""


class _SparseQueries(NamedTuple):
    places: Array
    """Each column's rank by frequency among the queries, from 1, or 0 if no query has it."""

    frequent: Array
    rare: csr_array


def _sparse_rows(points: Points, chosen: Array, transform: CenterAndScale) -> Quantized:
    rows: csr_array = points.rows[chosen]
    owners = np.repeat(np.arange(len(chosen)), np.diff(rows.indptr))
    with np.errstate(all="ignore"):
        rows.data = (rows.data * points.weights[chosen][owners] * transform.scale).astype(
            np.float32
        )
        return Quantized(
            rows, exact_stats(np.bincount(owners, rows.data.astype(float) ** 2, len(chosen)))
        )


def _renumbered(rows: csr_array, places: Array, width: int) -> csr_array:
    return csr_array((rows.data, places[rows.indices], rows.indptr), shape=(rows.shape[0], width))


def _sparse_queries(points: Points, chosen: Array, transform: CenterAndScale) -> Quantized:
    rows, stats = _sparse_rows(points, chosen, transform)
    columns, counts = np.unique(rows.indices, return_counts=True)
    places = np.zeros(rows.shape[1], np.int32)
    places[columns[np.argsort(-counts, kind="stable")]] = 1 + np.arange(len(columns))
    rows, split = (
        _renumbered(rows, places, 1 + len(columns)),
        1 + (counts > FREQUENT * len(chosen)).sum(),
    )
    return Quantized(_SparseQueries(places, rows[:, 1:split].toarray(), rows[:, split:]), stats)


def _sparse_products(queries: Quantized, rows: Quantized) -> Slabs:
    places, frequent, rare = queries.codes
    split = 1 + frequent.shape[1]
    by_column = _renumbered(rows.codes, places, split + rare.shape[1]).tocsc()
    postings = sparse.Compressed.of(by_column)._replace(
        starts=by_column.indptr[split:].astype(np.int64)
    )
    rare_queries = sparse.Compressed.of(rare)
    for slab, products in blas_products(frequent, by_column[:, 1:split].toarray()):
        sparse.add_products(rare_queries, slab.start, slab.stop, postings, products)
        yield slab, dots.Precomputed(products)


SPARSE = Kernel("sparse", _sparse_queries, _sparse_rows, _sparse_products, strip_values=1 << 30)
