"""Weka's ARFF. Rows are rewritten as CSV and read as a table, unless they are sparse numbers."""

import re
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from knndist.data.formats import lines
from knndist.data.formats.arff_syntax import Attribute, Row, opened, values_by_position
from knndist.data.formats.batch import Batch, Batches, Request
from knndist.data.formats.csv.parser import CsvParser
from knndist.data.formats.csv.records import quoted
from knndist.data.formats.lines import LineBlock
from knndist.data.formats.table.cells import downcast
from knndist.data.formats.table.column_roles import assign_columns, columns_named
from knndist.data.formats.table.kinds import EXPLICIT_MISSING_TEXTS, TextColumn
from knndist.data.formats.table.reader import RoleReader, read_table
from knndist.data.formats.table.table_file import Kind, RowGroup, TableFile
from knndist.data.schema import Schema
from knndist.errors import InputError, quoted_list

if TYPE_CHECKING:
    from scipy.sparse import csr_array

SPARSE_ROWS = 1024


def read(parts: Sequence[str], request: Request) -> Batches:
    """Read ARFF files. They stay sparse if the first row is sparse and all features are numbers."""
    encoding = request.job.input.encoding
    with opened(parts[0], encoding) as (attributes, rows):
        file = _table_file(parts[0], attributes, iter(()))
        sparse = next(rows, (0, ""))[1].startswith("{")
    layout = assign_columns(file, request)
    numbers = {
        name
        for name, attribute in zip(layout.heading, attributes, strict=True)
        if attribute.is_numeric or attribute.levels == ("0", "1")
    } - columns_named(request.job.input.categorical, layout.heading)
    categories = request.like is not None and (request.like.categories or request.like.times)
    if sparse and not categories and not layout.text and numbers.issuperset(layout.names or ()):
        return _read_sparse(_groups(parts, attributes, encoding), attributes, layout)
    return read_table(parts, _open_table, request)


@contextmanager
def _open_table(url: str, request: Request) -> Iterator[TableFile]:
    with opened(url, request.job.input.encoding) as (attributes, rows):
        yield _table_file(url, attributes, rows)


def _table_file(url: str, attributes: list[Attribute], rows: Iterator[Row]) -> TableFile:
    positions = range(len(attributes))
    texts = {position for position in positions if not attributes[position].is_numeric}
    nominal = {position for position in positions if attributes[position].levels}
    declared_kinds: dict[int, Kind] = {
        position: "number" for position in positions if position not in texts
    }
    declared_kinds |= {
        position: "time" for position in positions if attributes[position].kind == "date"
    }
    declared_kinds |= dict.fromkeys(nominal, "category")

    def row_groups(as_written: Set[int]) -> Iterator[RowGroup]:
        parser = CsvParser(url, ",", len(attributes))
        for group in parser.row_groups(
            _as_csv(rows, attributes, url), positions, texts, as_written
        ):
            for position in sorted(nominal):
                cells = TextColumn.of(
                    group.column(position), attributes[position].name, group.where
                )
                _refuse_undeclared(cells, attributes[position])
            yield group

    return TableFile(
        url,
        [attribute.name for attribute in attributes],
        headed=True,
        row_groups=row_groups,
        default_label=attributes[-1].name,
        declared_kinds=declared_kinds,
        literal_columns=nominal,
        time_formats={i: form for i in positions if (form := attributes[i].time_format)},
    )


def _refuse_undeclared(cells: TextColumn, attribute: Attribute) -> None:
    allowed = attribute.allowed
    for code, text in enumerate(cells.texts):
        if text not in allowed:
            raise _undeclared_error(cells.where_first(code), text, attribute)


def _undeclared_error(where: str, text: str, attribute: Attribute) -> InputError:
    return InputError(
        f"{where}: {text[:60]!r} is not among the values that the attribute {attribute.name!r} "
        f"declares, {quoted_list(attribute.levels)}. Fix the value, or declare it."
    )


def _as_csv(rows: Iterable[Row], attributes: list[Attribute], url: str) -> Iterator[LineBlock]:
    """Rewrite rows as CSV. Comments become empty lines, so that every row keeps its number."""
    zeros = [quoted(attribute.zero.encode()) for attribute in attributes]
    block, first, following = bytearray(), 0, 0
    for line, text in rows:
        if not block:
            first = following = line
        block += b"\n" * (line - following)
        if "," not in text or re.search(r"""['"%{]""", text):
            cells = zeros.copy()
            for position, value in values_by_position((line, text), len(zeros), url).items():
                cells[position] = quoted(value.encode())
            block += b",".join(cells) + b"\n"
        else:
            block += text.encode() + b"\n"
        following = line + 1
        if len(block) >= lines.BLOCK_BYTES:
            yield LineBlock(bytes(block), first)
            block.clear()
    yield LineBlock(bytes(block), first)


def _read_sparse(
    groups: Iterable[tuple[str, list[Row]]], attributes: list[Attribute], layout: Schema
) -> Batches:
    positions = {name: position for position, name in enumerate(layout.heading)}
    columns = {positions[name]: i for i, name in enumerate(layout.names or ())}
    allowed = {position: one.allowed for position, one in enumerate(attributes) if one.levels}
    roles, missing = RoleReader(), 0
    for url, some in groups:
        row_names = [f"{url}, line {line}" for line, _ in some]
        rows = [values_by_position(row, len(attributes), url) for row in some]
        for row, where in zip(rows, row_names, strict=True):
            for position in row.keys() & allowed.keys():
                if row[position].strip() not in allowed[position]:
                    raise _undeclared_error(where, row[position], attributes[position])
        matrix = _to_csr(rows, columns, row_names)
        missing += int(np.isnan(matrix.data).sum())
        others = {}
        for role, name in layout.roles.items():
            texts = [row.get(positions[name], attributes[positions[name]].zero) for row in rows]
            cells = TextColumn.of_texts(texts, name, row_names.__getitem__)
            if positions[name] in allowed:
                cells = replace(cells, missing_texts=EXPLICIT_MISSING_TEXTS)
            others[role] = roles.values(role, cells)
        yield Batch(matrix, others, name=url)
    return layout.model_copy(
        update={"missing_values": missing, "notes": layout.notes + roles.notes()}
    )


def _groups(
    parts: Sequence[str], attributes: list[Attribute], encoding: str | None
) -> Iterator[tuple[str, list[Row]]]:
    """Yield up to SPARSE_ROWS rows at a time, with their file."""
    for url in parts:
        with opened(url, encoding) as (its_attributes, rows):
            if its_attributes != attributes:
                raise InputError(f"{url} and {parts[0]} differ in attributes. Give only one kind.")
            while some := list(islice(rows, SPARSE_ROWS)):
                yield url, some


def _to_csr(
    rows: list[dict[int, str]], columns: dict[int, int], row_names: list[str]
) -> "csr_array":
    """Build a sparse matrix. `columns` maps the features' attribute positions to its columns."""
    from scipy.sparse import csr_array

    held = [(i, position) for i, row in enumerate(rows) for position in row if position in columns]
    texts = [rows[i][position] for i, position in held]
    cells = TextColumn.of_texts(texts, "{…}", lambda cell: row_names[held[cell][0]])
    values = downcast(cells.as_numbers(None, "Fix the value."))
    cells.refuse_rounded(values)
    corners = np.array([(i, columns[position]) for i, position in held], np.int32).reshape(-1, 2)
    matrix = csr_array((values, tuple(corners.T)), shape=(len(rows), len(columns)))
    matrix.eliminate_zeros()
    return matrix
