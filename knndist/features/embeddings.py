"""For each metric, the steps that embed a table so that a plain distance gives that metric."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from knndist.data.datasets import Dataset
from knndist.data.labels.targets import Labels
from knndist.errors import InputError
from knndist.features.class_rates import BINS, Binning, NaiveBayes, as_probabilities, class_rates
from knndist.features.column_statistics import Moments
from knndist.features.encodings import Encoding, Levels, Lookup, OneHot, Scaling, as_codes
from knndist.features.learning import Learner, checked
from knndist.features.whitening import Whitening
from knndist.metrics import registry
from knndist.rows.blocks import Array, Block, LazyRows, MappedRows, is_sparse
from knndist.rows.encoded import EncodedRows

MAX_MEASURED_COLUMNS = 10_000_000
MAX_ENCODED_COLUMNS = 20_000
MAX_WHITENED_COLUMNS = 2048
MAX_RATES = 1_000_000


class EncodingStep(NamedTuple):
    """A function of a block of rows, and the type and width of what it returns."""

    function: Callable[[Any], Block]
    dtype: Any
    width: int
    keeps_sparse: bool = False


Steps = tuple[EncodingStep, ...]


def apply_steps(steps: Steps, rows: EncodedRows) -> EncodedRows:
    for step in steps:
        rows = rows.then(step.function, step.dtype, step.width, sparse=step.keeps_sparse)
    return rows


@dataclass(frozen=True)
class Embedding:
    steps: Steps
    """They take rows with the training set's columns and codes. There may be none."""

    metric: registry.Metric
    lines: list[str] = field(default_factory=list)
    """What the summary says about it."""

    without_fold: tuple[Steps, ...] = ()
    """If it was learned from the labels, the steps as learned without each fold."""

    uses_sample: bool = False
    """Whether it was learned from a seeded sample of the rows."""

    missing_number: str = "the training mean"


@dataclass(frozen=True)
class TrainingTable:
    """The training set's columns. Each statistic is measured when it is first needed."""

    learner: Learner
    labels: Labels

    @property
    def width(self) -> int:
        return self.learner.train.width

    @property
    def categories(self) -> dict[int, tuple[str, ...]]:
        return self.learner.train.schema.categories

    @cached_property
    def numeric(self) -> Array:
        return np.delete(np.arange(self.width), list(self.categories))

    @cached_property
    def moments(self) -> Moments:
        self.refuse_above(MAX_MEASURED_COLUMNS, self.width, "columns to scale or fill")
        return self.learner.moments()

    @cached_property
    def levels(self) -> Levels:
        rows = self.learner.train.rows
        has_missing = self.moments.present < rows if self.categories else np.empty(0, bool)
        return Levels.of(self.categories, has_missing)

    def scaling(self, scale: str, *, times: float = 1, constant: float = 1) -> Scaling:
        """Return a scaling that divides by `times` a column's spread, or else by `constant`."""
        moments = Moments(*(values[self.numeric] for values in self.moments))
        if scale == "none":
            return Scaling(moments.mean)
        origin, spread = moments.mean, moments.deviation
        if scale == "range":
            origin, spread = moments.low, moments.high - moments.low
        is_shifted = not is_sparse(self.learner.train.features)
        divisors = np.where(spread > 0, times * spread, constant)
        return Scaling(moments.mean, origin if is_shifted else None, divisors)

    def fill_step(self) -> EncodingStep:
        return self.scaled(self.scaling("none"))

    def scaled(self, scaling: Scaling) -> EncodingStep:
        return EncodingStep(scaling, np.float64, self.width, keeps_sparse=scaling.origin is None)

    def encoded(self, scaling: Scaling, embed: Callable[[Array], Array], width: int) -> Steps:
        """Return the steps that scale the numbers, and `embed` the levels in `width` features."""
        if not self.categories:
            return (self.scaled(scaling),)
        self.refuse_above(MAX_ENCODED_COLUMNS, width, "columns for its categories")
        encoding = Encoding(self.numeric, scaling, self.levels, embed)
        dtype = encoding(np.zeros((0, self.width))).dtype
        return (EncodingStep(encoding, dtype, len(self.numeric) + width),)

    def one_hot(self, scaling: Scaling, height: float = 1) -> Steps:
        return self.encoded(scaling, OneHot(self.levels.total, height), self.levels.total)

    @property
    def is_plain(self) -> bool:
        """Whether every cell holds a number."""
        return not (self.categories or self.learner.train.schema.missing_values)

    def lines(self, numbers: str | None, categories: str) -> list[str]:
        """Describe what is done to the numbers and to the categories, if the table has them."""
        lines = []
        if numbers and self.width > len(self.categories):
            lines.append(f"numbers {numbers}")
        if categories and self.categories:
            lines.append(f"categories {categories}")
        return lines

    def refuse_above(self, limit: int, count: int, things: str) -> None:
        if count <= limit:
            return
        train, way = self.learner.train, "Use fewer columns, or other settings."
        if self.categories:
            at = max(self.categories, key=lambda at: len(self.categories[at]))
            way = (
                f"Column {(train.schema.names or ())[at]!r} has the most categories, "
                f"{len(self.categories[at]):,}. Put such columns in input.ignore, or use hamming."
            )
        raise InputError(
            f"under {self.learner.job.search.metric}, {train.name} would have {count:,} {things}, "
            f"but the limit is {limit:,}. {way}"
        )


def ordinary(table: TrainingTable, scale: str, metric: registry.Metric) -> Embedding:
    if scale == "none" and table.is_plain:
        return Embedding((), metric)
    how = {
        "standard": "scaled to the training set's mean 0 and standard deviation 1",
        "range": "scaled so that the training set runs from 0 to 1",
    }.get(scale)
    if how and is_sparse(table.learner.train.features):
        spread = "range" if scale == "range" else "standard deviation"
        how = f"divided by their training {spread}, and not shifted, as the rows are sparse"
    lines = table.lines(how, f"one-hot, in {table.levels.total:,} columns")
    return Embedding(table.one_hot(table.scaling(scale)), metric, lines)


def hamming(table: TrainingTable) -> Embedding:
    metric = registry.named("hamming")
    if table.is_plain:
        return Embedding((), metric)
    return Embedding(table.encoded(table.scaling("none"), as_codes, len(table.categories)), metric)


def gower(table: TrainingTable) -> Embedding:
    steps = table.one_hot(table.scaling("range", constant=np.inf), height=1 / 2)
    lines = table.lines("divided by their training range", "equal or not")
    return Embedding(steps, registry.manhattan(table.width), lines)


def mahalanobis(table: TrainingTable) -> Embedding:
    width = table.width - len(table.categories) + table.levels.total
    table.refuse_above(MAX_WHITENED_COLUMNS, width, "columns to whiten")
    scaling = table.scaling("standard", constant=np.inf)
    standardize = table.one_hot(replace(scaling, origin=table.moments.mean[table.numeric]))
    matrix = table.learner.whitening(apply_steps(standardize, checked(table.learner.train)))
    rank = matrix.shape[1]
    lines = table.lines(None, f"one-hot, in {table.levels.total:,} columns")
    lines.append(f"whitened by the training covariance, of rank {rank:,} in {width:,} columns")
    whiten = EncodingStep(Whitening.by(matrix), np.float64, rank)
    return Embedding((*standardize, whiten), registry.EUCLIDEAN, lines)


def hvdm(table: TrainingTable) -> Embedding:
    scaling = table.scaling("standard", times=4, constant=np.inf)
    lines = table.lines("divided by 4 training standard deviations", "as their class rates")
    if not table.categories:
        return Embedding((table.scaled(scaling),), registry.EUCLIDEAN, lines)

    def steps(counts: Array) -> Steps:
        rates = Lookup(class_rates(counts, table.levels.sizes))
        return table.encoded(scaling, rates, len(table.categories) * counts.shape[1])

    to_levels = EncodingStep(table.levels, np.intp, len(table.categories))
    whole, without_fold = _learn_in_folds(table, to_levels, table.levels.total, steps)
    return Embedding(whole, registry.EUCLIDEAN, lines, without_fold)


def optimal(table: TrainingTable) -> Embedding:
    table.refuse_above(MAX_ENCODED_COLUMNS, table.width, "columns to bin")
    binning = Binning(table.levels, table.numeric, table.learner.bin_edges(table.numeric))
    to_levels = EncodingStep(binning, np.intp, table.width)

    def steps(counts: Array) -> Steps:
        bayes = NaiveBayes.of(counts, binning.sizes)
        return to_levels, EncodingStep(bayes, np.float64, counts.shape[1])

    whole, without_fold = _learn_in_folds(table, to_levels, int(binning.sizes.sum()), steps)
    return Embedding(
        whole,
        registry.less_product(1.0),
        [*table.lines(f"in {BINS} quantile bins", ""), "class probabilities by naive Bayes"],
        without_fold,
        uses_sample=bool(len(table.numeric)) and table.learner.sample_share(len(table.numeric)) < 1,
        missing_number="a bin of their own",
    )


def supplied_probabilities(table: TrainingTable) -> Embedding:
    table.refuse_above(MAX_ENCODED_COLUMNS, table.width, "class probabilities")
    if table.categories:
        raise _not_probabilities("categories")
    step = EncodingStep(as_probabilities, np.float64, max(table.width, 2))
    return Embedding((step,), registry.less_product(1.0), ["taken as class probabilities"])


ENCODINGS = {embed.__name__: embed for embed in (hamming, gower, mahalanobis, hvdm, optimal)}
"""The embeddings that an entry of the metric registry can name as its `encoding`."""


def refuse_missing_values(probabilities: Dataset) -> None:
    if probabilities.schema.missing_values:
        raise _not_probabilities("empty cells")


def _not_probabilities(found: str) -> InputError:
    return InputError(
        f"features.probabilities needs a number in every cell, but the input has {found}. "
        "Give one probability a class."
    )


def _learn_in_folds(
    table: TrainingTable, to_levels: EncodingStep, levels: int, steps: Callable[[Array], Steps]
) -> tuple[Steps, tuple[Steps, ...]]:
    """Count the classes at each level. Return the steps from all rows, and without each fold."""
    labels, classes = training_classes(table.labels)
    table.refuse_above(MAX_RATES, levels * classes, "class rates")
    rows = apply_steps((to_levels,), checked(table.learner.train))
    counts = table.learner.class_counts(rows, labels, table.labels.train_groups, (levels, classes))
    whole = counts.sum(axis=0)
    return steps(whole), tuple(steps(whole - fold) for fold in counts)


def training_classes(labels: Labels) -> tuple[LazyRows, int]:
    """Return the training rows' codes among the classes that have rows, and how many there are."""
    assert labels.train is not None
    assert labels.classes is not None
    has_rows = np.array(labels.classes.sizes) > 0
    codes = np.append(np.cumsum(has_rows) - 1, -1)
    return MappedRows(labels.train, codes.take, codes.dtype), int(has_rows.sum())
