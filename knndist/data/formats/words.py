"""Documents as sparse counts of their words. Nothing is learned here, so every word is kept."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy.sparse import csr_array

from knndist.data.formats.batch import Batch, Batches, Request
from knndist.data.schema import Role, Schema
from knndist.data.text.stems import stem, tagged_tokens, tokens
from knndist.errors import InputError
from knndist.rows.blocks import Array

MAX_CHARACTERS = 2**22
"""Only the beginning of a longer text is counted."""

MAX_NOTES = 1000

T = TypeVar("T")


@dataclass(frozen=True)
class Document:
    """A parsed mail or text."""

    text: str
    headers: Mapping[str, str] = field(default_factory=dict)
    """The headers whose words are features too."""

    details: Mapping[str, str] = field(default_factory=dict)
    """For a mail, the texts that are shown beside its prediction."""


class DocumentBatch(NamedTuple):
    """Documents that are not parsed yet, with the other fields of their `Batch`."""

    documents: Sequence[Any]
    columns: dict[Role, Array]
    details: dict[str, Array] | None = None
    name: str = ""


def count_words(
    batches: Iterable[DocumentBatch],
    request: Request,
    parse: Callable[[Any], Document] = Document,
    detail_names: Collection[str] = (),
) -> Batches:
    """Parse documents and count their words, on the workers of `request.map`.

    `parse` raises InputError for a document that it cannot read, which gives an empty row and a
    note. `detail_names` are the `Document.details` to keep. Words are numbered in the order in
    which they first appear, so the result does not depend on the batching.
    """
    pending: deque[DocumentBatch] = deque()

    def documents() -> Iterator[Sequence[Any]]:
        for batch in batches:
            pending.append(batch._replace(documents=()))
            yield batch.documents

    word_numbers: dict[str, int] = _numbering()
    notes: list[str] = []
    rows, has_mail = 0, False
    for counted in request.map(partial(_count, parse), documents()):
        _, columns, details, name = pending.popleft()
        indices = _look_up(word_numbers, counted.words.split())[counted.indices]
        shape = (len(counted.indptr) - 1, len(word_numbers))
        counts = csr_array((counted.counts, indices, counted.indptr), shape=shape)
        counts.sort_indices()
        for row, problem in counted.problems:
            where = columns["id"][row] if "id" in columns else f"row {rows + row}"
            notes.append(f"{where}: {problem}")
        rows += shape[0]
        has_mail = has_mail or any(counted.details)
        parsed = {
            key: np.array([found.get(key, "") for found in counted.details], object)
            for key in detail_names
        }
        yield Batch(counts, columns, parsed | (details or {}), name)
    if len(notes) > MAX_NOTES:
        notes[MAX_NOTES:] = [f"{len(notes) - MAX_NOTES:,} more documents were not read in full."]
    names = tuple(word_numbers)
    return Schema(kind="words", names=names, headed=True, has_mail=has_mail, notes=tuple(notes))


@dataclass(frozen=True)
class _WordCounts:
    """A worker's result for one batch: a CSR matrix whose columns are the batch's own words."""

    words: str
    """Joined by spaces, because one string is serialized much faster than thousands."""

    counts: Array
    indices: Array
    indptr: Array
    details: list[Mapping[str, str]]
    problems: list[tuple[int, str]]


def _count(parse: Callable[[T], Document], documents: Sequence[T]) -> _WordCounts:
    """Count the words of one batch. Each distinct token is stemmed only once."""
    token_numbers: dict[bytes, int] = _numbering()
    rows, details, problems = [], [], []
    for row, content in enumerate(documents):
        try:
            document = parse(content)
        except InputError as error:
            document = Document("")
            problems.append((row, f"not read, as {error}. Its row has no words."))
        if len(document.text) > MAX_CHARACTERS:
            problems.append((row, f"only its first {MAX_CHARACTERS:,} characters were counted."))
        found = tokens(document.text[:MAX_CHARACTERS])
        for name, value in document.headers.items():
            found += tagged_tokens(name, value)
        rows.append(_look_up(token_numbers, found))
        details.append(document.details)
    words: dict[str, int] = _numbering()
    word_of_token = _look_up(words, map(stem, token_numbers))
    width = max(len(words), 1)
    row_starts = np.arange(len(documents) + 1) * width
    cells = np.repeat(row_starts[:-1], [len(numbers) for numbers in rows])
    cells += word_of_token[np.concatenate([np.empty(0, np.int32), *rows])]
    cells, counts = np.unique(cells, return_counts=True)
    return _WordCounts(
        words=" ".join(words),
        counts=counts.astype(np.float32),
        indices=(cells % width).astype(np.int32),
        indptr=np.searchsorted(cells, row_starts).astype(np.int32),
        details=details,
        problems=problems,
    )


def _numbering() -> dict[T, int]:
    """Return a dictionary that gives the next number to each key that it has not seen."""
    return defaultdict(count().__next__)


def _look_up(numbers: dict[T, int], keys: Iterable[T]) -> Array:
    return np.fromiter(map(numbers.__getitem__, keys), np.int32)
