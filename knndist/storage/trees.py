"""Zarr, HDF5, .npz and .npy as one thing: arrays, in named groups."""

import json
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from knndist.errors import InputError
from knndist.rows.blocks import LazyRows
from knndist.storage import files
from knndist.storage.arrays import Group, StoredArray, ZarrArray, open_node
from knndist.storage.packing import unpacked
from knndist.storage.sparse import PARTS, malformed
from knndist.storage.views import Sliceable

SUFFIXES = (".npy", ".npz", ".h5ad", ".h5", ".hdf5")
"""Of the single files that hold arrays."""

_ZARR_METADATA = ("zarr.json", ".zgroup", ".zarray")

Node: TypeAlias = "Tree | LazyRows"


@dataclass(frozen=True)
class Tree:
    """A group. Its members are opened only when asked for, so a broken one harms no other."""

    name: str
    get: Callable[[str], "Node | None"]
    members: Callable[[], list[str]]
    attrs: Mapping[str, Any] = field(default_factory=dict)


def is_zarr(url: str) -> bool:
    if "?" in url.partition("://")[2]:  # a signed URL names one file, whatever is added to it
        return False
    return any(files.exists(f"{url.rstrip('/')}/{name}") for name in _ZARR_METADATA)


def open_zarr(url: str, name: str) -> "Node | None":
    _refuse_pickles(url, name)
    node = open_node(url)
    if node is None:
        return None
    if not isinstance(node, Group):
        rows, path = zarr_rows(node, name), node.attrs.get("categories")
        if isinstance(path, str) and path.startswith("__categories/"):
            parent = url.rstrip("/").rpartition("/")[0]
            return _categorical(name, rows, open_zarr(f"{parent}/{path}", f"{name}'s categories"))
        return rows

    def members() -> list[str]:
        return [member for member in entries(url) if is_zarr(f"{url}/{member}")]

    def get(member: str) -> "Node | None":
        return open_zarr(f"{url}/{member}", f"{name}/{member}")

    return Tree(name, get, members, dict(node.attrs))


def zarr_rows(array: ZarrArray, name: str) -> LazyRows:
    """Return a Zarr array with its values decoded as its attributes say."""
    attrs = dict(array.attrs)
    if array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attrs:
        attrs.setdefault("_FillValue", array.metadata.fill_value)  # There xarray keeps it.
    return unpacked(StoredArray.of(array), attrs, name)


def _categorical(name: str, codes: LazyRows, categories: "Node | None") -> Tree:
    """Present a categorical from AnnData 0.7 in the layout that later versions write."""
    members = {"codes": codes, "categories": categories}
    return Tree(name, members.get, lambda: list(members), {"encoding-type": "categorical"})


def entries(url: str) -> list[str]:
    """The names of the files and folders directly in a folder."""
    filesystem, path = files.locate(url)
    found = filesystem.ls(path, detail=False)
    return sorted(entry.rstrip("/").rpartition("/")[2] for entry in found)


def _refuse_pickles(url: str, name: str) -> None:
    """Format 2 may name any codec of numcodecs, and unpickling runs the file's own code."""
    try:
        metadata = json.loads(files.read(f"{url}/.zarray") or "{}")
        codecs = [metadata.get("compressor") or {}, *(metadata.get("filters") or ())]
        pickled = any(codec.get("id") == "pickle" for codec in codecs)
    except (ValueError, AttributeError, TypeError) as error:
        raise InputError(f"{name}: its Zarr metadata cannot be read ({error}).") from None
    if pickled:
        raise _pickled(name)


def _pickled(name: str) -> InputError:
    return InputError(
        f"{name} holds pickled Python objects, which are not safe to read. "
        "Save it as numbers or text, as with astype(float) or astype(str)."
    )


@contextmanager
def open_file(path: str, suffix: str, name: str) -> Iterator["Node"]:
    """The arrays in a local file. They can be read until the context ends."""
    if suffix == ".npy":
        yield _npy(path, name)
    elif suffix == ".npz":
        with tempfile.TemporaryDirectory() as folder:
            yield _npz(path, name, Path(folder))
    else:
        import h5py  # type: ignore[import-untyped,unused-ignore]

        with _readable(name, "an HDF5"):
            file = h5py.File(path, "r")
        with file:
            yield _hdf5(file, name)


@contextmanager
def _readable(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, EOFError, OSError, zipfile.BadZipFile, zlib.error) as error:
        if "Python objects" in str(error):
            raise _pickled(name) from None
        raise InputError(
            f"{name} cannot be read as {kind} file ({error}). If it was cut short, copy it again."
        ) from None


def _npy(path: str, name: str) -> LazyRows:
    with _readable(name, "a .npy"):
        return Sliceable.of(partial(np.lib.format.open_memmap, path, mode="r"))


def _npz(path: str, name: str, folder: Path) -> Tree:
    with _readable(name, "an .npz"), zipfile.ZipFile(path) as archive:
        members = [entry[:-4] for entry in archive.namelist() if entry.endswith(".npy")]

    def get(member: str) -> LazyRows | None:
        if member not in members:
            return None
        copy = folder / str(members.index(member))
        if not copy.exists():  # a zip is only read forwards, and wide rows are not
            with (
                _readable(name, "an .npz"),
                zipfile.ZipFile(path) as archive,
                archive.open(f"{member}.npy") as packed,
                copy.open("wb") as plain,
            ):
                shutil.copyfileobj(packed, plain)
        return _npy(str(copy), f"{name}/{member}")

    if not {"format", "shape", "data"} <= set(members):
        return Tree(name, get, members.copy)
    with _readable(name, "a sparse .npz"), np.load(path) as saved:
        layout, shape = saved["format"].astype(str).item(), saved["shape"].tolist()
    parts = get if layout == "csr" else _as_csr(path, name).get
    return Tree(name, parts, members.copy, {"encoding-type": "csr_matrix", "shape": shape})


def _as_csr(path: str, name: str) -> dict[str, LazyRows]:
    """SciPy's other layouts do not keep a row together, so they are turned in memory."""
    from scipy.sparse import load_npz

    try:
        matrix = load_npz(path)
        if hasattr(matrix, "check_format"):
            matrix.check_format()
    except (ValueError, KeyError, NotImplementedError) as error:
        raise malformed(name, str(error)) from None
    matrix = matrix.tocsr()
    return {part: Sliceable.holding(getattr(matrix, part)) for part in PARTS}


def _hdf5(node: Any, name: str) -> "Node":
    import h5py

    if hasattr(node, "dtype"):
        rows = unpacked(Sliceable.of(lambda: node), node.attrs, name)
        if isinstance(reference := node.attrs.get("categories"), h5py.Reference):
            return _categorical(name, rows, Sliceable.of(lambda: node.file[reference]))
        return rows

    def get(member: str) -> "Node | None":
        return _hdf5(node[member], f"{name}/{member}") if member in node else None

    return Tree(name, get, lambda: list(node), node.attrs)
