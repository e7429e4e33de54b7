"""Exact k-nearest-neighbor classification on Dask and Zarr."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from knndist.api import Result, kneighbors, project, radius_neighbors, run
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
    "NearestNeighbors",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "Result",
    "kneighbors",
    "project",
    "radius_neighbors",
    "run",
]

_MODULES = {
    "api": ("Result", "kneighbors", "project", "radius_neighbors", "run"),
    "errors": ("InputError", "KnndistError"),
    "estimators": (
        "KNeighborsClassifier",
        "KNeighborsRegressor",
        "KNeighborsTransformer",
        "NearestNeighbors",
        "RadiusNeighborsClassifier",
        "RadiusNeighborsRegressor",
        "RadiusNeighborsTransformer",
    ),
    "config.job": ("Job",),
}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that the command line starts at once."""
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"knndist.{module}"), name)
    raise AttributeError(f"module 'knndist' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
