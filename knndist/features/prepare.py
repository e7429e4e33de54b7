"""From the rows as they were read to the rows that are compared."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from knndist.cluster.runner import Runner
from knndist.config.job import Job
from knndist.data.alignment import Alignment, Columns
from knndist.data.datasets import Dataset
from knndist.data.formats.table.cells import number
from knndist.data.labels.targets import Labels
from knndist.errors import InputError, pluralize, quoted_list
from knndist.features import embeddings
from knndist.features.class_rates import refuse_improbable
from knndist.features.embeddings import Embedding, Table
from knndist.features.folds import FoldedRows
from knndist.features.learning import Learner, checked
from knndist.metrics import registry as metrics
from knndist.rows.blocks import Array, LazyRows
from knndist.rows.encoded import EncodedRows
from knndist.storage import files
from knndist.storage.artifacts import (
    Dependencies,
    Dependency,
)

_LEARNED = {
    "gower": embeddings.gower,
    "hvdm": embeddings.hvdm,
    "optimal": embeddings.optimal,
    "mahalanobis": embeddings.mahalanobis,
}
_OWN_ENCODING = _LEARNED | {"hamming": embeddings.hamming}
SCALE_FREE_METRICS = (*_OWN_ENCODING, "jaccard")
"""No scaling of a column changes these metrics."""


@dataclass(frozen=True)
class Features:
    train: LazyRows
    test: LazyRows | None
    held_out: LazyRows
    """The training rows, for searches among themselves."""

    metric: metrics.Metric
    depends_on: Dependencies = field(default_factory=dict)
    """What shaped them beside the files, by the name that a refusal to resume should use."""

    summary: dict[str, Any] = field(default_factory=dict)
    wordless: dict[str, Array] = field(default_factory=dict)
    """For text, the numbers of the "train" and "test" rows that have no word of the vocabulary."""


def default_metric(job: Job, train: Dataset) -> str:
    if job.features.probabilities:
        return "optimal"
    if train.schema.kind == "words":
        return "cosine"
    if train.schema.categories:
        return "hvdm" if _has_classes(job) else "gower"
    return "euclidean"


def prepare_features(
    job: Job, train: Dataset, test: Dataset | None, labels: Labels, url: str, runner: Runner
) -> Features:
    """`url` is where to keep what is learned."""
    _refuse_conflicts(job, train, test)
    learner = Learner(job, train, url, runner)
    if train.schema.kind == "words":
        return _of_words(learner, test)
    return _of_table(learner, test, labels)


def _has_classes(job: Job) -> bool:
    return job.command == "classify" and job.vote.task == "classification"


def _refuse_conflicts(job: Job, train: Dataset, test: Dataset | None) -> None:
    metric, settings, text = job.search.metric, job.features, train.schema.kind == "words"
    if test and text != (test.schema.kind == "words"):
        words, other = (train, test) if text else (test, train)
        raise InputError(
            f"{words.name} holds text, but {other.name} does not. Give both the same features."
        )
    if text and metric in _LEARNED:
        raise InputError(f"{metric} is for tables, but {train.name} holds text. Use cosine.")
    if not text and (idle := job.text.model_dump(exclude_defaults=True)):
        raise InputError(
            f"text.{next(iter(idle))} is for text, but {train.name} was read as a table. "
            "Name its text column in input.text, or drop the key."
        )
    if settings.probabilities and metric != "optimal":
        raise InputError(
            f'features.probabilities is for metric = "optimal", not {metric}. Drop one of them.'
        )
    if metric in ("hvdm", "optimal") and not (_has_classes(job) or settings.probabilities):
        task = "search" if job.command == "search" else "regression"
        raise InputError(f"{metric} is learned from classes, which a {task} lacks. Use gower.")
    if settings.scale != "none" and (text or settings.probabilities or metric == "jaccard"):
        what = "text" if text else "jaccard" if metric == "jaccard" else "features.probabilities"
        raise InputError(f"features.scale has no meaning with {what}. Drop it.")


def _of_words(learner: Learner, test: Dataset | None) -> Features:
    job, vocabulary = learner.job, learner.vocabulary()
    size, words = len(vocabulary.words), files.digest(vocabulary.words)
    rows, wordless = {}, {}
    for name, dataset in (("train", learner.train), ("test", test)):
        if dataset:
            encode = vocabulary.encoder(dataset.schema.names or ())
            rows[name] = checked(dataset).then(encode, np.float32, size, sparse=True)
            counted = {Dependency(name): dataset.stamp, Dependency.VOCABULARY: words}
            wordless[name] = learner.empty_rows(name, rows[name], counted)
    empty = {name: len(numbers) for name, numbers in wordless.items()}
    origin = "as listed" if job.text.vocabulary else "from the training set"
    lines = [f"{pluralize(size, 'word')} {origin}, with {job.text.weighting} weights"]
    if any(empty.values()):
        lines.append(f"without a word from the training set: {_by_set(empty, 'row')}")
    return Features(
        rows["train"],
        rows.get("test"),
        rows["train"],
        metrics.named(str(job.search.metric), job.search.p),
        depends_on={Dependency.WEIGHTING: job.text.weighting, Dependency.VOCABULARY: words},
        summary={"features": lines, "encoded_columns": size, "rows_without_features": empty},
        wordless=wordless,
    )


def _of_table(learner: Learner, test: Dataset | None, labels: Labels) -> Features:
    job, train = learner.job, learner.train
    alignment = (
        Alignment.of(_columns(test), _columns(train), _number, job.input.date_order)
        if test
        else None
    )
    gaps = {"train": train.schema.gaps, "test": test.schema.gaps if test else 0}
    table = Table(learner, labels, has_gaps=any(gaps.values()))
    embedding, settings = _embedding(job, table)

    def embedded(dataset: Dataset, alignment: Alignment | None = None) -> LazyRows:
        stored = checked(dataset, *[refuse_improbable] * job.features.probabilities)
        rows = embedding.embed(_aligned(stored, alignment) if alignment else stored)
        return dataset.features if rows is stored else rows

    rows = held_out = embedded(train)
    if embedding.without_fold:
        whole, *folds = (by(checked(train)) for by in (embedding.embed, *embedding.without_fold))
        held_out = FoldedRows.from_folds(whole, folds, job.search.seed)
    lines = embedding.lines + _gap_lines(table, gaps)
    summary = {"features": lines, "encoded_columns": rows.shape[1]}
    if alignment and alignment.places is not None:  # a store's stamp does not cover their names
        settings[Dependency.TEST_COLUMN_ORDER] = files.digest(alignment.places.tolist())
    if test and alignment:
        lines += _alignment_lines(alignment, test)
        summary["unseen_categories"] = len(alignment.unseen)
    return Features(
        rows,
        embedded(test, alignment) if test else None,
        held_out,
        embedding.metric,
        settings | embedding.depends_on,
        summary,
    )


def _embedding(job: Job, table: Table) -> tuple[Embedding, Dependencies]:
    """And the settings that it goes by."""
    name, scale = str(job.search.metric), job.features.scale
    if name not in _OWN_ENCODING:
        metric = metrics.named(name, job.search.p)
        return embeddings.ordinary(table, scale, metric), {Dependency.SCALE: scale}
    supplied = job.features.probabilities
    embedding = (embeddings.supplied_probabilities if supplied else _OWN_ENCODING[name])(table)
    if scale != "none":
        embedding.lines.append(f"features.scale makes no difference to {name}")
    return embedding, {Dependency.METRIC: name, Dependency.PROBABILITIES: supplied}


def _columns(dataset: Dataset) -> Columns:
    return Columns(dataset.name, dataset.schema, dataset.width)


def _number(text: str) -> float | None:
    """Under either decimal mark."""
    value = number(text)
    return number(text, ",") if value is None else value


def _aligned(rows: EncodedRows, alignment: Alignment) -> EncodedRows:
    if alignment.recodings:
        return rows.then(alignment, np.float64, alignment.width)
    if alignment.places is None and rows.shape[1] == alignment.width:
        return rows
    return rows.then(alignment, rows.dtype, alignment.width, sparse=True)


def _gap_lines(table: Table, gaps: dict[str, int]) -> list[str]:
    if not table.has_gaps:
        return []
    fillings = []
    if len(table.numeric):
        binned = table.learner.job.search.metric == "optimal"
        fillings.append("a bin of their own" if binned else "the training mean")
    fillings += ["a category of their own"] * bool(table.categories)
    return [f"{_by_set(gaps, 'cell')} filled with {' or '.join(fillings)}"]


def _alignment_lines(alignment: Alignment, test: Dataset) -> list[str]:
    lines = []
    if alignment.unseen:
        lines.append(f"test categories not seen in training: {quoted_list(alignment.unseen)}")
    if alignment.left_out:
        lines.append(f"left out, as the training set lacks them: {quoted_list(alignment.left_out)}")
    if test.schema.kind == "indexed" and test.width > alignment.width:
        lines.append(f"left out, as the training set lacks them: indices from {alignment.width:,}")
    return lines


def _by_set(counts: dict[str, int], noun: str) -> str:
    titles = {"train": "training", "test": "test"}
    return " and ".join(pluralize(n, f"{titles[name]} {noun}") for name, n in counts.items() if n)
