"""NumPy's .npy and .npz files, and the sparse matrices that SciPy saves as .npz."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from scipy.sparse import load_npz

from knndist.data.sources import on_disk
from knndist.rows.blocks import LazyRows
from knndist.storage.anndata import CSR, csr_group
from knndist.storage.sparse import malformed
from knndist.storage.trees import Node, Tree, explaining_damage
from knndist.storage.views import Sliceable


@contextmanager
def open_npy(url: str) -> Iterator[Node]:
    """Open a .npy file as a memory map."""
    with on_disk(url) as path:
        yield _memory_map(path, url)


@contextmanager
def open_npz(url: str) -> Iterator[Node]:
    """Open an .npz file as a group. A member is unpacked to a temporary file when it is used."""
    with on_disk(url) as path, tempfile.TemporaryDirectory() as folder:
        yield _group(path, url, Path(folder))


def _memory_map(path: str, name: str) -> LazyRows:
    with explaining_damage(name, "a .npy"):
        return Sliceable.of(partial(np.lib.format.open_memmap, path, mode="r"))


def _group(path: str, name: str, folder: Path) -> Tree:
    with explaining_damage(name, "an .npz"), zipfile.ZipFile(path) as archive:
        members = [entry[:-4] for entry in archive.namelist() if entry.endswith(".npy")]

    def get(member: str) -> LazyRows | None:
        if member not in members:
            return None
        copy = folder / str(members.index(member))
        if not copy.exists():  # Wide rows are read out of order, which is slow in a zip file.
            with (
                explaining_damage(name, "an .npz"),
                zipfile.ZipFile(path) as archive,
                archive.open(f"{member}.npy") as packed,
                copy.open("wb") as plain,
            ):
                shutil.copyfileobj(packed, plain)
        return _memory_map(str(copy), f"{name}/{member}")

    if not {"format", "shape", "data"} <= set(members):
        return Tree(name, get, members.copy)
    with explaining_damage(name, "a sparse .npz"), np.load(path) as saved:
        layout, shape = saved["format"].astype(str).item(), saved["shape"].tolist()
    if layout == "csr":
        return Tree(name, get, members.copy, {"encoding-type": CSR, "shape": shape})
    try:  # SciPy's other layouts do not keep a row together, so they are converted in memory.
        matrix = load_npz(path)
        if hasattr(matrix, "check_format"):
            matrix.check_format()
    except (ValueError, KeyError, NotImplementedError) as error:
        raise malformed(name, str(error)) from None
    return csr_group(name, matrix)
