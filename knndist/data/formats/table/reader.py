"""Reading the files of a table, in any format, as batches of features and roles."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from knndist.data.formats.batch import Batch, Batches, Request
from knndist.data.formats.table.cells import MISSING_TEXTS, is_number
from knndist.data.formats.table.column_roles import assign_columns, columns_named
from knndist.data.formats.table.feature_columns import FeatureConverter
from knndist.data.formats.table.kinds import EXPLICIT_MISSING_TEXTS, TextColumn, is_prose
from knndist.data.formats.table.partitions import with_partition_columns
from knndist.data.formats.table.table_file import RowGroup, TableFile, TableOpener
from knndist.data.formats.words import DocumentBatch, count_words
from knndist.data.schema import DecimalMark, Role, Schema
from knndist.errors import InputError, quoted_list
from knndist.rows.blocks import Array


def read_table(parts: Sequence[str], open_table: TableOpener, request: Request) -> Batches:
    """Read files as one table. Its features are its columns, or the words of its text column."""
    table = _TableReader(parts, open_table, request)
    with closing(table.read()) as row_groups:
        first = next(row_groups, None)
        if first is None:
            return Schema()
        text = table.text_column(first)
        rows = chain([first], row_groups)
        if text is None:
            for group in rows:
                yield Batch(table.numbers(group), table.roles.read(group), name=group.file.url)
            return table.schema()

        texts = (
            DocumentBatch(
                group.cells(text).as_texts().tolist(), table.roles.read(group), name=group.file.url
            )
            for group in rows
        )
        words = yield from count_words(texts, request)
    layout = table.schema()
    kept = layout.model_dump(include={"roles", "ignored", "heading", "blank_columns", "decimal"})
    return words.model_copy(update=kept | {"text": text, "notes": layout.notes + words.notes})


@dataclass(frozen=True)
class NamedRowGroup:
    """A row group whose columns can be looked up by their names in the whole table."""

    rows: RowGroup
    positions: dict[str, int]
    file: TableFile
    feature_positions: Array

    def cells(self, name: str) -> TextColumn:
        position = self.positions[name]
        cells = TextColumn.of(self.rows.column(position), name, self.rows.where)
        if (
            position in self.file.literal_columns
            and self.file.declared_kinds.get(position) == "category"
        ):
            return replace(cells, missing_texts=EXPLICIT_MISSING_TEXTS)
        return cells


class RoleReader:
    """Reads the columns that are not features."""

    def __init__(self) -> None:
        self.names: dict[Role, str] = {}
        self._has_text_labels = False
        self._ambiguous_labels: set[str] = set()

    def read(self, group: NamedRowGroup) -> dict[Role, Array]:
        cells = {role: group.cells(name) for role, name in self.names.items()}
        return {role: self.values(role, cells[role], group.file.decimal) for role in cells}

    def values(self, role: Role, cells: TextColumn, decimal: DecimalMark = None) -> Array:
        """Return weights as numbers and other roles as text, with "" for a missing label."""
        if role == "weight":
            return cells.as_numbers(decimal, "Fix the cell: weights are numbers.")
        if role != "label":
            return cells.as_texts()
        if cells.missing_texts == EXPLICIT_MISSING_TEXTS:
            return cells.as_texts(blank=EXPLICIT_MISSING_TEXTS)
        texts = set(cells.texts)
        self._has_text_labels = self._has_text_labels or not all(
            map(is_number, texts - MISSING_TEXTS)
        )
        if not self._has_text_labels:
            return cells.as_texts(blank=MISSING_TEXTS)
        self._ambiguous_labels |= (
            texts & MISSING_TEXTS - EXPLICIT_MISSING_TEXTS
        )  # NA may be a class.
        return cells.as_texts(blank=EXPLICIT_MISSING_TEXTS)

    def notes(self) -> tuple[str, ...]:
        """Return a note for each label such as `NA` that was read as a class."""
        return tuple(
            f"The label {text!r} was read as a class. Leave it empty where it means none."
            for text in sorted(self._ambiguous_labels)
        )


class _TableReader:
    """Reads the files in order. The first decides the columns, and the others must match it."""

    def __init__(self, parts: Sequence[str], open_table: TableOpener, request: Request) -> None:
        self._parts, self._open_table, self._request = parts, open_table, request
        self._layout = Schema()
        self._features: FeatureConverter | None = None
        self._notes: dict[str, None] = {}
        self._decimal: DecimalMark = None
        self.roles = RoleReader()

    def read(self) -> Generator[NamedRowGroup, None, None]:
        request = self._request
        if len(self._parts) > 1:
            self._notes[f"Read {len(self._parts):,} files as one table."] = None
        for url in self._parts:
            with self._open_table(url, request) as file:
                if file is not None:
                    file = with_partition_columns(file, request.source)
                    yield from self._row_groups(file, assign_columns(file, request))
                    request = replace(request, like=self._layout)

    def _read_column(self, name: str) -> Iterator[TextColumn]:
        """Yield one column of the whole table, from a second reading of its files."""
        for group in _TableReader(self._parts, self._open_table, self._request).read():
            yield group.cells(name)

    def _row_groups(self, file: TableFile, layout: Schema) -> Iterator[NamedRowGroup]:
        if self._features is None:
            self._layout, self.roles.names = layout, layout.roles
            self._features = FeatureConverter(layout, file, self._request, self._read_column)
        elif differing := quoted_list(_differences(layout, self._layout)):
            raise InputError(
                f"{file.url} differs from the parts before it in the columns {differing}. "
                "Give all parts the same columns, or a pattern that matches only the parts."
            )
        if file.decimal and self._decimal != ",":
            self._decimal = file.decimal
        self._notes |= dict.fromkeys(file.notes + layout.notes)
        positions = {name: position for position, name in enumerate(layout.heading)}
        features = np.array([positions[name] for name in self._layout.names or ()], np.intp)
        texts = set(np.delete(np.arange(len(positions)), features).tolist())
        texts.update(features[self._features.needed_as_text()].tolist())
        for group in file.row_groups(texts):
            if len(group):
                yield NamedRowGroup(group, positions, file, features)
                texts.update(features[self._features.needed_as_text()].tolist())

    def text_column(self, first: NamedRowGroup) -> str | None:
        """Return the column that the job names as text, or the only feature if it is prose."""
        layout, like, names = self._layout, self._request.like, self._layout.names or ()
        wanted = layout.text is not None or (like is not None and like.kind == "words")
        if wanted and len(names) + (layout.text is not None) > 1:
            raise InputError(
                f"{self._request.source}: words cannot be mixed with other features, such as "
                f"{quoted_list(names)}. Name the text in input.text and the others in "
                "input.ignore, or name the text in input.features too."
            )
        if layout.text is not None or len(names) != 1:
            return layout.text
        settings = self._request.job.input
        asked = columns_named(settings.categorical + settings.keep, layout.heading)
        free = like is None and names[0] not in asked and is_prose(first.cells(names[0]).counts())
        return names[0] if wanted or free else None

    def numbers(self, group: NamedRowGroup) -> Array:
        assert self._features is not None
        return self._features.convert(group.file, group.rows, group.feature_positions)

    def schema(self) -> Schema:
        assert self._features is not None
        notes = (*list(self._notes)[:20], *self.roles.notes())
        found = {"notes": notes, "decimal": self._decimal}
        return self._features.schema(self._layout.model_copy(update=found))


def _differences(part: Schema, table: Schema) -> list[str]:
    """Return the roles that only one of them has, and the columns that only `part` has."""
    roles = {**part.roles, **table.roles}
    unshared = [roles[role] for role in part.roles.keys() ^ table.roles.keys()]
    return sorted({*unshared, *set(part.ignored).difference(table.heading)})
