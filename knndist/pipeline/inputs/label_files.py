"""Labels that lie in a file of their own, as text or as an array."""

from collections.abc import Iterator

import numpy as np

from knndist.pipeline.inputs.array_sources import open_arrays
from knndist.readers import sources
from knndist.readers.labels import read_labels
from knndist.rows import LazyRows, Rows
from knndist.storage import anndata, files, trees
from knndist.storage.appending import GrowingArray
from knndist.storage.arrays import create_group
from knndist.storage.views import TEXT, Column, Sliceable


def label_blocks(source: str, rows: int, encoding: str | None) -> Iterator[Rows]:
    """Yield the labels in order. Each block must be used before the next is asked for."""
    if not trees.is_zarr(source) and sources.suffix(source) not in trees.SUFFIXES:
        yield np.array(read_labels(source, rows), TEXT)
        return
    with open_arrays(source) as node:
        yield label_array(node, source)


def label_array(node: trees.Node, source: str) -> Column:
    if isinstance(node, trees.Tree) and anndata.encoding(node) != "categorical":
        return anndata.member(node, "y")
    return anndata.column(node, source)


def stored_labels(source: str, rows: int, encoding: str | None, url: str) -> LazyRows:
    """Copy the labels to a group at `url`, so that they are never all in memory."""
    files.remove(url)
    labels = GrowingArray(create_group(url), "y")
    for block in label_blocks(source, rows, encoding):
        labels.append(block)
    return Column(source, labels.close() or Sliceable.holding(np.empty(0, TEXT)))
