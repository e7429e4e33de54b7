"""The one place that assembles a search: its queries, its training rows, its settings, its plan."""

from typing import NamedTuple

from dask.array.core import Array as DaskArray

from knndist.cluster.runner import Runner
from knndist.config.job import Chunks, Search
from knndist.metrics.registry import Metric
from knndist.model.fitted import Model, Queries
from knndist.planning.memory import Shape, Workers
from knndist.planning.plan import Plan, plan_search
from knndist.projection.projector import projected_dtype
from knndist.projection.stage import layout_for
from knndist.rows.blocks import Array, LazyRows, Rows
from knndist.rows.dask_arrays import Source
from knndist.rows.metadata import RowMetadata
from knndist.search.graph import RowSet, neighbor_graph
from knndist.search.ordering import OrderedRows
from knndist.search.partition import open_partition
from knndist.search.scan import SearchParams
from knndist.search.store import NeighborStore
from knndist.storage.artifacts import Dependencies, Dependency

_OF_TIES = (Dependency.TIES, Dependency.SEED)


class SearchProblem(NamedTuple):
    """The arguments that every way of searching starts with."""

    test: RowSet
    train: RowSet
    params: SearchParams


def assemble_search(
    train: RowSet, test: RowSet | None, settings: Search, metric: Metric, k: int
) -> SearchProblem:
    """Return the search of `train` for `test` or, without one, for its own rows."""
    params = SearchParams(k, metric, settings.ties or "first", settings.seed, test is None)
    return SearchProblem(train if test is None else test, train, params)


def search_for(model: Model, queries: Queries | None = None) -> SearchProblem:
    """Return the search for these queries or, without any, among the training rows."""
    rows, test = model.held_out, None
    if queries and not queries.leave_one_out:
        rows = model.rows
        test = RowSet.whole(queries.rows, queries.dataset.name, groups=queries.labels.test_groups)
    with_groups = test is None or test.metadata.groups is not None
    train = RowSet(rows, model.metadata(with_groups=with_groups))
    return assemble_search(train, test, model.job.search, model.metric, model.k)


def partition_dependencies(model: Model) -> Dependencies:
    """Return what the rows in cell order depend on. The order of ties is not part of it."""
    found = model.feature_dependencies | model.search_dependencies
    return {key: value for key, value in found.items() if key not in _OF_TIES}


def partition_of(model: Model) -> OrderedRows | None:
    """Return the model's rows in cell order, if it has them."""
    if model.partition_url is None:
        return None
    return open_partition(model.partition_url, partition_dependencies(model), model.train.name)


def lazy_neighbors(
    problem: SearchProblem, metric: str | None, chunks: Chunks, workers: Workers | None = None
) -> DaskArray:
    """Return the lazy search, planned by default for the current Dask client or this process."""
    test, train, params = problem
    plan = plan_search(
        test.rows, train.rows, params.k, workers or Runner().workers, chunks, metric=metric
    )
    return neighbor_graph(test, train, params, plan)


def search_in_memory(
    model: Model, rows: Rows, metadata: RowMetadata, params: SearchParams
) -> Array:
    """Search a model for these queries on all cores, and return the candidates."""
    train = RowSet(model.rows, model.metadata(with_groups=metadata.groups is not None))
    problem = SearchProblem(RowSet(rows, metadata), train, params)
    found: Array = lazy_neighbors(problem, model.job.search.metric, model.job.chunks).compute()
    return found


def plan_for(
    model: Model, queries: Source, workers: Workers, begun: NeighborStore | None = None
) -> Plan:
    """Plan the search for these query rows, projected yet or not. Refuse one that cannot fit.

    It finds one neighbor more than k, which shows whether the k-th is tied.
    """
    shapes, projecting = [], [0]
    for rows in (queries, model.rows):
        shape = Shape.of(rows)
        if model.projector and rows.shape[1] != model.projector.dimensions:
            assert isinstance(rows, LazyRows)
            cut, width = layout_for(rows, model.projector, workers), model.projector.dimensions
            shape = Shape(shape.rows, width, projected_dtype(rows.dtype), (cut.row_chunk, width))
            projecting.append(cut.peak_bytes)
        shapes.append(shape)
    return plan_search(
        shapes[0],
        shapes[1],
        (begun.k if begun else model.k) + 1,
        workers,
        model.job.chunks,
        metric=model.job.search.metric,
        kept_chunk=begun.chunk_rows if begun else None,
        other_bytes=max(projecting),
    )
