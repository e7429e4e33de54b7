"""CSV, TSV and their kin: where the table lies in the file, and how it is written."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain, dropwhile
from pathlib import PurePosixPath

from knndist.data.formats import lines
from knndist.data.formats.batch import Request
from knndist.data.formats.csv.dialect import (
    find_decimal,
    find_separator,
    refuse_too_wide,
    sample_of,
)
from knndist.data.formats.csv.header import Top, find_top
from knndist.data.formats.csv.parser import WIDE_COLUMNS, Parser, first_value
from knndist.data.formats.csv.records import Record, split, tidied
from knndist.data.formats.lines import Lines
from knndist.data.formats.table.cells import GAPS, Decimal, number
from knndist.data.formats.table.sheet import Sheet
from knndist.errors import InputError, quoted_list

_TOTAL = re.compile(rb'[,;|\s"]*(grand |sub)?(totals?|sum):?[" ]*[,;|\t]', re.IGNORECASE)


@contextmanager
def open_sheet(url: str, request: Request) -> Iterator[Sheet | None]:
    with closing(lines.blocks(url, request.job.input.encoding)) as blocks:
        yield _sheet(
            url, dropwhile(lambda block: not block.text.strip(b",;| \t\n"), blocks), request
        )


def _sheet(url: str, blocks: Iterator[Lines], request: Request) -> Sheet | None:
    settings = request.job.input
    start = _start(blocks)
    separator = settings.separator
    if separator and (not separator.isascii() or separator in '"\r\n'):
        raise InputError(f"input.separator = {separator!r} cannot part cells. Use a comma or tab.")
    refuse_too_wide(start, separator, url)
    separator = separator or find_separator(sample_of(start))
    blocks = tidied(chain([start], blocks), separator)
    first = next(blocks, start)
    records = _sample_records(first, separator)
    if not records:
        return None
    top = find_top(records, separator, url, request)
    first = _from_line(first, top.rows[0].line) if top.rows else Lines(b"", 1)
    decimal = settings.decimal or find_decimal(top.rows, separator, url)
    parser = Parser(url, separator, top.width, decimal)
    blank = _blank_columns(top, first, parser, request)
    kept = [place for place in range(top.width) if place not in blank]
    names = [top.names[place] if top.names else str(at + 1) for at, place in enumerate(kept)]
    probed = kept if top.width <= WIDE_COLUMNS else []
    texts = {at for at, place in enumerate(probed) if _has_text(top.rows, place, decimal)}
    return Sheet(
        url,
        names,
        headed=top.names is not None,
        pieces=partial(parser.pieces, _refusing_total(chain([first], blocks), url), kept, texts),
        decimal=decimal,
        blank_columns=len(blank),
        notes=_notes(url, top.titles, sorted(blank)),
    )


def _start(blocks: Iterator[Lines]) -> Lines:
    """A block that holds a few lines, even if they are very long."""
    start = next(blocks, Lines(b"", 1))
    while lines.count_lines(start.text) < 3 and (more := next(blocks, None)):
        start = Lines(start.text + more.text, start.first)
    return start


def _sample_records(block: Lines, separator: str) -> list[Record]:
    sample = sample_of(block)
    last = sample.first + lines.count_lines(sample.text)
    records: list[Record] = []
    for record in split(block if b'"' in sample.text else sample, separator):
        if record.line >= last and len(records) > 2:
            break
        records.append(record)
    return records


def _from_line(block: Lines, line: int) -> Lines:
    return Lines(block.text.split(b"\n", line - block.first)[-1], line)


def _has_text(rows: Sequence[Record], place: int, decimal: Decimal) -> bool:
    cells = {cells[place] for _, cells in rows[:50] if place < len(cells)}
    return any(number(cell, decimal) is None or cell.isalpha() for cell in cells - GAPS)


def _blank_columns(top: Top, first: Lines, parser: Parser, request: Request) -> set[int]:
    """Those with no name and no value, which spreadsheets leave around a table."""
    like = request.like
    if not top.names and like and not like.blank_columns and top.width == len(like.heading):
        return set()  # a short test set may have a column of only gaps
    rows = [cells for _, cells in top.rows if len(cells) == top.width]
    blank = {
        place
        for place in range(top.width)
        if not (top.names and top.names[place]) and not any(cells[place] for cells in rows)
    }
    if not blank or not first.text:
        return blank
    piece = parser.as_text(first)
    return {place for place in blank if first_value(piece.column(place)) is None}


def _refusing_total(blocks: Iterator[Lines], url: str) -> Iterator[Lines]:
    """A last row of sums would pass for an outlier, and spoil every mean and scale."""
    last = Lines(b"", 1)
    for block in blocks:
        last = block if block.text and not block.text.isspace() else last
        yield block
    above, _, row = last.text.rstrip().rpartition(b"\n")
    if above and _TOTAL.match(row) and not any(map(_TOTAL.match, above.split(b"\n"))):
        line = last.first + lines.count_lines(above) + 1
        raise InputError(f"{url}, line {line}: this is a total, not a row of data. Remove it.")


def _notes(url: str, titles: list[Record], blank: list[int]) -> tuple[str, ...]:
    notes = []
    if titles:
        text = " ".join(" ".join(titles[0].cells).split())[:60]
        more = f" and {len(titles) - 1} more" * (len(titles) > 1)
        notes.append(f"skipped the line {text!r}{more}, above the table")
    if blank:
        numbers = quoted_list(place + 1 for place in blank)
        notes.append(f"left out the empty column{'s' * (len(blank) > 1)} {numbers}")
    return tuple(f"{PurePosixPath(url.partition('?')[0]).name}: {note}." for note in notes)
