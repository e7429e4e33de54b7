"""Whatever a Python caller hands in, as rows that a graph can take."""

import os
from typing import Any

import numpy as np
from dask.array.core import Array as DaskArray
from scipy import sparse

from knndist.errors import InputError
from knndist.graphs.rows import Source, as_blocks, as_csr
from knndist.rows import Block
from knndist.storage.arrays import StoredArray, is_zarr_array
from knndist.storage.datasets import open_dataset
from knndist.storage.views import Flattened


def as_rows(given: Any, name: str) -> tuple[Source, str]:
    """The rows, and what messages should call them."""
    if isinstance(given, str | os.PathLike):
        return _stored(os.fspath(given)), os.fspath(given)
    rows: Source
    if is_zarr_array(given):
        rows = Flattened.of(StoredArray.of(given))
    elif isinstance(given, DaskArray):
        rows = _lazy(given)
    else:
        rows = _held(given, name)
    if rows.ndim != 2 or not rows.shape[1]:
        raise InputError(f"{name} has the shape {rows.shape}. Give rows × columns.")
    if rows.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {rows.dtype}. Give real numbers or booleans.")
    return rows, name


def _stored(url: str) -> Source:
    dataset = open_dataset(url)
    if dataset is None:
        raise InputError(f"{url} is not a Zarr store. Make one with: knndist ingest SOURCE STORE")
    if dataset.schema.categories or dataset.schema.kind == "words":
        raise InputError(f"{url} holds categories or words, which only knndist.run can encode.")
    return dataset.features


def _lazy(array: DaskArray) -> DaskArray:
    """Row numbers need the chunks' sizes, so unknown ones are computed."""
    if np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()
    return as_blocks(array[:, None] if array.ndim == 1 else array)


def _held(given: Any, name: str) -> Block:
    if sparse.issparse(given):
        return as_csr(given)
    try:
        array = np.asarray(given.filled(np.nan) if np.ma.is_masked(given) else given)
        array = array.astype(float) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not a table of numbers: {error}.") from None
    return array[:, None] if array.ndim == 1 else array
