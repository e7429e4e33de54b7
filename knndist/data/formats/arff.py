"""Weka's ARFF. Its rows are rewritten as CSV, unless they are sparse numbers, which stay so."""

import re
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from knndist.data.formats import lines
from knndist.data.formats.arff_syntax import Attribute, Row, opened, values_by_place
from knndist.data.formats.batch import Batch, Batches, Request
from knndist.data.formats.csv.parser import Parser
from knndist.data.formats.csv.records import quoted
from knndist.data.formats.lines import Lines
from knndist.data.formats.table.cells import narrowest
from knndist.data.formats.table.column_roles import columns_named, lay_out
from knndist.data.formats.table.kinds import MARKED_GAPS, Cells
from knndist.data.formats.table.reader import Roles, read_table
from knndist.data.formats.table.sheet import Kind, Piece, Sheet
from knndist.data.schema import Schema
from knndist.errors import InputError, quoted_list

if TYPE_CHECKING:
    from scipy.sparse import csr_array

SPARSE_ROWS = 1024


def read(parts: Sequence[str], request: Request) -> Batches:
    encoding = request.job.input.encoding
    with opened(parts[0], encoding) as (attributes, rows):
        sheet = _sheet(parts[0], attributes, iter(()))
        sparse = next(rows, (0, ""))[1].startswith("{")
    layout = lay_out(sheet, request)
    numbers = {
        name
        for name, attribute in zip(layout.heading, attributes, strict=True)
        if attribute.is_numeric or attribute.levels == ("0", "1")
    } - columns_named(request.job.input.categorical, layout.heading)
    categories = request.like is not None and (request.like.categories or request.like.times)
    if sparse and not categories and not layout.text and numbers.issuperset(layout.names or ()):
        return _read_sparse(_groups(parts, attributes, encoding), attributes, layout)
    return read_table(parts, _open_sheet, request)


@contextmanager
def _open_sheet(url: str, request: Request) -> Iterator[Sheet]:
    with opened(url, request.job.input.encoding) as (attributes, rows):
        yield _sheet(url, attributes, rows)


def _sheet(url: str, attributes: list[Attribute], rows: Iterator[Row]) -> Sheet:
    places = range(len(attributes))
    texts = {place for place in places if not attributes[place].is_numeric}
    nominal = {place for place in places if attributes[place].levels}
    declared: dict[int, Kind] = {place: "number" for place in places if place not in texts}
    declared |= {place: "time" for place in places if attributes[place].kind == "date"}
    declared |= dict.fromkeys(nominal, "category")

    def pieces(as_written: Set[int]) -> Iterator[Piece]:
        parser = Parser(url, ",", len(attributes))
        for piece in parser.pieces(_as_csv(rows, attributes, url), places, texts, as_written):
            for place in sorted(nominal):
                cells = Cells.of(piece.column(place), attributes[place].name, piece.where)
                _refuse_undeclared(cells, attributes[place])
            yield piece

    return Sheet(
        url,
        [attribute.name for attribute in attributes],
        headed=True,
        pieces=pieces,
        usual_label=attributes[-1].name,
        declared=declared,
        literal=nominal,
        time_formats={at: form for at in places if (form := attributes[at].time_format)},
    )


def _refuse_undeclared(cells: Cells, attribute: Attribute) -> None:
    allowed = attribute.allowed
    for code, text in enumerate(cells.texts):
        if text not in allowed:
            raise _undeclared(cells.where_is(code), text, attribute)


def _undeclared(where: str, text: str, attribute: Attribute) -> InputError:
    return InputError(
        f"{where}: {text[:60]!r} is not among the values that the attribute {attribute.name!r} "
        f"declares, {quoted_list(attribute.levels)}. Mend the value, or declare it."
    )


def _as_csv(rows: Iterable[Row], attributes: list[Attribute], url: str) -> Iterator[Lines]:
    """Comments become empty lines, so that every row keeps its number."""
    zeros = [quoted(attribute.zero.encode()) for attribute in attributes]
    block, first, following = bytearray(), 0, 0
    for line, text in rows:
        if not block:
            first = following = line
        block += b"\n" * (line - following)
        if "," not in text or re.search(r"""['"%{]""", text):
            cells = zeros.copy()
            for place, value in values_by_place((line, text), len(zeros), url).items():
                cells[place] = quoted(value.encode())
            block += b",".join(cells) + b"\n"
        else:
            block += text.encode() + b"\n"
        following = line + 1
        if len(block) >= lines.BLOCK_BYTES:
            yield Lines(bytes(block), first)
            block.clear()
    yield Lines(bytes(block), first)


def _read_sparse(
    groups: Iterable[tuple[str, list[Row]]], attributes: list[Attribute], layout: Schema
) -> Batches:
    places = {name: place for place, name in enumerate(layout.heading)}
    columns = {places[name]: at for at, name in enumerate(layout.names or ())}
    allowed = {place: one.allowed for place, one in enumerate(attributes) if one.levels}
    roles, gaps = Roles(), 0
    for url, some in groups:
        wheres = [f"{url}, line {line}" for line, _ in some]
        rows = [values_by_place(row, len(attributes), url) for row in some]
        for row, where in zip(rows, wheres, strict=True):
            for place in row.keys() & allowed.keys():
                if row[place].strip() not in allowed[place]:
                    raise _undeclared(where, row[place], attributes[place])
        matrix = _matrix(rows, columns, wheres)
        gaps += int(np.isnan(matrix.data).sum())
        others = {}
        for role, name in layout.roles.items():
            texts = [row.get(places[name], attributes[places[name]].zero) for row in rows]
            cells = Cells.of_texts(texts, name, wheres.__getitem__)
            if places[name] in allowed:
                cells = replace(cells, gaps=MARKED_GAPS)
            others[role] = roles.values(role, cells)
        yield Batch(matrix, others)
    return layout.model_copy(update={"gaps": gaps, "notes": layout.notes + roles.notes()})


def _groups(
    parts: Sequence[str], attributes: list[Attribute], encoding: str | None
) -> Iterator[tuple[str, list[Row]]]:
    for url in parts:
        with opened(url, encoding) as (its_attributes, rows):
            if its_attributes != attributes:
                raise InputError(f"{url} and {parts[0]} differ in attributes. Give only one kind.")
            while some := list(islice(rows, SPARSE_ROWS)):
                yield url, some


def _matrix(rows: list[dict[int, str]], columns: dict[int, int], wheres: list[str]) -> "csr_array":
    from scipy.sparse import csr_array

    held = [(at, place) for at, row in enumerate(rows) for place in row if place in columns]
    texts = [rows[at][place] for at, place in held]
    cells = Cells.of_texts(texts, "{…}", lambda cell: wheres[held[cell][0]])
    values = narrowest(cells.as_numbers(None, "Mend the value."))
    cells.refuse_rounded(values)
    corners = np.array([(at, columns[place]) for at, place in held], np.int32).reshape(-1, 2)
    matrix = csr_array((values, tuple(corners.T)), shape=(len(rows), len(columns)))
    matrix.eliminate_zeros()
    return matrix
