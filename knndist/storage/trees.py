"""One interface to Zarr, HDF5 and NumPy files: lazy arrays, in groups that have named members."""

import json
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

from knndist.errors import InputError
from knndist.rows.blocks import LazyRows
from knndist.storage import files
from knndist.storage.arrays import Group, StoredArray, ZarrArray, open_node
from knndist.storage.object_stores import is_s3
from knndist.storage.packing import unpacked

ZARR_METADATA = ("zarr.json", ".zgroup", ".zarray")

Node: TypeAlias = "Tree | LazyRows"


@dataclass(frozen=True)
class Tree:
    """A group of arrays. A member is opened only on demand, so a broken one harms no other."""

    name: str
    get: Callable[[str], "Node | None"]
    members: Callable[[], list[str]]
    attrs: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def holding(
        cls, name: str, members: Mapping[str, "Node | None"], attrs: Mapping[str, Any]
    ) -> "Tree":
        """Return a group of members that are open already."""
        return cls(name, members.get, lambda: list(members), attrs)


def is_zarr(url: str) -> bool:
    """Return whether there is a Zarr group or array at `url`."""
    if "?" in url.partition("://")[2]:  # A signed URL can only name one file.
        return False
    if is_s3(url) and not url.endswith((".zarr", "/")) and files.is_file(url):
        return False  # One request settles what would take three.
    return any(files.exists(f"{url.rstrip('/')}/{name}") for name in ZARR_METADATA)


class ZarrFolders(NamedTuple):
    """Access to the folders of a Zarr store, by their paths."""

    open: Callable[[str], Group | ZarrArray | None]
    read_file: Callable[[str], bytes | None]
    children: Callable[[str], list[str]]
    """Gives the names of the groups and arrays directly in a group."""


def open_zarr(url: str, name: str) -> "Node | None":
    """Open the Zarr group or array at `url`, if there is one. Messages call it `name`."""

    def children(group: str) -> list[str]:
        return [member for member in entries(group) if is_zarr(f"{group}/{member}")]

    listed = cache(entries)

    @cache
    def open_format_3(path: str) -> Group | ZarrArray | None:
        return None if is_absent(path) else open_node(path, zarr_format=3)

    def is_absent(path: str) -> bool:
        """Return whether a listing of the store shows that it lacks this member.

        On S3, one listing saves six requests for each member that is absent.
        """
        member = path.removeprefix(url).lstrip("/").partition("/")[0]
        return is_s3(url) and path.startswith(f"{url}/") and member not in listed(url)

    def may_be_format_2(path: str) -> bool:
        return open_format_3(path) is None and not is_absent(path)

    def open_any(path: str) -> Group | ZarrArray | None:
        return open_node(path, zarr_format=2) if may_be_format_2(path) else open_format_3(path)

    def read_format_2(path: str) -> bytes | None:
        return files.read(path) if may_be_format_2(path.rpartition("/")[0]) else None

    return zarr_node(ZarrFolders(open_any, read_format_2, children), url, name)


def zarr_node(store: ZarrFolders, path: str, name: str) -> "Node | None":
    """Open the group or array at `path`, if there is one."""
    _refuse_pickles(store.read_file(f"{path}/.zarray"), name)
    node = store.open(path)
    if node is None:
        return None
    if isinstance(node, Group):

        def get(member: str) -> "Node | None":
            return zarr_node(store, f"{path}/{member}", f"{name}/{member}")

        return Tree(name, get, partial(store.children, path), dict(node.attrs))
    rows, categories = zarr_rows(node, name), node.attrs.get("categories")
    if isinstance(categories, str) and categories.startswith("__categories/"):
        path = f"{path.rstrip('/').rpartition('/')[0]}/{categories}"
        return legacy_categorical(name, rows, zarr_node(store, path, f"{name}'s categories"))
    return rows


def zarr_rows(array: ZarrArray, name: str) -> LazyRows:
    """Return a Zarr array with its values decoded as its attributes say."""
    attrs = dict(array.attrs)
    if array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attrs:
        attrs.setdefault("_FillValue", array.metadata.fill_value)  # There xarray keeps it.
    return unpacked(StoredArray.of(array), attrs, name)


def legacy_categorical(name: str, codes: LazyRows, categories: "Node | None") -> Tree:
    """Present a categorical from AnnData 0.7 in the layout that later versions write."""
    members = {"codes": codes, "categories": categories}
    return Tree.holding(name, members, {"encoding-type": "categorical"})


def entries(url: str) -> list[str]:
    """Return the names of the files and folders directly in a folder."""
    filesystem, path = files.locate(url)
    found = filesystem.ls(path, detail=False)
    return sorted(entry.rstrip("/").rpartition("/")[2] for entry in found)


def _refuse_pickles(zarray: bytes | None, name: str) -> None:
    """Refuse a Zarr 2 array that uses the pickle codec, since unpickling runs code."""
    try:
        metadata = json.loads(zarray or "{}")
        codecs = [metadata.get("compressor") or {}, *(metadata.get("filters") or ())]
        pickled = any(codec.get("id") == "pickle" for codec in codecs)
    except (ValueError, AttributeError, TypeError) as error:
        raise InputError(f"{name}: its Zarr metadata cannot be read ({error}).") from None
    if pickled:
        raise pickle_error(name)


def pickle_error(name: str) -> InputError:
    return InputError(
        f"{name} holds pickled Python objects, which are not safe to read. "
        "Save it as numbers or text, as with astype(float) or astype(str)."
    )


@contextmanager
def explaining_damage(name: str, kind: str) -> Iterator[None]:
    """Turn a library's failure to read a file into an InputError. `kind` is like "an HDF5"."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, EOFError, OSError, zipfile.BadZipFile, zlib.error) as error:
        if "Python objects" in str(error):
            raise pickle_error(name) from None
        raise InputError(
            f"{name} cannot be read as {kind} file ({error}). If it was cut short, copy it again."
        ) from None
