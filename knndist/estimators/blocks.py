"""One function for a block of rows serves NumPy input at once, and Dask input lazily."""

from collections.abc import Callable
from typing import Any

from dask.array.core import Array as DaskArray
from dask.base import is_dask_collection
from dask.delayed import delayed

from knndist.rows.dask_arrays import unique_key


def per_block(function: Callable[..., Any], rows: Any, *known: Any, like: Any) -> Any:
    """`function(block, *known)`, where `like` is an empty result. `known` enters a graph once."""
    if not isinstance(rows, DaskArray):
        return function(rows, *known)
    return rows.map_blocks(
        function,
        *(delayed(value, name=unique_key("fitted"), traverse=False) for value in known),
        chunks=(rows.chunks[0], *like.shape[1:]),
        drop_axis=[1] * (like.ndim == 1),
        meta=like,
        name=unique_key(function.__name__.strip("_")),
    )


def in_memory(given: Any) -> Any:
    return given.compute() if is_dask_collection(given) else given
