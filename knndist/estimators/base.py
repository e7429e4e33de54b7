"""What the three estimators share: holding the training rows, and searching them."""

# ruff: noqa: N803, N806  # X is scikit-learn's name

import os
from dataclasses import replace
from typing import Any

import numpy as np
from dask.array.core import Array as DaskArray
from dask.base import is_dask_collection
from scipy.sparse import csr_array, csr_matrix
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.validation import check_is_fitted, validate_data

from knndist.cluster.runner import Runner
from knndist.config.job import Chunks
from knndist.data.formats.arrays.objects import refuse_lossy_conversion
from knndist.data.python_inputs import as_rows, columns_of, matched
from knndist.errors import InputError
from knndist.estimators.blocks import in_memory, per_block
from knndist.estimators.parameters import Parameters, space_of
from knndist.planning.costs import Costs
from knndist.planning.memory import Shape
from knndist.planning.plan import plan_search
from knndist.rows.blocks import Array
from knndist.search.graph import RowSet, neighbor_graph
from knndist.search.scan import SearchParams
from knndist.search.top_k import CANDIDATE, candidates
from knndist.storage.arrays import is_zarr_array

_BRIEF_SECONDS = 0.015


class Searcher(BaseEstimator):  # type: ignore[misc]
    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The distances and row numbers of each row's neighbors, nearest first.

        Without X, each training row's neighbors are found among the others.
        """
        found = self._nearest(X, n_neighbors)
        empty = np.empty((0, found.shape[1]), CANDIDATE)
        distances, indices = (
            per_block(_field, found, name, like=empty[name]) for name in ("distance", "row")
        )
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """The neighbors as CSR, rows × training rows, with each row's entries nearest first."""
        found = self._nearest(X, n_neighbors, mode=mode)
        kind = csr_array if get_config().get("sparse_interface") == "sparray" else csr_matrix
        width = self.n_samples_fit_
        return per_block(_graph, found, mode, width, kind, like=kind((0, width)))

    def _fit(self, X: Any) -> None:
        given = Parameters.checked(self.get_params(deep=False)).metric_params or {}
        if self._is_precomputed:
            X = in_memory(X)
        rows = self._rows(X, reset=True)
        self._space = space_of(self.metric, self.p, given, rows)
        if self._is_precomputed:  # nothing is left to search: the distances only need sorting
            self._train = NearestNeighbors(metric="precomputed").fit(X)
        else:
            self._train = rows
        self.n_samples_fit_ = rows.shape[0]
        self.effective_metric_ = self._space.name
        self.effective_metric_params_ = dict(given)

    @property
    def _is_precomputed(self) -> bool:
        return isinstance(self.metric, str) and self.metric == "precomputed"

    def _rows(self, X: Any, *, reset: bool) -> Any:
        """Rows that are not in memory are checked as they are searched."""
        is_stored = isinstance(X, str | os.PathLike) or is_zarr_array(X)
        if is_stored or is_dask_collection(X):
            is_frame = hasattr(X, "to_dask_array")
            rows, _ = as_rows(_frame_as_array(X) if is_frame else X, "X")
            columns = X._meta if is_frame else np.empty((0, rows.shape[1]))
            validate_data(self, columns, skip_check_array=True, reset=reset)
        else:
            refuse_lossy_conversion(X, "X")
            rows, _ = as_rows(validate_data(self, X, accept_sparse="csr", reset=reset), "X")
        if reset:
            self._columns = columns_of(X, rows, "the training X")
        return rows if reset else matched(rows, columns_of(X, rows, "X"), self._columns)

    def _nearest(self, X: Any, k: int | None = None, **others: Any) -> Any:
        """Candidates, rows × k: lazy if the rows are a Dask collection."""
        check_is_fitted(self, "n_samples_fit_")
        others |= {} if k is None else {"n_neighbors": k}
        asked = Parameters.checked(self.get_params(deep=False) | others)
        if asked.n_neighbors > (most := self.n_samples_fit_ - (X is None)):
            raise InputError(
                f"n_neighbors = {asked.n_neighbors}, but a row can have only {most:,} among the "
                f"training rows (n_samples_fit = {self.n_samples_fit_}). Ask for fewer."
            )
        like = np.empty((0, asked.n_neighbors), CANDIDATE)
        rows = None if X is None else self._rows(X, reset=False)
        if self._space.name == "precomputed":  # as given: `rows` has lost the order of a graph
            X = X.rechunk({1: -1}) if isinstance(X, DaskArray) else in_memory(X)
            return per_block(_least, X, self._train, asked.n_neighbors, like=like)
        found, power = self._search(rows, asked), self._space.power
        return found if power == 1 else per_block(_raised, found, power, like=like)

    def _search(self, rows: Any, asked: Parameters) -> Any:
        train = RowSet.whole(self._train, "the training X")
        test = train if rows is None else RowSet.whole(rows, "X")
        params = SearchParams(
            asked.n_neighbors, self._space.metric, asked.ties, leave_one_out=rows is None
        )
        runner, options = Runner(), dict[str, Any]()
        workers = runner.workers
        if runner.client is None:
            threads = (
                1 if _is_brief(test, train, params.k) else _threads(asked.n_jobs, workers.threads)
            )
            workers = replace(workers, threads=threads)
            options = {"num_workers": threads} if threads > 1 else {"scheduler": "sync"}
        plan = plan_search(test.rows, train.rows, params.k, workers, Chunks())
        found = neighbor_graph(test, train, params, plan)
        return found if isinstance(test.rows, DaskArray) else found.compute(**options)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self._is_precomputed
        return tags


def _frame_as_array(frame: Any) -> Any:
    """Convert a Dask data frame, checking each partition before its columns share one type."""
    return frame.map_partitions(_checked_partition, meta=frame._meta).to_dask_array()


def _checked_partition(partition: Any, partition_info: dict[str, Any] | None = None) -> Any:
    number = partition_info["number"] if partition_info else 0
    refuse_lossy_conversion(partition, f"X, partition {number}")
    return partition


def _is_brief(test: RowSet, train: RowSet, k: int) -> bool:
    """Threads would spend such a search handing each other the interpreter's lock."""
    if not all(isinstance(side.rows, np.ndarray) for side in (test, train)):
        return False
    return Costs.guessed(Shape.of(train.rows)).seconds(len(test), len(train), k) < _BRIEF_SECONDS


def _threads(n_jobs: int | None, cores: int) -> int:
    """−1 is every core and −2 all but one. So is None: scikit-learn's brute force does the same."""
    return min(n_jobs, cores) if n_jobs and n_jobs > 0 else max(1, cores + 1 + (n_jobs or -1))


def _field(found: Array, name: str) -> Array:
    return found[name].copy()


def _raised(found: Array, power: int) -> Array:
    return candidates(found["distance"] ** power, found["row"], found["salt"][:, 0])


def _least(table: Any, train: NearestNeighbors, k: int) -> Array:
    distances, rows = train.kneighbors(table, k)
    return candidates(distances, rows, np.zeros(len(rows), np.uint64))


def _graph(found: Array, mode: str, width: int, kind: Any) -> Any:
    """Zero distances stay as entries. csr_matrix narrows the indices, as most solvers need."""
    values = found["distance"].flatten() if mode == "distance" else np.ones(found.size)
    starts = np.arange(0, found.size + 1, found.shape[1])
    return kind(csr_matrix((values, found["row"].flatten(), starts), shape=(len(found), width)))
