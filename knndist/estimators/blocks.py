"""Applies a function to NumPy input at once, and to Dask input lazily, block by block."""

import os
from collections.abc import Callable
from typing import Any

from dask.array.core import Array as DaskArray
from dask.base import is_dask_collection
from dask.delayed import delayed

from knndist.data.python_inputs import as_rows
from knndist.rows.blocks import load
from knndist.rows.dask_arrays import unique_key
from knndist.storage.arrays import is_zarr_array


def per_block(function: Callable[..., Any], rows: Any, *known: Any, like: Any) -> Any:
    """Return `function(block, *known)` for all blocks. `like` is a result with no rows."""
    if not isinstance(rows, DaskArray):
        return function(rows, *known)
    return rows.map_blocks(
        function,
        *(delayed(value, name=unique_key("fitted"), traverse=False) for value in known),
        chunks=(rows.chunks[0], *like.shape[1:]),
        drop_axis=[1] if like.ndim == 1 else [],
        meta=like,
        name=unique_key(function.__name__.strip("_")),
    )


def is_stored(given: Any) -> bool:
    return isinstance(given, str | os.PathLike) or is_zarr_array(given)


def in_memory(given: Any) -> Any:
    """Compute a Dask collection, read a Zarr store, and return anything else as it is."""
    if is_zarr_array(given) and given.ndim == 1:
        return given[:]
    if is_stored(given):
        return load(in_memory(as_rows(given, "X")[0]))
    return given.compute() if is_dask_collection(given) else given
