"""A text file of labels, for rows that lie in a bare array."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain

import numpy as np

from knndist.data.formats import lines
from knndist.data.formats.csv.dialect import find_separator, sample_of, usual_width
from knndist.data.formats.csv.records import (
    WHITESPACE,
    normalize_blocks,
    split_records,
    wrong_width_error,
)
from knndist.data.formats.table.cells import MISSING_TEXTS, is_number, number
from knndist.data.schema import is_usual_heading, normalize_name
from knndist.errors import InputError
from knndist.rows.blocks import Array, LazyRows, MappedRows, spans

_TEXT = np.dtypes.StringDType()


def label_cells(url: str, encoding: str | None = None) -> Iterator[Array]:
    """Yield the labels as they are written, in blocks. Each may follow a row number."""
    with closing(lines.blocks(url, encoding)) as blocks:
        first = next(blocks, None)
        if first is None:
            return
        separator = find_separator(sample_of(first))
        if separator == WHITESPACE:  # A label may have two words.
            separator = "\t"
        width = _width(sample_of(first), separator, url)
        for block in normalize_blocks(chain([first], blocks), separator):
            labels = []
            for line, cells in split_records(block, separator):
                if len(cells) != width:
                    raise wrong_width_error(url, line, len(cells), width)
                labels.append(cells[-1])
            if labels:
                yield np.array(labels, _TEXT)


def _width(sample: lines.LineBlock, separator: str, url: str) -> int:
    """Return 2 if the labels follow row numbers, and otherwise 1."""
    records = [
        record
        for block in normalize_blocks([sample], separator)
        for record in split_records(block, separator)
    ]
    width = usual_width(records) if records else 1
    if width > 2 or (width == 2 and normalize_name(records[0].cells[0]) not in ("", "id", "index")):
        raise InputError(f"{url} has {width} columns. Give a file of one label a line.")
    return width


def as_labels(cells: LazyRows, rows: int) -> LazyRows:
    """Return the stored `label_cells` without their header, and with missing labels left empty.

    `rows` is how many labels are expected, so a first line beyond that may be a header.
    """
    if cells.shape[0] and _has_header(cells, rows):
        cells = cells[1:]
    numeric = all(is_number(text) for texts in _distinct(cells) for text in texts - MISSING_TEXTS)
    return MappedRows(cells, partial(_cleaned, _numeric_label if numeric else _named_label), _TEXT)


def _distinct(cells: LazyRows) -> Iterator[set[str]]:
    """Yield the set of labels in each stored chunk."""
    for span in spans(cells.shape[0], max(cells.stored_chunk[0], 1024)):
        yield set(cells[span].read().tolist())


def _has_header(cells: LazyRows, rows: int) -> bool:
    """Return whether the first line is a likely name that does not recur as a label."""
    first = str(cells[:1].read()[0])
    likely = (len(first) > 1 and is_usual_heading(first)) or cells.shape[0] == rows + 1
    return likely and not any(first in texts for texts in _distinct(cells[1:]))


def _cleaned(clean: Callable[[str], str], block: Array) -> Array:
    texts = block.tolist()
    changed = {text: label for text in set(texts) if (label := clean(text)) != text}
    return np.array(list(map(changed.get, texts, texts)), _TEXT) if changed else block


def _named_label(text: str) -> str:
    return "" if text == "?" else text


def _numeric_label(text: str) -> str:
    """Clean a numeric label. NumPy's savetxt writes 1 as 1.000000000000000000e+00."""
    if text in MISSING_TEXTS:
        return ""
    value = number(text) if "e+" in text else None
    return str(int(value)) if value is not None and value.is_integer() else text
