"""The groups of `search.exclude` as integer codes, in bounded memory however many there are.

Codes count from 0 in order of first appearance, and a test set's new groups follow the training
set's. Folds and the fingerprint of a stored search depend on this numbering.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from itertools import chain, islice, pairwise
from typing import NamedTuple

import numpy as np

from knndist.data.formats.table.cells import MISSING_TEXTS, is_number, number
from knndist.data.labels.columns import NewArray, WritableArray, factorized
from knndist.data.labels.factorize import KEY, factorize
from knndist.data.matching import match_key
from knndist.data.schema import DecimalMark
from knndist.errors import InputError
from knndist.rows.blocks import Array, LazyRows, spans

_LONG_INTEGER = 2**53
"""Above this, float64 cannot hold every integer."""


class GroupColumn(NamedTuple):
    source: str
    values: LazyRows
    decimal: DecimalMark


@dataclass
class _Spelling:
    """What the values seen so far show about how the groups were written."""

    only_numbers: bool = True
    has_commas: bool = False
    largest_exact: int = 0
    least_rounded: float = sys.float_info.max
    """The least value that was stored as a float too narrow to hold every integer of its size."""

    def note(self, values: Sequence[str] | Array) -> None:
        if not isinstance(values, np.ndarray):
            self._note_texts(values)
        elif values.dtype.kind == "f":
            sizes = np.abs(values.astype(float))
            rounded = sizes[sizes >= 2.0 ** (np.finfo(values.dtype).nmant + 1)]
            self.least_rounded = float(rounded.min(initial=self.least_rounded))
        else:
            self.largest_exact = max(self.largest_exact, -int(values[0]), int(values[-1]))

    def _note_texts(self, texts: Sequence[str]) -> None:
        self.has_commas = self.has_commas or any("," in text for text in texts)
        for text in texts:
            if text.removeprefix("-").isdecimal():
                if len(text) < 100:  # Python refuses to convert very long texts.
                    self.largest_exact = max(self.largest_exact, abs(int(text)))
            elif "e+" in text.lower() and abs(value := number(text) or 0) >= _LONG_INTEGER:
                self.least_rounded = min(self.least_rounded, abs(value))
            elif self.only_numbers and text not in MISSING_TEXTS:
                self.only_numbers = is_number(text)

    def refuse_rounded(self, source: str) -> None:
        """Refuse groups in which long integers are mixed with floats that may have rounded them.

        A rounded id no longer matches its exact spelling, so a query's own group would vote.
        """
        if self.largest_exact >= self.least_rounded * (1 - 1e-6):
            raise InputError(
                f"{source}: search.exclude cannot match the groups, because some are long integers "
                f"({self.largest_exact}) and others were rounded to floating point "
                f"({self.least_rounded!r}). Save the column as text or integers in every file."
            )


class _Entries(NamedTuple):
    """For each block of rows, its distinct values in turn. A value may recur in later blocks."""

    keys: LazyRows
    counts: LazyRows
    """How many of the value's rows can be neighbors."""

    bounds: list[int]
    """Where each block's entries start, and where the last block's end."""

    def read(self) -> Iterator[tuple[Array, Array]]:
        for start, stop in pairwise(self.bounds):
            yield self.keys[start:stop].read().view(KEY).ravel(), self.counts[start:stop].read()


@dataclass(frozen=True)
class GroupSummary:
    """What is known about the training set's groups, apart from their arrays."""

    largest: int
    """The most rows that can be neighbors in any one group."""

    bounds: list[int]
    spelling: _Spelling
    decimal: DecimalMark


def learn_groups(
    column: GroupColumn, labeled: LazyRows | None, new_array: NewArray
) -> tuple[dict[str, LazyRows], GroupSummary]:
    """Number the training set's groups. `labeled` flags the rows that can be neighbors.

    The array `groups` has a code for each row, or −1 for a row without a group. The other arrays
    are for `match_groups`.
    """
    spelling = _Spelling()
    codes = new_array("train_groups", column.values.shape, np.int32)
    entries = _store_entries(column, labeled, spelling, codes, new_array, "train")
    numbered = factorize(entries.read(), entries.bounds[-1], _missing_keys(spelling))
    summary = GroupSummary(_store_codes(numbered, codes), entries.bounds, spelling, column.decimal)
    return {"groups": codes, "group_keys": entries.keys, "group_counts": entries.counts}, summary


def match_groups(
    column: GroupColumn, arrays: Mapping[str, LazyRows], known: GroupSummary, new_array: NewArray
) -> tuple[LazyRows, int]:
    """Return a test set's group codes, and the most training rows that one of them excludes."""
    spelling = replace(known.spelling)
    if spelling.has_commas:  # The same text must be the same group in both sets.
        column = column._replace(decimal=known.decimal)
    codes = new_array("test_groups", column.values.shape, np.int32)
    train = _Entries(arrays["group_keys"], arrays["group_counts"], known.bounds)
    test = _store_entries(column, None, spelling, codes, new_array, "test")
    uncounted = ((keys, np.zeros_like(counts)) for keys, counts in test.read())
    size = train.bounds[-1] + test.bounds[-1]
    numbered = factorize(chain(train.read(), uncounted), size, _missing_keys(known.spelling))
    return codes, _store_codes(islice(numbered, len(train.bounds) - 1, None), codes)


def _keys(values: Iterable[object], decimal: DecimalMark = None) -> Array:
    if isinstance(values, np.ndarray) and values.dtype.kind in "iu":
        values = map(str, values.tolist())  # This is several times faster than NumPy scalars.
    texts = (match_key(value, decimal).encode(errors="surrogatepass") for value in values)
    return np.fromiter((blake2b(text, digest_size=KEY.itemsize).digest() for text in texts), KEY)


def _missing_keys(spelling: _Spelling) -> Array:
    """Return the keys that mean no group. NA is one among numbers, but may be a real name."""
    return _keys(MISSING_TEXTS if spelling.only_numbers else [""])


def _store_entries(
    column: GroupColumn,
    labeled: LazyRows | None,
    spelling: _Spelling,
    codes: WritableArray,
    new_array: NewArray,
    name: str,
) -> _Entries:
    """Store each block's entries, and fill `codes` with each row's index among its block's."""
    rows = codes.shape[0]
    keys = new_array(f"{name}_group_keys", (rows, KEY.itemsize), np.uint8)
    counts, bounds = new_array(f"{name}_group_counts", (rows,), np.int32), [0]
    for span in spans(rows, codes.stored_chunk[0]):
        key_parts, index_parts, size = [], [], 0
        for values, part in factorized(column.values[span]):
            spelling.note(values)
            key_parts.append(_keys(values, column.decimal))
            index_parts.append(part + size)
            size += len(values)
        spelling.refuse_rounded(column.source)
        indices = np.concatenate(index_parts)
        usable = indices if labeled is None else indices[labeled[span].read()]
        block = slice(bounds[-1], bounds[-1] + size)
        codes[span].write(indices)
        keys[block].write(np.concatenate(key_parts).view(np.uint8).reshape(size, -1))
        counts[block].write(np.bincount(usable, minlength=size))
        bounds.append(block.stop)
    return _Entries(keys[: bounds[-1]], counts[: bounds[-1]], bounds)


def _store_codes(numbered: Iterable[tuple[Array, Array]], codes: WritableArray) -> int:
    """Replace each row's entry index with the entry's code, and return the largest count."""
    largest, blocks = 0, spans(codes.shape[0], codes.stored_chunk[0])
    for span, (entry_codes, counts) in zip(blocks, numbered, strict=True):
        codes[span].write(entry_codes[codes[span].read()])
        largest = max(largest, int(counts.max()))
    return largest
