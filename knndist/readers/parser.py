"""Tidied blocks of CSV as Arrow batches, parsed side by side."""

from collections import deque
from collections.abc import Iterator, Sequence, Set
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice

import pyarrow as pa
from pyarrow import csv

from knndist.errors import InputError
from knndist.readers.cells import GAPS, Decimal
from knndist.readers.lines import Lines
from knndist.readers.records import split, wrong_width
from knndist.readers.sheet import Piece

MOST_THREADS = 4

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

    def _piece(self, block: Lines, kept: Sequence[int], numbers: Set[int]) -> Piece:
        batch, where = self.parse(block, numbers), partial(self._where, block)
        if len(kept) == self.width:
            return Piece(batch, where)
        for place in set(range(self.width)).difference(kept):
            if (row := first_value(batch.column(place))) is not None:
                raise InputError(
                    f"{where(row)}: column {place + 1} has a value, but has no name and was "
                    "empty until here. Give the column a heading, or remove the value."
                )
        return Piece(batch.select(kept), where)

    def parse(self, block: Lines, numbers: Set[int] | None) -> pa.RecordBatch:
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
                return self.parse(block, None)
            for line, cells in split(block, self.separator):
                if len(cells) != self.width:
                    raise wrong_width(self.url, line, len(cells), self.width) from None
            raise InputError(f"{self.url}, from line {block.first}: {error}") from None
        return table.combine_chunks().to_batches()[0]

    def _where(self, block: Lines, row: int) -> str:
        return f"{self.url}, line {next(islice(split(block, self.separator), row, None)).line}"


def first_value(column: pa.Array) -> int | None:
    if not any(text.strip() for text in column.unique().to_pylist()):
        return None
    return next(row for row, text in enumerate(column.to_pylist()) if text.strip())
