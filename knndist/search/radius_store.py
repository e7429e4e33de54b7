"""neighbors.zarr after a radius search, and the pieces from which it is put together."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from knndist.errors import DamageError
from knndist.rows.blocks import Array, Rows, load, spans
from knndist.search.radius import RadiusLists
from knndist.search.store import Neighbors
from knndist.storage import files
from knndist.storage.array_files import read_arrays, write_arrays
from knndist.storage.arrays import (
    Group,
    StoredArray,
    create_array,
    create_group,
    own_metadata,
    record_metadata,
    reopen,
)

Blocks = Iterator[tuple[slice, Neighbors]]
"""Runs of queries with their neighbors, as rows × k."""

_CHUNK_PAIRS = 1 << 16
_LAYOUT = {"indptr": "i8", "indices": "i8", "distances": "f8"}
_PIECE_NAME = re.compile(r"(\d+)-(\d+)\.npz")


@dataclass(frozen=True)
class Pieces:
    """The finished lists of runs of queries. Each is an .npz file, which has checksums."""

    url: str
    token: files.FencingToken | None

    def save(self, rows: slice, lists: RadiusLists) -> None:
        """Write the lists of these queries as one piece."""
        write_arrays(self._place(rows), lists._asdict(), self.token)

    def load(self, rows: slice) -> RadiusLists:
        """Return a piece. A damaged one is removed, so that its rows are searched again."""
        try:
            return RadiusLists(**read_arrays(self._place(rows)))
        except DamageError:
            files.remove(self._place(rows), self.token)
            raise

    def cover(self) -> list[slice]:
        """Return the queries of the saved pieces in order, leaving out any that overlap another.

        Pieces can overlap if a killed run's task finished late.
        """
        names = (_PIECE_NAME.fullmatch(name) for name in files.contents(self.url))
        found: list[slice] = []
        for start, stop in sorted((int(name[1]), int(name[2])) for name in names if name):
            if not found or start >= found[-1].stop:
                found.append(slice(start, stop))
        return found

    def _place(self, rows: slice) -> str:
        return f"{self.url}/{rows.start}-{rows.stop}.npz"


@dataclass(frozen=True)
class RadiusStore:
    """Lists of any length, as flat `indices` and `distances` with an `indptr`, as in CSR."""

    url: str
    group: Group
    pieces: Pieces

    @classmethod
    def create(cls, url: str, pieces: str, radius: float, limit: int | None) -> Self:
        """Begin a store for the neighbors within `radius`, and at most `limit` for each query."""
        files.remove_store(url)
        files.remove(pieces)
        group = create_group(url, complete=False, radius=radius, k=limit)
        return cls(url, group, Pieces(pieces, files.fencing_token_for(url)))

    @classmethod
    def open(cls, url: str, pieces: str) -> Self | None:
        """Return None unless a radius search has begun a store at `url`."""
        found = reopen(url) if files.exists(f"{url}/zarr.json") else None
        if found is None or "radius" not in own_metadata(found[0]):
            return None
        return cls(url, found[0], Pieces(pieces, files.fencing_token_for(url)))

    @property
    def radius(self) -> float:
        return float(own_metadata(self.group)["radius"])

    @property
    def limit(self) -> int | None:
        limit: int | None = own_metadata(self.group)["k"]
        return limit

    @property
    def piece_count(self) -> int:
        """How many pieces the complete store was joined from."""
        return int(own_metadata(self.group)["pieces"])

    def has_work(self) -> bool:
        return bool(own_metadata(self.group)["complete"] or self.pieces.cover())

    def serves(self, radius: float, limit: int | None) -> bool:
        """Whether the stored lists begin with all that these settings ask for."""
        return radius <= self.radius and (self.limit is None or (limit or np.inf) <= self.limit)

    def within(self, radius: float, limit: int | None) -> "RadiusNeighbors | None":
        """Return a view of the lists, cut to these settings, or None if they are not complete."""
        found = reopen(self.url, *_LAYOUT)
        if found is None or not own_metadata(found[0])["complete"]:
            return None
        indptr, indices, distances = found[1]
        is_cut = (radius, limit) != (self.radius, self.limit)
        return RadiusNeighbors(indptr, indices, distances, radius, limit, is_cut)

    def assemble(self, rows: int) -> None:
        """Join the pieces of so many queries, mark the store as complete, and remove them."""
        record_metadata(self.group, complete=False)
        pieces, pairs = self.pieces.cover(), 0
        if sum(piece.stop - piece.start for piece in pieces) != rows:
            raise DamageError(f"{self.pieces.url} lost a file during the run.", self.pieces.url)
        arrays = [_FlatWriter(self.group, name, kind) for name, kind in _LAYOUT.items()]
        arrays[0].append(np.zeros(1, np.int64))
        for piece in pieces:
            lists = self.pieces.load(piece)
            for array, values in zip(arrays, (pairs + lists.indptr[1:], *lists[1:]), strict=True):
                array.append(values)
            pairs += len(lists.indices)
        for array in arrays:
            array.close()
        record_metadata(self.group, complete=True, pieces=len(pieces))
        files.remove(self.pieces.url)


class _FlatWriter:
    """Appends to a new one-dimensional array, writing each of its chunks once."""

    def __init__(self, group: Group, name: str, dtype: str) -> None:
        self._stored = create_array(group, name, (0,), dtype, chunks=(_CHUNK_PAIRS,))
        self._waiting = np.empty(0, dtype)

    def append(self, values: Array) -> None:
        self._waiting = np.concatenate([self._waiting, values])
        self._write(len(self._waiting) // _CHUNK_PAIRS * _CHUNK_PAIRS)

    def close(self) -> None:
        self._write(len(self._waiting))

    def _write(self, count: int) -> None:
        if count:
            array, start = self._stored.array, self._stored.array.shape[0]
            array.resize((start + count,))
            StoredArray.of(array)[start:].write(self._waiting[:count])
            self._waiting = self._waiting[count:]


@dataclass(frozen=True)
class RadiusNeighbors:
    """The stored neighbors that lie within a radius, which may be less than the stored one."""

    indptr: StoredArray
    indices: StoredArray
    distances: StoredArray
    radius: float
    limit: int | None
    is_cut: bool
    """Whether these settings are narrower than those of the search."""

    def count_pairs(self) -> int:
        rows = self.indptr.shape[0] - 1
        if not self.is_cut:
            return int(self.indptr[rows:].read()[0])
        blocks = self.blocks(range(rows), 4 * _CHUNK_PAIRS)
        return sum(int((found.indices >= 0).sum()) for _, found in blocks)

    def is_intact(self) -> bool:
        """Read every chunk, and tell whether all checksums hold."""
        return all(
            array[span].is_intact()
            for array in (self.indptr, self.indices, self.distances)
            for span in spans(array.shape[0], 16 * _CHUNK_PAIRS)
        )

    def blocks(self, rows: range, cells: int) -> Blocks:
        """Yield the lists of these queries, padded to rectangles of about `cells` at most."""
        for part in spans(rows.stop, _CHUNK_PAIRS, rows.start):
            indptr = self.indptr[part.start : part.stop + 1].read()
            lists = indptr, self.indices, self.distances
            yield from padded_blocks(lists, part.start, cells, self.radius, self.limit)


def padded_blocks(
    lists: tuple[Array, Rows, Rows],
    first_row: int,
    cells: int,
    radius: float,
    limit: int | None = None,
) -> Blocks:
    """Yield CSR lists, whose pairs may be on disk, as rectangles of about `cells` at most."""
    indptr, indices, distances = lists
    for span in _rectangles(indptr, cells):
        pairs = slice(int(indptr[span.start]), int(indptr[span.stop]))
        starts = indptr[span.start : span.stop + 1] - pairs.start
        part = RadiusLists(starts, load(indices[pairs]), load(distances[pairs]))
        yield slice(first_row + span.start, first_row + span.stop), _padded(part, radius, limit)


def _rectangles(indptr: Array, cells: int) -> Iterator[slice]:
    """Cut lists into runs whose count × longest length is at most `cells`, or into single lists."""
    lengths, start = np.maximum(np.diff(indptr), 1), 0
    while start < len(lengths):
        longest = np.maximum.accumulate(lengths[start : start + cells // lengths[start]])
        areas = longest * np.arange(1, len(longest) + 1)
        count = max(1, int(np.searchsorted(areas, cells, "right")))
        yield slice(start, start + count)
        start += count


def _padded(lists: RadiusLists, radius: float, limit: int | None) -> Neighbors:
    """Return the lists as rows × longest, with the index −1 and an infinite distance for none."""
    count = len(lists.indptr) - 1
    rows = np.repeat(np.arange(count), np.diff(lists.indptr))
    places = np.arange(len(rows)) - lists.indptr[rows]
    kept = (lists.distances <= radius) & (places < (limit or np.inf))
    cells = rows[kept], places[kept]
    shape = count, cells[1].max(initial=0) + 1
    distances, indices = np.full(shape, np.inf), np.full(shape, -1)
    distances[cells], indices[cells] = lists.distances[kept], lists.indices[kept]
    return Neighbors(distances, indices, np.full(count, np.nan))
