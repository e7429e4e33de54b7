"""Exact k-nearest-neighbor classification on Dask and Zarr."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from knndist.api.arrays import kneighbors, project, radius_neighbors
    from knndist.api.jobs import classify, fit, run
    from knndist.api.model import Model
    from knndist.api.result import Result
    from knndist.config.job import Job
    from knndist.errors import InputError, KnndistError
    from knndist.estimators import (
        KNeighborsClassifier,
        KNeighborsRegressor,
        KNeighborsTransformer,
        NearestNeighbors,
        RadiusNeighborsClassifier,
        RadiusNeighborsRegressor,
        RadiusNeighborsTransformer,
    )

__all__ = [
    "InputError",
    "Job",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "KnndistError",
    "Model",
    "NearestNeighbors",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "Result",
    "classify",
    "fit",
    "kneighbors",
    "project",
    "radius_neighbors",
    "run",
]


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that the command line starts at once."""
    if name not in __all__:
        raise AttributeError(f"module 'knndist' has no attribute {name!r}")
    match name:
        case "InputError" | "KnndistError":
            from knndist import errors as module
        case "Job":
            from knndist.config import job as module  # type: ignore[no-redef]
        case "Model":
            from knndist.api import model as module  # type: ignore[no-redef]
        case "Result" | "classify" | "fit" | "run":
            from knndist.api import jobs as module  # type: ignore[no-redef]
        case _ if name.islower():
            from knndist.api import arrays as module  # type: ignore[no-redef]
        case _:
            from knndist import estimators as module  # type: ignore[no-redef]
    return getattr(module, name)


def __dir__() -> list[str]:
    return __all__
