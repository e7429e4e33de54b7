"""Labels that lie in a file of their own, as text or as an array."""

from collections.abc import Iterable

import numpy as np

from knndist.data.array_sources import open_arrays
from knndist.data.formats.label_lines import as_labels, label_cells
from knndist.data.formats.registry import holds_arrays
from knndist.rows.blocks import LazyRows, Rows
from knndist.storage import anndata, files, trees
from knndist.storage.appending import GrowingArray
from knndist.storage.arrays import create_group
from knndist.storage.views import TEXT, Column, Sliceable


def label_array(node: trees.Node, source: str) -> Column:
    if isinstance(node, trees.Tree) and anndata.encoding(node) != "categorical":
        return anndata.member(node, "y")
    return anndata.column(node, source)


def stored_labels(source: str, rows: int, encoding: str | None, url: str) -> LazyRows:
    """Copy the labels to a group at `url`, so that they are never all in memory."""
    if not trees.is_zarr(source) and not holds_arrays(source):
        return Column(source, as_labels(_stored(label_cells(source, encoding), url), rows))
    with open_arrays(source) as node:
        return Column(source, _stored([label_array(node, source)], url))


def _stored(blocks: Iterable[Rows], url: str) -> LazyRows:
    files.remove(url)
    labels = GrowingArray(create_group(url), "y")
    for block in blocks:
        labels.append(block)
    return labels.close() or Sliceable.holding(np.empty(0, TEXT))
