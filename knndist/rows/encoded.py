"""Rows that are checked and encoded as they are read, in little more memory than the result."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.sparse import vstack

from knndist.rows.blocks import Block, LazyRows, MappedRows, Rows, load, spans, values_per_row

Check = Callable[[Block, str, int], None]
"""Refuses a bad block, given its source's name and the number of its first row."""

Step = Callable[[Any], Block]

_READ_CELLS, _ENCODED_CELLS = 1 << 21, 1 << 19


@dataclass(frozen=True, kw_only=True)
class EncodedRows(MappedRows):
    """Rows with checks and a chain of encoding steps.

    The checks see the rows as stored, so that a refusal names the user's own column.
    """

    name: str
    checks: tuple[Check, ...] = ()
    first_row: int = 0
    widest: float = 1
    """The most cells that a row has after any step."""

    @classmethod
    def of(cls, rows: LazyRows, name: str, *checks: Check) -> Self:
        return cls(
            rows, _unchanged, rows.dtype, rows.shape[1:], rows.values_per_row,
            name=name, checks=checks, widest=cells_per_row(rows),
        )  # fmt: skip

    def then(self, step: Step, dtype: Any, width: int, *, sparse: bool = False) -> Self:
        """Add a step. `sparse` says that it leaves sparse rows sparse."""
        values = self.values_per_row if sparse else None
        return replace(
            self,
            function=partial(_composed, self.function, step),
            result_dtype=np.dtype(dtype),
            row_shape=(width,),
            result_values_per_row=values,
            widest=max(self.widest, width if values is None else values),
        )

    @property
    def stored_chunk(self) -> tuple[int, ...]:
        """The source's chunk, shortened to the same bytes, since memory is planned by it."""
        height, width = super().stored_chunk
        growth = _row_bytes(self) / _row_bytes(self.source)
        return max(1, int(height / max(growth, 1))), width

    def __getitem__(self, index: slice | tuple[slice, ...]) -> Self:
        rows = index[0] if isinstance(index, tuple) else index
        skipped = rows.indices(self.shape[0])[0]
        return replace(super().__getitem__(index), first_row=self.first_row + skipped)

    def read(self) -> Block:
        if not self.shape[0]:
            return super().read()
        if self.values_per_row is not None:
            return vstack(list(self._pieces()), format="csr")
        result, start = np.empty(self.shape, self.dtype), 0
        for piece in self._pieces():
            result[start : start + len(piece)] = piece
            start += len(piece)
        return result

    def _pieces(self) -> Iterator[Block]:
        stored, most = super().stored_chunk[0], rows_within_cells(_READ_CELLS, self.source)
        for span in spans(self.shape[0], most // stored * stored or most):
            block = load(self.source[span])
            for check in self.checks:
                check(block, self.name, self.first_row + span.start)
            for piece in spans(block.shape[0], max(1, int(_ENCODED_CELLS / self.widest))):
                yield self.function(block[piece])


def cells_per_row(rows: Rows) -> float:
    values = values_per_row(rows)
    return max(1, rows.shape[1] if values is None else values)


def rows_within_cells(cells: int, rows: Rows) -> int:
    return max(1, int(cells / cells_per_row(rows)))


def dense(block: Block) -> Block:
    return block if isinstance(block, np.ndarray) else block.toarray()


def _row_bytes(rows: Rows) -> float:
    return cells_per_row(rows) * int(rows.dtype.itemsize)


def _unchanged(block: Block) -> Block:
    return block


def _composed(first: Step, second: Step, block: Block) -> Block:
    return second(first(block))
