"""Converting features to numbers: categories to codes, times to seconds, missing values to NaN."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from knndist.data.formats.batch import Request
from knndist.data.formats.table.cells import EXACT_INTEGERS, MISSING_TEXTS, downcast
from knndist.data.formats.table.column_roles import columns_named
from knndist.data.formats.table.kinds import (
    EXPLICIT_MISSING_TEXTS,
    MIN_CELLS_TO_JUDGE,
    CategoryEncoder,
    TextColumn,
    holds_identifiers,
    kind_of,
    too_many_texts,
)
from knndist.data.formats.table.refusals import SuspectColumn, roles_needed_error
from knndist.data.formats.table.table_file import Kind, RowGroup, TableFile
from knndist.data.formats.table.time_columns import TimeEncoder, typed_seconds
from knndist.data.schema import Schema
from knndist.errors import InputError
from knndist.rows.blocks import Array

COUNTER_ROWS = 100
"""A column that counts up over this many rows is a row number, which may leak the class."""

_ID_NAME = re.compile(r"[a-z]I[dD]$|[ _.-](?i:id)$")


class FeatureConverter:
    """Converts row groups to matrices. A column's first values decide its kind.

    `read_column` reads one column, by its name, through the whole table. In the methods, `i` is a
    feature's number and `position` is its column in the file.
    """

    def __init__(
        self,
        layout: Schema,
        file: TableFile,
        request: Request,
        read_column: Callable[[str], Iterator[TextColumn]],
    ) -> None:
        self._settings, self._like = request.job.input, request.like
        self._names, self._has_id = layout.names or (), "id" in layout.roles
        self._read_column = read_column
        self._kept = columns_named(self._settings.keep + self._settings.features, layout.heading)
        self._categories: dict[int, CategoryEncoder] = {}
        self._times: dict[int, TimeEncoder] = {}
        self._is_kind_unknown = np.ones(len(self._names), bool)
        for i, kind in self._known_kinds(layout, file):
            self._set_kind(i, kind, is_inferred=False)
        self._counter_candidates = np.flatnonzero([name not in self._kept for name in self._names])
        self._first_row: Array | None = None
        self._rows = self._missing_count = 0

    def _known_kinds(self, layout: Schema, file: TableFile) -> Iterator[tuple[int, Kind]]:
        """Yield the kinds that the training set gives, or else the job and the file."""
        if (like := self._like) and like.heading:
            for i in range(len(self._names)):
                other: Kind = "time" if i in like.times else "number"
                yield i, "category" if i in like.categories else other
            return
        known = {layout.heading[position]: kind for position, kind in file.declared_kinds.items()}
        for name in columns_named(self._settings.categorical, layout.heading):
            known[name] = "category"
        yield from ((i, known[name]) for i, name in enumerate(self._names) if name in known)

    def _set_kind(self, i: int, kind: Kind, *, is_inferred: bool) -> None:
        self._is_kind_unknown[i] = False
        if kind == "category":
            is_inferred = is_inferred and not self._like and self._names[i] not in self._kept
            self._categories[i] = CategoryEncoder(is_inferred)
        elif kind == "time":
            self._times[i] = TimeEncoder(
                partial(self._read_column, self._names[i]),
                self._settings.date_order,
                self._like.times.get(i) if self._like else None,
            )

    def needed_as_text(self) -> list[int]:
        """Return the categories and times, and the columns that have had no value so far."""
        unsettled = np.flatnonzero(self._is_kind_unknown).tolist() if self._rows else []
        return [*self._categories, *self._times, *unsettled]

    def schema(self, layout: Schema) -> Schema:
        """Return `layout` with the categories, times and missing values that were found."""
        categories = {i: tuple(self._categories[i].codes) for i in sorted(self._categories)}
        notes = layout.notes + tuple(
            f"{alike[0]!r} and {alike[1]!r} in column {self._names[i]!r} were read as two "
            "categories. Spell them alike if they are one."
            for i in categories
            if not self._like and (alike := self._categories[i].lookalikes(layout.decimal))
        )
        times = {i: self._times[i].order for i in sorted(self._times)}
        missing = {
            i: tuple(sorted(one.missing_texts))
            for i, one in self._categories.items()
            if one.missing_texts
        }
        found = {"categories": categories, "times": times, "missing_texts": missing}
        return layout.model_copy(
            update=found | {"missing_values": self._missing_count, "notes": notes}
        )

    def convert(self, file: TableFile, group: RowGroup, positions: Array) -> Array:
        """Return the features of a row group. `positions` are their columns in the file."""
        is_plain = np.ones(len(positions), bool)
        is_plain[[*self._categories, *self._times]] = False
        is_plain[is_plain.copy()], values = group.numbers(positions[is_plain])
        suspects: dict[int, SuspectColumn] = {}
        if not is_plain.all():
            values, numbers = np.empty((len(group), len(positions))), values
            values[:, is_plain] = numbers
            for i in np.flatnonzero(~is_plain).tolist():
                converted = self._convert_column(i, file, group, int(positions[i]))
                if isinstance(converted, SuspectColumn):
                    suspects[i], values[:, i] = converted, np.nan
                else:
                    values[:, i] = converted
        values = downcast(values)
        if not self._like and len(self._counter_candidates):
            suspects |= self._row_numbers(values, MIN_CELLS_TO_JUDGE if suspects else COUNTER_ROWS)
        if suspects:
            columns = [suspects[i] for i in sorted(suspects)]
            raise roles_needed_error(file.url, columns, has_id=self._has_id)
        self._check_values(values, group, positions)
        self._rows += len(values)
        return values

    def _convert_column(
        self, i: int, file: TableFile, group: RowGroup, position: int
    ) -> Array | SuspectColumn:
        """Convert a column that is not plain numbers, first inferring its kind if need be."""
        column = group.column(position)
        if pa.types.is_temporal(column.type) and (self._is_kind_unknown[i] or i in self._times):
            if i not in self._times:
                self._set_kind(i, "time", is_inferred=False)
            return typed_seconds(column)
        cells = TextColumn.of(column, self._names[i], group.where)
        if self._is_kind_unknown[i]:
            counts = cells.counts()
            kind = kind_of(counts, cells.name, file.decimal)
            if kind == "number" and holds_identifiers(counts):
                if cells.name not in self._kept:
                    return too_many_texts(cells.name, counts)
                kind = "category"
            if (
                not counts
                and position in file.literal_columns
                and not EXPLICIT_MISSING_TEXTS.issuperset(cells.texts)
            ):
                kind = "category"
            if kind != "number":
                self._set_kind(i, kind, is_inferred=True)
        if i in self._times:
            return self._times[i].encode(cells, file.time_formats.get(position))
        if i in self._categories:
            missing = self._missing_texts(i, is_literal=position in file.literal_columns)
            return self._categories[i].encode(replace(cells, missing_texts=missing), file)
        advice = "Fix the cell, or name the column in input.categorical or input.ignore."
        if any("," in text for text in cells.texts):
            advice += " input.decimal sets the decimal mark."
        return cells.as_numbers(file.decimal, advice)

    def _missing_texts(self, i: int, *, is_literal: bool) -> frozenset[str]:
        """Return the texts that mean a missing value. `NA` means what it did in training."""
        like = self._like
        if is_literal and not (like and like.missing_values):
            return EXPLICIT_MISSING_TEXTS
        return MISSING_TEXTS.difference(like.categories.get(i, ())) if like else MISSING_TEXTS

    def _check_values(self, values: Array, group: RowGroup, positions: Array) -> None:
        """Count the missing values, and refuse infinite ones and rounded integers."""
        if (
            not values.size
            or -EXACT_INTEGERS < float(values.min()) <= values.max() < EXACT_INTEGERS
        ):
            self._is_kind_unknown[:] = False
            return
        for row, i in np.argwhere(np.isinf(values))[:1]:
            raise InputError(
                f"{group.where(row)}: the value in column {self._names[i]!r} is infinite. "
                "Give a number, or leave the cell empty."
            )
        for i in np.flatnonzero((np.abs(values) >= EXACT_INTEGERS).any(axis=0)).tolist():
            column = group.raw_column(int(positions[i]))
            if not pa.types.is_floating(column.type):
                TextColumn.of(column, self._names[i], group.where).refuse_rounded(values[:, i])
        is_missing = np.isnan(values)
        self._missing_count += int(np.count_nonzero(is_missing))
        self._is_kind_unknown &= is_missing.all(axis=0)

    def _row_numbers(self, values: Array, least_rows: int) -> dict[int, SuspectColumn]:
        """Return the columns that count the rows, or that are named as ids and all differ."""
        if self._first_row is None:
            self._first_row = values[0].astype(np.float64)
        for rows in (values[:3], values):  # Three rows rule out nearly all columns.
            counts = (
                self._first_row[self._counter_candidates]
                + np.arange(len(rows))[:, None]
                + self._rows
            )
            self._counter_candidates = self._counter_candidates[
                (rows[:, self._counter_candidates] == counts).all(axis=0)
            ]
        if self._rows + len(values) < least_rows:
            return {}
        found = self._counter_candidates.tolist() + ([] if self._rows else self._ids(values))
        cause = "only numbers the rows, and as a feature it would outweigh the others"
        return {
            i: SuspectColumn(self._names[i], cause, could_be_id=True)
            for i in found
            if i not in self._categories and i not in self._times
        }

    def _ids(self, values: Array) -> list[int]:
        """Return the columns named as ids whose whole numbers all differ, as in a shuffled file."""
        return [
            i
            for i, name in enumerate(self._names)
            if _ID_NAME.search(name)
            and name not in self._kept
            and len(np.unique(values[:, i])) == len(values)
            and (values[:, i] == np.floor(values[:, i])).all()
        ]
