"""Blocks of very wide CSV, parsed as one long column of cells.

Arrow spends about 10 kB on each column of each block, which is far more than the cells of a block
take when it has only a few rows.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv

from knndist.data.formats.csv.records import with_quotes_masked
from knndist.data.formats.table.cells import MISSING_TEXTS
from knndist.data.formats.table.table_file import as_matrix
from knndist.data.schema import DecimalMark
from knndist.rows.blocks import Array

_NEWLINE = ord("\n")
_PLAIN_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def split_cells(text: bytes, separator: str, width: int) -> pa.Array:
    """Return a normalized block's cells in row order. Raise ArrowInvalid if widths differ."""
    masked = np.frombuffer(with_quotes_masked(text, separator), np.uint8)
    ends_row = masked == _NEWLINE
    ends_cell = ends_row | (masked == ord(separator))
    is_kept = ~(ends_row & np.concatenate([[True], ends_row[:-1]]))  # This drops empty lines.
    widths = np.diff(np.flatnonzero(ends_row[ends_cell & is_kept]), prepend=-1)
    if (widths != width).any():
        raise pa.ArrowInvalid("the rows differ in width")
    lines = np.where(ends_cell, np.uint8(_NEWLINE), np.frombuffer(text, np.uint8))[is_kept]
    table = csv.read_csv(
        pa.BufferReader(pa.py_buffer(lines)),
        csv.ReadOptions(column_names=["cell"], use_threads=False, block_size=len(lines) + 1),
        csv.ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(column_types={"cell": pa.string()}),
    )
    return table.column(0).combine_chunks()


@dataclass(frozen=True)
class WideRowGroup:
    """A row group that holds all its cells as one array of text."""

    cells: pa.Array
    width: int
    kept: Array
    """For each column of the table, its position in a row of the file."""

    decimal: DecimalMark
    where: Callable[[int], str]

    def __len__(self) -> int:
        return len(self.cells) // self.width

    def column(self, position: int) -> pa.Array:
        return self._cells_of(np.array([position]))

    raw_column = column

    def numbers(self, positions: Array) -> tuple[Array, Array]:
        texts = compute.ascii_trim_whitespace(self._cells_of(positions))
        texts = compute.if_else(compute.is_in(texts, pa.array(sorted(MISSING_TEXTS))), "nan", texts)
        if self.decimal == ",":  # A point then groups thousands, so it must not parse here.
            texts = compute.replace_substring(compute.replace_substring(texts, ".", "_"), ",", ".")
        is_plain: Array = np.ones(len(positions), bool)
        try:
            values = texts.cast(pa.float64())
        except pa.ArrowInvalid:
            fits = compute.match_substring_regex(texts, f"{_PLAIN_NUMBER}|^nan$").cast(pa.uint8())
            is_plain = np.asarray(np.from_dlpack(fits).reshape(len(self), -1).all(axis=0))
            values = texts.filter(np.tile(is_plain, len(self))).cast(pa.float64())
        matrix = as_matrix(pa.RecordBatch.from_arrays([values], ["cell"]))
        return is_plain, matrix.reshape(len(self), np.count_nonzero(is_plain))

    def _cells_of(self, positions: Array) -> pa.Array:
        starts = np.arange(0, len(self.cells), self.width)
        return self.cells.take((starts[:, None] + self.kept[positions]).ravel())
