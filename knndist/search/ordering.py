"""Stores a set of rows in the order of their cells, each with its number and its metadata.

It takes two passes. The first sorts each slab of rows into a bucket file, with a bucket for each
cell. The second collects a span of the ordered rows from all slabs, and writes it to Zarr.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple, Self

import numpy as np
from xxhash import xxh3_64_intdigest

from knndist.cluster.runner import Runner
from knndist.kernels import blas
from knndist.metrics.points import CenterAndScale
from knndist.metrics.registry import Metric
from knndist.rows.blocks import Array, load, spans
from knndist.rows.metadata import RowMetadata
from knndist.search.cells import Cells
from knndist.search.chunk_pair import points_of
from knndist.search.graph import RowSet
from knndist.storage import files
from knndist.storage.array_files import read_arrays, read_buckets, write_arrays, write_buckets
from knndist.storage.arrays import (
    CHUNK_BYTES,
    Group,
    StoredArray,
    create_array,
    create_group,
    own_metadata,
    record_metadata,
    reopen,
)

_MAX_SLAB_BYTES, _MIN_CHUNK_BYTES = 512 << 20, 512 << 10
_SUMMARIES_PER_TASK = 32


def record_type(side: RowSet) -> np.dtype[Any]:
    """Return the type of one stored record of these rows."""
    fields: list[Any] = [("number", "<i8")]
    if side.metadata.groups is not None:
        fields.append(("group", "<i8"))
    fields.append(("row", side.rows.dtype.newbyteorder("<").str, side.rows.shape[1:]))
    if side.metadata.labeled is not None:
        fields.append(("labeled", "?"))
    return np.dtype(fields)


@dataclass(frozen=True)
class OrderedRows:
    """A handle on a set in cell order, or on a slice of it. Slicing it reads nothing."""

    url: str
    source: str
    records: StoredArray
    """One row of bytes for each record."""

    record: np.dtype[Any]
    starts: Array
    """The position of each cell's first row in the whole set, and then the set's length."""

    digest: str
    """Is the same only for the same order of the rows."""

    first: int = 0
    """The position of this slice in the whole set."""

    @classmethod
    def open(cls, url: str, source: str) -> Self | None:
        """Return the rows that were stored at `url`, or None unless that was finished."""
        found = reopen(url, "records")
        if not found or "digest" not in (stored := own_metadata(found[0])):
            return None
        record = np.dtype([tuple(field) for field in stored["record"]])
        return cls(url, source, found[1][0], record, np.array(stored["starts"]), stored["digest"])

    def __len__(self) -> int:
        return self.records.shape[0]

    def __getitem__(self, span: slice) -> Self:
        return replace(self, records=self.records[span], first=self.first + span.start)

    def read(self) -> RowSet:
        """Return the rows and their metadata, in memory."""
        records = np.ascontiguousarray(self.records.read()).view(self.record)[:, 0]
        parts = {name: np.ascontiguousarray(records[name]) for name in self.record.names or ()}
        metadata = RowMetadata(
            self.source, parts["number"], labeled=parts.get("labeled"), groups=parts.get("group")
        )
        return RowSet(parts["row"], metadata)

    @property
    def metadata(self) -> RowMetadata:
        """The rows' metadata. Asking for it reads the rows."""
        return self.read().metadata

    def cells(self) -> Cells:
        """Read the cells that the rows were grouped by."""
        return read_cells(self.url)

    def margins(self) -> Array:
        """Read the margins of the cells over the whole set."""
        return read_arrays(f"{self.url}/margins.npz")["margins"]


def read_cells(url: str) -> Cells:
    arrays = read_arrays(f"{url}/cells.npz")
    return Cells(CenterAndScale(arrays["center"], float(arrays["scale"])), arrays["centers"])


def begin_ordering(side: RowSet, cells: Cells, url: str, runner: Runner) -> Group:
    """Replace what is at `url` by an empty store for these rows and cells."""
    files.remove(url)
    record, workers, group = record_type(side), runner.workers, create_group(url)
    # A task holds a slab as it is read, as points of up to 16 bytes a value, and twice as records.
    row_bytes = 3 * record.itemsize + 16 * side.rows.shape[1]
    most = min(workers.task_memory, 4 * _MAX_SLAB_BYTES) // row_bytes
    cell_bytes = len(side) * record.itemsize // len(cells.centers)
    chunk_bytes = min(max(cell_bytes // 2, _MIN_CHUNK_BYTES), CHUNK_BYTES)
    height = max(1, min(chunk_bytes // record.itemsize, most, len(side)))
    slab_rows = max(1, min(most, len(side) // workers.cores + height) // height) * height
    shape = len(side), record.itemsize
    create_array(group, "records", shape, "u1", chunks=(height, record.itemsize))
    write_arrays(f"{url}/cells.npz", {**cells.transform._asdict(), "centers": cells.centers})
    record_metadata(group, slab_rows=slab_rows, record=record.descr)
    return group


def is_begun(url: str) -> bool:
    """Return whether `finish_ordering` can go on with the store at `url`."""
    found = reopen(url, "records")
    return bool(found and "slab_rows" in own_metadata(found[0]))


def finish_ordering(side: RowSet, metric: Metric, url: str, runner: Runner) -> OrderedRows:
    """Do the work that a begun store still lacks, and return its rows."""
    if ordered := OrderedRows.open(url, side.metadata.source):
        return ordered
    found = reopen(url, "records")
    assert found is not None
    group, (target,) = found
    slabs = list(spans(len(side), own_metadata(group)["slab_rows"]))
    job = _Ordering(url, record_type(side), files.fencing_token_for(url))
    present, observer = files.contents(f"{url}/slabs"), runner.observer
    lacking = [(at, side[span]) for at, span in enumerate(slabs) if f"{at}.npz" not in present]
    left = sum(len(slab) for _, slab in lacking)
    observer.expect(2 * len(side), "rows", done=len(side) - left)
    for rows in runner.map("sort-by-cell", partial(job.sort_slab, metric), lacking):
        observer.advance(rows)

    groups = (range(len(slabs))[span] for span in spans(len(slabs), _SUMMARIES_PER_TASK))
    summary = reduce(_Summary.plus, runner.map("add-summaries", job.summarize, groups))
    write_arrays(f"{url}/margins.npz", {"margins": summary.margins})
    sizes = summary.sizes.T
    # The ordered rows are those of cell 0 from slab 0, 1, …, then those of cell 1, and so on.
    firsts = (np.cumsum(sizes) - sizes.ravel()).reshape(sizes.shape)
    starts = np.append(firsts[:, 0], len(side))

    def parts() -> Iterator[_Part]:
        for span in slabs:
            first, last = np.searchsorted(starts, [span.start, span.stop - 1], side="right") - 1
            cells = slice(first, last + 1)
            yield _Part(target[span], first, firsts[cells] - span.start, sizes[cells])

    for rows in runner.map("order-rows", partial(job.collect, target.has_chunks()), parts()):
        observer.advance(rows)
    record_metadata(
        group, starts=starts.tolist(), digest=files.digest([summary.hashes, len(starts)])
    )
    files.remove(f"{url}/slabs")
    ordered = OrderedRows.open(url, side.metadata.source)
    assert ordered is not None
    return ordered


class _Summary(NamedTuple):
    """What the first pass found in consecutive slabs."""

    sizes: Array
    """The number of rows, slabs × cells."""

    margins: Array
    hashes: list[int]
    """A hash of each slab's cell labels."""

    def plus(self, other: "_Summary") -> "_Summary":
        return _Summary(
            np.vstack([self.sizes, other.sizes]),
            np.minimum(self.margins, other.margins),
            self.hashes + other.hashes,
        )


class _Part(NamedTuple):
    """A span of the ordered rows, and the buckets that it is made of."""

    target: StoredArray
    first_cell: int
    positions: Array
    """Where in the span each bucket starts, cells × slabs. It may start before the span."""

    sizes: Array


@dataclass(frozen=True)
class _Ordering:
    """The tasks of the two passes."""

    url: str
    record: np.dtype[Any]
    token: files.FencingToken | None

    def sort_slab(self, metric: Metric, slab: tuple[int, RowSet]) -> int:
        """Write a slab's bucket file, and then its summary, which marks it as done."""
        at, side = slab
        rows, metadata, cells = load(side.rows), side.metadata, read_cells(self.url)
        with blas.one_thread():
            labels, margins = cells.assign(points_of(metric, rows, metadata))
        order, records = np.argsort(labels, kind="stable"), np.empty(len(labels), self.record)
        columns = {"row": rows, "group": metadata.groups, "labeled": metadata.labeled}
        for name, column in (columns | {"number": metadata.row_numbers()}).items():
            if column is not None:
                records[name] = load(column).take(order, axis=0)
        sizes = np.bincount(labels, minlength=len(margins))
        write_buckets(f"{self.url}/slabs/{at}.buckets", records, sizes, self.token)
        hashed = np.uint64(xxh3_64_intdigest(labels.data))
        summary = {"sizes": sizes, "margins": margins, "hash": hashed}
        write_arrays(f"{self.url}/slabs/{at}.npz", summary, self.token)
        return len(labels)

    def summarize(self, slabs: range) -> _Summary:
        stored = (read_arrays(f"{self.url}/slabs/{at}.npz") for at in slabs)
        each = (_Summary(one["sizes"][None], one["margins"], [int(one["hash"])]) for one in stored)
        return reduce(_Summary.plus, each)

    def collect(self, may_be_done: bool, part: _Part) -> int:
        """Write a span of the ordered rows."""
        rows = part.target.shape[0]
        if may_be_done and part.target.is_intact():
            return rows
        opaque = np.dtype((np.void, self.record.itemsize))  # NumPy copies this faster than fields.
        records = np.empty(rows, opaque)
        overlaps = (part.sizes > 0) & (part.positions < rows) & (part.positions + part.sizes > 0)
        for slab in np.flatnonzero(overlaps.any(axis=0)):
            first, last = np.flatnonzero(overlaps[:, slab])[[0, -1]].tolist()
            cells = range(part.first_cell + first, part.first_cell + last + 1)
            buckets = read_buckets(f"{self.url}/slabs/{slab}.buckets", cells, opaque)
            for at, bucket in zip(part.positions[first:, slab].tolist(), buckets, strict=False):
                inside = bucket[max(0, -at) : max(0, rows - at)]
                records[max(0, at) : max(0, at) + len(inside)] = inside
        part.target.write(records.view(np.uint8).reshape(rows, -1))
        return rows
