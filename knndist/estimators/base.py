"""The methods that replace scikit-learn's fitting and searching in every estimator.

This is the only module that relies on scikit-learn's private names: `NeighborsBase`, its method
`_fit` with the attributes that it sets, and `_parameter_constraints`.
"""

# ruff: noqa: N803, N806  # X is scikit-learn's name.

import copy
import warnings
from dataclasses import replace
from itertools import pairwise
from numbers import Integral
from typing import Any, TypeVar, get_args

import numpy as np
from dask.array.core import Array as DaskArray
from scipy.sparse import csr_array, csr_matrix
from sklearn import get_config, neighbors
from sklearn.base import is_classifier
from sklearn.neighbors._base import NeighborsBase
from sklearn.utils import get_tags
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from knndist.config.job import Ties
from knndist.errors import InputError
from knndist.estimators.blocks import in_memory, per_block
from knndist.estimators.index import NeighborIndex
from knndist.estimators.inputs import query_rows, training_rows
from knndist.estimators.metric_params import NAMES, fast_metric, has_fast_path
from knndist.rows.blocks import Array
from knndist.search.graph import RowSet
from knndist.search.radius import USUAL_LENGTH, RadiusLists
from knndist.search.scan import SearchParams
from knndist.search.top_k import CANDIDATE, candidates

E = TypeVar("E", bound=NeighborsBase)


def with_knndist_parameters(estimator: type[E]) -> type[E]:
    """Add knndist's metrics, and `ties` where there is a k, to what scikit-learn allows."""
    allowed = dict(estimator._parameter_constraints)
    allowed["metric"] = [*allowed["metric"], StrOptions(NAMES)]
    if "n_neighbors" in allowed:
        allowed["ties"] = [StrOptions(set(get_args(Ties)))]
    estimator._parameter_constraints = allowed
    return estimator


class ExactSearch(NeighborsBase):  # type: ignore[misc]
    """Fits an index. If knndist has no fast path, `_index` is None and scikit-learn's code runs."""

    _index: NeighborIndex | None
    _fit_X: Any  # noqa: N815
    classes_: Any
    _indexes_in_fit = True
    _reported_method = "brute"
    """What scikit-learn's own code is told. With "brute", it can search `_fit_X` by itself."""

    def _fit(self, X: Any, y: Any = None) -> Any:
        if isinstance(X, ExactSearch) and X._index:
            X = X._fit_X
        given, self._index, metric = self.metric_params or {}, None, None
        has_own_search = isinstance(X, neighbors.KDTree | neighbors.BallTree | NeighborsBase)
        if has_fast_path(self.metric, self.p, given) and not has_own_search:
            rows, self._columns = training_rows(self, X)
            self.effective_metric_, self.effective_metric_params_, metric = fast_metric(
                self.metric, self.p, given, rows
            )
        if metric is None:
            return super()._fit(in_memory(X), in_memory(y))
        if "p" in given and self.p is not None:
            message = "Parameter p is found in metric_params, so the parameter p is ignored."
            warnings.warn(message, SyntaxWarning, stacklevel=4)
        self._fit_X, self._fit_method, self._tree = rows, self._reported_method, None
        self.n_samples_fit_ = rows.shape[0]
        if get_tags(self).target_tags.required:
            self._fit_targets(y)
        usual = SearchParams(USUAL_LENGTH + 1, metric, radius=self.radius)
        if isinstance(self, KNeighborsSearch):
            # The extra neighbor serves the transformer, and queries among the training rows.
            usual = SearchParams(int(self.n_neighbors or USUAL_LENGTH) + 1, metric, self.ties)
        self._index = NeighborIndex(RowSet.whole(rows, "the training X"), usual, self.n_jobs)
        if self._indexes_in_fit:
            _ = self._index.blocks
        return self

    def _fit_targets(self, y: Any) -> None:
        """Set `_y`, and a classifier's `classes_` and `outputs_2d_`, as scikit-learn does."""
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        dtype = None if is_classifier(self) else float
        self._y = y = check_array(in_memory(y), ensure_2d=False, dtype=dtype, input_name="y")
        if len(y) != self.n_samples_fit_:
            raise InputError(
                f"X has {self.n_samples_fit_:,} rows, but y has {len(y):,}. Give one for each row."
            )
        if not is_classifier(self):
            return
        check_classification_targets(y)
        self.outputs_2d_ = y.ndim == 2 and y.shape[1] > 1
        if self.outputs_2d_:
            classes, codes = zip(*(np.unique(of, return_inverse=True) for of in y.T), strict=True)
            self.classes_, self._y = list(classes), np.stack(codes, axis=1)
        else:
            self.classes_, self._y = np.unique(column_or_1d(y, warn=True), return_inverse=True)

    @property
    def _targets(self) -> Array:
        """The training rows' values or class codes, with a column for each output if `y` had."""
        return np.asarray(self._y)

    def _queries(self, index: NeighborIndex, X: Any) -> RowSet:
        return index.train if X is None else RowSet.whole(query_rows(self, X, self._columns), "X")


class KNeighborsSearch(ExactSearch):
    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find the nearest training rows of each row.

        Parameters
        ----------
        X : array-like, sparse matrix, Dask collection, Zarr array or path, optional
            The queries. Without them, each training row's neighbors are found among the others.
        n_neighbors : int, optional
            By default, the estimator's own.
        return_distance : bool, default=True

        Returns
        -------
        distances : array of shape (n_queries, n_neighbors)
            Nearest first. It is left out if `return_distance` is false.
        indices : array of shape (n_queries, n_neighbors)
            Both are lazy Dask arrays if the queries are a Dask collection.
        """
        found = self._nearest(X, n_neighbors)
        empty = np.empty((0, found.shape[1]), CANDIDATE)
        indices = per_block(_field, found, "row", like=empty["row"])
        if not return_distance:
            return indices
        return per_block(_field, found, "distance", like=empty["distance"]), indices

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Return the neighbors as a sparse graph.

        Parameters
        ----------
        X, n_neighbors
            As for `kneighbors`.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the entries are ones or distances. A distance of zero is stored.

        Returns
        -------
        CSR matrix of shape (n_queries, n_samples_fit)
            Each row's entries are nearest first.
        """
        kind = _graph_type(mode)
        found, width = self._nearest(X, n_neighbors), self.n_samples_fit_
        return per_block(_k_graph, found, mode, width, kind, like=kind((0, width)))

    def _nearest(self, X: Any, k: Any = None) -> Any:
        """Return CANDIDATE lists, queries × k, which are lazy if X is a Dask collection."""
        check_is_fitted(self, "n_samples_fit_")
        k = self.n_neighbors if k is None else k
        if not isinstance(k, Integral):
            raise TypeError(f"n_neighbors does not take {type(k)} value, enter integer value")
        if (k := int(k)) < 1:
            raise InputError(f"Expected n_neighbors > 0. Got {k}")
        if k > (most := self.n_samples_fit_ - (X is None)):
            raise InputError(
                f"n_neighbors = {k}, but a row can have only {most:,} among the "
                f"training rows (n_samples_fit = {self.n_samples_fit_}). Ask for fewer."
            )
        if self._index is None:
            X = X.rechunk({1: -1}) if isinstance(X, DaskArray) else in_memory(X)
            return per_block(
                _by_scikit_learn, X, copy.copy(self), k, like=np.empty((0, k), CANDIDATE)
            )
        params = replace(self._index.usual, k=k, ties=self.ties, leave_one_out=X is None)
        return self._index.search(self._queries(self._index, X), params, self.n_jobs)


class RadiusSearch(ExactSearch):
    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Find the training rows within a radius of each row.

        Parameters
        ----------
        X : array-like, sparse matrix, Dask collection, Zarr array or path, optional
            The queries. Without them, each training row's neighbors are found among the others.
        radius : float or array of shape (n_queries,), optional
            By default, the estimator's own. Rows at exactly this distance are included.
        return_distance : bool, default=True
        sort_results : bool, default=False
            Whether each query's neighbors are nearest first, or in the training set's order.

        Returns
        -------
        distances : object array of shape (n_queries,)
            An array for each query. It is left out if `return_distance` is false.
        indices : object array of shape (n_queries,)
        """
        check_is_fitted(self, "n_samples_fit_")
        if self._index is None:
            return super().radius_neighbors(in_memory(X), radius, return_distance, sort_results)
        if sort_results and not return_distance:
            raise InputError("return_distance must be True if sort_results is True.")
        indptr, indices, distances = self._within(self._index, X, radius, sort_results)
        if not return_distance:
            return _split(indices, indptr)
        return _split(distances, indptr), _split(indices, indptr)

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: Any = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """Return the rows within a radius as a sparse graph.

        Parameters
        ----------
        X, radius, sort_results
            As for `radius_neighbors`.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the entries are ones or distances. A distance of zero is stored.

        Returns
        -------
        CSR matrix of shape (n_queries, n_samples_fit)
        """
        check_is_fitted(self, "n_samples_fit_")
        if self._index is None:
            return super().radius_neighbors_graph(X, radius, mode, sort_results)
        kind = _graph_type(mode)
        lists = self._within(self._index, X, radius, sort_results)
        return _graph(lists, mode, self.n_samples_fit_, kind)

    def _within(self, index: NeighborIndex, X: Any, radius: Any, by_distance: bool) -> RadiusLists:
        queries, radii = (
            self._queries(index, X),
            np.ravel(self.radius if radius is None else radius),
        )
        if (
            radii.dtype.kind not in "iuf"
            or np.isnan(radii).any()
            or len(radii) not in (1, len(queries))
        ):
            raise InputError("radius must be a number, or one number for each row of X.")
        radii = np.full(len(queries), radii, float)
        # The kept index serves any radius up to its own.
        widest = float(radii.max(initial=index.usual.radius or 0))
        params = replace(index.usual, k=USUAL_LENGTH, radius=widest, leave_one_out=X is None)
        lists: RadiusLists = index.search(queries, params, self.n_jobs, radii)
        if by_distance:
            return lists
        graph = lists.as_csr(self.n_samples_fit_)
        graph.sort_indices()
        return RadiusLists(lists.indptr, graph.indices.astype(np.int64), graph.data)


def _by_scikit_learn(X: Any, estimator: KNeighborsSearch, k: int) -> Array:
    if X is not None and estimator.metric == "precomputed":
        # scikit-learn does not check the width of a table of distances in its usual way.
        validate_data(estimator, X, accept_sparse="csr", reset=False)
    distances, rows = super(KNeighborsSearch, estimator).kneighbors(X, k)
    return candidates(distances, rows, np.zeros(len(rows), np.uint64))


def _field(found: Array, name: str) -> Array:
    return found[name].copy()


def _split(values: Array, indptr: Array) -> Array:
    pieces = (values[start:end] for start, end in pairwise(indptr.tolist()))
    return np.fromiter(pieces, object, len(indptr) - 1)


def _graph_type(mode: str) -> Any:
    """Check the mode, and return the sparse class that scikit-learn is configured to use."""
    if mode not in ("connectivity", "distance"):
        raise InputError(f"mode = {mode!r}, but it must be 'connectivity' or 'distance'.")
    return csr_array if get_config().get("sparse_interface") == "sparray" else csr_matrix


def _k_graph(found: Array, mode: str, width: int, kind: Any) -> Any:
    indptr = np.arange(0, found.size + 1, found.shape[1])
    lists = RadiusLists(indptr, found["row"].flatten(), found["distance"].flatten())
    return _graph(lists, mode, width, kind)


def _graph(lists: RadiusLists, mode: str, width: int, kind: Any) -> Any:
    if mode == "connectivity":
        lists = lists._replace(distances=np.ones(len(lists.indices)))
    return kind(lists.as_csr(width))
