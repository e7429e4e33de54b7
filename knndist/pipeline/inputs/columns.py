"""Label, group and weight columns, read once into the run's own arrays."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from knndist.errors import InputError
from knndist.methods.voting.classes import as_text
from knndist.readers.cells import GAPS, Decimal, is_number, number
from knndist.rows import Array, LazyRows, spans
from knndist.storage.arrays import Group, StoredArray, create_array

NONE = -1

_LARGEST = 1e100
"""Of a target or a weight, so that no sum of their products or squares overflows."""


@dataclass
class Dictionary:
    """Numbers the distinct values of one or more columns, as it meets them."""

    codes: dict[str, int] = field(default_factory=dict)

    def encode(self, values: Array) -> Array:
        if values.dtype.kind in "biuf":
            distinct, places = np.unique(values, return_inverse=True)
            return self._codes(distinct.tolist())[places]
        return self._codes(values.tolist())

    def _codes(self, values: list[object]) -> Array:
        texts = {value: as_text(value) for value in dict.fromkeys(values)}
        known = {
            value: self.codes.setdefault(text, len(self.codes)) if text else NONE
            for value, text in texts.items()
        }
        return np.fromiter(map(known.__getitem__, values), np.int32, len(values))


def store_codes(
    column: LazyRows, dictionary: Dictionary, group: Group, name: str
) -> tuple[StoredArray, dict[str, int]]:
    """The column's codes, and how many rows have each value."""
    codes, counts = create_array(group, name, column.shape, np.int32), Counter[int]()
    for span, values in blocks(column, codes):
        block = dictionary.encode(values)
        codes[span].write(block)
        distinct, sizes = np.unique(block, return_counts=True)
        counts.update(dict(zip(distinct.tolist(), sizes.tolist(), strict=True)))
    return codes, {text: counts[code] for text, code in dictionary.codes.items() if counts[code]}


def store_numbers(
    column: LazyRows, group: Group, name: str, place: str, decimal: Decimal
) -> StoredArray:
    """NaN for a row that has none."""
    numbers = create_array(group, name, column.shape, np.float64)
    for span, values in blocks(column, numbers):
        if values.dtype.kind in "biuf":
            block = values.astype(float)
        else:
            texts = list(map(as_text, values.tolist()))
            if not span.start:
                decimal = decimal or _decimal_comma(texts)
            block = np.array([_number(text, decimal) for text in texts])
        for row in np.flatnonzero(np.abs(block) > _LARGEST)[:1]:
            text = str(values[row])
            raise InputError(
                f"{place} of row {span.start + row} (counting from 0) is {text!r}, but it should "
                f"be a number within ±{_LARGEST:.0e}."
                + " input.decimal sets the decimal mark."
                * ("," in text)
            )
        numbers[span].write(block)
    return numbers


def _decimal_comma(texts: list[str]) -> Decimal:
    """1,5 shows that it is one; 1,500 does not."""
    shown = any("," in text and number(text, ".") is None and is_number(text) for text in texts)
    return "," if shown else None


def _number(text: str, decimal: Decimal) -> float:
    """Infinite for what is no number."""
    value = np.nan if text in GAPS else number(text.strip(), decimal)
    return np.inf if value is None else value


def blocks(column: LazyRows, like: LazyRows | None = None) -> Iterator[tuple[slice, Array]]:
    """A stored chunk at a time: the column's own, or those of `like`."""
    for span in spans(column.shape[0], (column if like is None else like).stored_chunk[0]):
        yield span, column[span].read()
