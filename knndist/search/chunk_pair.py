"""Searches one chunk of training rows for one chunk of queries, a block at a time."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from knndist.errors import InputError
from knndist.kernels import blas
from knndist.metrics.points import Points
from knndist.metrics.registry import Metric
from knndist.rows.blocks import (
    Array,
    Block,
    Rows,
    aligned_spans,
    is_sparse,
    load,
    spans,
    working_type,
)
from knndist.rows.checks import refuse_non_finite
from knndist.rows.metadata import RowMetadata
from knndist.search.scan import (
    LoadedRows,
    PreparedBlock,
    Scan,
    SearchParams,
    new_collector,
    prepare_block,
)
from knndist.search.top_k import tie_salts

Watcher = Callable[[int, int, str], None]
"""Is told how many more pairs are settled, how many more were put to a filter, and to which."""


@dataclass(frozen=True)
class PreparedRows:
    """Training rows in memory with their indexes, which any number of searches can share."""

    rows: Block
    params: SearchParams
    blocks: list[tuple[slice, PreparedBlock]]

    def serves(self, params: SearchParams) -> bool:
        """Return whether the blocks kept every duplicate row that such a search can need."""
        alike = replace(params, k=self.params.k, leave_one_out=self.params.leave_one_out)
        return alike == self.params and params.wanted <= self.params.wanted


def prepare(
    train: Rows, train_metadata: RowMetadata, *, params: SearchParams, queries: int, block_rows: int
) -> PreparedRows:
    """Load the training rows, and index them as suits so many queries in all."""
    rows, blocks = load(train), []
    read = partial(_loaded, params.metric, (rows.dtype,), is_sparse(rows))
    with blas.one_thread():
        for span in spans(rows.shape[0], block_rows):
            metadata = train_metadata[span]
            loaded = read(rows[span], metadata)
            block = prepare_block(loaded, metadata.eligible(), params, queries, is_reused=True)
            blocks.append((span, block))
    return PreparedRows(rows, params, blocks)


def search(
    test: Rows,
    test_metadata: RowMetadata,
    train: Rows | PreparedRows,
    train_metadata: RowMetadata,
    bound: Array | None,
    *,
    params: SearchParams,
    block_rows: int,
    watcher: Watcher | None = None,
) -> Array:
    """Return each query's k best candidates in this chunk, leaving out any beyond its `bound`.

    With a radius in `params`, return an array of radius.PAIR instead.
    """
    rows = train.rows if isinstance(train, PreparedRows) else train
    count, salts = rows.shape[0], tie_salts(params.ties, params.seed, test_metadata.row_numbers())
    if not len(salts) or not count:
        return new_collector(params, np.inf, salts).finish()
    sparse = is_sparse(test) or is_sparse(rows)
    read = partial(_loaded, params.metric, (test.dtype, rows.dtype), sparse)

    def blocks() -> Iterator[tuple[slice, PreparedBlock]]:
        if isinstance(train, PreparedRows) and train.serves(params) and sparse == is_sparse(rows):
            for span, block in train.blocks:
                # An index depends on the rows' values, and not on their type.
                points = block.rows.points
                widened = points._replace(
                    rows=points.rows.astype(queries.points.rows.dtype, copy=False)
                )
                yield span, block._replace(rows=block.rows._replace(points=widened))
            return
        first = train_metadata.first if isinstance(train_metadata.numbers, range) else 0
        for span in aligned_spans(count, block_rows, first):
            metadata = train_metadata[span]
            yield (
                span,
                prepare_block(read(rows[span], metadata), metadata.eligible(), params, len(salts)),
            )

    # Without a filter there is no product, and limiting BLAS would take longer than a tiny search.
    with blas.one_thread() if params.metric.filter_kind else nullcontext():
        queries, bounds = read(test, test_metadata), np.inf if bound is None else bound
        scan = Scan(queries, salts, params, bounds, min(block_rows, count))
        for span, block in blocks():
            _add_watched(scan, block, len(salts) * (span.stop - span.start), watcher)
            # Otherwise this block would stay in memory while the next one is read.
            del block
    return scan.top_k.finish()


def points_of(metric: Metric, rows: Rows, metadata: RowMetadata) -> Points:
    """Read and check dense rows, and return them as the metric prepares them."""
    return _loaded(metric, (rows.dtype,), False, rows, metadata).points


def _add_watched(scan: Scan, block: PreparedBlock, pairs: int, watcher: Watcher | None) -> None:
    """Search a block of so many pairs, and tell the watcher of each hundredth of them."""
    told = 0

    def on_progress(share: float, kernel: str) -> None:
        nonlocal told
        if watcher and (done := min(pairs, int(share * pairs))) > told + pairs // 100:
            watcher(done - told, 0, kernel)
            told = done

    compared, kernel = scan.add(block, on_progress)
    if watcher:
        watcher(pairs - told, min(compared, pairs), kernel)


def _loaded(
    metric: Metric,
    dtypes: tuple[np.dtype[Any], ...],
    sparse: bool,
    rows: Rows,
    metadata: RowMetadata,
) -> LoadedRows:
    """Read and check rows, and prepare them in a type that holds all of `dtypes`."""
    block, dtype = load(rows), working_type(*dtypes, sparse=sparse)
    _refuse_non_finite(block, metadata)
    if isinstance(block, np.ndarray):
        block = np.require(block, dtype, ["C", "A", "W", "E"])
    points = metric.prepare(csr_array(block, dtype=dtype) if sparse else block)
    as_keys = partial(np.require, dtype=np.int64, requirements=["C", "A", "W", "E"])
    groups = None if metadata.groups is None else as_keys(metadata.loaded_groups())
    return LoadedRows(points, as_keys(metadata.row_numbers()), groups)


def _refuse_non_finite(block: Block, metadata: RowMetadata) -> None:
    """Name a bad row by its number. Numbers that are not consecutive are searched by halving."""
    is_plain = isinstance(block, np.ndarray) and block.flags.c_contiguous
    with np.errstate(all="ignore"):
        # One pass through BLAS shows that nearly every block of floats is fine.
        if is_plain and block.dtype.char in "fd" and np.isfinite(np.vdot(block, block)):
            return
    try:
        refuse_non_finite(block, metadata.source, metadata.first)
        return
    except InputError:
        if isinstance(metadata.numbers, range) or block.shape[0] == 1:
            raise
    for half in spans(block.shape[0], (block.shape[0] + 1) // 2):
        _refuse_non_finite(block[half], metadata[half])
