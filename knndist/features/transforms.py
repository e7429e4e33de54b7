"""Fitted transforms, which turn rows as they were read into the rows that are compared."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from knndist.data.alignment import Alignment, Columns
from knndist.data.datasets import Dataset
from knndist.data.formats.table.cells import number
from knndist.data.schema import DateOrder
from knndist.errors import InputError, pluralize, quoted_list
from knndist.features.class_rates import refuse_improbable
from knndist.features.embeddings import Embedding, EncodingStep, apply_steps, refuse_missing_values
from knndist.features.folds import FoldedRows
from knndist.features.learning import checked
from knndist.features.vocabulary import Vocabulary
from knndist.metrics.registry import Metric
from knndist.rows.blocks import LazyRows
from knndist.rows.encoded import EncodedRows
from knndist.storage import files
from knndist.storage.artifacts import Dependencies, Dependency


@dataclass(frozen=True)
class Transformed:
    """One set after a transform. Its rows are encoded as they are read."""

    rows: LazyRows
    notes: list[str] = field(default_factory=list)
    """The summary's lines on how the set's columns were matched to the training set's."""

    unseen_categories: int | None = None
    depends_on: Dependencies = field(default_factory=dict)
    """What shaped the rows, apart from the transform and the set's content."""


@dataclass(frozen=True)
class TextTransform:
    """Weights the counts of the training set's words, and drops all other words."""

    source: str
    vocabulary: Vocabulary
    metric: Metric
    lines: list[str]

    @property
    def depends_on(self) -> Dependencies:
        words, weighting = self.vocabulary.words, self.vocabulary.weighting
        return {Dependency.WEIGHTING: weighting, Dependency.VOCABULARY: files.digest(words)}

    def apply(self, dataset: Dataset) -> Transformed:
        if dataset.schema.kind != "words":
            raise _mixed_kinds(self.source, dataset.name)
        encode = self.vocabulary.encoder(dataset.schema.names or ())
        width = len(self.vocabulary.words)
        return Transformed(checked(dataset).then(encode, np.float32, width, sparse=True))


@dataclass(frozen=True)
class TableTransform:
    """Matches a table's columns to the training set's, and embeds them for the metric."""

    columns: Columns
    embedding: Embedding
    date_order: DateOrder | None
    takes_probabilities: bool
    depends_on: Dependencies
    fill_description: str
    """What takes the place of an empty cell, in the summary's words."""

    fill: EncodingStep | None = None
    """Fills a test set's empty cells when the embedding leaves the rows as they are."""

    @property
    def metric(self) -> Metric:
        return self.embedding.metric

    @property
    def lines(self) -> list[str]:
        return self.embedding.lines

    @property
    def can_fill(self) -> bool:
        return bool(self.embedding.steps or self.fill)

    def apply(self, dataset: Dataset) -> Transformed:
        if dataset.schema.kind == "words":
            raise _mixed_kinds(dataset.name, self.columns.source)
        own = Columns(dataset.name, dataset.schema, dataset.width)
        alignment = Alignment.of(own, self.columns, _parse_number, self.date_order)
        stored, steps = checked(dataset), self.embedding.steps
        if self.takes_probabilities:
            refuse_missing_values(dataset)
            stored = checked(dataset, refuse_improbable)
        if dataset.schema.missing_values and not steps:
            assert self.fill is not None, "call `with_fill` first"
            steps = (self.fill,)
        rows = apply_steps(steps, _aligned(stored, alignment))
        depends_on = {}
        if alignment.places is not None:  # A store's digest does not cover its columns' names.
            depends_on[Dependency.TEST_COLUMN_ORDER] = files.digest(alignment.places.tolist())
        return Transformed(
            dataset.features if rows is stored else rows,
            _alignment_notes(alignment, dataset),
            len(alignment.unseen),
            depends_on,
        )


Transform = TextTransform | TableTransform


def uses_folds(transform: Transform) -> bool:
    """Whether the transform has seen the labels, so that training rows are scored in folds."""
    return isinstance(transform, TableTransform) and bool(transform.embedding.without_fold)


def held_out_rows(transform: Transform, train: Dataset, rows: LazyRows, seed: int) -> LazyRows:
    """Return the transformed training `rows` in the form for a search among themselves."""
    if not isinstance(transform, TableTransform) or not uses_folds(transform):
        return rows
    embedding = transform.embedding
    folds = [apply_steps(steps, checked(train)) for steps in embedding.without_fold]
    return FoldedRows.from_folds(apply_steps(embedding.steps, checked(train)), folds, seed)


def counts_by_set(counts: dict[Literal["train", "test"], int], noun: str) -> str:
    """Return a phrase such as `3 training cells and 1 test cell`."""
    titles = {"train": "training", "test": "test"}
    return " and ".join(pluralize(n, f"{titles[name]} {noun}") for name, n in counts.items() if n)


def _mixed_kinds(text: str, table: str) -> InputError:
    return InputError(f"{text} holds text, but {table} does not. Give both the same features.")


def _parse_number(text: str) -> float | None:
    """Read a number with either decimal mark."""
    value = number(text)
    return number(text, ",") if value is None else value


def _aligned(rows: EncodedRows, alignment: Alignment) -> EncodedRows:
    if alignment.recodings:
        return rows.then(alignment, np.float64, alignment.width)
    if alignment.places is None and rows.shape[1] == alignment.width:
        return rows
    return rows.then(alignment, rows.dtype, alignment.width, sparse=True)


def _alignment_notes(alignment: Alignment, test: Dataset) -> list[str]:
    notes = []
    if alignment.unseen:
        notes.append(f"test categories not seen in training: {quoted_list(alignment.unseen)}")
    if alignment.left_out:
        notes.append(f"left out, as the training set lacks them: {quoted_list(alignment.left_out)}")
    if test.schema.kind == "indexed" and test.width > alignment.width:
        notes.append(f"left out, as the training set lacks them: indices from {alignment.width:,}")
    return notes
