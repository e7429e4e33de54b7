"""Parsing normalized blocks of CSV with Arrow, in several threads."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence, Set
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from pyarrow import csv

from knndist.data.formats.csv.records import split_records, wrong_width_error
from knndist.data.formats.lines import LineBlock
from knndist.data.formats.table.cells import MISSING_TEXTS
from knndist.data.formats.table.table_file import ArrowRowGroup, RowGroup
from knndist.data.schema import DecimalMark
from knndist.errors import InputError

if TYPE_CHECKING:
    from knndist.data.formats.csv.wide import WideRowGroup

MAX_THREADS = 4
WIDE_COLUMNS = 5000
"""Rows of more columns than this are parsed by `wide`."""

_NULLS = sorted(MISSING_TEXTS | {f" {text}" for text in MISSING_TEXTS})


@dataclass(frozen=True)
class CsvParser:
    """Parses the blocks of one file, whose separator and width are known."""

    url: str
    separator: str
    width: int
    decimal: DecimalMark = None

    def row_groups(
        self, blocks: Iterator[LineBlock], kept: Sequence[int], likely: Set[int], texts: Set[int]
    ) -> Iterator[RowGroup]:
        """Yield a row group of the `kept` columns for each block.

        `likely` and `texts` index `kept`. They are the columns that appear to hold text, and those
        that the caller needs as text. The caller may add to `texts` after the first group.
        """

        def numeric() -> frozenset[int]:
            return frozenset(
                position for i, position in enumerate(kept) if i not in texts and i not in likely
            )

        blocks = (block for block in blocks if block.text and not block.text.isspace())
        if self.width > WIDE_COLUMNS:
            yield from self._wide_row_groups(blocks, kept)
            return
        for block in islice(blocks, 1):
            yield self._row_group(block, kept, numeric())
        numbers, threads = numeric(), min(pa.cpu_count(), MAX_THREADS)
        ahead: deque[Future[RowGroup]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            for block in blocks:
                ahead.append(pool.submit(self._row_group, block, kept, numbers))
                if len(ahead) > threads:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def as_text(self, block: LineBlock) -> RowGroup:
        """Return all the columns of a block as text, even those with no name."""
        if self.width <= WIDE_COLUMNS:
            batch = self._parse(block, None)
            return ArrowRowGroup(batch, partial(self._where, block), batch.column)
        return self._wide(block)

    def _wide(self, block: LineBlock) -> "WideRowGroup":
        from knndist.data.formats.csv.wide import WideRowGroup, split_cells  # Its imports are slow.

        try:
            cells = split_cells(block.text, self.separator, self.width)
        except pa.ArrowInvalid as error:
            raise self._error(block, error) from None
        where = partial(self._where, block)
        return WideRowGroup(cells, self.width, np.arange(self.width), self.decimal, where)

    def _wide_row_groups(
        self, blocks: Iterator[LineBlock], kept: Sequence[int]
    ) -> Iterator[RowGroup]:
        positions = np.array(kept)
        blank = np.delete(np.arange(self.width), positions).tolist()
        for group in map(self._wide, blocks):
            _refuse_values(group, blank)
            yield replace(group, kept=positions)

    def _row_group(self, block: LineBlock, kept: Sequence[int], numbers: Set[int]) -> RowGroup:
        batch, where = self._parse(block, numbers), partial(self._where, block)
        text = cache(partial(self.as_text, block))
        group = ArrowRowGroup(batch, where, lambda position: text().column(kept[position]))
        if len(kept) == self.width:
            return group
        _refuse_values(group, set(range(self.width)).difference(kept))
        return replace(group, batch=batch.select(kept))

    def _parse(self, block: LineBlock, numbers: Set[int] | None) -> pa.RecordBatch:
        """Parse `numbers` as floats and the other columns as text.

        If a number is not in Arrow's syntax, all columns are text, and the table reader parses
        them.
        """
        names = [str(position) for position in range(self.width)]
        real, text = pa.float64(), pa.string()
        types = {name: real if numbers and i in numbers else text for i, name in enumerate(names)}
        try:
            table = csv.read_csv(
                pa.BufferReader(block.text),
                csv.ReadOptions(
                    column_names=names, use_threads=False, block_size=len(block.text) + 1
                ),
                csv.ParseOptions(delimiter=self.separator, newlines_in_values=True),
                csv.ConvertOptions(
                    column_types=types, null_values=_NULLS, decimal_point=self.decimal or "."
                ),
            )
        except pa.ArrowInvalid as error:
            if numbers:
                return self._parse(block, None)
            raise self._error(block, error) from None
        return table.combine_chunks().to_batches()[0]

    def _error(self, block: LineBlock, error: pa.ArrowInvalid) -> InputError:
        """Explain a failure of Arrow's, naming the line if a row has the wrong width."""
        for line, cells in split_records(block, self.separator):
            if len(cells) != self.width:
                return wrong_width_error(self.url, line, len(cells), self.width)
        return InputError(f"{self.url}, from line {block.first}: {error}")

    def _where(self, block: LineBlock, row: int) -> str:
        return (
            f"{self.url}, line {next(islice(split_records(block, self.separator), row, None)).line}"
        )


def _refuse_values(group: RowGroup, blank: Iterable[int]) -> None:
    """Refuse a value in a column that was dropped as blank."""
    for position in blank:
        if (row := first_value(group.column(position))) is not None:
            raise InputError(
                f"{group.where(row)}: column {position + 1} has a value, but has no name and was "
                "empty until here. Give the column a heading, or remove the value."
            )


def first_value(column: pa.Array) -> int | None:
    """Return the first row of a text column that is not blank, if any."""
    if not any(text.strip() for text in column.unique().to_pylist()):
        return None
    return next(row for row, text in enumerate(column.to_pylist()) if text.strip())
