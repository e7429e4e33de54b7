"""A Zarr store in a zip file, as Zarr's ZipStore writes it or as `zip -r` packs its folder."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from posixpath import basename, dirname

import zarr
from zarr.storage import ZipStore

from knndist.errors import InputError
from knndist.storage.arrays import Group, ZarrArray
from knndist.storage.trees import ZARR_METADATA, Node, ZarrFolders, explaining_damage, zarr_node


def zarr_folders(archive: zipfile.ZipFile) -> list[str]:
    """Return the folders of a zip file that are Zarr groups or arrays, the outermost first."""
    found = {dirname(name) for name in archive.namelist() if basename(name) in ZARR_METADATA}
    return sorted(found, key=lambda folder: (len(folder), folder))


@contextmanager
def open_zipped(path: str, name: str) -> Iterator[Node]:
    """Open the store in a local zip file. Its chunks are read in place."""
    with explaining_damage(name, "a zip"):
        archive = zipfile.ZipFile(path)
    with archive, _zip_store(path) as store:
        folders, names = zarr_folders(archive), set(archive.namelist())

        def open_folder(folder: str) -> "Group | ZarrArray | None":
            if (folder := folder.strip("/")) not in folders:
                return None
            with explaining_damage(name, "a zipped Zarr"):
                return zarr.open(store, path=folder, mode="r")

        def read(file: str) -> bytes | None:
            return archive.read(file) if (file := file.strip("/")) in names else None

        def children(parent: str) -> list[str]:
            return [basename(one) for one in folders if one and dirname(one) == parent.strip("/")]

        root = folders[0] if folders else ""
        if (node := zarr_node(ZarrFolders(open_folder, read, children), root, name)) is None:
            raise InputError(f"{name} holds no Zarr store. Check the file.")
        yield node


@contextmanager
def _zip_store(path: str) -> Iterator[ZipStore]:
    store = ZipStore(path, mode="r")
    try:
        yield store
    finally:
        with suppress(AttributeError):  # Zarr raises this for a store that was never read.
            store.close()
