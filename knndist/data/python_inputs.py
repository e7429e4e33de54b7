"""Whatever a Python caller hands in, as rows that a graph can take."""

import os
from typing import Any, Literal

import numpy as np
from dask.array.core import Array as DaskArray
from scipy import sparse

from knndist.data.alignment import Alignment, Columns
from knndist.data.datasets import open_dataset
from knndist.data.formats.arrays.objects import numeric_array
from knndist.data.formats.table.cells import number
from knndist.data.schema import Schema
from knndist.errors import InputError
from knndist.rows.blocks import Block, LazyRows, MappedRows
from knndist.rows.dask_arrays import Source, as_blocks, as_csr
from knndist.storage.arrays import is_zarr_array
from knndist.storage.chunks import refuse_missing_rows
from knndist.storage.trees import zarr_rows
from knndist.storage.views import Flattened


def as_rows(
    given: Any, name: str, missing_chunks: Literal["refuse", "fill"] = "refuse"
) -> tuple[Source, str]:
    """The rows, and what messages should call them."""
    if missing_chunks not in ("refuse", "fill"):
        raise InputError(f'missing_chunks is {missing_chunks!r}. Give "refuse" or "fill".')
    rows: Source
    if isinstance(given, str | os.PathLike):
        name = os.fspath(given)
        rows = _stored(name)
    elif is_zarr_array(given):
        rows = Flattened.of(zarr_rows(given, name), name)
    elif isinstance(given, DaskArray):
        rows = _lazy(given)
    else:
        rows = _held(given, name)
    if rows.ndim != 2 or not rows.shape[1]:
        raise InputError(f"{name} has the shape {rows.shape}. Give rows × columns.")
    if rows.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {rows.dtype}. Give real numbers or booleans.")
    if isinstance(rows, LazyRows) and missing_chunks == "refuse":
        refuse_missing_rows(rows, name)
    return rows, name


def columns_of(given: Any, rows: Source, name: str) -> Columns:
    """A data frame names them, and so does a store that was ingested from a table with a header."""
    names = tuple(getattr(given, "columns", ()))
    if isinstance(given, str | os.PathLike) and (dataset := open_dataset(os.fspath(given))):
        return Columns(name, dataset.schema, rows.shape[1])
    headed = bool(names) and all(isinstance(column, str) for column in names)
    return Columns(name, Schema(names=names if headed else None, headed=headed), rows.shape[1])


def matched(rows: Source, test: Columns, train: Columns) -> Source:
    """The test rows with the training set's columns, found as a job finds them."""
    alignment = Alignment.of(test, train, number)
    if alignment.places is None and alignment.width == test.width:
        return rows
    if isinstance(rows, LazyRows):
        return MappedRows(rows, alignment, rows.dtype, (alignment.width,), rows.values_per_row)
    return rows[:, alignment.places]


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
    array = numeric_array(given, name)
    return array[:, None] if array.ndim == 1 else array
