"""Holds the neighbors of test rows in cell order, until they are put back in the user's order."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from knndist.errors import DamageError
from knndist.rows.blocks import Array, spans
from knndist.search.ordering import OrderedRows
from knndist.search.store import Checkpoints, NeighborStore
from knndist.storage import files
from knndist.storage.array_files import read_buckets, write_buckets


@dataclass(frozen=True)
class OrderedStore:
    """A bucket file for each chunk of `test`, with a bucket for each chunk of `target`."""

    test: OrderedRows
    first_number: int
    """The number of the test row that comes first in `target`."""

    target: NeighborStore
    checkpoints: Checkpoints
    chunk_rows: int

    @property
    def k(self) -> int:
        return self.target.k

    @property
    def chunks(self) -> list[slice]:
        return list(spans(len(self.test), self.chunk_rows))

    def has_work(self) -> bool:
        return bool(files.contents(self.checkpoints.url))

    def is_done(self, chunk: slice) -> bool:
        try:
            read_buckets(self._url(chunk), range(len(self.target.chunks)), self._record)
        except DamageError:
            return False
        return True

    def finish(self, chunk: slice, distances: Array, indices: Array) -> None:
        """Write a chunk from lists of k + 1 neighbors, and remove its checkpoint."""
        positions = self.test[chunk].metadata.row_numbers() - self.first_number
        order, records = np.argsort(positions), np.empty(len(positions), self._record)
        records["position"] = positions[order]
        records["distances"], records["indices"] = distances[order], indices[order]
        sizes = np.bincount(positions // self.target.chunk_rows, minlength=len(self.target.chunks))
        write_buckets(self._url(chunk), records, sizes, self.checkpoints.token)
        self.checkpoints.remove(chunk)

    def restore(self, chunk: slice) -> int:
        """Write a chunk of the target, from its bucket in every file. Return its length."""
        bucket, shape = (
            chunk.start // self.target.chunk_rows,
            (chunk.stop - chunk.start, self.k + 1),
        )
        distances, indices = np.empty(shape), np.empty(shape, np.int64)
        for ordered in self.chunks:
            (records,) = read_buckets(self._url(ordered), range(bucket, bucket + 1), self._record)
            at = records["position"] - chunk.start
            distances[at], indices[at] = records["distances"], records["indices"]
        self.target.finish(chunk, distances, indices)
        return len(indices)

    @property
    def _record(self) -> np.dtype[Any]:
        shape = (self.k + 1,)
        return np.dtype(
            [("position", "<i8"), ("distances", "<f8", shape), ("indices", "<i8", shape)]
        )

    def _url(self, chunk: slice) -> str:
        return f"{self.checkpoints.url}/{chunk.start}.buckets"
