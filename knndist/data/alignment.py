"""Matching a test set's columns and category codes to those of the training set."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from knndist.data.datasets import Dataset
from knndist.data.formats.table.refusals import FlagsNeededError
from knndist.data.matching import Matcher
from knndist.data.schema import DateOrder, DecimalMark, Schema, match_spellings
from knndist.data.times import OrderEvidence, is_time, seconds
from knndist.errors import InputError, quoted_list
from knndist.rows.blocks import Array, Block, MappedRows
from knndist.rows.encoded import dense
from knndist.storage.files import digest

UNSEEN = np.inf
"""The code of a category that the training set does not have."""

Number = Callable[[str], float | None]
"""Parses a text as a number, or returns None."""


class Columns(NamedTuple):
    """The columns of one set, with the set's name for messages."""

    source: str
    schema: Schema
    width: int


@dataclass(frozen=True)
class Recoding:
    """Maps one column's values to the training set's. A missing value stays missing."""

    keys: Array
    """The test set's values, sorted."""

    values: Array

    @classmethod
    def of(cls, mapping: dict[float, float]) -> Self:
        keys = sorted(mapping)
        return cls(np.array([*keys, np.nan]), np.array([*map(mapping.get, keys), np.nan]))

    def __call__(self, column: Array) -> Array:
        i = np.searchsorted(self.keys, column)
        return np.where((self.keys[i] == column) | np.isnan(column), self.values[i], UNSEEN)


@dataclass(frozen=True)
class Alignment:
    """Converts a block of test rows to the training set's columns when it is called."""

    width: int
    places: Array | None
    """For each training column, its position in the test set. None if they agree."""

    recodings: dict[int, Recoding]
    left_out: tuple[str, ...]
    """Columns that only the test set has."""

    unseen: tuple[str, ...]
    """Categories that only the test set has."""

    @classmethod
    def of(
        cls, test: Columns, train: Columns, number: Number, date_order: DateOrder | None = None
    ) -> Self:
        """Match by name if both sets have a header, and otherwise by position."""
        by_name = test.schema.headed and train.schema.headed
        places = _by_name(test, train) if by_name else _by_position(test, train)
        in_train, in_test = train.schema, test.schema
        same_kinds = (
            in_test.categories == in_train.categories
            and in_test.times.keys() == in_train.times.keys()
        )
        if places == range(test.width) and same_kinds:
            return cls(train.width, None, {}, (), ())
        recodings, unseen = {}, []
        for i in _not_plain_numbers(places, test, train):
            name = (in_train.names or ())[i : i + 1]
            where = f"{test.source}, column {name[0] if name else i + 1!r}"
            column = _Column.of(in_test, places[i], date_order)
            codes = _codes(column, _Column.of(in_train, i, date_order), number, where)
            if codes is not None:
                recodings[i] = Recoding.of(codes)
                unseen += [t for code, t in enumerate(column.texts or ()) if codes[code] == UNSEEN]
        used, names = set(places), (test.schema.names or ()) if by_name else ()
        left_out = [name for i, name in enumerate(names) if i not in used]
        order = None if isinstance(places, range) else np.array(places)
        return cls(train.width, order, recodings, tuple(left_out), tuple(unseen))

    def __call__(self, block: Block) -> Block:
        if self.places is not None:
            block = block[:, self.places]
            block = block if isinstance(block, np.ndarray) else block.sorted_indices()
        elif block.shape[1] != self.width:
            block = csr_array(block, copy=True)
            block.resize(block.shape[0], self.width)
        if self.recodings:
            block = dense(block).astype(np.float64)
            for i, recode in self.recodings.items():
                block[:, i] = recode(block[:, i])
        return block


def shared_features(train: Dataset, test: Dataset) -> Dataset:
    """Return the training set with only the named columns that the test set has too."""
    names, schema = train.schema.names or (), train.schema
    if not (schema.headed and test.schema.headed and schema.kind == "table"):
        return train
    available = set(test.schema.names or ())
    spelled = match_spellings(names, test.schema.names or ())
    kept = [i for i, name in enumerate(spelled) if name in available]
    if not kept:
        raise InputError(
            f"{test.name} and {train.name} share no column. They begin with "
            f"{quoted_list(test.feature_names, 3)} and {quoted_list(names, 3)}. Name them alike."
        )
    if len(kept) == len(names):
        return train
    note = f"Used the {len(kept):,} of {len(names):,} columns that the test set has too."
    changes: dict[str, object] = {
        "names": tuple(names[i] for i in kept),
        "notes": (*schema.notes, note),
    }
    for field in ("categories", "times", "missing_texts"):
        by_column = getattr(schema, field)
        changes[field] = {new: by_column[i] for new, i in enumerate(kept) if i in by_column}
    rows, select = train.features, Alignment(len(kept), np.array(kept), {}, (), ())
    return replace(
        train,
        features=MappedRows(rows, select, rows.dtype, (len(kept),), rows.values_per_row),
        schema=schema.model_copy(update=changes),
        digest=digest([train.digest, kept]),
        earlier={digest([old, kept]): count for old, count in train.earlier.items()},
    )


def _by_name(test: Columns, train: Columns) -> Sequence[int]:
    """Return the test set's position of each training column, or refuse missing columns."""
    in_train, in_test = train.schema.names or (), test.schema.names or ()
    if in_train == in_test:
        return range(train.width)
    position_of = {name: i for i, name in enumerate(in_test)}
    places = [position_of.get(name, -1) for name in match_spellings(in_train, in_test)]
    if missing := [name for name, i in zip(in_train, places, strict=True) if i < 0]:
        lacking = f"column {missing[0]!r}"
        if missing[1:]:
            lacking = f"columns {quoted_list(missing)} ({len(missing):,} of {len(in_train):,})"
        message = (
            f"{test.source} lacks the training set's {lacking}. Its own are "
            f"{quoted_list(in_test)}. Give both the same features."
        )
        if len(missing) == len(in_train):
            raise InputError(message)
        raise FlagsNeededError.of(
            f"{message}\nTo use only the columns that they share, give "
            'input={"shared_features": True} in Python, or add:',
            ["--set", "input.shared_features=true"],
        )
    return places


def _by_position(test: Columns, train: Columns) -> Sequence[int]:
    """Check that the widths agree.

    An svmlight file ends at the highest column that it mentions, so it may be narrower.
    """
    open_ended = test.schema.kind == "indexed" and (
        test.width < train.width or train.schema.kind == "indexed"
    )
    if test.width != train.width and not open_ended:
        raise InputError(
            f"{test.source} has {test.width:,} columns, but {train.source} has {train.width:,}. "
            "Give both the same features."
        )
    return range(train.width)


def _not_plain_numbers(places: Sequence[int], test: Columns, train: Columns) -> list[int]:
    """Return the training columns that hold categories or times in either set."""
    in_test = {*test.schema.categories, *test.schema.times}
    found = [in_train for in_train, i in enumerate(places) if i in in_test] if in_test else []
    return sorted({*found, *train.schema.categories, *train.schema.times})


class _Column(NamedTuple):
    """What one set holds in a column."""

    texts: Sequence[str] | None
    """Its categories, or None if it holds numbers or times."""

    holds_times: bool
    date_order: DateOrder | None
    decimal: DecimalMark
    missing_texts: Sequence[str]

    @classmethod
    def of(cls, schema: Schema, i: int, date_order: DateOrder | None) -> Self:
        order = schema.times.get(i) or date_order
        return cls(
            schema.categories.get(i),
            i in schema.times,
            order,
            schema.decimal,
            schema.missing_texts.get(i, ()),
        )

    def evidence(self) -> OrderEvidence:
        """Return what the categories show about the order of day and month."""
        evidence = OrderEvidence()
        evidence.add(self.texts or ())
        return evidence

    def as_times(self, other: "_Column", where: str) -> list[float | None]:
        """Return each category's time. The other set's date order serves if these show none."""
        evidence = self.evidence()
        order = evidence.order or self.date_order or other.date_order or other.evidence().order
        if order is None and evidence.is_undecided:
            raise evidence.error(where)
        return [seconds(text, order) for text in self.texts or ()]


def _codes(test: _Column, train: _Column, number: Number, where: str) -> dict[float, float] | None:
    """Map what a test column holds to what the training set's would, or return None to keep it."""
    if train.texts is not None:
        if test.texts is not None:
            return dict(enumerate(_match_categories(test, train, where)))
        values = train.as_times(test, where) if test.holds_times else map(number, train.texts)
        return _of_values(train.texts, values, where)
    if test.texts is None:
        if test.holds_times != train.holds_times:
            held, known = ("times", "numbers") if test.holds_times else ("numbers", "times")
            raise InputError(
                f"{where} holds {held}, but the training set has {known} there. "
                "Write the column the same way in both sets."
            )
        return None
    kind = "time" if train.holds_times else "number"
    values = test.as_times(train, where) if train.holds_times else map(number, test.texts)
    pairs = zip(test.texts, values, strict=True)
    return dict(enumerate(_checked(text, value, kind, where) for text, value in pairs))


def _match_categories(test: _Column, train: _Column, where: str) -> list[float]:
    """Return the training code of each test category. Dates also match by their time."""
    known, texts = train.texts or (), test.texts or ()
    for text in {*known} & {*test.missing_texts} | {*texts} & {*train.missing_texts}:
        raise InputError(
            f"{where}: {text!r} was read as a category in one set, and as a missing value in the "
            "other. Give the test set's own file in place of its store, or rename the category."
        )
    matcher = Matcher(known, train.decimal)
    code_of: dict[str | None, float] = {text: code for code, text in enumerate(known)}
    codes = [code_of.get(matcher.find(text, test.decimal), UNSEEN) for text in texts]
    if not any(code == UNSEEN and is_time(text) for code, text in zip(codes, texts, strict=True)):
        return codes
    if test.evidence().is_undecided and train.evidence().is_undecided:
        return codes  # Both are written alike, so their texts have matched already.
    at_time = dict(zip(train.as_times(test, where), range(len(known)), strict=True))
    at_time.pop(None, None)
    pairs = zip(codes, test.as_times(train, where), strict=True)
    return [at_time.get(time, UNSEEN) if code == UNSEEN else code for code, time in pairs]


def _checked(text: str, value: float | None, kind: str, where: str) -> float:
    if value is None or not np.isfinite(value):
        raise InputError(
            f"{where}: {text[:60]!r} is not a {kind}, but the training set has {kind}s there. "
            "Fix the cell, or ingest both sets with the column in input.categorical."
        )
    return value


def _of_values(
    known: Sequence[str], values: Iterable[float | None], where: str
) -> dict[float, float]:
    """Map the number or time that each training category stands for to its code."""
    codes: dict[float, int] = {}
    for code, value in enumerate(values):
        if value is not None and codes.setdefault(value, code) != code:
            raise InputError(
                f"{where} was read as numbers, which cannot tell the training set's "
                f"{known[codes[value]]!r} from {known[code]!r}. Ingest it with the column in "
                "input.categorical."
            )
    return dict(codes)
