"""The search as a Dask array: the top k of each chunk pair, then a tree of merges."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from dask.array.core import Array as DaskArray
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, TaskRef

from knndist.features.folds import FoldedRows
from knndist.planning.plan import Plan
from knndist.rows.blocks import Array, LazyRows, spans
from knndist.rows.dask_arrays import Source, token_of
from knndist.rows.metadata import RowMetadata
from knndist.search.by_fold import search_by_fold
from knndist.search.chunk_pair import prepare, search
from knndist.search.radius import merge_pairs
from knndist.search.scan import SearchParams
from knndist.search.tasks import Tasks
from knndist.search.top_k import CANDIDATE, merge


@dataclass(frozen=True)
class RowSet:
    """The test rows or the training rows, or a slice of them, with their metadata."""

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
    test: RowSet, train: RowSet, params: SearchParams, plan: Plan, *, token: str | None = None
) -> DaskArray:
    """Return each test row's k nearest training rows, as a lazy array of CANDIDATE.

    Its keys come from a hash of the arguments, unless the caller has a `token` for them.
    """
    if token is None:
        test_rows = None if test is train else test.rows
        token = token_of(test_rows, test.metadata, train.rows, train.metadata, params, plan)
    tasks, name = Tasks(token), f"neighbors-{token}"
    test_spans = list(spans(len(test), plan.test_chunk)) or [slice(0, 0)]
    for at, found in enumerate(add_grid(tasks, test, test_spans, train, params, plan)):
        tasks.graph[name, at, 0] = Alias((name, at, 0), found.key)
    heights = tuple(span.stop - span.start for span in test_spans)
    graph = HighLevelGraph.from_collections(name, tasks.graph)
    return DaskArray(graph, name, (heights, (params.k,)), meta=np.empty((0, 0), CANDIDATE))


def add_grid(
    tasks: Tasks,
    test: RowSet,
    test_spans: list[slice],
    train: RowSet,
    params: SearchParams,
    plan: Plan,
    bound: Array | None = None,
) -> list[TaskRef]:
    """Add a task for each chunk pair, and return the root of each test chunk's merge tree.

    `bound` is each test row's k-th distance among other training rows.
    """
    pair_task = search_by_fold if isinstance(test.rows, FoldedRows) else search
    top_k = partial(pair_task, params=params, block_rows=plan.block_rows)
    train_chunks = _chunks(tasks, train, plan.train_spans(len(train)))
    # Rows in memory are indexed once, unless each task can do so on a core that would be idle.
    if isinstance(train.rows, np.ndarray) and plan.workers.count == 1 and len(test_spans) > 2:
        index = partial(prepare, params=params, queries=len(test), block_rows=plan.block_rows)
        train_chunks = [
            (tasks.add("prepare", (j,), index, rows, metadata), metadata)
            for j, (rows, metadata) in enumerate(train_chunks)
        ]
    roots = []
    for i, queries in enumerate(_chunks(tasks, test, test_spans)):
        within: Array | TaskRef | None = None if bound is None else bound[test_spans[i]]
        found = []
        for j, rows in enumerate(train_chunks):
            found.append(tasks.add_watched("search", (i, j), top_k, *queries, *rows, within))
            if j == 0 and plan.first_chunk and params.radius is None:
                within = tasks.add("bound", (i,), kth_distances, found[0])
        roots.append(
            tasks.add_tree("merge", i, merge if params.radius is None else merge_pairs, found)
        )
    return roots


def kth_distances(lists: Array) -> Array:
    """Return the distance of each query's last candidate."""
    return lists["distance"][:, -1].copy()


def _chunks(tasks: Tasks, side: RowSet, cuts: list[slice]) -> list[tuple[Any, RowMetadata]]:
    """Return the rows and the metadata of each chunk, as a task's arguments.

    Stored rows are passed as a handle that the task reads block by block. If tasks read them, Dask
    would keep every chunk in memory that two tasks share.
    """
    rows = side.rows
    if isinstance(rows, DaskArray):
        rows = rows.rechunk((tuple(cut.stop - cut.start for cut in cuts), -1), method="tasks")
        tasks.graph.update(rows.dask)
        chunks: list[Any] = [TaskRef((rows.name, at, 0)) for at in range(len(cuts))]
    elif isinstance(rows, LazyRows):
        chunks = [rows[cut] for cut in cuts]
    else:
        chunks = [tasks.add_data("rows", rows[cut]) for cut in cuts]
    return [(chunk, side.metadata[cut]) for chunk, cut in zip(chunks, cuts, strict=True)]
