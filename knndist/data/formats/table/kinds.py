"""Inferring whether a text column holds numbers, times, categories or prose, and encoding it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from knndist.data.formats.table.cells import (
    EXACT_INTEGERS,
    MISSING_TEXTS,
    is_number,
    is_rounded,
    number,
    resembles_number,
)
from knndist.data.formats.table.refusals import SuspectColumn
from knndist.data.formats.table.table_file import Kind, TableFile
from knndist.data.matching import loose_key, match_key
from knndist.data.schema import DecimalMark
from knndist.data.times import is_time
from knndist.errors import InputError
from knndist.rows.blocks import Array

MAX_CATEGORIES = 100_000
MIN_CELLS_TO_JUDGE = 20
"""The fewest cells from which a column is judged by how often its values recur."""

FEW_LEVELS = 12
"""Up to this many whole numbers beside text are categories, as in 2, 3, 4, 5more."""

FEW_CATEGORIES = 100
"""While a column has no more categories than this, they may be placeholders such as `unknown`."""

EXPLICIT_MISSING_TEXTS = frozenset(["", "?"])
"""The only missing values in a column where `NA` may mean North America."""


@dataclass(frozen=True)
class TextColumn:
    """A dictionary-encoded column of text, so that Python handles each distinct text once."""

    name: str
    texts: list[str]
    codes: Array
    where: Callable[[int], str]
    missing_texts: frozenset[str] = MISSING_TEXTS

    @classmethod
    def of(cls, column: pa.Array, name: str, where: Callable[[int], str]) -> Self:
        try:
            if pa.types.is_dictionary(column.type):  # Arrow cannot cast that of polars directly.
                column = column.dictionary.cast(pa.large_string()).take(column.indices)
            encoded = column.cast(pa.large_string()).dictionary_encode("encode")
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            raise InputError(
                f"{where(0)}: column {name!r} holds {column.type}, which is neither numbers nor "
                "text. Put it in input.ignore."
            ) from None
        texts = [(text or "").strip() for text in encoded.dictionary.to_pylist()]
        return cls(name, texts, np.from_dlpack(encoded.indices), where)

    @classmethod
    def of_texts(cls, texts: list[str], name: str, where: Callable[[int], str]) -> Self:
        distinct: dict[str, int] = {}
        codes = [distinct.setdefault(text, len(distinct)) for text in texts]
        return cls(name, list(distinct), np.array(codes, np.intp), where)

    def counts(self) -> dict[str, int]:
        """Return how often each text occurs, leaving out missing values."""
        counts: dict[str, int] = {}
        for text, count in zip(self.texts, np.bincount(self.codes).tolist(), strict=True):
            if text not in self.missing_texts:
                counts[text] = counts.get(text, 0) + count
        return counts

    def where_first(self, code: int) -> str:
        """Name the first row that holds `texts[code]`."""
        return self.where(int(np.argmax(self.codes == code)))

    def by_row(self, values: Sequence[float | None], complaint: str) -> Array:
        """Return each row's value, given one for each text. Refuse a text whose value is None."""
        if None in values:
            raise self._error(values.index(None), complaint)
        return np.array(values, np.float64)[self.codes]

    def as_numbers(self, decimal: DecimalMark, advice: str) -> Array:
        """Parse each row's number, with NaN for a missing one. `advice` ends a refusal."""
        values = [np.nan if text in MISSING_TEXTS else number(text, decimal) for text in self.texts]
        return self.by_row(values, f"is not a number. {advice}")

    def refuse_rounded(self, values: Array) -> None:
        """Refuse the first large number that differs from its row's entry in `values`."""
        for row in np.flatnonzero(np.abs(values) >= EXACT_INTEGERS).tolist():
            if is_rounded(self.texts[self.codes[row]], float(values[row])):
                raise self._error(
                    self.codes[row],
                    "has more digits than float64 holds, so different values would be equal. "
                    "Name the column in input.id, input.ignore or input.categorical, or subtract "
                    "an offset from it.",
                )

    def _error(self, code: int, complaint: str) -> InputError:
        return InputError(
            f"{self.where_first(code)}: {self.texts[code][:60]!r} "
            f"in column {self.name!r} {complaint}"
        )

    def as_texts(self, blank: frozenset[str] = frozenset()) -> Array:
        """Return each row's text, with "" in place of those in `blank`."""
        texts = ["" if text in blank else text for text in self.texts]
        return np.array(texts, np.dtypes.StringDType())[self.codes]


def kind_of(counts: Mapping[str, int], name: str, decimal: DecimalMark) -> Kind:
    """Infer a column's kind from its texts' counts.

    A few texts among numbers or times do not change the kind; they are refused later.
    """
    if _holds_times(counts):
        return "time"
    return "category" if _is_categorical(counts, name, decimal) else "number"


def _holds_times(counts: Mapping[str, int]) -> bool:
    """Return whether most of a sample of the texts, or of their cells, are times."""
    some = list(counts)[:: max(1, len(counts) // 500)]
    times = [text for text in some if is_time(text)]
    cells, time_cells = (sum(counts[text] for text in texts) for texts in (some, times))
    return 2 * len(times) > len(some) or 2 * time_cells > cells


def _is_categorical(counts: Mapping[str, int], name: str, decimal: DecimalMark) -> bool:
    """Return whether the texts are categories, and not numbers with some mistakes."""
    numbers = {text: value for text in counts if (value := number(text, decimal)) is not None}
    non_numbers = counts.keys() - numbers.keys()
    repeated_header = bool(numbers) and non_numbers == {name}
    if repeated_header or all(map(resembles_number, non_numbers)):
        return False
    as_numbers, non_number_cells = (
        sum(counts[text] for text in kind) for kind in (numbers, non_numbers)
    )
    if as_numbers < non_number_cells and len(numbers) <= len(non_numbers):
        return True
    levels = len(numbers) <= FEW_LEVELS and all(value.is_integer() for value in numbers.values())
    rare = as_numbers >= MIN_CELLS_TO_JUDGE and non_number_cells <= max(1, as_numbers // 100)
    return levels and not rare


def holds_identifiers(counts: Mapping[str, int]) -> bool:
    """Return whether too many distinct texts lie among numbers for them to be mistakes."""
    non_numbers = sum(not is_number(text) and not resembles_number(text) for text in counts)
    return non_numbers >= max(5, len(counts) / 20)


def too_many_texts(name: str, counts: Mapping[str, int]) -> SuspectColumn:
    rows = sum(counts.values())
    cause = f"has {len(counts):,} different texts in {rows:,} rows, too many for categories"
    return SuspectColumn(name, cause, could_be_id=len(counts) == rows, is_prose=is_prose(counts))


def is_prose(counts: Mapping[str, int]) -> bool:
    """Return whether the texts are mostly distinct, and have two words or more on average."""
    words = sum(len(text.split()) for text in counts)
    return words >= 2 * len(counts) > sum(counts.values()) and not _holds_times(counts)


@dataclass
class CategoryEncoder:
    """Numbers a column's categories in the order in which they first appear."""

    is_inferred: bool
    """Whether the kind was inferred from the first values, so that later ones may refute it."""

    codes: dict[str, int] = field(default_factory=dict)
    missing_texts: set[str] = field(default_factory=set)
    """The texts that were read as missing, but that another format would read as categories."""

    _counts: Counter[str] = field(default_factory=Counter)
    _first_cell: str = ""
    _current_file: tuple[str, DecimalMark] | None = None
    _earlier_categories: dict[str, str | None] = field(default_factory=dict)
    """The categories of earlier parts by `match_key`, with None where several share a key."""

    _codes_in_file: dict[str, int] = field(default_factory=dict)

    def encode(self, cells: TextColumn, file: TableFile) -> Array | SuspectColumn:
        """Return each row's code, or a `SuspectColumn` if nearly all values differ."""
        if self._current_file is None or self._current_file[0] != file.url:
            self._begin_file(file)
        known = len(self.codes)
        texts = [normalize("NFC", text).replace("\xa0", " ") for text in cells.texts]
        present = set(texts)
        self.missing_texts |= present & (cells.missing_texts - EXPLICIT_MISSING_TEXTS)
        codes = [
            np.nan if t in cells.missing_texts else self._code(t, present, file.decimal)
            for t in texts
        ]
        if self.is_inferred:
            self._counts.update(cells.counts())
            if not known:
                self._first_cell = _first_non_number(cells)
            elif known <= FEW_CATEGORIES and known < len(self.codes):
                self._refuse_placeholders(cells.name, file.decimal)
            rows = self._counts.total()
            if rows >= MIN_CELLS_TO_JUDGE and len(self.codes) > min(0.9 * rows, MAX_CATEGORIES):
                return too_many_texts(cells.name, self._counts)
        return np.array(codes, np.float64)[cells.codes]

    def _begin_file(self, file: TableFile) -> None:
        """Index the last file's categories, so that the next file's can match them."""
        decimal = self._current_file[1] if self._current_file else None
        for text in self._codes_in_file.keys() & self.codes.keys():
            key = match_key(text, decimal)
            if self._earlier_categories.setdefault(key, text) != text:
                self._earlier_categories[key] = None
        self._current_file, self._codes_in_file = (file.url, file.decimal), {}

    def _code(self, text: str, present: set[str], decimal: DecimalMark) -> int:
        """Return the text's code. A part's 7.0 is an earlier part's 7, unless it has both."""
        if text not in self._codes_in_file:
            name = text
            if self._earlier_categories and text not in self.codes:
                alike = self._earlier_categories.get(match_key(text, decimal))
                if alike and alike not in present and alike not in self._codes_in_file:
                    name = alike
            self._codes_in_file[text] = self.codes.setdefault(name, len(self.codes))
        return self._codes_in_file[text]

    def _refuse_placeholders(self, name: str, decimal: DecimalMark) -> None:
        """Refuse a column that began with text but goes on with numbers or times."""
        counts = {text: count for text, count in self._counts.items() if text not in MISSING_TEXTS}
        if (kind := kind_of(counts, name, decimal)) != "category":
            raise InputError(
                f"{self._first_cell} in column {name!r} is not a {kind}, but the column goes on "
                f"with {kind}s. Leave such cells empty, or name the column in input.categorical "
                "or input.ignore."
            )

    def lookalikes(self, decimal: DecimalMark) -> tuple[str, str] | None:
        """Return two categories that may be spellings of one, if any.

        Single letters, such as a and A, are exempt.
        """
        seen: dict[str, str] = {}
        for text in self.codes:
            key = loose_key(normalize("NFKC", text).removesuffix("."), decimal)
            if not (len(key) == 1 and key.isalpha()) and seen.setdefault(key, text) != text:
                return seen[key], text
        return None


def _first_non_number(cells: TextColumn) -> str:
    """Name the first cell that is neither missing nor a number, with its text."""
    non_numbers = (
        i for i, t in enumerate(cells.texts) if t not in cells.missing_texts and not is_number(t)
    )
    code = next(non_numbers, 0)
    return f"{cells.where_first(code)}: {cells.texts[code][:60]!r}"
