"""From counts of words to features. All that is learned comes from the training set's counts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Context
from typing import TYPE_CHECKING, Self

import numpy as np

from knndist.config.job import Text
from knndist.data.text import charsets
from knndist.data.text.stems import is_unspaced, stem, tokens
from knndist.errors import InputError, quoted_list
from knndist.rows.blocks import Array, Block

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_LISTED_WORD = re.compile(r"(?:\d+[\s,;]+)?\"?([^\s,;\"]+)\"?(?:[\s,;]+\d+)?[\s,;]*")


def document_counts(counts: Block) -> Array:
    """For each word, how many of these documents hold it. Blocks add up."""
    sparse = _sparse(counts)
    return np.bincount(sparse.indices[sparse.data > 0], minlength=sparse.shape[1])


@dataclass(frozen=True)
class Encoder:
    """Turns one store's counts into features. A row's bits depend on that row alone."""

    columns: Array
    """For each of the store's words, its feature, or -1."""

    weights: Array
    weighting: str

    def __call__(self, counts: Block) -> "csr_array":
        sparse = _sparse(counts)
        columns = self.columns[sparse.indices]
        kept = np.flatnonzero((columns >= 0) & (sparse.data > 0))
        starts = np.searchsorted(kept, sparse.indptr).astype(sparse.indptr.dtype)
        shape = (sparse.shape[0], len(self.weights))
        features = type(sparse)((sparse.data[kept], columns[kept], starts), shape=shape)
        features.sort_indices()
        features.data = self._values(features).astype(np.float32)
        return features

    def _values(self, counts: "csr_array") -> Array:
        """`binary`: 1. `idf`: the word's weight. `tfidf`: that times 1 + ln count."""
        if self.weighting == "binary":
            return np.ones(counts.nnz)
        values: Array = self.weights[counts.indices]
        if self.weighting == "tfidf":
            values *= 1 + _log(counts.data)
        rows = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
        lengths = np.sqrt(np.bincount(rows, values * values))  # bincount adds strictly in order
        return np.asarray(values / lengths[rows])


@dataclass(frozen=True)
class Vocabulary:
    words: tuple[str, ...]
    weights: Array
    """Each word's inverse document frequency: 1 + ln((1 + documents) / (1 + its holders))."""

    weighting: str

    @classmethod
    def learn(
        cls,
        words: Sequence[str],
        holders: Array,
        documents: int,
        settings: Text,
        encoding: str | None = None,
    ) -> Self:
        """`holders` is the sum of `document_counts` over the training set, which has `words`.

        `encoding` is that of the file `text.vocabulary`.
        """
        held = dict(zip(words, holders.tolist(), strict=True))
        if settings.vocabulary:
            kept = _listed(settings.vocabulary, held, encoding)
        else:
            kept = sorted(word for word, count in held.items() if count >= settings.min_count)
        if not kept:
            raise InputError(
                f"text.min_count = {settings.min_count}, but no word occurs in that many of the "
                f"{documents:,} training documents. Lower it, or give more documents."
            )
        counts = np.array([held.get(word, 0) for word in kept])
        return cls(tuple(kept), 1 + _log((1 + documents) / (1 + counts)), settings.weighting)

    def encoder(self, words: Sequence[str]) -> Encoder:
        """For the store whose columns count `words`. Words outside the vocabulary are dropped."""
        place = {word: column for column, word in enumerate(self.words)}
        columns = np.array([place.get(word, -1) for word in words], np.int32)
        return Encoder(columns, self.weights, self.weighting)


def _log(values: Array) -> Array:
    """Correctly rounded in decimal: NumPy's logarithm and libm's differ between CPUs."""
    context = Context(prec=25)
    distinct = np.unique(values)
    logs = [float(context.ln(context.create_decimal(value))) for value in distinct.tolist()]
    return np.array(logs)[np.searchsorted(distinct, values)]


def _sparse(block: Block) -> "csr_array":
    from scipy.sparse import csr_array

    return csr_array(block)


def _listed(location: str, known: dict[str, int], encoding: str | None) -> list[str]:
    """A list may hold stems or whole words: it is stemmed if that makes more of it known."""
    words = _read_list(location, encoding)
    stems = [found for word in words for found in _stems(word)]
    matched = max(words, stems, key=lambda listed: len(known.keys() & listed))
    if known.keys().isdisjoint(matched):
        raise InputError(
            f"{location}: none of its words ({quoted_list(words)}) occurs in the training set. "
            "Give a list with one word a line, or leave text.vocabulary out."
        )
    return list(dict.fromkeys(matched))


def _stems(word: str) -> list[str]:
    found = tokens(word)
    return list(map(stem, found)) if len(found) == 1 or is_unspaced(word) else [word]


def _read_list(location: str, encoding: str | None) -> list[str]:
    import fsspec

    try:
        with fsspec.open(location, compression="infer") as file:
            text = charsets.decoded(file.read(), encoding)
    except UnicodeError:
        raise InputError(
            f"{location} is not {encoding}, which input.encoding names. "
            "Save it so, or as UTF-8 with a byte order mark."
        ) from None
    except OSError as error:
        raise InputError(
            f"{location}: {error.strerror or error}. Set text.vocabulary to a list of words."
        ) from None
    words = []
    for number, line in enumerate(text.lower().splitlines(), 1):
        if found := _LISTED_WORD.fullmatch(line.strip()):
            words.append(found[1])
        elif line.strip(" \t,;"):
            raise InputError(
                f"{location}, line {number}: {line[:40]!r} is not one word. "
                "Give one word a line, with or without a number."
            )
    return words
