"""Puts a test set's columns in the training set's order, and its categories in the same codes."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from knndist.errors import InputError, listing
from knndist.methods.features.encoded import dense
from knndist.rows import Array, Block
from knndist.schema import Schema, folded, respelt

UNSEEN = np.inf
"""The code of a category that the training set does not have."""

Number = Callable[[str], float | None]
"""The number that a text stands for, if any."""


class Columns(NamedTuple):
    source: str
    schema: Schema
    width: int


@dataclass(frozen=True)
class Recoding:
    """A mapping of one column's values. A gap stays a gap."""

    keys: Array
    """Sorted."""

    values: Array

    @classmethod
    def of(cls, mapping: dict[float, float]) -> Self:
        keys = sorted(mapping)
        return cls(np.array([*keys, np.nan]), np.array([*map(mapping.get, keys), np.nan]))

    def __call__(self, column: Array) -> Array:
        at = np.searchsorted(self.keys, column)
        return np.where((self.keys[at] == column) | np.isnan(column), self.values[at], UNSEEN)


@dataclass(frozen=True)
class Alignment:
    width: int
    places: Array | None
    """For each training column, the test set's. None if they are in order."""

    recodings: dict[int, Recoding]
    left_out: tuple[str, ...]
    """Columns that only the test set has."""

    unseen: tuple[str, ...]
    """Categories that only the test set has."""

    @classmethod
    def of(cls, test: Columns, train: Columns, number: Number) -> Self:
        by_name = test.schema.headed and train.schema.headed
        places = _by_name(test, train) if by_name else _by_place(test, train)
        if places == range(test.width) and test.schema.categories == train.schema.categories:
            return cls(train.width, None, {}, (), ())
        theirs, recodings, unseen = test.schema.categories, {}, []
        for ours in _categorical(places, test, train):
            name, texts = (train.schema.names or ())[ours : ours + 1], theirs.get(places[ours])
            where = f"{test.source}, column {name[0] if name else ours + 1!r}"
            codes = _codes(texts, train.schema.categories.get(ours), number, where)
            recodings[ours] = Recoding.of(codes)
            unseen += [text for code, text in enumerate(texts or ()) if codes[code] == UNSEEN]
        used = set(places if by_name else ())
        left_out = [name for at, name in enumerate(test.schema.names or ()) if at not in used]
        order = None if isinstance(places, range) else np.array(places)
        return cls(train.width, order, recodings, tuple(left_out * by_name), tuple(unseen))

    def __call__(self, block: Block) -> Block:
        if self.places is not None:
            block = block[:, self.places]
            block = block if isinstance(block, np.ndarray) else block.sorted_indices()
        elif block.shape[1] != self.width:
            block = csr_array(block, copy=True)
            block.resize(block.shape[0], self.width)
        if self.recodings:
            block = dense(block).astype(np.float64)
            for at, recode in self.recodings.items():
                block[:, at] = recode(block[:, at])
        return block


def _by_name(test: Columns, train: Columns) -> Sequence[int]:
    ours, theirs = train.schema.names or (), test.schema.names or ()
    if ours == theirs:
        return range(train.width)
    place_of = {name: at for at, name in enumerate(theirs)}
    places = [place_of.get(name, -1) for name in respelt(ours, theirs)]
    if missing := [name for name, at in zip(ours, places, strict=True) if at < 0]:
        raise InputError(
            f"{test.source} lacks the training set's column{'s' * (len(missing) > 1)} "
            f"{listing(missing)}. Its own are {listing(theirs)}. Give both the same features."
        )
    return places


def _by_place(test: Columns, train: Columns) -> Sequence[int]:
    """An svmlight file ends at the highest column that it happens to mention."""
    open_ended = test.schema.kind == "indexed" and (
        test.width < train.width or train.schema.kind == "indexed"
    )
    if test.width != train.width and not open_ended:
        raise InputError(
            f"{test.source} has {test.width:,} columns, but {train.source} has {train.width:,}. "
            "Give both the same features."
        )
    return range(train.width)


def _categorical(places: Sequence[int], test: Columns, train: Columns) -> list[int]:
    """The training columns that hold categories in either set."""
    theirs = test.schema.categories
    found = [ours for ours, at in enumerate(places) if at in theirs] if theirs else []
    return sorted({*found, *train.schema.categories})


def _codes(
    texts: Sequence[str] | None, known: Sequence[str] | None, number: Number, where: str
) -> dict[float, float]:
    """From what a test column holds to what the training set's would. None stands for numbers."""
    if known is None:
        return dict(enumerate(_as_number(text, number, where) for text in texts or ()))
    if texts is None:
        return _of_numbers(known, number, where)
    exact, loose = {text: code for code, text in enumerate(known)}, _grouped(known, folded)
    alike = {key: codes[0] for key, codes in loose.items() if len(codes) == 1}
    return dict(enumerate(exact.get(text, alike.get(folded(text), UNSEEN)) for text in texts))


def _as_number(text: str, number: Number, where: str) -> float:
    value = number(text)
    if value is None or not np.isfinite(value):
        raise InputError(
            f"{where}: {text[:60]!r} is not a number, but the training set has numbers there. "
            "Mend the cell, or ingest both sets with the column in input.categorical."
        )
    return value


def _of_numbers(known: Sequence[str], number: Number, where: str) -> dict[float, float]:
    spellings = _grouped(known, number)
    spellings.pop(None, None)
    for one, other, *_ in (codes for codes in spellings.values() if len(codes) > 1):
        raise InputError(
            f"{where} was read as numbers, which cannot tell the training set's {known[one]!r} "
            f"from {known[other]!r}. Ingest it with the column in input.categorical."
        )
    return {number(known[code]) or 0.0: code for (code,) in spellings.values()}


def _grouped(texts: Iterable[str], key: Callable[[str], Hashable]) -> dict[Hashable, list[int]]:
    groups = defaultdict(list)
    for code, text in enumerate(texts):
        groups[key(text)].append(code)
    return groups
