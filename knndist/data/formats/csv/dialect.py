"""Detecting the separator and the decimal mark of a delimited file from its first lines."""

from collections import Counter
from collections.abc import Sequence
from itertools import dropwhile
from typing import NamedTuple

from knndist.data.formats.csv.records import (
    WHITESPACE,
    Record,
    normalize_blocks,
    split_records,
    with_quotes_masked,
)
from knndist.data.formats.lines import LineBlock
from knndist.data.formats.table.cells import is_number, number
from knndist.data.schema import DecimalMark
from knndist.errors import InputError

SAMPLE_BYTES = 64 << 10
SAMPLE_LINES = 16
"""A sample has at least this many lines, however long they are."""

MAX_TITLE_LINES = 30

MAX_COLUMNS = 1 << 20
"""Each column's name takes memory, however few rows there are."""

SAMPLE_COLUMNS = 2000
"""How many columns of a wide table are enough to judge it by."""

_SEPARATORS = ("\t", ";", ",", "|")
"""In order of preference on a tie: an earlier one is less likely to occur within a cell."""


def sample_of(block: LineBlock) -> LineBlock:
    """Return the block's first SAMPLE_BYTES or SAMPLE_LINES, whichever is more."""
    end = 0
    for _ in range(SAMPLE_LINES):
        end = block.text.find(b"\n", end) + 1 or end
    return LineBlock(
        block.text[: max(end, block.text.rfind(b"\n", 0, SAMPLE_BYTES) + 1)], block.first
    )


def refuse_too_wide(block: LineBlock, separator: str | None, url: str) -> None:
    """Refuse rows of more than MAX_COLUMNS cells, before any memory is spent on splitting them."""
    for line, text in block.numbered():
        if len(text) < MAX_COLUMNS:
            continue
        candidates = [separator] if separator else [s for s in _SEPARATORS if s.encode() in text]
        for candidate in candidates or [WHITESPACE]:
            row = next(normalize_blocks([LineBlock(text + b"\n", line)], candidate)).text
            width = with_quotes_masked(row, candidate).count(candidate.encode()) + 1
            if width > MAX_COLUMNS:
                raise InputError(
                    f"{url}, line {line}: {width:,} columns, but a table may have at most "
                    f"{MAX_COLUMNS:,}. Save rows this wide as .npy or Zarr."
                )


def usual_width(records: Sequence[Record]) -> int:
    """Return the most common cell count. On a tie it is the greater, since titles are short."""
    widths = Counter(len(record.cells) for record in records)
    return max(widths, key=lambda width: (widths[width], width))


class _SeparatorScore(NamedTuple):
    """How well a separator splits the sample. Scores compare as tuples; greater is better."""

    regular: bool
    """Whether at least three quarters of the rows have the usual width."""

    numbers: float
    """The mean number of numeric cells in a row."""

    alike: float
    """The share of the rows that have the usual width."""


def find_separator(sample: LineBlock) -> str:
    """Return the separator with the best score, or a tab for a file of one column."""
    fits = {
        separator: fit
        for separator in (*_SEPARATORS, WHITESPACE)
        if separator.encode() in sample.text and (fit := _score_separator(sample, separator))
    }
    return max(fits, key=fits.__getitem__, default="\t")


def _score_separator(sample: LineBlock, separator: str) -> _SeparatorScore | None:
    """Score a separator, or return None if it does not split the sample into a table."""
    everything = [
        record
        for block in normalize_blocks([sample], separator)
        for record in split_records(block, separator)
    ]
    records = list(dropwhile(lambda record: len(record.cells) == 1, everything))
    if len(everything) > 2 * len(records) + MAX_TITLE_LINES or not records:
        return None
    width = usual_width(records)
    alike = [record.cells for record in records if len(record.cells) == width]
    share, last = (
        len(alike) / len(records),
        (alike[1:] or alike)[-max(2, SAMPLE_COLUMNS // width) :],
    )
    step = max(1, width // SAMPLE_COLUMNS)
    numbers = step * sum(is_number(cell) for cells in last for cell in cells[::step]) / len(last)
    if width == 1 or share < 0.5:
        return None
    if separator == WHITESPACE and (numbers < 2 or 2 * numbers <= width):
        # These spaces may lie between words, so any other separator that fits comes first.
        return (
            _SeparatorScore(False, -1, share)
            if len(alike) >= 0.9 * len(everything) or numbers >= 1
            else None
        )
    return _SeparatorScore(share >= 0.75, numbers, share)


def find_decimal(rows: Sequence[Record], separator: str, url: str) -> DecimalMark:
    """Return the mark under which more cells are numbers, or None if neither is used.

    A file that has only cells such as 1,234, which fit both marks, is refused.
    """
    lead, ambiguous = 0, None
    marked = (
        (line, cell) for line, cells in rows for cell in set(cells) if "," in cell or "." in cell
    )
    for line, cell in marked:
        point, comma = (number(cell, mark) is not None for mark in (".", ","))
        lead += point - comma
        if point and comma and ("," in cell or separator == ";"):
            ambiguous = ambiguous or (line, cell)
        if abs(lead) > 200:
            break
    if lead == 0 and ambiguous:
        line, cell = ambiguous
        raise InputError(
            f"{url}, line {line}: {cell!r} is {number(cell, '.'):g} or {number(cell, ','):g}, "
            'by which mark is the decimal one. Set input.decimal to "." or ",".'
        )
    return None if lead == 0 else "." if lead > 0 else ","
