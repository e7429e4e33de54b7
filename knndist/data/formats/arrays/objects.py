"""Arrays and AnnData objects in memory, presented as the groups that their files would hold."""

from numbers import Integral
from typing import Any

import numpy as np
from scipy.sparse import issparse

from knndist.data.matching import as_text
from knndist.errors import InputError
from knndist.rows.blocks import Array, LazyRows, describe_cell, inexact_error
from knndist.storage.anndata import csr_group
from knndist.storage.arrays import is_zarr_array
from knndist.storage.trees import Node, Tree, zarr_rows
from knndist.storage.views import TEXT, Sliceable


def as_node(data: Any, name: str) -> Node:
    """Present an AnnData, a sparse matrix or an array. Arrays are not copied."""
    if not hasattr(data, "obsm"):
        return _matrix(data, name)

    def get(path: str) -> "Node | None":
        group, _, key = path.partition("/")
        if group in ("obs", "var") and not key:
            return _frame(getattr(data, group), f"{name}/{group}")
        if group in ("obsm", "layers"):
            members = getattr(data, group)
            if not key:
                return Tree(
                    f"{name}/{group}", lambda key: get(f"{group}/{key}"), lambda: [*members]
                )
            return _matrix(members[key], f"{name}/{path}") if key in members else None
        return _matrix(data.X, f"{name}/X") if path == "X" and data.X is not None else None

    return Tree(name, get, lambda: ["X", "layers", "obs", "obsm", "var"])


def column_node(values: Any) -> LazyRows:
    """Present a list, an array or a series as numbers, or else as text in which "" is missing."""
    if hasattr(values, "isna"):  # Through floats, pandas would round integers beside a null.
        is_plain = isinstance(values.dtype, np.dtype) and values.dtype != object
        values = values.to_numpy() if is_plain else values.astype(object).to_numpy(na_value=None)
    elif hasattr(values, "to_pylist") or hasattr(values, "to_list"):  # Arrow and polars would too.
        values = values.to_list() if hasattr(values, "to_list") else values.to_pylist()
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        cells = np.asarray(values, object)
        array = np.array([as_text(cell) for cell in cells.flat], TEXT).reshape(cells.shape)
    return Sliceable.holding(array)


def numeric_array(data: Any, name: str) -> Array:
    """Return anything that NumPy converts as an array. A masked value becomes NaN."""
    refuse_lossy_conversion(data, name)
    try:
        array = np.asarray(data.astype(float).filled(np.nan) if np.ma.is_masked(data) else data)
        return array.astype(float) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not a table of numbers: {error}.") from None


def refuse_lossy_conversion(given: Any, name: str) -> None:
    """Refuse an integer that would be rounded when a list or data frame is turned into floats."""
    if issparse(given) or (isinstance(given, np.ndarray) and given.dtype != object):
        return  # These keep their type, so `refuse_inexact` sees their values.
    try:
        floats = np.asarray(given, float)
    except OverflowError:
        raise inexact_error(f"{name} has a value beyond 1e308") from None
    except (TypeError, ValueError):
        return  # The conversion itself reports this.
    if floats.ndim not in (1, 2) or not floats.size:
        return
    floats = floats.reshape(len(floats), -1)
    is_large = np.abs(floats) >= 2**53
    if not is_large.any():
        return
    if hasattr(given, "iloc"):
        given = given.astype(object)  # Otherwise pandas would convert to the common type first.
    cells = np.asarray(given, object).reshape(floats.shape)
    for row, column in np.argwhere(is_large):
        cell = cells[row, column]
        if isinstance(cell, Integral) and int(cell) != float(cell):
            flags = np.ones((1, 1), bool)
            raise inexact_error(describe_cell(np.array([[cell]]), flags, name, row, column))


def _matrix(data: Any, name: str) -> Node:
    if hasattr(data, "to_memory"):  # This is the sparse X of an AnnData in backed mode.
        data = data.to_memory()
    if issparse(data):
        return csr_group(name, data.tocsr(copy=not getattr(data, "has_canonical_format", True)))
    if is_zarr_array(data):
        return zarr_rows(data, name)
    return Sliceable.holding(numeric_array(data, name))


def _frame(frame: Any, name: str) -> Tree:
    """Present `obs` or `var`, with its index as a column."""
    columns = {str(column): column for column in frame.columns}
    index = frame.index.name or "_index"

    def get(member: str) -> "Node | None":
        if member in columns:
            return column_node(frame[columns[member]])
        return column_node(frame.index) if member == index else None

    attrs = {"encoding-type": "dataframe", "_index": index, "column-order": [*columns]}
    return Tree(name, get, lambda: [*columns], attrs)
