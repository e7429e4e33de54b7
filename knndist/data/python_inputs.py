"""The arguments of `kneighbors` and the estimators, as rows of numbers that a graph can take."""

import os
from pathlib import Path
from typing import Any, Literal

import numpy as np
from dask.array.core import Array as DaskArray
from scipy import sparse

from knndist.config.job import Job
from knndist.data import sources
from knndist.data.alignment import Alignment, Columns
from knndist.data.array_sources import open_arrays
from knndist.data.datasets import ArraySelection, as_dataset, open_dataset
from knndist.data.formats import registry
from knndist.data.formats.arrays.objects import numeric_array
from knndist.data.formats.batch import Request
from knndist.data.formats.table.cells import number
from knndist.data.in_memory import is_path, read_in_memory
from knndist.data.schema import Schema
from knndist.errors import InputError
from knndist.rows.blocks import Block, LazyRows, MappedRows
from knndist.rows.dask_arrays import Source, as_blocks, as_csr
from knndist.storage.arrays import is_zarr_array
from knndist.storage.chunks import refuse_missing_rows
from knndist.storage.trees import is_zarr, zarr_rows
from knndist.storage.views import Flattened

MissingChunks = Literal["refuse", "fill"]


def as_rows(given: Any, name: str, missing_chunks: MissingChunks = "refuse") -> tuple[Source, str]:
    """Return the rows of an array or of any source of plain numbers, and their name in messages."""
    rows, columns = rows_and_columns(given, name, missing_chunks)
    return rows, columns.source


def rows_and_columns(
    given: Any, name: str, missing_chunks: MissingChunks = "refuse"
) -> tuple[Source, Columns]:
    """Return the rows of an array or of any source of plain numbers, and their columns' names."""
    if missing_chunks not in ("refuse", "fill"):
        raise InputError(f'missing_chunks is {missing_chunks!r}. Give "refuse" or "fill".')
    rows: Source
    schema = None
    if is_path(given) or hasattr(given, "obsm"):
        name = os.fspath(given) if is_path(given) else name
        rows, schema = _read(name, None if is_path(given) else given)
    elif is_zarr_array(given):
        rows = Flattened.of(zarr_rows(given, name), name)
    elif isinstance(given, DaskArray):
        rows = _from_dask(given)
    else:
        rows = _from_memory(given, name)
    if rows.ndim != 2 or not rows.shape[1]:
        raise InputError(f"{name} has the shape {rows.shape}. Give rows × columns.")
    if rows.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {rows.dtype}. Give real numbers or booleans.")
    if isinstance(rows, LazyRows) and missing_chunks == "refuse":
        refuse_missing_rows(rows, name)
    if schema is None:
        return rows, columns_of(given, rows, name)
    return rows, Columns(name, schema, rows.shape[1])


def columns_of(given: Any, rows: Source, name: str) -> Columns:
    """Return the columns of `given`, which have names if it is a table, or a store made of one."""
    if is_path(given):
        return rows_and_columns(given, name, "fill")[1]._replace(source=name)
    names = tuple(getattr(given, "columns", ()))
    if hasattr(type(given), "column_names"):
        names = tuple(given.column_names)
    headed = bool(names) and all(isinstance(column, str) for column in names)
    return Columns(name, Schema(names=names if headed else None, headed=headed), rows.shape[1])


def matched(rows: Source, test: Columns, train: Columns) -> Source:
    """Return the test rows with the training set's columns, matched as a job matches them."""
    alignment = Alignment.of(test, train, number)
    if alignment.places is None and alignment.width == test.width:
        return rows
    if isinstance(rows, LazyRows):
        return MappedRows(rows, alignment, rows.dtype, (alignment.width,), rows.values_per_row)
    return rows[:, alignment.places] if isinstance(rows, DaskArray) else alignment(rows)


def _read(name: str, data: Any) -> tuple[Source, Schema]:
    """Open a Zarr store or a memory map for streaming. Read any other source into memory."""
    found = open_dataset(name) if data is None and is_zarr(name) else None
    if found is None and data is None and _is_memory_mapped(name):
        with open_arrays(name) as node:
            found = as_dataset(node, name, ArraySelection())
    is_streamed = found is not None
    found = found or read_in_memory(Request(name, Job(train=name, out="unused"), data=data))
    if found.schema.categories or found.schema.kind == "words":
        raise InputError(f"{name} holds categories or words, which only knndist.run can encode.")
    return found.features if is_streamed else found.features.read(), found.schema


def _is_memory_mapped(source: str) -> bool:
    is_plain_file = Path(source).is_file() and not sources.compression(source)
    return is_plain_file and getattr(registry.by_name(source), "is_memory_mapped", False)


def _from_dask(array: DaskArray) -> DaskArray:
    """Return a Dask array as rows.

    Unknown chunk sizes are computed, since row numbers need them.
    """
    if np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()
    return as_blocks(array[:, None] if array.ndim == 1 else array)


def _from_memory(given: Any, name: str) -> Block:
    """Return an array-like in memory as a dense or CSR matrix. A 1-D array is one column."""
    if sparse.issparse(given):
        return as_csr(given)
    array = numeric_array(given, name)
    return array[:, None] if array.ndim == 1 else array
