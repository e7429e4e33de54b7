"""The vocabulary of a training set, and the weighting of word counts by it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Context
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from knndist.config.job import Text
from knndist.data.text import charsets
from knndist.data.text.stems import is_unspaced, stem, tokens
from knndist.errors import InputError, quoted_list
from knndist.rows.blocks import Array, Block

_LISTED_WORD = re.compile(r"(?:\d+[\s,;]+)?\"?([^\s,;\"]+)\"?(?:[\s,;]+\d+)?[\s,;]*")


def document_counts(counts: Block) -> Array:
    """Count the documents that contain each word. The counts of blocks can be added."""
    sparse = csr_array(counts)
    return np.bincount(sparse.indices[sparse.data > 0], minlength=sparse.shape[1])


@dataclass(frozen=True)
class Encoder:
    """Turns one store's counts into features. A row's bits depend on that row alone."""

    columns: Array
    """For each of the store's words, its feature, or -1."""

    weights: Array
    weighting: str

    def __call__(self, counts: Block) -> csr_array:
        sparse = csr_array(counts)
        columns = self.columns[sparse.indices]
        kept = np.flatnonzero((columns >= 0) & (sparse.data > 0))
        starts = np.searchsorted(kept, sparse.indptr).astype(sparse.indptr.dtype)
        shape = (sparse.shape[0], len(self.weights))
        features = type(sparse)((sparse.data[kept], columns[kept], starts), shape=shape)
        features.sort_indices()
        features.data = self._values(features).astype(np.float32)
        return features

    def _values(self, counts: csr_array) -> Array:
        """Return 1 for `binary`, the word's weight for `idf`, and that × (1 + ln count) else."""
        if self.weighting == "binary":
            return np.ones(counts.nnz)
        values: Array = self.weights[counts.indices]
        if self.weighting == "tfidf":
            values *= 1 + _log(counts.data)
        rows = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
        lengths = np.sqrt(np.bincount(rows, values * values))  # This adds strictly in order.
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
        """Choose the words and weigh them. `holders` counts the documents with each of `words`.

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
        """Return the encoder for a set whose columns count `words`. It drops unknown words."""
        columns = np.array([self._column_of.get(word, -1) for word in words], np.int32)
        return Encoder(columns, self.weights, self.weighting)

    @cached_property
    def _column_of(self) -> dict[str, int]:
        return {word: column for column, word in enumerate(self.words)}


def _log(values: Array) -> Array:
    """Take logarithms in decimal arithmetic, since NumPy's and libm's differ between CPUs."""
    context = Context(prec=25)
    distinct = np.unique(values)
    logs = [float(context.ln(context.create_decimal(value))) for value in distinct.tolist()]
    return np.array(logs)[np.searchsorted(distinct, values)]


def _listed(location: str, known: dict[str, int], encoding: str | None) -> list[str]:
    """Read a list of stems or whole words. It is stemmed if that makes more of it known."""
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
