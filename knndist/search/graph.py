"""The search as a Dask array: top-k for each chunk pair, then a tree of merges."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import dask.array as da
import numpy as np
from dask.array.core import Array as DaskArray
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

from knndist.features.folds import FoldedRows
from knndist.planning.plan import FAN_IN, Plan
from knndist.rows.blocks import Array, LazyRows, spans
from knndist.rows.dask_arrays import Source, as_dask_array, row_spans, unique_key
from knndist.rows.metadata import RowMetadata
from knndist.search.by_fold import search_by_fold
from knndist.search.chunk_pair import Watcher, search
from knndist.search.scan import SearchParams
from knndist.search.top_k import CANDIDATE, merge

_NEWS_A_SECOND = 50
"""Of progress, from all cores together."""


@dataclass(frozen=True)
class RowSet:
    """The test rows or the training rows, or a run of them."""

    rows: Source
    metadata: RowMetadata

    @classmethod
    def whole(cls, rows: Source, source: str, **known: Any) -> Self:
        return cls(rows, RowMetadata(source, range(rows.shape[0]), **known))

    def __getitem__(self, span: slice) -> Self:
        return type(self)(self.rows[span], self.metadata[span])

    def __len__(self) -> int:
        return len(self.metadata.numbers)


def neighbor_graph(
    test: RowSet,
    train: RowSet,
    params: SearchParams,
    plan: Plan,
    *,
    bound: Array | None = None,
    watcher: Watcher | None = None,
) -> DaskArray:
    """Candidates, test rows × k. `bound` is each row's k-th distance among other training rows."""
    queries, rows = (
        _chunks(test, plan.test_chunk, "test"),
        _chunks(train, plan.train_chunk, "train"),
    )
    pair_task = search_by_fold if isinstance(test.rows, FoldedRows) else search
    top_k = partial(pair_task, params=params, block_rows=plan.block_rows)
    if watcher:
        top_k = partial(_watched, top_k, watcher, plan.workers.cores / _NEWS_A_SECOND)
    name, tasks = unique_key("search"), dict[Any, Any]()
    for i, (span, *asking) in enumerate(queries.each):
        within = DataNode(None, None if bound is None else bound[span])
        for j, (_, *asked) in enumerate(rows.each):
            tasks[name, i, j] = Task((name, i, j), top_k, *asking, *asked, within)
    graph = HighLevelGraph.from_collections(name, tasks, queries.arrays + rows.arrays)
    heights = tuple(span.stop - span.start for span, *_ in queries.each)
    chunks = heights, (params.k,) * len(rows.each)
    return _merged(DaskArray(graph, name, chunks, meta=np.empty((0, 0), CANDIDATE)), params.k)


def _watched(top_k: Callable[..., Array], watcher: Watcher, pause: float, *pair: Any) -> Array:
    """News of every block, from every core, would be most of the scheduler's work."""
    covered, compared, told = Counter[str](), Counter[str](), time.monotonic()

    def tell() -> None:
        while covered:
            kernel, pairs = covered.popitem()
            watcher(pairs, compared.pop(kernel), kernel)

    def note(pairs: int, filtered: int, kernel: str) -> None:
        nonlocal told
        covered[kernel] += pairs
        compared[kernel] += filtered
        if time.monotonic() - told > pause:
            told = time.monotonic()
            tell()

    found = top_k(*pair, watcher=note)
    tell()
    return found


class _Chunks(NamedTuple):
    each: list[tuple[slice, Any, DataNode]]
    """Its span, and as a task's arguments its rows and their metadata."""

    arrays: list[Any]


def _chunks(side: RowSet, height: int, name: str) -> _Chunks:
    """A handle on stored rows is so small that it rides in each task, and is no task itself."""
    if isinstance(side.rows, LazyRows):
        cuts, arrays = list(spans(len(side), height)) or [slice(0, 0)], []
        rows: list[Any] = [DataNode(None, side.rows[cut]) for cut in cuts]
    else:
        arrays = [array := as_dask_array(side.rows, height, name)]
        cuts, rows = (
            row_spans(array),
            [TaskRef((array.name, at, 0)) for at in range(array.npartitions)],
        )
    metadata = (DataNode(None, side.metadata[cut]) for cut in cuts)
    return _Chunks(list(zip(cuts, rows, metadata, strict=True)), arrays)


def _merged(candidates: DaskArray, k: int) -> DaskArray:
    if candidates.numblocks[1] == 1:
        return candidates
    merged: DaskArray = da.reduction(
        candidates,
        chunk=_merge,
        aggregate=_merge,
        axis=1,
        keepdims=True,
        output_size=k,
        split_every={1: FAN_IN},
        concatenate=False,
        name="merge",
        dtype=CANDIDATE,
        meta=candidates._meta,
    )
    return merged


def _merge(lists: Array | list[Array], axis: object, keepdims: bool) -> Array:
    return merge(*lists) if isinstance(lists, list) else lists
