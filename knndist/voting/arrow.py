"""Results as Arrow tables: conversion, streamed writing, and random access to long columns."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from knndist.data.labels.columns import value_blocks
from knndist.rows.blocks import Array, LazyRows, spans

Escape = Callable[[list[str]], list[str]] | None

_PART_BYTES = 32 << 20


def as_arrow(values: Array, escape: Escape = None) -> pa.Array:
    """Return the values as an Arrow array, in which an empty text or NaN is null."""
    if values.dtype.kind in "biuf":
        return pa.array(values, from_pandas=values.dtype.kind == "f")
    texts = values.tolist()
    return pa.array(escape(texts) if escape else texts, pa.string(), mask=values == "")


def as_arrow_table(columns: Mapping[str, Array]) -> pa.Table:
    """Return the columns as an Arrow table."""
    return pa.table({name: as_arrow(column) for name, column in columns.items()})


def write_arrow_parquet(file: IO[bytes], parts: Iterator[pa.Table]) -> None:
    """Write the parts, of which there is at least one, as row groups of one table."""
    first = next(parts)
    with parquet.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for part in parts:
            writer.write_table(part)


def write_arrow_csv(file: IO[bytes], parts: Iterator[pa.Table]) -> None:
    """Write the parts as one table with a header. Their texts must have been made inert."""
    for number, part in enumerate(parts):
        if not number:
            file.write(",".join(part.column_names).encode() + b"\n")
        csv.write_csv(part, file, csv.WriteOptions(include_header=False))


class SpilledColumn:
    """A column that was decoded once into Arrow files, from which rows are then taken.

    Neighbors are scattered, so each block of them would otherwise decode every stored chunk again.
    Only one file is mapped at a time, which bounds the memory.
    """

    def __init__(self, column: LazyRows, folder: Path, escape: Escape = None) -> None:
        self._folder, self._starts = folder, [0]
        folder.mkdir()
        pending: list[pa.Array] = []
        for span in spans(column.shape[0], column.stored_chunk[0]):
            for block in value_blocks(column[span]):
                pending.append(as_arrow(block, escape))
                if sum(part.nbytes for part in pending) >= _PART_BYTES:
                    self._write(pending)
                    pending = []
        if pending:
            self._write(pending)

    def _write(self, arrays: list[pa.Array]) -> None:
        batch = pa.record_batch({"values": pa.concat_arrays(arrays)})
        with pa.ipc.new_file(self._folder / str(len(self._starts) - 1), batch.schema) as file:
            file.write_batch(batch)
        self._starts.append(self._starts[-1] + len(batch))

    def __call__(self, rows: Array) -> pa.Array:
        """Return the values of these rows, which may come in any order and more than once."""
        parts = np.searchsorted(self._starts, rows, "right") - 1
        order, taken = np.argsort(parts, kind="stable"), []
        for places in np.split(order, 1 + np.flatnonzero(np.diff(parts[order]))):
            part = parts[places[0]] if len(places) else 0
            with pa.memory_map(str(self._folder / str(part))) as file:
                values = pa.ipc.open_file(file).get_batch(0).column(0)
                taken.append(values.take(rows[places] - self._starts[part]))
        if len(taken) == 1:
            return taken[0]
        inverse = np.empty_like(order)
        inverse[order] = np.arange(len(order))
        return pa.concat_arrays(taken).take(inverse)
