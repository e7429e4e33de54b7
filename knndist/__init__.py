"""Exact k-nearest-neighbour classification on Dask and Zarr."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from knndist.api import Result, kneighbors, project, run
    from knndist.errors import InputError, KnndistError
    from knndist.job import Job

__all__ = ["InputError", "Job", "KnndistError", "Result", "kneighbors", "project", "run"]

_MODULES = {"InputError": "errors", "KnndistError": "errors", "Job": "job"}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that the command line starts at once."""
    if name not in __all__:
        raise AttributeError(f"module 'knndist' has no attribute {name!r}")
    return getattr(import_module(f"knndist.{_MODULES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
