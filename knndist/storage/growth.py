"""Noticing that a user's Zarr array has only gained rows at its end."""

import math
from typing import NamedTuple, Self

import xxhash

from knndist.errors import DamageError
from knndist.storage import files, versions
from knndist.storage.arrays import StoredArray
from knndist.storage.chunks import file_keys

SMALL_BYTES, MAX_TAIL_BYTES = 4 << 20, 16 << 20


class Extent(NamedTuple):
    """What identifies an array's first rows after more are added.

    Adding rows rewrites the last chunks, so those are known by their values, and the chunks before
    them by their files' versions. A small array is known by its values alone.
    """

    rows: int
    tail_start: int
    digest: str | None
    """It is None if the last chunks are too large to read for this."""

    @classmethod
    def of(cls, stored: StoredArray, listing: versions.Listing) -> Self:
        rows, height = stored.shape[0], (stored.array.shards or stored.array.chunks)[0]
        start = 0 if _size(stored) <= SMALL_BYTES else rows // height * height
        return cls(rows, start, _digest(stored[:rows], start, listing))

    def is_start_of(self, stored: StoredArray, listing: versions.Listing) -> bool:
        if self.digest is None or stored.shape[0] < self.rows:
            return False
        return self.digest == _digest(stored[: self.rows], self.tail_start, listing)


def _digest(stored: StoredArray, tail_start: int, listing: versions.Listing) -> str | None:
    array, tail = stored.array, stored[tail_start:]
    if _size(tail) > MAX_TAIL_BYTES:
        return None
    described: list[object] = [stored.shape, stored.dtype, dict(array.attrs)]
    if tail_start:
        height = (array.shards or array.chunks)[0]
        keys = (key for key, place in file_keys(array).items() if place[0] * height < tail_start)
        head = {key: listing[key] for key in keys if key in listing}
        described += [array.metadata.to_dict() | {"shape": None}, versions.version(head)]
    try:
        return files.digest([described, xxhash.xxh3_128_hexdigest(tail.read().tobytes())])
    except DamageError:  # The step that needs these rows reports it.
        return None


def _size(stored: StoredArray) -> int:
    return math.prod(stored.shape) * int(stored.dtype.itemsize)
