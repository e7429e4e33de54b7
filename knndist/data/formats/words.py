"""Documents to sparse counts of their words. Nothing is learned here: every word is kept."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import TypeVar

import numpy as np

from knndist.data.formats.batch import Batch, Batches, Request
from knndist.data.schema import Role, Schema
from knndist.data.text.stems import stem, tagged_tokens, tokens
from knndist.errors import InputError
from knndist.rows.blocks import Array

MAX_CHARACTERS = 2**22
"""Of a longer text, only the beginning is counted."""

MAX_NOTES = 1000

T = TypeVar("T")
Columns = dict[Role, Array]
Parser = Callable[[T], tuple[str, Mapping[str, str]]]
"""Gives a document's text and headers, or raises InputError with the reason why it cannot."""


def count_words(parts: Iterable[tuple[Sequence[str], Columns]], request: Request) -> Batches:
    """One batch for each part of plain texts, which keeps that part's columns."""
    return count_parsed(_plain, parts, request)


def count_parsed(
    parse: Parser[T], parts: Iterable[tuple[Sequence[T], Columns]], request: Request
) -> Batches:
    """Words are numbered as they first appear, which no batching can change."""
    from scipy.sparse import csr_array

    waiting: deque[Columns] = deque()

    def documents() -> Iterator[Sequence[T]]:
        for part, columns in parts:
            waiting.append(columns)
            yield part

    numbers: dict[str, int] = _numbering()
    notes: list[str] = []
    rows = 0
    for counted in request.map(partial(_count, parse), documents()):
        columns = waiting.popleft()
        indices = _look_up(numbers, counted.words.split())[counted.indices]
        shape = (len(counted.indptr) - 1, len(numbers))
        counts = csr_array((counted.counts, indices, counted.indptr), shape=shape)
        counts.sort_indices()
        for row, problem in counted.problems:
            name = columns["id"][row] if "id" in columns else f"row {rows + row}"
            notes.append(f"{name}: {problem}")
        rows += shape[0]
        yield Batch(counts, columns)
    if len(notes) > MAX_NOTES:
        notes[MAX_NOTES:] = [f"{len(notes) - MAX_NOTES:,} more documents were not read in full."]
    return Schema(kind="words", names=tuple(numbers), headed=True, notes=tuple(notes))


@dataclass(frozen=True)
class _WordCounts:
    """A worker's answer for one part: CSR counts of the part's own words."""

    words: str
    """Joined by spaces, as one string travels much faster than thousands."""

    counts: Array
    indices: Array
    indptr: Array
    problems: list[tuple[int, str]]


def _count(parse: Parser[T], documents: Sequence[T]) -> _WordCounts:
    distinct: dict[bytes, int] = _numbering()
    found, problems = [], []
    for row, document in enumerate(documents):
        its_tokens, problem = _tokenize(parse, document)
        found.append(_look_up(distinct, its_tokens))
        if problem:
            problems.append((row, problem))
    words: dict[str, int] = _numbering()
    word_of_token = _look_up(words, map(stem, distinct))
    width = max(len(words), 1)
    row_starts = np.arange(len(documents) + 1) * width
    cells = np.repeat(row_starts[:-1], [len(numbers) for numbers in found])
    cells += word_of_token[np.concatenate([np.empty(0, np.int32), *found])]
    cells, counts = np.unique(cells, return_counts=True)
    return _WordCounts(
        words=" ".join(words),
        counts=counts.astype(np.float32),
        indices=(cells % width).astype(np.int32),
        indptr=np.searchsorted(cells, row_starts).astype(np.int32),
        problems=problems,
    )


def _tokenize(parse: Parser[T], document: T) -> tuple[list[bytes], str | None]:
    try:
        text, headers = parse(document)
    except InputError as error:
        return [], f"not read, as {error}. Its row has no words."
    found = tokens(text[:MAX_CHARACTERS])
    for name, value in headers.items():
        found += tagged_tokens(name, value)
    if len(text) > MAX_CHARACTERS:
        return found, f"only its first {MAX_CHARACTERS:,} characters were counted."
    return found, None


def _plain(text: str) -> tuple[str, Mapping[str, str]]:
    return text, {}


def _numbering() -> dict[T, int]:
    """Gives the next number to each key that it has not seen."""
    return defaultdict(count().__next__)


def _look_up(numbers: dict[T, int], keys: Iterable[T]) -> Array:
    return np.fromiter(map(numbers.__getitem__, keys), np.int32)
