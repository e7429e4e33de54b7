"""Whether a column of text holds numbers, categories or prose, and its values as numbers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from knndist.errors import InputError
from knndist.readers.cells import GAPS, Decimal, number, resembles_number
from knndist.rows import Array
from knndist.schema import folded

MOST_CATEGORIES = 100_000
ENOUGH_CELLS = 20
"""To judge a column by how often its values recur."""

FEW_LEVELS = 12
"""Up to so many whole numbers may be the levels of a category, as in 2, 3, 4, 5more."""


@dataclass(frozen=True)
class Cells:
    """A column as its distinct texts, so that Python sees each only once."""

    name: str
    texts: list[str]
    codes: Array
    where: Callable[[int], str]

    @classmethod
    def of(cls, column: pa.Array, name: str, where: Callable[[int], str]) -> Self:
        try:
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
        """How often each value occurs, gaps apart."""
        counts: dict[str, int] = {}
        for text, count in zip(self.texts, np.bincount(self.codes).tolist(), strict=True):
            if text not in GAPS:
                counts[text] = counts.get(text, 0) + count
        return counts

    def as_numbers(self, decimal: Decimal, advice: str) -> Array:
        values = [np.nan if text in GAPS else number(text, decimal) for text in self.texts]
        if None in values:
            stray = values.index(None)
            raise InputError(
                f"{self.where(int(np.argmax(self.codes == stray)))}: {self.texts[stray][:60]!r} "
                f"in column {self.name!r} is not a number. {advice}"
            )
        return np.array(values, np.float64)[self.codes]

    def as_texts(self, blank: frozenset[str] = frozenset()) -> Array:
        texts = ["" if text in blank else text for text in self.texts]
        return np.array(texts, np.dtypes.StringDType())[self.codes]


def is_categorical(cells: Cells, decimal: Decimal) -> bool:
    """False for numbers with a few strays among them, which are mistakes to be refused."""
    counts = cells.counts()
    numbers = {text: value for text in counts if (value := number(text, decimal)) is not None}
    strays = counts.keys() - numbers.keys()
    repeated_header = bool(numbers) and strays == {cells.name}
    if repeated_header or all(map(resembles_number, strays)):
        return False
    as_numbers, as_strays = (sum(counts[text] for text in kind) for kind in (numbers, strays))
    if as_numbers < as_strays and len(numbers) <= len(strays):
        return True
    levels = len(numbers) <= FEW_LEVELS and all(value.is_integer() for value in numbers.values())
    rare = as_numbers >= ENOUGH_CELLS and as_strays <= max(1, as_numbers // 100)
    return levels and not rare


def is_prose(counts: dict[str, int]) -> bool:
    words = sum(len(text.split()) for text in counts)
    return words >= 2 * len(counts) > sum(counts.values())


@dataclass
class Categories:
    """Numbers a column's values in the order in which they first appear."""

    trusted: bool
    """The user or the training set says that these are categories, however many."""

    codes: dict[str, int] = field(default_factory=dict)
    cells: int = 0

    def encode(self, cells: Cells) -> Array:
        codes, texts = self.codes, (normalize("NFC", t).replace("\xa0", " ") for t in cells.texts)
        found = [np.nan if t in GAPS else codes.setdefault(t, len(codes)) for t in texts]
        values = np.array(found, np.float64)[cells.codes]
        self.cells += int(np.count_nonzero(values >= 0))
        too_many = len(codes) > min(0.9 * self.cells, MOST_CATEGORIES)
        if too_many and self.cells >= ENOUGH_CELLS and not self.trusted:
            raise InputError(
                f"{cells.where(0).rpartition(', ')[0]}: column {cells.name!r} has {len(codes):,} "
                f"different texts in {self.cells:,} rows, too many for categories. Name it in "
                "input.id, input.ignore or input.text, or else in input.categorical."
            )
        return values

    def lookalikes(self) -> tuple[str, str] | None:
        """Two values that may be spellings of one. Single letters, as a and A, are often codes."""
        seen: dict[str, str] = {}
        for text in self.codes:
            key = folded(normalize("NFKC", text)).removesuffix(".")
            if len(key) > 1 and seen.setdefault(key, text) != text:
                return seen[key], text
        return None
