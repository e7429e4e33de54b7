"""A text file of labels, for rows that lie in a bare array."""

from knndist.errors import InputError
from knndist.readers import lines
from knndist.readers.cells import GAPS, is_number, number
from knndist.readers.dialect import find_separator, sample_of
from knndist.readers.records import WHITESPACE, split, tidied, wrong_width
from knndist.schema import folded, is_usual_heading


def read_labels(url: str, rows: int) -> list[str]:
    """One a line, perhaps after a row number. A first line beyond `rows` may be a header."""
    blocks = list(lines.blocks(url))
    separator = find_separator(sample_of(blocks[0])) if blocks else WHITESPACE
    separator = "\t" if separator == WHITESPACE else separator  # a label may have two words
    records = [record for block in tidied(blocks, separator) for record in split(block, separator)]
    for line, cells in records:
        if len(cells) != len(records[-1].cells):
            raise wrong_width(url, line, len(cells), len(records[-1].cells))
    table = [cells for _, cells in records]
    if table and len(table[0]) > 1 and not _is_indexed(table):
        raise InputError(f"{url} has {len(table[0])} columns. Give a file of one label a line.")
    labels = [cells[-1] for cells in table]
    if labels and _is_heading(labels, rows):
        del labels[0]
    if all(map(is_number, set(labels) - GAPS)):
        names = {text: _whole(text) for text in set(labels) - GAPS}
        return [names.get(text, "") for text in labels]
    return ["" if text == "?" else text for text in labels]


def _is_indexed(table: list[list[str]]) -> bool:
    return len(table[0]) == 2 and folded(table[0][0]) in ("", "id", "index")


def _is_heading(labels: list[str], rows: int) -> bool:
    first, others = labels[0], set(labels[1:])
    if first not in others and len(first) > 1 and is_usual_heading(first):
        return True
    return len(labels) == rows + 1 and first not in others


def _whole(text: str) -> str:
    """NumPy's savetxt writes the class 1 as 1.000000000000000000e+00."""
    value = number(text) if "e+" in text else None
    return str(int(value)) if value is not None and value.is_integer() else text
