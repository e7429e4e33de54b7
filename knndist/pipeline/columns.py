"""Label, group and weight columns, read once into the run's own arrays."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from knndist.errors import InputError
from knndist.methods.classes import as_number, as_text
from knndist.rows import Array, LazyRows, spans
from knndist.storage.arrays import Group, StoredArray, create_array

NONE = -1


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
    for span, values in _blocks(column, codes):
        block = dictionary.encode(values)
        codes[span].write(block)
        distinct, sizes = np.unique(block, return_counts=True)
        counts.update(dict(zip(distinct.tolist(), sizes.tolist(), strict=True)))
    return codes, {text: counts[code] for text, code in dictionary.codes.items() if counts[code]}


def store_numbers(column: LazyRows, group: Group, name: str, place: str) -> StoredArray:
    """NaN for a row that has none."""
    numbers = create_array(group, name, column.shape, np.float64)
    for span, values in _blocks(column, numbers):
        if values.dtype.kind in "biuf":
            block = values.astype(float)
        else:
            block = np.array([_number(text) for text in values.tolist()])
        for row in np.flatnonzero(np.isinf(block))[:1]:
            raise InputError(
                f"{place} of row {span.start + row} (counting from 0) is {str(values[row])!r}, "
                "but it should be a number."
            )
        numbers[span].write(block)
    return numbers


def _number(text: str) -> float:
    """Infinite for what is no number."""
    number = as_number(text)
    return np.nan if not text else np.inf if number is None else number


def _blocks(column: LazyRows, target: StoredArray) -> Iterator[tuple[slice, Array]]:
    for span in spans(column.shape[0], target.stored_chunk[0]):
        yield span, column[span].read()
