"""Matrices, columns and data frames as AnnData lays them out, in Zarr and in HDF5 alike."""

from functools import partial
from typing import Any

import numpy as np

from knndist.errors import InputError
from knndist.rows.blocks import LazyRows, MappedRows, can_be_inexact
from knndist.storage.packing import Unpacked
from knndist.storage.sparse import PARTS, SparseRows
from knndist.storage.trees import Node, Tree
from knndist.storage.views import Column, Flattened, Sliceable

CSR = "csr_matrix"


def encoding(node: "Node | None") -> str | None:
    """Return a group's AnnData encoding type, such as "csr_matrix" or "categorical"."""
    return node.attrs.get("encoding-type") if isinstance(node, Tree) else None


def is_matrix(node: "Node | None") -> bool:
    return isinstance(node, LazyRows) or encoding(node) in (CSR, "csc_matrix")


def matrix(node: Node, name: str) -> LazyRows:
    """Return an array or a sparse group as rows × columns. Refuse it if it is empty or not real."""
    rows = node if isinstance(node, LazyRows) else sparse_rows(node)
    if rows.dtype.kind not in "biuf":
        held = "text" if rows.dtype.kind in "SUTO" else rows.dtype
        raise InputError(
            f"{name} holds {held}, but features must be real numbers. "
            "Convert them, or save a table as CSV or Parquet."
        )
    if not rows.shape or 0 in rows.shape:
        raise InputError(f"{name} is empty: its shape is {rows.shape}. Give rows × columns.")
    return Flattened.of(rows, name) if isinstance(node, LazyRows) else rows


def csr_group(name: str, matrix: Any) -> Tree:
    """Present a SciPy sparse matrix of any layout as the group that AnnData would store."""
    matrix = matrix.tocsr()
    members = {part: Sliceable.holding(getattr(matrix, part)) for part in PARTS}
    return Tree.holding(name, members, {"encoding-type": CSR, "shape": matrix.shape})


def sparse_rows(group: Tree) -> LazyRows:
    """Return a CSR group as lazy rows, and refuse any other group."""
    if encoding(group) == "csc_matrix":
        raise InputError(
            f"{group.name} is stored by column (CSC), so its rows cannot be streamed. "
            "Save it by row, as with adata.X = adata.X.tocsr()."
        )
    if encoding(group) != CSR:
        raise InputError(f"{group.name} is a group, not a matrix. Name one in input.features.")
    parts = (_array(group, part) for part in PARTS)
    return SparseRows.of(group.name, group.attrs.get("shape"), *parts)


def column(node: Node, name: str) -> Column:
    """Return an array, a categorical or a nullable array as one value a row."""
    if isinstance(node, Unpacked) and not node.is_scaled and can_be_inexact(node.number_type):
        # As floats with NaN for the fill value, two large ids could become one.
        is_fill = partial(np.isin, test_elements=node.fill_values)
        return Column(name, node.stored, missing=MappedRows(node.stored, is_fill, np.dtype(bool)))
    if isinstance(node, LazyRows):
        return Column(name, node)
    if encoding(node) == "categorical":
        return Column(name, _array(node, "codes"), categories=member(node, "categories"))
    return Column(name, _array(node, "values"), missing=_array(node, "mask"))


def member(group: Tree, name: str) -> Column:
    """Return a group's member as a column."""
    if (node := group.get(name)) is None:
        raise InputError(f"{group.name} lacks its member {name!r}. Save it again.")
    return column(node, f"{group.name}/{name}")


def frame(root: Tree, name: str) -> Tree | None:
    """Return the data frame `obs` or `var`, or None if the group is not AnnData."""
    node = root.get(name)
    return node if isinstance(node, Tree) and encoding(node) == "dataframe" else None


def index_name(frame: Tree) -> str:
    return str(frame.attrs.get("_index", "_index"))


def column_names(frame: Tree) -> list[str]:
    return [str(name) for name in frame.attrs.get("column-order", ())]


def _array(group: Tree, name: str) -> LazyRows:
    if not isinstance(node := group.get(name), LazyRows):
        raise InputError(f"{group.name} lacks its array {name!r}. Save it again.")
    return node
