"""The feature columns of Arrow batches as numbers: categories as codes, and gaps as NaN."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from knndist.errors import InputError
from knndist.readers.batch import Request
from knndist.readers.cells import Decimal, narrowest
from knndist.readers.kinds import Categories, Cells, is_categorical
from knndist.readers.layout import columns_named
from knndist.readers.sheet import Piece, Sheet
from knndist.rows import Array
from knndist.schema import Schema

COUNTER_ROWS = 100
"""A column that counts down so many rows is their number, which may give the class away."""

_ID = re.compile(r"[a-z]I[dD]$|[ _.-](?i:id)$")
_REAL = pa.float64()


class Features:
    """Each column's kind is settled by its first values, and holds for the rest of the table."""

    def __init__(self, layout: Schema, sheet: Sheet, request: Request) -> None:
        settings, like = request.job.input, request.like
        self._names = layout.names or ()
        self._kept = columns_named(settings.keep, layout.heading)
        self._testing = like is not None
        known = {layout.heading[place]: kind for place, kind in sheet.declared.items()}
        known |= dict.fromkeys(columns_named(settings.categorical, layout.heading), True)
        if like and like.heading:
            known = {name: at in like.categories for at, name in enumerate(self._names)}
        self._categories = {
            at: Categories(trusted=True) for at, name in enumerate(self._names) if known.get(name)
        }
        self._unsettled = {at for at, name in enumerate(self._names) if name not in known}
        self._counting = np.flatnonzero([name not in self._kept for name in self._names])
        self._firsts: Array | None = None
        self._rows = self._gaps = 0

    def needed_as_text(self) -> list[int]:
        """Categories, and the columns that may yet prove to be after a start of only gaps."""
        return [*self._categories, *(self._unsettled if self._rows else ())]

    def described(self, layout: Schema) -> Schema:
        categories = {at: tuple(self._categories[at].codes) for at in sorted(self._categories)}
        notes = layout.notes + tuple(
            f"{alike[0]!r} and {alike[1]!r} in column {self._names[at]!r} were read as two "
            "categories. Spell them alike if they are one."
            for at in categories
            if not self._testing and (alike := self._categories[at].lookalikes())
        )
        found = {"categories": categories, "gaps": self._gaps, "notes": notes}
        return layout.model_copy(update=found)

    def convert(self, piece: Piece, places: Sequence[int], decimal: Decimal) -> Array:
        """`places` says where in the piece each feature lies."""
        batch, types = piece.batch, piece.batch.schema.types
        plain = [
            at
            for at, place in enumerate(places)
            if _holds_numbers(types[place]) and at not in self._categories
        ]
        values = _as_matrix(batch.select([places[at] for at in plain]))
        if len(plain) < len(places):
            values, numbers = np.empty((len(batch), len(places))), values
            values[:, plain] = numbers
            for at in sorted(set(range(len(places))).difference(plain)):
                cells = Cells.of(batch.column(places[at]), self._names[at], piece.where)
                values[:, at] = self._from_text(at, cells, decimal)
        narrow = narrowest(values)
        self._account_for(narrow, piece)
        return narrow

    def _from_text(self, at: int, cells: Cells, decimal: Decimal) -> Array:
        if at in self._unsettled and is_categorical(cells, decimal):
            self._categories[at] = Categories(self._testing or cells.name in self._kept)
        if at in self._categories:
            return self._categories[at].encode(cells)
        advice = "Mend the cell, or name the column in input.categorical or input.ignore."
        if any("," in text for text in cells.texts):
            advice += " input.decimal sets the decimal mark."
        return cells.as_numbers(decimal, advice)

    def _account_for(self, values: Array, piece: Piece) -> None:
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            for row, at in np.argwhere(np.isinf(values))[:1]:
                raise InputError(
                    f"{piece.where(row)}: the value in column {self._names[at]!r} is infinite. "
                    "Give a number, or leave the cell empty."
                )
            gaps = np.isnan(values)
            self._gaps += int(np.count_nonzero(gaps))
            self._unsettled &= set(np.flatnonzero(gaps.all(axis=0)).tolist())
        else:
            self._unsettled.clear()
        if not self._testing and len(self._counting):
            self._refuse_counters(values, piece)
        self._rows += len(values)

    def _refuse_counters(self, values: Array, piece: Piece) -> None:
        if self._firsts is None:
            self._firsts = values[0].astype(np.float64)
        for rows in (values[:3], values):  # nearly all columns are out after three rows
            counts = self._firsts[self._counting] + np.arange(len(rows))[:, None] + self._rows
            self._counting = self._counting[(rows[:, self._counting] == counts).all(axis=0)]
        counters = [self._names[at] for at in self._counting if at not in self._categories]
        counters += self._ids(values) if not self._rows else []
        if counters and self._rows + len(values) >= COUNTER_ROWS:
            raise InputError(
                f"{piece.where(0).rpartition(', ')[0]}: column {counters[0]!r} only numbers the "
                "rows, and as a feature it would outweigh the others. Name it in input.id or "
                "input.ignore, or in input.keep if it is meant as one."
            )

    def _ids(self, values: Array) -> list[str]:
        """A split file's row numbers are out of order, but still named as ids and all different."""
        return [
            name
            for at, name in enumerate(self._names)
            if _ID.search(name)
            and name not in self._kept
            and at not in self._categories
            and len(np.unique(values[:, at])) == len(values)
            and not (values[:, at] % 1).any()
        ]


def _holds_numbers(kind: pa.DataType) -> bool:
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def _as_matrix(batch: pa.RecordBatch) -> Array:
    """By way of a tensor, since Arrow's other ways to NumPy import pandas."""
    if not batch.num_columns:
        return np.empty((len(batch), 0))
    if any(kind != _REAL for kind in batch.schema.types):
        columns = [column.cast(_REAL, safe=False) for column in batch.columns]
        batch = pa.RecordBatch.from_arrays(columns, batch.schema.names)
    matrix: Array = batch.to_tensor(null_to_nan=True).to_numpy()
    return matrix
