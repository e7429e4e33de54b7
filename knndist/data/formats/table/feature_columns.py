"""The feature columns of a table as numbers: categories as codes, times as seconds, gaps as NaN."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from knndist.data.formats.batch import Request
from knndist.data.formats.table.cells import EXACT_INTEGERS, GAPS, narrowest
from knndist.data.formats.table.column_roles import columns_named
from knndist.data.formats.table.kinds import (
    ENOUGH_CELLS,
    MARKED_GAPS,
    Categories,
    Cells,
    holds_codes,
    kind_of,
    too_many_texts,
)
from knndist.data.formats.table.refusals import UnfitColumn, roles_needed
from knndist.data.formats.table.sheet import Kind, Piece, Sheet
from knndist.data.formats.table.time_columns import TimeColumn, typed_seconds
from knndist.data.schema import Schema
from knndist.errors import InputError
from knndist.rows.blocks import Array

COUNTER_ROWS = 100
"""A column that counts down so many rows is their number, which may give the class away."""

_ID_NAME = re.compile(r"[a-z]I[dD]$|[ _.-](?i:id)$")


class Features:
    """Each column's kind is settled by its first values, and holds for the rest of the table.

    `read_column` reads one column, by its name, through the whole table.
    """

    def __init__(
        self,
        layout: Schema,
        sheet: Sheet,
        request: Request,
        read_column: Callable[[str], Iterator[Cells]],
    ) -> None:
        self._settings, self._like = request.job.input, request.like
        self._names, self._has_id = layout.names or (), "id" in layout.roles
        self._read_column = read_column
        self._kept = columns_named(self._settings.keep + self._settings.features, layout.heading)
        self._categories: dict[int, Categories] = {}
        self._times: dict[int, TimeColumn] = {}
        self._is_unsettled = np.ones(len(self._names), bool)
        for at, kind in self._known_kinds(layout, sheet):
            self._settle(at, kind, is_inferred=False)
        self._counting = np.flatnonzero([name not in self._kept for name in self._names])
        self._firsts: Array | None = None
        self._rows = self._gaps = 0

    def _known_kinds(self, layout: Schema, sheet: Sheet) -> Iterator[tuple[int, Kind]]:
        """Yield the kinds that the training set gives, or else the job and the file."""
        if (like := self._like) and like.heading:
            for at in range(len(self._names)):
                other: Kind = "time" if at in like.times else "number"
                yield at, "category" if at in like.categories else other
            return
        known = {layout.heading[place]: kind for place, kind in sheet.declared.items()}
        for name in columns_named(self._settings.categorical, layout.heading):
            known[name] = "category"
        yield from ((at, known[name]) for at, name in enumerate(self._names) if name in known)

    def _settle(self, at: int, kind: Kind, *, is_inferred: bool) -> None:
        self._is_unsettled[at] = False
        if kind == "category":
            is_inferred = is_inferred and not self._like and self._names[at] not in self._kept
            self._categories[at] = Categories(is_inferred)
        elif kind == "time":
            self._times[at] = TimeColumn(
                partial(self._read_column, self._names[at]),
                self._settings.date_order,
                self._like.times.get(at) if self._like else None,
            )

    def needed_as_text(self) -> list[int]:
        """Return the categories and times, and the columns that have held only gaps so far."""
        unsettled = np.flatnonzero(self._is_unsettled).tolist() if self._rows else []
        return [*self._categories, *self._times, *unsettled]

    def described(self, layout: Schema) -> Schema:
        categories = {at: tuple(self._categories[at].codes) for at in sorted(self._categories)}
        notes = layout.notes + tuple(
            f"{alike[0]!r} and {alike[1]!r} in column {self._names[at]!r} were read as two "
            "categories. Spell them alike if they are one."
            for at in categories
            if not self._like and (alike := self._categories[at].lookalikes(layout.decimal))
        )
        times = {at: self._times[at].order for at in sorted(self._times)}
        found = {"categories": categories, "times": times, "gaps": self._gaps, "notes": notes}
        return layout.model_copy(update=found)

    def convert(self, sheet: Sheet, piece: Piece, places: Array) -> Array:
        """Return the features of a piece. `places` says where in the sheet each one lies."""
        is_plain = np.ones(len(places), bool)
        is_plain[[*self._categories, *self._times]] = False
        is_plain[is_plain.copy()], values = piece.numbers(places[is_plain])
        unfit: dict[int, UnfitColumn] = {}
        if not is_plain.all():
            values, numbers = np.empty((len(piece), len(places))), values
            values[:, is_plain] = numbers
            for at in np.flatnonzero(~is_plain).tolist():
                converted = self._convert_column(at, sheet, piece, int(places[at]))
                if isinstance(converted, UnfitColumn):
                    unfit[at], values[:, at] = converted, np.nan
                else:
                    values[:, at] = converted
        values = narrowest(values)
        if not self._like and len(self._counting):
            unfit |= self._row_numbers(values, ENOUGH_CELLS if unfit else COUNTER_ROWS)
        if unfit:
            columns = [unfit[at] for at in sorted(unfit)]
            raise roles_needed(sheet.url, columns, has_id=self._has_id)
        self._check_values(values, piece, places)
        self._rows += len(values)
        return values

    def _convert_column(
        self, at: int, sheet: Sheet, piece: Piece, place: int
    ) -> Array | UnfitColumn:
        column = piece.column(place)
        if pa.types.is_temporal(column.type) and (self._is_unsettled[at] or at in self._times):
            if at not in self._times:
                self._settle(at, "time", is_inferred=False)
            return typed_seconds(column)
        cells = Cells.of(column, self._names[at], piece.where)
        if self._is_unsettled[at]:
            counts = cells.counts()
            kind = kind_of(counts, cells.name, sheet.decimal)
            if kind == "number" and holds_codes(counts):
                if cells.name not in self._kept:
                    return too_many_texts(cells.name, counts)
                kind = "category"
            if not counts and place in sheet.literal and not MARKED_GAPS.issuperset(cells.texts):
                kind = "category"
            if kind != "number":
                self._settle(at, kind, is_inferred=True)
        if at in self._times:
            return self._times[at].encode(cells, sheet.time_formats.get(place))
        if at in self._categories:
            gaps = self._category_gaps(at, is_literal=place in sheet.literal)
            return self._categories[at].encode(replace(cells, gaps=gaps), sheet)
        advice = "Mend the cell, or name the column in input.categorical or input.ignore."
        if any("," in text for text in cells.texts):
            advice += " input.decimal sets the decimal mark."
        return cells.as_numbers(sheet.decimal, advice)

    def _category_gaps(self, at: int, *, is_literal: bool) -> frozenset[str]:
        """Return the texts that mean a gap. `NA` means in a test set what it did in training."""
        like = self._like
        if is_literal and not (like and like.gaps):
            return MARKED_GAPS
        return GAPS.difference(like.categories.get(at, ())) if like else GAPS

    def _check_values(self, values: Array, piece: Piece, places: Array) -> None:
        """Count the gaps, and refuse what is infinite or was rounded to another integer."""
        if (
            not values.size
            or -EXACT_INTEGERS < float(values.min()) <= values.max() < EXACT_INTEGERS
        ):
            self._is_unsettled[:] = False
            return
        for row, at in np.argwhere(np.isinf(values))[:1]:
            raise InputError(
                f"{piece.where(row)}: the value in column {self._names[at]!r} is infinite. "
                "Give a number, or leave the cell empty."
            )
        for at in np.flatnonzero((np.abs(values) >= EXACT_INTEGERS).any(axis=0)).tolist():
            column = piece.unrounded(int(places[at]))
            if not pa.types.is_floating(column.type):
                Cells.of(column, self._names[at], piece.where).refuse_rounded(values[:, at])
        is_gap = np.isnan(values)
        self._gaps += int(np.count_nonzero(is_gap))
        self._is_unsettled &= is_gap.all(axis=0)

    def _row_numbers(self, values: Array, least_rows: int) -> dict[int, UnfitColumn]:
        """Return the columns that count the rows, or that are named as ids and all differ."""
        if self._firsts is None:
            self._firsts = values[0].astype(np.float64)
        for rows in (values[:3], values):  # Nearly all columns are out after three rows.
            counts = self._firsts[self._counting] + np.arange(len(rows))[:, None] + self._rows
            self._counting = self._counting[(rows[:, self._counting] == counts).all(axis=0)]
        if self._rows + len(values) < least_rows:
            return {}
        found = self._counting.tolist() + ([] if self._rows else self._ids(values))
        cause = "only numbers the rows, and as a feature it would outweigh the others"
        return {
            at: UnfitColumn(self._names[at], cause, could_be_id=True)
            for at in found
            if at not in self._categories and at not in self._times
        }

    def _ids(self, values: Array) -> list[int]:
        """Return the columns named as ids whose whole numbers all differ, as in a shuffled file."""
        return [
            at
            for at, name in enumerate(self._names)
            if _ID_NAME.search(name)
            and name not in self._kept
            and len(np.unique(values[:, at])) == len(values)
            and (values[:, at] == np.floor(values[:, at])).all()
        ]
