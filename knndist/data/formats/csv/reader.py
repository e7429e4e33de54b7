"""CSV, TSV and other delimited text: detecting how a file is written, and opening it as a table."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain, dropwhile
from pathlib import PurePosixPath

from knndist.data.formats import lines
from knndist.data.formats.batch import Batches, Request
from knndist.data.formats.csv.dialect import (
    find_decimal,
    find_separator,
    refuse_too_wide,
    sample_of,
)
from knndist.data.formats.csv.header import TableStart, find_table_start
from knndist.data.formats.csv.parser import WIDE_COLUMNS, CsvParser, first_value
from knndist.data.formats.csv.records import Record, normalize_blocks, split_records
from knndist.data.formats.lines import LineBlock
from knndist.data.formats.table.cells import MISSING_TEXTS, number
from knndist.data.formats.table.reader import read_table
from knndist.data.formats.table.table_file import TableFile
from knndist.data.schema import DecimalMark
from knndist.errors import InputError, quoted_list

_TOTAL = re.compile(rb'[,;|\s"]*(grand |sub)?(totals?|sum):?[" ]*[,;|\t]', re.IGNORECASE)


def read(urls: Sequence[str], request: Request) -> Batches:
    """Read delimited files as one table."""
    return read_table(urls, open_table, request)


@contextmanager
def open_table(url: str, request: Request) -> Iterator[TableFile | None]:
    """Open a delimited file, or give None if it is empty."""
    with closing(lines.blocks(url, request.job.input.encoding)) as blocks:
        yield csv_table(url, blocks, request)


def csv_table(
    url: str, blocks: Iterator[LineBlock], request: Request, *, infer_decimal: bool = True
) -> TableFile | None:
    """Find the separator, header and decimal mark of delimited text. Return None if it is empty."""
    blocks = dropwhile(lambda block: not block.text.strip(b",;| \t\n"), blocks)
    settings = request.job.input
    start = _first_block(blocks)
    separator = settings.separator
    if separator and (not separator.isascii() or separator in '"\r\n'):
        raise InputError(
            f"input.separator = {separator!r} cannot separate cells. Use a comma or tab."
        )
    refuse_too_wide(start, separator, url)
    separator = separator or find_separator(sample_of(start))
    blocks = normalize_blocks(chain([start], blocks), separator)
    first = next(blocks, start)
    records = _sample_records(first, separator)
    if not records:
        return None
    head = find_table_start(records, separator, url, request)
    first = _from_line(first, head.rows[0].line) if head.rows else LineBlock(b"", 1)
    decimal = settings.decimal or (
        find_decimal(head.rows, separator, url) if infer_decimal else None
    )
    parser = CsvParser(url, separator, head.width, decimal)
    blank = _blank_columns(head, first, parser, request)
    kept = [position for position in range(head.width) if position not in blank]
    names = [head.names[position] if head.names else str(i + 1) for i, position in enumerate(kept)]
    probed = kept if head.width <= WIDE_COLUMNS else []
    texts = {i for i, position in enumerate(probed) if _has_text(head.rows, position, decimal)}
    return TableFile(
        url,
        names,
        headed=head.names is not None,
        row_groups=partial(
            parser.row_groups, _refuse_total_row(chain([first], blocks), url), kept, texts
        ),
        decimal=decimal,
        blank_columns=len(blank),
        notes=_notes(url, head.titles, sorted(blank)),
    )


def _first_block(blocks: Iterator[LineBlock]) -> LineBlock:
    """Return the first block, extended to at least three lines if they are very long."""
    start = next(blocks, LineBlock(b"", 1))
    while lines.count_lines(start.text) < 3 and (more := next(blocks, None)):
        start = LineBlock(start.text + more.text, start.first)
    return start


def _sample_records(block: LineBlock, separator: str) -> list[Record]:
    """Split the first lines into cells, for detecting the header and the decimal mark."""
    sample = sample_of(block)
    last = sample.first + lines.count_lines(sample.text)
    records: list[Record] = []
    for record in split_records(block if b'"' in sample.text else sample, separator):
        if record.line >= last and len(records) > 2:
            break
        records.append(record)
    return records


def _from_line(block: LineBlock, line: int) -> LineBlock:
    return LineBlock(block.text.split(b"\n", line - block.first)[-1], line)


def _has_text(rows: Sequence[Record], position: int, decimal: DecimalMark) -> bool:
    """Return whether a column's first cells hold anything but numbers and missing values."""
    cells = {cells[position] for _, cells in rows[:50] if position < len(cells)}
    return any(number(cell, decimal) is None or cell.isalpha() for cell in cells - MISSING_TEXTS)


def _blank_columns(
    head: TableStart, first: LineBlock, parser: CsvParser, request: Request
) -> set[int]:
    """Return the columns with no name and no value, which spreadsheets leave around a table."""
    like = request.like
    if not head.names and like and not like.blank_columns and head.width == len(like.heading):
        return set()  # In a short test set, a whole column may be missing values.
    rows = [cells for _, cells in head.rows if len(cells) == head.width]
    blank = {
        position
        for position in range(head.width)
        if not (head.names and head.names[position]) and not any(cells[position] for cells in rows)
    }
    if not blank or not first.text:
        return blank
    group = parser.as_text(first)
    return {position for position in blank if first_value(group.column(position)) is None}


def _refuse_total_row(blocks: Iterator[LineBlock], url: str) -> Iterator[LineBlock]:
    """Pass the blocks on, but refuse a last row of totals, which would skew all scaling."""
    last = LineBlock(b"", 1)
    for block in blocks:
        last = block if block.text and not block.text.isspace() else last
        yield block
    above, _, row = last.text.rstrip().rpartition(b"\n")
    if above and _TOTAL.match(row) and not any(map(_TOTAL.match, above.split(b"\n"))):
        line = last.first + lines.count_lines(above) + 1
        raise InputError(f"{url}, line {line}: this is a total, not a row of data. Remove it.")


def _notes(url: str, titles: list[Record], blank: list[int]) -> tuple[str, ...]:
    """Return the notes on skipped titles and blank columns."""
    notes = []
    if titles:
        text = " ".join(" ".join(titles[0].cells).split())[:60]
        more = f" and {len(titles) - 1} more" if titles[1:] else ""
        notes.append(f"skipped the line {text!r}{more}, above the table")
    if blank:
        numbers = quoted_list(position + 1 for position in blank)
        notes.append(f"left out the empty {'columns' if blank[1:] else 'column'} {numbers}")
    return tuple(f"{PurePosixPath(url.partition('?')[0]).name}: {note}." for note in notes)
