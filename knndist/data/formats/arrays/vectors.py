"""The vector files of nearest-neighbor benchmarks, as memory maps.

In TEXMEX's .fvecs, .bvecs and .ivecs, each row begins with its length as a 32-bit integer. The
big-ann-benchmarks files .fbin, .u8bin and .i8bin begin with two such integers, the shape.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from knndist.data import sources
from knndist.errors import InputError
from knndist.rows.blocks import Array, MappedRows
from knndist.storage.trees import Node
from knndist.storage.views import Sliceable

_VALUE_TYPES = {
    ".fvecs": "<f4", ".bvecs": "u1", ".ivecs": "<i4",
    ".fbin": "<f4", ".u8bin": "u1", ".i8bin": "i1",
}  # fmt: skip


@contextmanager
def open_vecs(url: str) -> Iterator[Node]:
    """Open a file in which each row begins with its length."""
    dtype = np.dtype(_VALUE_TYPES[sources.suffix(url)])
    with sources.on_disk(url) as path:
        (width,), size = _header(path, 1, url)
        row_bytes = 4 + width * dtype.itemsize
        if size % row_bytes:
            raise _damaged(url, f"its {size:,} bytes are not whole rows of {width:,} values")
        shape = size // row_bytes, row_bytes
        rows = Sliceable.of(partial(np.memmap, path, np.uint8, "r", shape=shape))
        yield MappedRows(rows, partial(_without_lengths, url, width, dtype), dtype, (width,))


@contextmanager
def open_bin(url: str) -> Iterator[Node]:
    """Open a file that begins with its shape."""
    dtype = np.dtype(_VALUE_TYPES[sources.suffix(url)])
    with sources.on_disk(url) as path:
        (rows, width), size = _header(path, 2, url)
        if size != 8 + rows * width * dtype.itemsize:
            raise _damaged(url, f"its header says {rows:,} × {width:,}, but it has {size:,} bytes")
        yield Sliceable.of(partial(np.memmap, path, dtype, "r", 8, (rows, width)))


def _header(path: str, count: int, url: str) -> tuple[list[int], int]:
    """Return the first `count` integers of a file, and its size in bytes."""
    numbers = np.fromfile(path, "<u4", count)
    if len(numbers) < count or not numbers.all():
        raise _damaged(url, "it holds no vectors")
    return numbers.tolist(), Path(path).stat().st_size


def _without_lengths(url: str, width: int, dtype: np.dtype[Any], block: Array) -> Array:
    if (block[:, :4].view("<u4") != width).any():
        raise _damaged(url, f"not every row has {width:,} values, as the first does")
    return np.ascontiguousarray(block[:, 4:]).view(dtype)


def _damaged(url: str, cause: str) -> InputError:
    return InputError(
        f"{url} cannot be read as {sources.suffix(url)}: {cause}. "
        "Check that the file is whole, and that its suffix is right."
    )
