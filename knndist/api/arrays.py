"""Neighbors and projections of plain arrays."""

from dataclasses import replace
from numbers import Real
from typing import Any, Literal

import numpy as np
from dask.array.core import Array as DaskArray

from knndist.cluster.runner import Runner
from knndist.config.job import Chunks, Projection, ProjectionKind, Search, Ties
from knndist.data.python_inputs import as_rows, matched, rows_and_columns
from knndist.errors import InputError
from knndist.metrics import registry
from knndist.model.search import assemble_search, lazy_neighbors
from knndist.planning.plan import plan_search
from knndist.projection import graph
from knndist.projection.projector import Projector
from knndist.search.graph import RowSet
from knndist.search.radius import USUAL_LENGTH
from knndist.search.radius_graph import radius_graph


def kneighbors(
    train: Any,
    test: Any = None,
    k: int = 5,
    metric: str = "euclidean",
    *,
    p: float | None = None,
    ties: Ties = "first",
    seed: int = 0,
    train_chunk: int | None = None,
    test_chunk: int | None = None,
    missing_chunks: Literal["refuse", "fill"] = "refuse",
) -> tuple[DaskArray, DaskArray]:
    """Find each test row's k nearest training rows, exactly and lazily.

    Parameters
    ----------
    train, test : array-like or path
        NumPy, SciPy sparse, Zarr or Dask arrays, or a source of plain numbers. Named columns are
        matched by name. Without `test`, each training row's neighbors are found among the others.
    k : int, default 5
    metric : str, default "euclidean"
        Any metric that learns nothing from the training set.
    p : float, optional
        The power of "minkowski".
    ties : {"first", "shuffled", "random"}, default "first"
        The order of equal distances.
    seed : int, default 0
    train_chunk, test_chunk : int, optional
        The rows in a task, to override the plan. They cannot change the result.
    missing_chunks : {"refuse", "fill"}, default "refuse"
        What to do with a Zarr store in which whole rows were never written.

    Returns
    -------
    distances, indices : dask.array.Array
        Test rows × k, nearest first. Compute them together, or the search runs twice.

    Examples
    --------
    >>> import dask
    >>> dask.compute(*kneighbors([[0, 0], [3, 4], [6, 8]], [[3, 4]], k=2))
    (array([[0., 5.]]), array([[1, 0]]))
    """
    search = Search.checked({"k": k, "metric": metric, "p": p, "ties": ties, "seed": seed})
    chunks = Chunks.checked({"train": train_chunk, "test": test_chunk})
    rows, queries = _row_sets(train, test, missing_chunks)
    _check_k(rows, search.k, leave_one_out=test is None)
    problem = assemble_search(
        rows, queries, search, registry.named(str(search.metric), p), int(search.k)
    )
    found = lazy_neighbors(problem, search.metric, chunks)
    return _field(found, "distance"), _field(found, "row")


def radius_neighbors(
    train: Any,
    test: Any = None,
    radius: float = 1.0,
    metric: str = "euclidean",
    *,
    p: float | None = None,
    missing_chunks: Literal["refuse", "fill"] = "refuse",
) -> Any:
    """Find all training rows within a radius of each test row.

    Parameters
    ----------
    train, test, metric, p, missing_chunks
        As for `kneighbors`. The metric must be a distance.
    radius : float, default=1.0
        Rows at exactly this distance are included.

    Returns
    -------
    scipy.sparse.csr_array of shape (n_test, n_train)
        The distances, with each row's nearest first. A distance of zero is stored too.

    Examples
    --------
    >>> import knndist
    >>> found = knndist.radius_neighbors([[0, 0], [3, 4], [6, 8]], [[6, 8]], radius=5)
    >>> found.indices.tolist(), found.data.tolist()
    ([2, 1], [0.0, 5.0])
    """
    search = Search.checked({"metric": metric, "p": p})
    distance = registry.named(name := str(search.metric), p)
    if not registry.REGISTRY[name].is_distance:
        raise InputError(f"{name} is not a distance, so it has no radius. Use kneighbors.")
    if not (isinstance(radius, Real) and float(radius) >= 0):
        raise InputError(f"radius = {radius!r}, but it must be a number of 0 or more.")
    rows, queries = _row_sets(train, test, missing_chunks)
    queries, rows, params = assemble_search(rows, queries, search, distance, USUAL_LENGTH)
    workers = Runner().workers
    plan = plan_search(queries.rows, rows.rows, params.k, workers, Chunks(), metric=name)
    params = replace(params, radius=float(radius))
    return radius_graph(queries, rows, params, plan).compute().as_csr(len(rows))


def project(
    x: Any,
    dimensions: int | None = None,
    kind: ProjectionKind = "sparse",
    seed: int = 0,
    *,
    epsilon: float | None = None,
    missing_chunks: Literal["refuse", "fill"] = "refuse",
) -> DaskArray:
    """Project rows at random to fewer columns, lazily.

    The same settings put any rows in the same space.

    Parameters
    ----------
    x : array-like or path
    dimensions : int, optional
        The number of columns of the result. Give this or `epsilon`.
    kind : {"sparse", "gaussian"}, default "sparse"
    seed : int, default 0
    epsilon : float, optional
        The distortion to allow. It chooses the dimensions from the number of rows, so give a test
        set the `dimensions` that the training set got.
    missing_chunks : {"refuse", "fill"}, default "refuse"

    Returns
    -------
    dask.array.Array

    Examples
    --------
    >>> project(np.eye(100), dimensions=8).shape
    (100, 8)
    """
    settings = {"kind": kind, "dimensions": dimensions, "epsilon": epsilon, "seed": seed}
    rows, source = as_rows(x, "x", missing_chunks)
    projector = Projector.of(Projection.checked(settings), *rows.shape, rows.dtype)
    workers = Runner().workers
    return graph.project(
        rows, projector, source=source, memory=workers.task_memory, cores=workers.cores
    )


def _row_sets(
    train: Any, test: Any, missing_chunks: Literal["refuse", "fill"]
) -> tuple[RowSet, RowSet | None]:
    """Return the training rows, and the test rows with their columns matched to those."""
    train_rows, known = rows_and_columns(train, "train", missing_chunks)
    queries, rows = None, RowSet.whole(train_rows, known.source)
    if test is not None:
        asked, columns = rows_and_columns(test, "test", missing_chunks)
        queries = RowSet.whole(matched(asked, columns, known), columns.source)
    return rows, queries


def _check_k(train: RowSet, k: int | str, *, leave_one_out: bool) -> None:
    name, most = train.metadata.source, len(train) - leave_one_out
    if most < 1:
        raise InputError(f"{name} has no rows that could be neighbors. Give more rows.")
    if isinstance(k, str):
        raise InputError(f'k = "{k}" needs labels. Give a number, or use knndist.run.')
    if k > most:
        raise InputError(
            f"k = {k}, but {name} has only {len(train):,} rows. Use k = {most} or less."
        )


def _field(candidates: DaskArray, name: str) -> DaskArray:
    meta = np.empty((0, 0), candidates.dtype[name])
    field: DaskArray = candidates.map_blocks(
        lambda lists: lists[name].copy(), meta=meta, token=name
    )
    return field
