"""The estimators that only find neighbors."""

from typing import Any

from sklearn import neighbors

from knndist.config.job import Ties
from knndist.estimators.base import KNeighborsSearch, RadiusSearch, with_knndist_parameters


@with_knndist_parameters
class NearestNeighbors(KNeighborsSearch, RadiusSearch, neighbors.NearestNeighbors):  # type: ignore[misc]
    """Find each row's nearest training rows, or those within a radius, exactly.

    Parameters
    ----------
    n_neighbors : int, default=5
    radius : float, default=1.0
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
    leaf_size : int, default=30
        This and `algorithm` matter only for a metric that is handed to scikit-learn.
    metric : str, callable or DistanceMetric, default="minkowski"
        Any metric of scikit-learn, or "inner_product". One that knndist has no fast search for,
        such as a callable, is handed to scikit-learn's own code.
    p : float, default=2
        The power of the Minkowski metric.
    metric_params : dict, optional
        The weights `w` of "minkowski", the variances `V` of "seuclidean", or the covariance `V`
        or its inverse `VI` of "mahalanobis".
    n_jobs : int, optional
        The most threads to use. By default, every core. On a Dask client, its workers are used.
    ties : {"first", "shuffled", "random"}, default="first"
        The order of training rows at equal distances: that of the training set, one fixed
        shuffle of it, or a different shuffle for each query.

    Examples
    --------
    >>> from knndist import NearestNeighbors
    >>> index = NearestNeighbors(n_neighbors=2).fit([[0, 0], [3, 4], [6, 8]])
    >>> index.kneighbors([[0, 0]])
    (array([[0., 5.]]), array([[0, 1]]))
    >>> index.radius_neighbors([[3, 4]], radius=5, return_distance=False)[0]
    array([0, 1, 2])
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        ties: Ties = "first",
    ) -> None:
        super().__init__(
            n_neighbors=n_neighbors, radius=radius, algorithm=algorithm, leaf_size=leaf_size,
            metric=metric, p=p, metric_params=metric_params, n_jobs=n_jobs,
        )  # fmt: skip
        self.ties = ties


@with_knndist_parameters
class KNeighborsTransformer(KNeighborsSearch, neighbors.KNeighborsTransformer):  # type: ignore[misc]
    """Transform rows into the sparse graph of their nearest training rows.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        Whether the graph holds distances or ones. With distances it has one neighbor more than
        `n_neighbors`, since a training row is its own nearest.
    n_neighbors, algorithm, leaf_size, metric, p, metric_params, n_jobs, ties
        As for `NearestNeighbors`.

    Examples
    --------
    >>> from knndist import KNeighborsTransformer
    >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0], [1], [3]]).toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 2., 0.]])
    """

    # Most transformers are used once, on all their training rows, which needs another index.
    _indexes_in_fit = False

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        ties: Ties = "first",
    ) -> None:
        super().__init__(
            mode=mode, n_neighbors=n_neighbors, algorithm=algorithm, leaf_size=leaf_size,
            metric=metric, p=p, metric_params=metric_params, n_jobs=n_jobs,
        )  # fmt: skip
        self.ties = ties


@with_knndist_parameters
class RadiusNeighborsTransformer(RadiusSearch, neighbors.RadiusNeighborsTransformer):  # type: ignore[misc]
    """Transform rows into the sparse graph of the training rows within a radius.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        Whether the graph holds distances or ones.
    radius, algorithm, leaf_size, metric, p, metric_params, n_jobs
        As for `NearestNeighbors`.

    Examples
    --------
    >>> from knndist import RadiusNeighborsTransformer
    >>> RadiusNeighborsTransformer(mode="connectivity").fit_transform([[0], [1], [3]]).toarray()
    array([[1., 1., 0.],
           [1., 1., 0.],
           [0., 0., 1.]])
    """

    _indexes_in_fit = False
