"""The fitted training rows of an estimator, and the fastest way to search them."""

import math
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from dask.array.core import Array as DaskArray
from scipy.sparse import issparse

from knndist.cluster.clients import current_client
from knndist.cluster.resources import machine_limits
from knndist.cluster.runner import Runner
from knndist.config.job import Chunks
from knndist.planning.costs import Costs
from knndist.planning.memory import Shape
from knndist.planning.plan import plan_search
from knndist.rows.blocks import Array, spans
from knndist.rows.dask_arrays import Source
from knndist.rows.metadata import RowMetadata
from knndist.search import chunk_pair
from knndist.search.chunk_pair import PreparedRows
from knndist.search.graph import RowSet, neighbor_graph
from knndist.search.radius import RadiusLists, merge_pairs
from knndist.search.radius_graph import radius_graph
from knndist.search.scan import SearchParams
from knndist.search.top_k import merge, tie_salts

_BRIEF_SECONDS = 0.015
"""A shorter search runs in one call, since threads and a Dask graph would only slow it down."""

_UNFILTERED_COST = 500_000
"""Below this many pairs × (columns + 32), scoring all pairs is faster than setting up a filter."""

MIN_INDEXED_VALUES = 1 << 22
"""Fewer training values are read again for each call, which takes only milliseconds."""

_TUNED_FOR_QUERIES, _MAX_QUERIES = 10_000, 30_000
"""The kept index suits calls of about the first size. Beyond the second, a call builds its own."""


@dataclass
class NeighborIndex:
    train: RowSet
    usual: SearchParams
    """The search that the kept index serves. It also serves a smaller k."""

    n_jobs: int | None

    @cached_property
    def blocks(self) -> list[tuple[PreparedRows, RowMetadata]]:
        """One indexed block of the training rows for each thread, or none if that would not pay."""
        rows = self.train.rows
        if not isinstance(rows, np.ndarray) or rows.size < MIN_INDEXED_VALUES or current_client():
            return []

        def prepare(span: slice) -> tuple[PreparedRows, RowMetadata]:
            block = self.train[span]
            return chunk_pair.prepare(
                rows[span], block.metadata, params=self.usual, queries=_TUNED_FOR_QUERIES,
                block_rows=len(block),
            ), block.metadata  # fmt: skip

        threads = _threads(self.n_jobs)
        return _map(prepare, spans(len(rows), math.ceil(len(rows) / threads)), threads)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the index, which suits only this CPU. It is built again when it is needed."""
        return {name: value for name, value in vars(self).items() if name != "blocks"}

    def search(
        self, test: RowSet, params: SearchParams, n_jobs: int | None, radii: Array | None = None
    ) -> Any:
        """Return CANDIDATE lists, which are lazy for Dask queries. With `radii`, RadiusLists."""
        if (parts := self._search_directly(test, params, n_jobs, radii)) is not None:
            if radii is None:
                return merge(*parts)
            salts = tie_salts(params.ties, params.seed, test.metadata.row_numbers())
            return RadiusLists.of(merge_pairs(*parts), salts)
        runner, options = Runner(), dict[str, Any]()
        workers = runner.workers
        if runner.client is None:
            workers = replace(workers, threads=_threads(n_jobs))
            options = {"num_workers": workers.threads}
        plan = plan_search(test.rows, self.train.rows, params.k, workers, Chunks())
        if radii is not None:
            return radius_graph(test, self.train, params, plan, radii).compute(**options)
        if isinstance(test.rows, DaskArray):
            return neighbor_graph(test, self.train, params, plan)
        # This graph is computed at once, so it needs no hash of the rows as its name.
        graph = neighbor_graph(test, self.train, params, plan, token=uuid.uuid4().hex)
        return graph.compute(**options)

    def _search_directly(
        self, test: RowSet, params: SearchParams, n_jobs: int | None, radii: Array | None
    ) -> list[Array] | None:
        """Search each block without Dask if that is faster, and otherwise return None."""
        train = self.train
        if not (_is_in_memory(test.rows) and _is_in_memory(train.rows)) or current_client():
            return None

        def search(block: tuple[Any, RowMetadata]) -> Array:
            assert not isinstance(test.rows, DaskArray)
            return chunk_pair.search(
                test.rows, test.metadata, *block, radii, params=params, block_rows=len(train)
            )

        if len(test) <= _MAX_QUERIES and self.blocks and self.blocks[0][0].serves(params):
            return _map(search, self.blocks, _threads(n_jobs))
        if len(test) * len(train) * (train.rows.shape[1] + 32) < _UNFILTERED_COST:
            params = replace(params, metric=replace(params.metric, filter_kind=None))
        seconds = Costs.guessed(Shape.of(train.rows)).seconds(len(test), len(train), params.k)
        return [search((train.rows, train.metadata))] if seconds < _BRIEF_SECONDS else None


def _is_in_memory(rows: Source) -> bool:
    return isinstance(rows, np.ndarray) or issparse(rows)


def _threads(n_jobs: int | None) -> int:
    """Read −1 as every core and −2 as all but one. None is every core, as in brute force."""
    cores = machine_limits().cores
    return min(n_jobs, cores) if n_jobs and n_jobs > 0 else max(1, cores + 1 + (n_jobs or -1))


def _map(function: Callable[[Any], Any], items: Iterable[Any], threads: int) -> list[Any]:
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))
