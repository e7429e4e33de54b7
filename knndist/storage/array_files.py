"""Two kinds of checksummed files for work in progress: named arrays, and records in buckets.

A bucket file lets many tasks each read their own part of what one task wrote, which is how rows
are reordered. It starts with a table of each bucket's first byte, end and checksum.
"""

import io
import zipfile
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from knndist.errors import DamageError
from knndist.rows.blocks import Array
from knndist.storage import files

_ENTRY = np.dtype([("start", "<u8"), ("stop", "<u8"), ("checksum", "<u8")])


def write_arrays(url: str, arrays: dict[str, Any], token: files.FencingToken | None = None) -> None:
    """Write named arrays as an .npz file."""
    with files.writing(url, token) as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_arrays(url: str) -> dict[str, Array]:
    """Return the arrays of an .npz file. Raise DamageError if it is missing or damaged."""
    content = files.read(url)
    try:
        # Reading a whole member makes zipfile check its checksum, which np.load would not.
        with zipfile.ZipFile(io.BytesIO(content or b"")) as archive:
            members = archive.namelist()
            return {name[:-4]: np.load(io.BytesIO(archive.read(name))) for name in members}
    except MemoryError:
        raise
    except Exception:  # Damage shows as many kinds of exceptions.
        raise _damage(url) from None


def write_buckets(
    url: str, records: Array, sizes: Array, token: files.FencingToken | None = None
) -> None:
    """Write records that are sorted by bucket. `sizes` says how many each bucket has."""
    data, table = records.view(np.uint8), np.empty(len(sizes), _ENTRY)
    ends = np.cumsum(sizes) * records.itemsize
    starts = ends - sizes * records.itemsize
    table["start"], table["stop"] = table.nbytes + starts, table.nbytes + ends
    table["checksum"] = [
        xxh3_64_intdigest(data[start:stop].data, bucket)
        for bucket, (start, stop) in enumerate(zip(starts, ends, strict=True))
    ]
    with files.writing(url, token, flush=False) as file:
        file.write(table.data)
        file.write(data.data)


def read_buckets(url: str, buckets: range, dtype: np.dtype[Any]) -> list[Array]:
    """Return the records of consecutive buckets. Raise DamageError if any is damaged."""
    entries = files.read(url, buckets.start * _ENTRY.itemsize, buckets.stop * _ENTRY.itemsize)
    if entries is None or len(entries) != len(buckets) * _ENTRY.itemsize:
        raise _damage(url)
    table = np.frombuffer(entries, _ENTRY).tolist()
    first, last = table[0][0], table[-1][1]
    if not first <= last < 1 << 40:
        raise _damage(url)
    data = memoryview((files.read(url, first, last) or b"") if first < last else b"")
    found = []
    for bucket, (start, stop, checksum) in zip(buckets, table, strict=True):
        piece = data[start - first : stop - first]
        if xxh3_64_intdigest(piece, bucket) != checksum:
            raise _damage(url)
        found.append(np.frombuffer(piece, dtype))
    return found


def _damage(url: str) -> DamageError:
    return DamageError(f"{url} is missing or damaged.", url)
