"""Number keys by first appearance, when there are too many to hold in a dictionary.

The keys are spread over hash partitions in a temporary file. Each partition is small enough to
sort in memory, which finds the first position of every key in it. A key's code is the number of
first positions before its own. Beside one block or partition, memory is two bits for each key.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np

from knndist.rows.blocks import Array

KEY = np.dtype("S16")
"""A 128-bit hash. Among a trillion values, the chance that two share one is below 1e-14."""

PARTITION_KEYS = 1 << 19

_SPOOLED_BYTES = 16 << 20
_RECORD = np.dtype([("key", KEY), ("position", np.int64), ("first", np.int64), ("count", np.int64)])


def factorize(
    blocks: Iterable[tuple[Array, Array]], size: int, missing: Array
) -> Iterator[tuple[Array, Array]]:
    """Yield, for each block of keys and counts, each key's code and its count over all blocks.

    `size` is the number of keys in all. A key in `missing` gets the code −1 and the count 0.
    """
    with SpooledTemporaryFile(_SPOOLED_BYTES) as file:
        spill = _Spill(file, partitions=1 + size // PARTITION_KEYS)
        bounds = [0]
        for keys, counts in blocks:
            records = np.zeros(len(keys), _RECORD)
            records["key"], records["count"] = keys, counts
            records["position"] = bounds[-1] + np.arange(len(keys))
            spill.append(records[~np.isin(keys, missing)])
            bounds.append(bounds[-1] + len(keys))

        is_first = np.zeros(size // 64 + 1, np.uint64)
        for partition in range(spill.partitions):
            records = spill.read_partition(partition)
            _, firsts, inverse = np.unique(records["key"], return_index=True, return_inverse=True)
            positions = records["position"][firsts]
            np.bitwise_or.at(is_first, positions // 64, _bit(positions))
            records["first"] = positions[inverse]
            records["count"] = np.bincount(inverse, records["count"])[inverse]
            spill.write_partition(partition, records)

        firsts_through = np.cumsum(np.bitwise_count(is_first), dtype=np.int64)
        for block, (start, stop) in enumerate(pairwise(bounds)):
            records = spill.read_block(block)
            words, places = records["first"] // 64, records["position"] - start
            not_before = np.bitwise_count(is_first[words] & ~(_bit(records["first"]) - 1))
            codes, totals = np.full(stop - start, -1, np.int32), np.zeros(stop - start, np.int64)
            codes[places], totals[places] = firsts_through[words] - not_before, records["count"]
            yield codes, totals


def _bit(positions: Array) -> Array:
    """Return the bit that stands for each position within its 64-bit word."""
    return np.uint64(1) << (positions % 64).astype(np.uint64)


class _Spill:
    """Blocks of records in a file. Within a block they are grouped by partition, in their order."""

    def __init__(self, file: IO[bytes], partitions: int) -> None:
        self._file, self.partitions = file, partitions
        self._offsets: list[Array] = []

    def append(self, records: Array) -> None:
        partitions = np.ascontiguousarray(records["key"]).view(np.uint32)[::4] % self.partitions
        sizes = np.bincount(partitions, minlength=self.partitions) * _RECORD.itemsize
        self._offsets.append(np.cumsum([self._file.tell(), *sizes]))
        self._file.write(records[np.argsort(partitions, kind="stable")].tobytes())

    def read_block(self, block: int) -> Array:
        return self._read([self._offsets[block][[0, -1]]])

    def read_partition(self, partition: int) -> Array:
        return self._read(offsets[partition : partition + 2] for offsets in self._offsets)

    def write_partition(self, partition: int, records: Array) -> None:
        rest = records.view(np.uint8).data
        for start, stop in (offsets[partition : partition + 2] for offsets in self._offsets):
            self._file.seek(start)
            self._file.write(rest[: stop - start])
            rest = rest[stop - start :]

    def _read(self, extents: Iterable[Array]) -> Array:
        data = bytearray()
        for start, stop in extents:
            self._file.seek(start)
            data += self._file.read(stop - start)
        return np.frombuffer(data, _RECORD)
