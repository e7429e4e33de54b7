"""neighbors.zarr, and the checkpoints of the test chunks that it still lacks."""

import io
import zipfile
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from knndist.errors import DamageError
from knndist.rows.blocks import Array, spans
from knndist.storage import files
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
class NeighborStore:
    """A handle on neighbors.zarr that tasks can write through."""

    url: str
    checkpoints: str
    group: Group
    distances: StoredArray
    indices: StoredArray
    next_distance: StoredArray
    """The distance to the nearest row that was left out, which shows whether the k-th is tied."""

    permit: files.FencingToken | None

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
        return cls(
            url, checkpoints, group, distances, indices, following, files.fencing_token_for(url)
        )

    @classmethod
    def open(cls, url: str, checkpoints: str) -> Self | None:
        found = reopen(url, "distances", "indices", "next_distance")
        if found is None:
            return None
        group, (distances, indices, following) = found
        return cls(
            url, checkpoints, group, distances, indices, following, files.fencing_token_for(url)
        )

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
        return bool(self.next_distance.has_chunks() or files.contents(self.checkpoints))

    def read(self, rows: slice, k: int) -> Neighbors:
        distances = self.distances[rows, : k + 1].read()
        following = distances[:, k] if k < self.k else self.next_distance[rows].read()
        return Neighbors(distances[:, :k], self.indices[rows, :k].read(), following)

    def is_done(self, chunk: slice) -> bool:
        arrays = self.next_distance, self.distances, self.indices
        return all(array[chunk].is_intact() for array in arrays)

    def finish(self, chunk: slice, distances: Array, indices: Array) -> None:
        """Write a chunk from lists of k + 1 neighbors, and remove its checkpoint."""
        self.distances[chunk].write(distances[:, :-1])
        self.indices[chunk].write(indices[:, :-1])
        self.next_distance[chunk].write(distances[:, -1])
        files.remove(self._checkpoint(chunk), self.permit)

    def save(self, chunk: slice, progress: Checkpoint) -> None:
        """Write a checkpoint as an .npz file, which has checksums."""
        content = io.BytesIO()
        np.savez(content, allow_pickle=False, **progress._asdict())
        files.write(self._checkpoint(chunk), content.getbuffer(), self.permit)

    def saved(self, chunk: slice) -> Checkpoint | None:
        content = files.read(self._checkpoint(chunk))
        try:
            with zipfile.ZipFile(io.BytesIO(content or b"")) as archive:
                members = (io.BytesIO(archive.read(f"{name}.npy")) for name in Checkpoint._fields)
                rows_done, distances, indices = map(np.load, members)
        except Exception:  # With no checkpoint or a damaged one, the chunk starts again.
            return None
        return Checkpoint(int(rows_done), distances, indices)

    def lost_checkpoint(self, chunk: slice) -> DamageError:
        url = self._checkpoint(chunk)
        return DamageError(f"{url} was damaged or removed during the run.", url)

    def mark(self, *, complete: bool) -> None:
        record_metadata(self.group, complete=complete)
        if complete:
            files.remove(self.checkpoints)

    def _checkpoint(self, chunk: slice) -> str:
        return f"{self.checkpoints}/{chunk.start}.npz"
