"""Searches one chunk of training rows for one chunk of queries, a block at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from knndist.kernels import blas
from knndist.metrics.points import Points
from knndist.metrics.registry import Metric
from knndist.rows.blocks import Array, Rows, aligned_spans, is_sparse, load, working_type
from knndist.rows.checks import refuse_non_finite
from knndist.rows.metadata import RowMetadata
from knndist.search.scan import LoadedRows, Scan, SearchParams
from knndist.search.top_k import TopK, tie_salts

Watcher = Callable[[int, str], None]
"""Is told after each block how many pairs it held, and which kernel filtered them."""


def search(
    test: Rows,
    test_metadata: RowMetadata,
    train: Rows,
    train_metadata: RowMetadata,
    bound: Array | None,
    *,
    params: SearchParams,
    block_rows: int,
    watcher: Watcher | None = None,
) -> Array:
    """Return each query's k best candidates in this chunk, leaving out any beyond its `bound`."""
    numbers, metric = test_metadata.listed(), params.metric
    salts = tie_salts(params.ties, params.seed, numbers)
    if not len(numbers) or not train.shape[0]:
        return TopK(np.inf, params.k, salts).finish()
    sparse = is_sparse(test) or is_sparse(train)
    points = partial(_points, metric, working_type(test.dtype, train.dtype, sparse=sparse), sparse)

    def block(span: slice) -> tuple[LoadedRows, Array]:
        metadata = train_metadata[span]
        return LoadedRows(
            points(train[span], metadata), metadata.listed(), metadata.loaded_groups()
        ), metadata.eligible()

    with blas.one_thread():
        queries = LoadedRows(points(test, test_metadata), numbers, test_metadata.loaded_groups())
        rows = min(block_rows, train.shape[0])
        scan = Scan(queries, salts, params, np.inf if bound is None else bound, rows)
        for span in aligned_spans(train.shape[0], block_rows, train_metadata.first):
            scan.add(*block(span))
            if watcher:
                watcher(len(numbers) * (span.stop - span.start), scan.filter.name)
    return scan.top_k.finish()


def _points(
    metric: Metric, dtype: np.dtype[Any], sparse: bool, rows: Rows, metadata: RowMetadata
) -> Points:
    block = load(rows)
    refuse_non_finite(block, metadata.source, metadata.first)
    if isinstance(block, np.ndarray):
        block = np.require(block, dtype, ["C", "A", "W", "E"])
    return metric.prepare(csr_array(block, dtype=dtype) if sparse else block)
