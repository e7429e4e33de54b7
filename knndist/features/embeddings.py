"""For each metric, what is learned from a table, and how it is applied."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from knndist.data.labels.targets import Labels, digest
from knndist.errors import InputError
from knndist.features import encodings
from knndist.features.class_rates import (
    BINS,
    Binning,
    NaiveBayes,
    as_probabilities,
    class_rates,
)
from knndist.features.column_statistics import Moments
from knndist.features.encodings import Encoding, Levels, Scaling
from knndist.features.learning import Learner, checked
from knndist.features.whitening import Whitening
from knndist.metrics import registry as metrics
from knndist.rows.blocks import Array, LazyRows, MappedRows, is_sparse
from knndist.rows.encoded import EncodedRows
from knndist.storage.artifacts import (
    Dependencies,
    Dependency,
)

MOST_MEASURED_COLUMNS = 10_000_000
MOST_ENCODED_COLUMNS = 20_000
MOST_WHITENED_COLUMNS = 2048
MOST_RATES = 1_000_000

Embed = Callable[[EncodedRows], EncodedRows]
"""Takes rows that have the training set's columns and codes. It may hand them back untouched."""


@dataclass(frozen=True)
class Embedding:
    embed: Embed
    metric: metrics.Metric
    lines: list[str] = field(default_factory=list)
    """What the summary says of it."""

    without_fold: tuple[Embed, ...] = ()
    """If it has seen the labels: as learned without each fold."""

    depends_on: Dependencies = field(default_factory=dict)


@dataclass(frozen=True)
class Table:
    """The training set's columns. They are measured only if something asks."""

    learner: Learner
    labels: Labels
    has_gaps: bool
    """In either set."""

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
        self.refuse_above(MOST_MEASURED_COLUMNS, self.width, "columns to scale or fill")
        return self.learner.moments()

    @cached_property
    def levels(self) -> Levels:
        rows = self.learner.train.rows
        gaps = self.moments.present < rows if self.categories else np.empty(0, bool)
        return Levels.of(self.categories, gaps)

    def scaling(self, scale: str, *, times: float = 1, constant: float = 1) -> Scaling:
        """Divides by `times` a column's spread or, if it has none, by `constant`."""
        if scale == "none" and not self.has_gaps:
            return Scaling()
        moments = Moments(*(values[self.numeric] for values in self.moments))
        fill = moments.mean if self.has_gaps else None
        if scale == "none":
            return Scaling(fill)
        origin, spread = moments.mean, moments.deviation
        if scale == "range":
            origin, spread = moments.low, moments.high - moments.low
        shifted = not is_sparse(self.learner.train.features)
        return Scaling(
            fill, origin if shifted else None, np.where(spread > 0, times * spread, constant)
        )

    def encoded(self, scaling: Scaling, embed: Callable[[Array], Array], width: int) -> Embed:
        """`embed` turns the categories' levels into `width` features."""
        if not self.categories:
            return partial(_scaled, scaling)
        self.refuse_above(MOST_ENCODED_COLUMNS, width, "columns for its categories")
        encoding = Encoding(self.numeric, scaling, self.levels, embed)
        dtype = encoding(np.zeros((0, self.width))).dtype
        return lambda rows: rows.then(encoding, dtype, len(self.numeric) + width)

    def one_hot(self, scaling: Scaling, height: float = 1) -> Embed:
        width = self.levels.total
        return self.encoded(scaling, partial(encodings.one_hot, width, height), width)

    def lines(self, numbers: str | None, categories: str) -> list[str]:
        """What was done to the numbers and to the categories, for those that there are."""
        counts = self.width - len(self.categories), len(self.categories)
        said = zip(("numbers", "categories"), (numbers, categories), counts, strict=True)
        return [f"{kind} {how}" for kind, how, count in said if how and count]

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


def _scaled(scaling: Scaling, rows: EncodedRows) -> EncodedRows:
    if scaling.is_idle:
        return rows
    return rows.then(scaling, np.float64, rows.shape[1], sparse=scaling.origin is None)


def ordinary(table: Table, scale: str, metric: metrics.Metric) -> Embedding:
    how = {
        "standard": "scaled to the training set's mean 0 and standard deviation 1",
        "range": "scaled so that the training set runs from 0 to 1",
    }.get(scale)
    if how and is_sparse(table.learner.train.features):
        spread = "range" if scale == "range" else "standard deviation"
        how = f"divided by their training {spread}, and not shifted, as the rows are sparse"
    lines = table.lines(how, f"one-hot, in {table.levels.total:,} columns")
    return Embedding(table.one_hot(table.scaling(scale)), metric, lines)


def hamming(table: Table) -> Embedding:
    embed = table.encoded(table.scaling("none"), encodings.as_codes, len(table.categories))
    return Embedding(embed, metrics.named("hamming"))


def gower(table: Table) -> Embedding:
    embed = table.one_hot(table.scaling("range", constant=np.inf), height=1 / 2)
    lines = table.lines("divided by their training range", "equal or not")
    return Embedding(embed, metrics.manhattan(table.width), lines)


def mahalanobis(table: Table) -> Embedding:
    width = table.width - len(table.categories) + table.levels.total
    table.refuse_above(MOST_WHITENED_COLUMNS, width, "columns to whiten")
    scaling = table.scaling("standard", constant=np.inf)
    standardize = table.one_hot(replace(scaling, origin=table.moments.mean[table.numeric]))
    matrix = table.learner.whitening(standardize(checked(table.learner.train)))
    whiten, rank = Whitening.by(matrix), matrix.shape[1]
    lines = table.lines(None, f"one-hot, in {table.levels.total:,} columns")
    lines.append(f"whitened by the training covariance, of rank {rank:,} in {width:,} columns")
    return Embedding(
        lambda rows: standardize(rows).then(whiten, np.float64, rank), metrics.EUCLIDEAN, lines
    )


def hvdm(table: Table) -> Embedding:
    scaling = table.scaling("standard", times=4, constant=np.inf)
    lines = table.lines("divided by 4 training standard deviations", "as their class rates")
    if not table.categories:
        return Embedding(partial(_scaled, scaling), metrics.EUCLIDEAN, lines)

    def embed(counts: Array) -> Embed:
        rates = partial(encodings.looked_up, class_rates(counts, table.levels.sizes))
        return table.encoded(scaling, rates, len(table.categories) * counts.shape[1])

    levels = checked(table.learner.train).then(table.levels, np.intp, len(table.categories))
    return _from_labels(table, levels, table.levels.total, embed, metrics.EUCLIDEAN, lines)


def optimal(table: Table) -> Embedding:
    table.refuse_above(MOST_ENCODED_COLUMNS, table.width, "columns to bin")
    binning = Binning(table.levels, table.numeric, table.learner.bin_edges(table.numeric))

    def binned(rows: EncodedRows) -> EncodedRows:
        return rows.then(binning, np.intp, table.width)

    def embed(counts: Array) -> Embed:
        model = NaiveBayes.of(counts, binning.sizes)
        return lambda rows: binned(rows).then(model, np.float64, counts.shape[1])

    lines = [*table.lines(f"in {BINS} quantile bins", ""), "class probabilities by naive Bayes"]
    levels, total = binned(checked(table.learner.train)), int(binning.sizes.sum())
    found = _from_labels(table, levels, total, embed, metrics.less_product(1.0), lines)
    if len(table.numeric) and table.learner.sample_share(len(table.numeric)) < 1:
        found.depends_on[Dependency.SAMPLE_SEED] = table.learner.job.search.seed
    return found


def supplied_probabilities(table: Table) -> Embedding:
    table.refuse_above(MOST_ENCODED_COLUMNS, table.width, "class probabilities")
    if table.categories or table.has_gaps:
        raise InputError(
            "features.probabilities needs a number in every cell, but the input has "
            f"{'categories' if table.categories else 'empty cells'}. Give one probability a class."
        )
    return Embedding(
        lambda rows: rows.then(as_probabilities, np.float64, max(table.width, 2)),
        metrics.less_product(1.0),
        ["taken as class probabilities"],
    )


def _from_labels(
    table: Table,
    levels: LazyRows,
    total: int,
    embed: Callable[[Array], Embed],
    metric: metrics.Metric,
    lines: list[str],
) -> Embedding:
    """`levels` are the training rows', `total` in all, and `embed` takes their class counts."""
    job, (labels, classes) = table.learner.job, _training_classes(table.labels)
    table.refuse_above(MOST_RATES, total * classes, "class rates")
    counts = table.learner.class_counts(levels, labels, table.labels.train_groups, (total, classes))
    whole = counts.sum(axis=0)
    depends_on: Dependencies = {Dependency.METRIC_LABELS: digest(labels)}
    if job.test is None:
        depends_on[Dependency.FOLD_SEED] = job.search.seed
    if job.test is None or job.is_tuned:
        lines = [*lines, f"training rows are scored in {len(counts)} folds, blind to their labels"]
    without_fold = tuple(embed(whole - fold) for fold in counts)
    return Embedding(embed(whole), metric, lines, without_fold, depends_on)


def _training_classes(labels: Labels) -> tuple[LazyRows, int]:
    """Codes, and their number, on which a class that only test rows have leaves no trace."""
    assert labels.train is not None
    assert labels.classes is not None
    held = np.array(labels.classes.sizes) > 0
    codes = np.append(np.cumsum(held) - 1, -1)
    return MappedRows(labels.train, codes.take, codes.dtype), int(held.sum())
