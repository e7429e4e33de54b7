"""Tidied blocks of CSV as Arrow batches, parsed side by side."""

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

from knndist.data.formats.csv.records import split, wrong_width
from knndist.data.formats.lines import Lines
from knndist.data.formats.table.cells import GAPS, Decimal
from knndist.data.formats.table.sheet import ArrowPiece, Piece
from knndist.errors import InputError

if TYPE_CHECKING:
    from knndist.data.formats.csv.wide import WidePiece

MOST_THREADS = 4
WIDE_COLUMNS = 5000
"""Rows of more columns than this are parsed by `wide`."""

_NULLS = sorted(GAPS | {f" {gap}" for gap in GAPS})


@dataclass(frozen=True)
class Parser:
    url: str
    separator: str
    width: int
    decimal: Decimal = None

    def pieces(
        self, blocks: Iterator[Lines], kept: Sequence[int], likely: Set[int], texts: Set[int]
    ) -> Iterator[Piece]:
        """`likely` and `texts` are places among the `kept` columns that hold or must be text."""

        def numeric() -> frozenset[int]:
            return frozenset(
                place for at, place in enumerate(kept) if at not in texts and at not in likely
            )

        blocks = (block for block in blocks if block.text and not block.text.isspace())
        if self.width > WIDE_COLUMNS:
            yield from self._wide_pieces(blocks, kept)
            return
        for block in islice(blocks, 1):
            yield self._piece(block, kept, numeric())
        numbers, threads = numeric(), min(pa.cpu_count(), MOST_THREADS)
        ahead: deque[Future[Piece]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            for block in blocks:
                ahead.append(pool.submit(self._piece, block, kept, numbers))
                if len(ahead) > threads:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def as_text(self, block: Lines) -> Piece:
        """Return all the columns of a block as text, even those with no name."""
        if self.width <= WIDE_COLUMNS:
            batch = self._parse(block, None)
            return ArrowPiece(batch, partial(self._where, block), batch.column)
        return self._wide(block)

    def _wide(self, block: Lines) -> "WidePiece":
        from knndist.data.formats.csv.wide import WidePiece, split_cells  # Its imports are slow.

        try:
            cells = split_cells(block.text, self.separator, self.width)
        except pa.ArrowInvalid as error:
            raise self._error(block, error) from None
        where = partial(self._where, block)
        return WidePiece(cells, self.width, np.arange(self.width), self.decimal, where)

    def _wide_pieces(self, blocks: Iterator[Lines], kept: Sequence[int]) -> Iterator[Piece]:
        places = np.array(kept)
        blank = np.delete(np.arange(self.width), places).tolist()
        for piece in map(self._wide, blocks):
            _refuse_values(piece, blank)
            yield replace(piece, kept=places)

    def _piece(self, block: Lines, kept: Sequence[int], numbers: Set[int]) -> Piece:
        batch, where = self._parse(block, numbers), partial(self._where, block)
        text = cache(partial(self.as_text, block))
        piece = ArrowPiece(batch, where, lambda place: text().column(kept[place]))
        if len(kept) == self.width:
            return piece
        _refuse_values(piece, set(range(self.width)).difference(kept))
        return replace(piece, batch=batch.select(kept))

    def _parse(self, block: Lines, numbers: Set[int] | None) -> pa.RecordBatch:
        """All as text if some number is not as Arrow expects: the table then looks closer."""
        names = [str(place) for place in range(self.width)]
        real, text = pa.float64(), pa.string()
        types = {name: real if numbers and at in numbers else text for at, name in enumerate(names)}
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

    def _error(self, block: Lines, error: pa.ArrowInvalid) -> InputError:
        for line, cells in split(block, self.separator):
            if len(cells) != self.width:
                return wrong_width(self.url, line, len(cells), self.width)
        return InputError(f"{self.url}, from line {block.first}: {error}")

    def _where(self, block: Lines, row: int) -> str:
        return f"{self.url}, line {next(islice(split(block, self.separator), row, None)).line}"


def _refuse_values(piece: Piece, blank: Iterable[int]) -> None:
    for place in blank:
        if (row := first_value(piece.column(place))) is not None:
            raise InputError(
                f"{piece.where(row)}: column {place + 1} has a value, but has no name and was "
                "empty until here. Give the column a heading, or remove the value."
            )


def first_value(column: pa.Array) -> int | None:
    if not any(text.strip() for text in column.unique().to_pylist()):
        return None
    return next(row for row, text in enumerate(column.to_pylist()) if text.strip())
