"""neighbors.zarr, and the checkpoints of the test chunks that it still lacks."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from knndist.errors import DamageError
from knndist.rows.blocks import Array, spans
from knndist.storage import files
from knndist.storage.array_files import read_arrays, write_arrays
from knndist.storage.arrays import (
    Group,
    StoredArray,
    create_array,
    create_group,
    record_metadata,
    reopen,
)

_VOTED_CELLS = 1 << 18
"""About how many neighbors the vote reads at once. It would decode a larger chunk repeatedly."""


class Neighbors(NamedTuple):
    distances: Array
    indices: Array
    next_distance: Array


class Checkpoint(NamedTuple):
    """A test chunk's nearest rows among the first `rows_done` training rows."""

    rows_done: int
    distances: Array
    indices: Array


@dataclass(frozen=True)
class Checkpoints:
    """A folder with a checkpoint for each unfinished test chunk."""

    url: str
    token: files.FencingToken | None

    @classmethod
    def at(cls, url: str) -> Self:
        return cls(url, files.fencing_token_for(url))

    def save(self, chunk: slice, checkpoint: Checkpoint) -> None:
        write_arrays(self._url(chunk), checkpoint._asdict(), self.token)

    def load(self, chunk: slice) -> Checkpoint | None:
        """Return the chunk's checkpoint, or None if it has none or that is damaged."""
        try:
            arrays = read_arrays(self._url(chunk))
            return Checkpoint(int(arrays["rows_done"]), arrays["distances"], arrays["indices"])
        except (DamageError, KeyError):
            return None

    def remove(self, chunk: slice) -> None:
        files.remove(self._url(chunk), self.token)

    def lost(self, chunk: slice) -> DamageError:
        """Return the error for a checkpoint that this run wrote and cannot read."""
        url = self._url(chunk)
        return DamageError(f"{url} was damaged or removed during the run.", url)

    def _url(self, chunk: slice) -> str:
        return f"{self.url}/{chunk.start}.npz"


@dataclass(frozen=True)
class NeighborStore:
    """A handle on neighbors.zarr that tasks can write through."""

    url: str
    checkpoints: Checkpoints
    group: Group
    distances: StoredArray
    indices: StoredArray
    next_distance: StoredArray
    """The distance to the nearest row that was left out, which shows whether the k-th is tied."""

    @classmethod
    def create(cls, url: str, checkpoints: str, rows: int, k: int, chunk_rows: int) -> Self:
        files.remove_store(url)
        files.remove(checkpoints)
        height = chunk_rows
        # No stored chunk may be shared by two test chunks, since they are written at once.
        while height * k > _VOTED_CELLS and height > 1 and (height % 2 == 0 or chunk_rows >= rows):
            height -= height // 2
        group, shape, chunks = create_group(url, complete=False), (rows, k), (height, k)
        distances = create_array(group, "distances", shape, "f8", chunks=chunks, fill_value=np.nan)
        indices = create_array(group, "indices", shape, "i8", chunks=chunks, fill_value=-1)
        following = create_array(
            group, "next_distance", shape[:1], "f8", chunks=(chunk_rows,), fill_value=np.nan
        )
        return cls(url, Checkpoints.at(checkpoints), group, distances, indices, following)

    @classmethod
    def open(cls, url: str, checkpoints: str) -> Self | None:
        found = reopen(url, "distances", "indices", "next_distance")
        if found is None:
            return None
        group, (distances, indices, following) = found
        return cls(url, Checkpoints.at(checkpoints), group, distances, indices, following)

    @property
    def k(self) -> int:
        return self.indices.shape[1]

    @property
    def chunk_rows(self) -> int:
        """The rows of a test chunk. Its `next_distance` is one file, which is written last."""
        return self.next_distance.stored_chunk[0]

    @property
    def chunks(self) -> list[slice]:
        return list(spans(self.indices.shape[0], self.chunk_rows))

    def has_work(self) -> bool:
        return bool(self.next_distance.has_chunks() or files.contents(self.checkpoints.url))

    def read(self, rows: slice, k: int) -> Neighbors:
        distances = self.distances[rows, : k + 1].read()
        following = distances[:, k] if k < self.k else self.next_distance[rows].read()
        return Neighbors(distances[:, :k], self.indices[rows, :k].read(), following)

    def is_done(self, chunk: slice) -> bool:
        arrays = self.next_distance, self.distances, self.indices
        return all(array[chunk].is_intact() for array in arrays)

    def finish(self, chunk: slice, distances: Array, indices: Array) -> None:
        """Write a chunk from lists of k + 1 neighbors, and remove its checkpoint."""
        self.write(chunk, Neighbors(distances[:, :-1], indices[:, :-1], distances[:, -1]))
        self.checkpoints.remove(chunk)

    def write(self, chunk: slice, neighbors: Neighbors) -> None:
        self.distances[chunk].write(neighbors.distances)
        self.indices[chunk].write(neighbors.indices)
        self.next_distance[chunk].write(neighbors.next_distance)

    def mark(self, *, complete: bool) -> None:
        """Record whether every chunk is finished. If so, remove all work in progress."""
        record_metadata(self.group, complete=complete)
        if complete:
            files.remove(self.checkpoints.url)
