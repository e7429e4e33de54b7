"""Normalizing the quotes and padding of delimited lines to the plain CSV that Arrow parses."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from knndist.data.formats.lines import MAX_ROW_BYTES, LineBlock, count_lines
from knndist.errors import InputError, pluralize

WHITESPACE = " "
"""The separator that stands for any run of spaces and tabs."""


class Record(NamedTuple):
    """A row's cells, with the number of the line on which it starts."""

    line: int
    cells: list[str]


class _Patterns:
    """The regular expressions for one separator. A quote opens a cell only at the cell's start."""

    def __init__(self, separator: str) -> None:
        s = re.escape(separator.encode())
        opening = rb'"(?<![^%s\n]")' % s
        inner_quote = rb'"(?<=[^%s\n]")' % s
        closing = rb'"(?= *+[%s\n])' % s if separator != WHITESPACE else rb'"(?=[ \n])'
        inside, inside_line = rb'[^"]*+(?:""[^"]*+)*+', rb'[^"\n]*+(?:""[^"\n]*+)*+'
        fields = rb'(?:[^"\n]++|%s|%s)*+' % (opening + inside + closing, inner_quote)
        on_one_line = opening + inside_line + closing

        self.simple = re.compile(rb'(?:[^"]++|%s|%s)*+' % (on_one_line, inner_quote))
        self.records = re.compile(rb"(?:%s\n)*+" % fields)
        self.unfinished = re.compile(fields + opening + inside)
        self.quote_first = re.compile(rb"%s|(%s[^%s\n]*)" % (on_one_line, opening, s))
        self.quoted = re.compile(opening + inside + closing)
        # Two quotes before other text are an escaped quote within a cell, which keeps its space.
        self.padded_quote = re.compile(rb' (?<![^%s\n] ) *+"(?!"[^" %s\n])' % (s, s))
        self.blank_row = re.compile(rb'\n(?:[%s \t]|"")++(?=\n)' % s)
        self.blank_row_or_quoted = re.compile(
            rb"%s|(%s)" % (self.blank_row.pattern, opening + inside + closing)
        )
        self.cell = re.compile(rb'(?:"(%s)" *?|([^%s\n]*))([%s\n])' % (inside, s, s))


_patterns = cache(_Patterns)


def normalize_blocks(blocks: Iterable[LineBlock], separator: str) -> Iterator[LineBlock]:
    """Yield blocks that end at the end of a record, without padding or stray quotes.

    Every line keeps its number, and a row of empty cells becomes an empty line.
    """
    patterns = _patterns(separator)
    rest = LineBlock(b"", 1)
    for block in blocks:
        text = _strip_padding(block.text, separator)
        block = LineBlock(rest.text + text, rest.first if rest.text else block.first)
        end = _end_of_last_record(block.text, separator) if b'"' in block.text else len(block.text)
        if end is None or len(block.text) - end > MAX_ROW_BYTES:
            done, rest = _escape_stray_quotes(block.text, patterns), LineBlock(b"", 1)
        else:
            done, left = block.text[:end], block.text[end:]
            rest = LineBlock(left, block.first + count_lines(done) if left else 1)
        if done:
            yield LineBlock(_empty_blank_rows(done, patterns), block.first)
    if rest.text:
        yield LineBlock(
            _empty_blank_rows(_escape_stray_quotes(rest.text, patterns), patterns), rest.first
        )


def _strip_padding(text: bytes, separator: str) -> bytes:
    """Collapse whitespace separators, or remove the spaces before an opening quote."""
    if separator == WHITESPACE:
        text = text.replace(b"\t", b" ")
        while b"  " in text:
            text = text.replace(b"  ", b" ")
        return text.replace(b"\n ", b"\n").replace(b" \n", b"\n").removeprefix(b" ")
    padded = b'"' in text and b' "' in text
    return _patterns(separator).padded_quote.sub(b'"', text) if padded else text


def _empty_blank_rows(text: bytes, patterns: _Patterns) -> bytes:
    if not (
        patterns.blank_row.match(b"\n" + text[: text.find(b"\n") + 1])
        or patterns.blank_row.search(text)
    ):
        return text
    return patterns.blank_row_or_quoted.sub(lambda found: found[1] or b"\n", b"\n" + text)[1:]


def _end_of_last_record(text: bytes, separator: str) -> int | None:
    """Return where the last whole record ends, or None if some quotes are plain text."""
    patterns = _patterns(separator)
    if patterns.simple.fullmatch(text):
        return len(text)
    whole = patterns.records.match(text)
    end = whole.end() if whole else 0
    if end < len(text) and not patterns.unfinished.fullmatch(text, end):
        return None
    if separator not in ",;" and not patterns.simple.fullmatch(text, 0, end):
        # Tabs and spaces seldom come with quoting. If each line is a full row, no quote spans two.
        cuts = {line.count(separator.encode()) for line in text.split(b"\n") if line}
        return None if len(cuts) == 1 and cuts != {0} else end
    return end


def _escape_stray_quotes(text: bytes, patterns: _Patterns) -> bytes:
    """Quote each cell whose opening quote is not closed, so that it swallows no rows."""
    return patterns.quote_first.sub(lambda cell: quoted(cell[1]) if cell[1] else cell[0], text)


def with_quotes_masked(text: bytes, separator: str) -> bytes:
    """Return the text with as many letters in place of each quoted cell."""
    if b'"' not in text:
        return text
    return _patterns(separator).quoted.sub(lambda cell: b"x" * len(cell[0]), text)


def quoted(cell: bytes) -> bytes:
    return b'"' + cell.replace(b'"', b'""') + b'"'


def split_records(block: LineBlock, separator: str) -> Iterator[Record]:
    """Yield the records of a normalized block. It is slow, and is for samples and messages."""
    if b'"' not in block.text:
        for number, text in block.numbered():
            if text:
                yield Record(number, [cell.strip() for cell in text.decode().split(separator)])
        return
    line, inner, cells = block.first, 0, []
    for match in _patterns(separator).cell.finditer(block.text):
        within, bare, end = match.groups()
        cells.append((bare if within is None else within.replace(b'""', b'"')).decode().strip())
        inner += (within or b"").count(b"\n")
        if end == b"\n":
            if len(cells) > 1 or match[0] != b"\n":
                yield Record(line, cells)
            line, inner, cells = line + inner + 1, 0, []


def wrong_width_error(url: str, line: int, found: int, width: int) -> InputError:
    return InputError(
        f"{url}, line {line}: {pluralize(found, 'value')}, but the other rows have "
        f"{width:,}. Fix or remove the line, or set input.separator."
    )
