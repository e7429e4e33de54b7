"""HDF5 files, which include AnnData's .h5ad."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import h5py  # type: ignore[import-untyped,unused-ignore]

from knndist.data.sources import on_disk
from knndist.storage.packing import unpacked
from knndist.storage.trees import Node, Tree, explaining_damage, legacy_categorical
from knndist.storage.views import Sliceable


@contextmanager
def open_hdf5(url: str) -> Iterator[Node]:
    """Open an HDF5 file as a group."""
    with on_disk(url) as path:
        with explaining_damage(url, "an HDF5"):
            file = h5py.File(path, "r")
        with file:
            yield _node(file, url)


def _node(item: Any, name: str) -> Node:
    if isinstance(item, h5py.Dataset):
        rows = unpacked(Sliceable.of(lambda: item), item.attrs, name)
        if isinstance(reference := item.attrs.get("categories"), h5py.Reference):
            return legacy_categorical(name, rows, Sliceable.of(lambda: item.file[reference]))
        return rows

    def get(member: str) -> "Node | None":
        return _node(item[member], f"{name}/{member}") if member in item else None

    return Tree(name, get, lambda: list(item), item.attrs)
