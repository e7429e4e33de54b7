"""The one place where the sheets of a table, in whatever format, become batches."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from knndist.data.formats.batch import Batch, Batches, Request
from knndist.data.formats.table.cells import GAPS, Decimal, is_number
from knndist.data.formats.table.column_roles import columns_named, lay_out
from knndist.data.formats.table.feature_columns import Features
from knndist.data.formats.table.kinds import MARKED_GAPS, Cells, is_prose
from knndist.data.formats.table.partitions import with_partition_columns
from knndist.data.formats.table.sheet import Piece, Sheet, SheetOpener
from knndist.data.schema import Role, Schema
from knndist.errors import InputError, quoted_list
from knndist.rows.blocks import Array


def read_table(parts: Sequence[str], open_sheet: SheetOpener, request: Request) -> Batches:
    table = _Table(parts, open_sheet, request)
    with closing(table.read()) as pieces:
        first = next(pieces, None)
        if first is None:
            return Schema()
        text = table.text_column(first)
        rows = chain([first], pieces)
        if text is None:
            for piece in rows:
                yield Batch(table.numbers(piece), table.roles.read(piece))
            return table.described()

        from knndist.data.formats.words import count_words

        texts = ((piece.cells(text).as_texts().tolist(), table.roles.read(piece)) for piece in rows)
        words = yield from count_words(texts, request)
    layout = table.described()
    kept = layout.model_dump(include={"roles", "ignored", "heading", "blank_columns", "decimal"})
    return words.model_copy(update=kept | {"text": text, "notes": layout.notes + words.notes})


@dataclass(frozen=True)
class NamedPiece:
    """A piece whose columns go by the names of the whole table."""

    piece: Piece
    places: dict[str, int]
    sheet: Sheet
    feature_places: Array

    def cells(self, name: str) -> Cells:
        place = self.places[name]
        cells = Cells.of(self.piece.column(place), name, self.piece.where)
        if place in self.sheet.literal and self.sheet.declared.get(place) == "category":
            return replace(cells, gaps=MARKED_GAPS)
        return cells


class Roles:
    """Reads the columns that are not features."""

    def __init__(self) -> None:
        self.names: dict[Role, str] = {}
        self._named_classes = False
        self._doubtful: set[str] = set()

    def read(self, piece: NamedPiece) -> dict[Role, Array]:
        cells = {role: piece.cells(name) for role, name in self.names.items()}
        return {role: self.values(role, cells[role], piece.sheet.decimal) for role in cells}

    def values(self, role: Role, cells: Cells, decimal: Decimal = None) -> Array:
        if role == "weight":
            return cells.as_numbers(decimal, "Mend the cell: weights are numbers.")
        if role != "label":
            return cells.as_texts()
        if cells.gaps == MARKED_GAPS:
            return cells.as_texts(blank=MARKED_GAPS)
        texts = set(cells.texts)
        self._named_classes = self._named_classes or not all(map(is_number, texts - GAPS))
        if not self._named_classes:
            return cells.as_texts(blank=GAPS)
        self._doubtful |= texts & GAPS - MARKED_GAPS  # among names, NA may be North America
        return cells.as_texts(blank=MARKED_GAPS)

    def notes(self) -> tuple[str, ...]:
        return tuple(
            f"The label {text!r} was read as a class. Leave it empty where it means none."
            for text in sorted(self._doubtful)
        )


class _Table:
    """The first part lays the table out, and later parts are matched to it."""

    def __init__(self, parts: Sequence[str], open_sheet: SheetOpener, request: Request) -> None:
        self._parts, self._open_sheet, self._request = parts, open_sheet, request
        self._layout = Schema()
        self._features: Features | None = None
        self._notes: dict[str, None] = {}
        self._decimal: Decimal = None
        self.roles = Roles()

    def read(self) -> Generator[NamedPiece, None, None]:
        request = self._request
        if len(self._parts) > 1:
            self._notes[f"Read {len(self._parts):,} files as one table."] = None
        for url in self._parts:
            with self._open_sheet(url, request) as sheet:
                if sheet is not None:
                    sheet = with_partition_columns(sheet, request.source)
                    yield from self._pieces(sheet, lay_out(sheet, request))
                    request = replace(request, like=self._layout)

    def _read_column(self, name: str) -> Iterator[Cells]:
        """Yield one column of the whole table, from a second reading of its files."""
        for piece in _Table(self._parts, self._open_sheet, self._request).read():
            yield piece.cells(name)

    def _pieces(self, sheet: Sheet, layout: Schema) -> Iterator[NamedPiece]:
        if self._features is None:
            self._layout, self.roles.names = layout, layout.roles
            self._features = Features(layout, sheet, self._request, self._read_column)
        elif differing := quoted_list(_differences(layout, self._layout)):
            raise InputError(
                f"{sheet.url} differs from the parts before it in the columns {differing}. "
                "Give all parts the same columns, or a pattern that matches only the parts."
            )
        if sheet.decimal and self._decimal != ",":
            self._decimal = sheet.decimal
        self._notes |= dict.fromkeys(sheet.notes + layout.notes)
        places = {name: place for place, name in enumerate(layout.heading)}
        features = np.array([places[name] for name in self._layout.names or ()], np.intp)
        texts = set(np.delete(np.arange(len(places)), features).tolist())
        texts.update(features[self._features.needed_as_text()].tolist())
        for piece in sheet.pieces(texts):
            if len(piece):
                yield NamedPiece(piece, places, sheet, features)
                texts.update(features[self._features.needed_as_text()].tolist())

    def text_column(self, first: NamedPiece) -> str | None:
        """The column that the job names, or the only one left if that is free text."""
        layout, like, names = self._layout, self._request.like, self._layout.names or ()
        wanted = layout.text is not None or (like is not None and like.kind == "words")
        if wanted and len(names) + (layout.text is not None) > 1:
            raise InputError(
                f"{self._request.source}: words cannot be mixed with other features, such as "
                f"{quoted_list(names)}. Name the text in input.text and the others in "
                "input.ignore, "
                "or name the text in input.features too."
            )
        if layout.text is not None or len(names) != 1:
            return layout.text
        settings = self._request.job.input
        asked = columns_named(settings.categorical + settings.keep, layout.heading)
        free = like is None and names[0] not in asked and is_prose(first.cells(names[0]).counts())
        return names[0] if wanted or free else None

    def numbers(self, piece: NamedPiece) -> Array:
        assert self._features is not None
        return self._features.convert(piece.sheet, piece.piece, piece.feature_places)

    def described(self) -> Schema:
        assert self._features is not None
        notes = (*list(self._notes)[:20], *self.roles.notes())
        found = {"notes": notes, "decimal": self._decimal}
        return self._features.described(self._layout.model_copy(update=found))


def _differences(part: Schema, table: Schema) -> list[str]:
    """The roles that only one has, and the columns that only the later part has."""
    roles = {**part.roles, **table.roles}
    unshared = [roles[role] for role in part.roles.keys() ^ table.roles.keys()]
    return sorted({*unshared, *set(part.ignored).difference(table.heading)})
