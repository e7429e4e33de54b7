"""Label, group and weight columns, read once into the run's own arrays."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from knndist.data.formats.table.cells import MISSING_TEXTS, is_number, number
from knndist.data.matching import as_text
from knndist.data.schema import DecimalMark
from knndist.errors import InputError
from knndist.rows.blocks import Array, LazyRows, spans
from knndist.rows.held import HeldRows
from knndist.storage import files
from knndist.storage.arrays import StoredArray, create_array, create_group

NONE = -1

_LARGEST = 1e100
"""The largest target or weight, so that no sum of their products or squares overflows."""

_MIN_TEXTS, _MAX_TEXTS = 1 << 10, 1 << 16
"""The fewest texts that are read at once, and the most that are Python objects at once."""


WritableArray = StoredArray | HeldRows
NewArray = Callable[[str, tuple[int, ...], Any], WritableArray]
"""Creates an array from its name, shape and type."""


def new_arrays(url: str | None) -> NewArray:
    """Return what creates arrays in a new Zarr group at `url`, or in memory if that is None."""
    if url is None:
        return lambda name, shape, dtype: HeldRows(np.empty(shape, dtype))
    files.remove(url)
    return partial(create_array, create_group(url))


class TooManyValuesError(Exception):
    """A column has more distinct values than were allowed. `values` holds those met so far."""

    def __init__(self, values: Iterable[str]) -> None:
        self.values = list(values)


def value_blocks(column: LazyRows) -> Iterator[Array]:
    """Yield a column of numbers whole, and one of texts in small parts, since they may be long."""
    if column.dtype.kind in "biuf":
        yield column.read()
        return
    for span in spans(column.shape[0], max(column.stored_chunk[0], _MIN_TEXTS)):
        block = column[span].read()
        for part in spans(len(block), _MAX_TEXTS):
            yield block[part]


def factorized(column: LazyRows) -> Iterator[tuple[Sequence[str] | Array, Array]]:
    """Yield, for consecutive parts of a column, the distinct values and each row's index in them.

    Numbers come in one part, sorted, and texts in order of first appearance. Group codes follow
    this order and stored runs depend on those codes, so it must not change.
    """
    if column.dtype.kind in "biuf":
        yield np.unique(column.read(), return_inverse=True)
        return
    for block in value_blocks(column):
        texts = block.tolist()
        index_of = {text: index for index, text in enumerate(dict.fromkeys(texts))}
        yield list(index_of), np.fromiter(map(index_of.__getitem__, texts), np.intp, len(texts))


def store_codes(
    column: LazyRows, new_array: NewArray, name: str, most: int
) -> tuple[LazyRows, dict[str, int]]:
    """Store a code for each row, and return the codes with the row count of each value.

    The values are in the order of their codes. A row without a value gets `NONE`. Reading stops
    with a `TooManyValuesError` as soon as there are more than `most` values.
    """
    codes, counts = new_array(name, column.shape, np.int32), Counter[int]()
    code_of: dict[str, int] = {}

    def encode(value: object) -> int:
        text = as_text(value)
        code = code_of.setdefault(text, len(code_of)) if text else NONE
        if code >= most:
            raise TooManyValuesError(code_of)
        return code

    for span in spans(column.shape[0], codes.stored_chunk[0]):
        parts = factorized(column[span])
        block = np.concatenate(
            [np.fromiter(map(encode, values), np.int32)[indices] for values, indices in parts]
        )
        codes[span].write(block)
        distinct, sizes = np.unique(block, return_counts=True)
        counts.update(dict(zip(distinct.tolist(), sizes.tolist(), strict=True)))
    return codes, {text: counts[code] for text, code in code_of.items()}


def store_numbers(
    column: LazyRows, new_array: NewArray, name: str, place: str, decimal: DecimalMark
) -> LazyRows:
    """Store the column as numbers, with NaN for a row that has none."""
    numbers = new_array(name, column.shape, np.float64)
    for span in spans(column.shape[0], numbers.stored_chunk[0]):
        parts, start = [], span.start
        for values in value_blocks(column[span]):
            if values.dtype.kind in "biuf":
                part = values.astype(float)
            else:
                texts = list(map(as_text, values.tolist()))
                if not start:
                    decimal = decimal or _decimal_comma(texts)
                part = np.array([_number(text, decimal) for text in texts])
            for row in np.flatnonzero(np.abs(part) > _LARGEST)[:1]:
                raise _not_a_number(place, start + row, str(values[row]))
            parts.append(part)
            start += len(part)
        numbers[span].write(np.concatenate(parts))
    return numbers


def _not_a_number(place: str, row: int, text: str) -> InputError:
    advice = " input.decimal sets the decimal mark." if "," in text else ""
    return InputError(
        f"{place} of row {row} (counting from 0) is {text[:60]!r}, but it should be a number "
        f"within ±{_LARGEST:.0e}.{advice}"
    )


def _decimal_comma(texts: list[str]) -> DecimalMark:
    """Return "," if a text such as 1,5 shows it to be the decimal mark. 1,500 does not."""
    shown = any("," in text and number(text, ".") is None and is_number(text) for text in texts)
    return "," if shown else None


def _number(text: str, decimal: DecimalMark) -> float:
    """Parse a number. A missing value gives NaN, and any other text gives infinity."""
    value = np.nan if text in MISSING_TEXTS else number(text.strip(), decimal)
    return np.inf if value is None else value


def blocks(column: LazyRows) -> Iterator[tuple[slice, Array]]:
    """Yield the rows and the values of each stored chunk."""
    for span in spans(column.shape[0], column.stored_chunk[0]):
        yield span, column[span].read()
