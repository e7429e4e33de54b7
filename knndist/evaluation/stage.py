"""The last stage of a run: vote on every test row, and write the predictions and their scores."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from knndist.cluster.runner import Runner
from knndist.config.job import Job
from knndist.data.datasets import Dataset
from knndist.data.labels.classes import Classes
from knndist.data.labels.columns import value_blocks
from knndist.data.labels.targets import Labels
from knndist.evaluation.example_file import store_examples
from knndist.evaluation.examples import ExampleSelector
from knndist.evaluation.near_copies import NearCopyRule
from knndist.evaluation.records import INLINE
from knndist.evaluation.residuals import RegressionScores, Residuals
from knndist.evaluation.scores import ClassCounts, ClassificationScores
from knndist.evaluation.tally import store_and_tally
from knndist.features.transforms import Transform
from knndist.metrics.registry import REGISTRY
from knndist.rows.blocks import Array, LazyRows, load, spans
from knndist.search.lists import StoredLists
from knndist.search.store import NeighborStore
from knndist.storage import files
from knndist.storage.arrays import create_array, create_group, record_metadata
from knndist.storage.run_folder import PREDICTIONS, TABLES, RunFolder
from knndist.voting.graph import vote_and_sum
from knndist.voting.store import PredictionStore
from knndist.voting.table import WRITERS, Table, copied_columns, in_table_order, label_names
from knndist.voting.voter import Voter

_TABLE_ROWS, _TABLE_CHARACTERS = 1 << 17, 1 << 22
"""The most of the table that is in memory at once."""


@dataclass(frozen=True)
class PredictedClasses:
    """The classes that were voted on, and the number of rows that each was given."""

    classes: list[str]
    positive: str | None
    threshold: float | None
    predicted: Array


@dataclass(frozen=True)
class Evaluation:
    """The vote's part of metrics.json. docs/reference/results.md defines each field."""

    task: str
    weights: str
    classes: PredictedClasses | None = field(metadata=INLINE)
    scores: ClassificationScores | RegressionScores | None = field(metadata=INLINE)
    abstained: int
    tied_at_k: int
    also_in_training: int | None
    near_copies: int | None


def predict_and_score(
    job: Job,
    transform: Transform,
    train: Dataset,
    queries: Dataset,
    labels: Labels,
    voter: Voter,
    neighbors: StoredLists,
    folder: RunFolder,
    runner: Runner,
) -> Evaluation:
    """Write predictions.zarr, the predictions table and the example rows, and score the votes."""
    classes, rule = labels.classes, voter.rule
    group = create_group(folder.place(PREDICTIONS), complete=False)
    if classes:
        group.attrs["classes"] = list(classes.names)
    stored_classes = _stored_classes(job, classes, train.columns["label"].dtype, voter)
    store = PredictionStore.create(group, queries.rows, voter, stored_classes)
    selector = ExampleSelector.of(queries.rows, job.search.seed)
    is_distance = REGISTRY[job.search.metric or ""].is_distance
    near_copy_rule = None
    if is_distance and isinstance(neighbors, NeighborStore):
        near_copy_rule = NearCopyRule.of(neighbors, voter.k)
    summarize = partial(
        store_and_tally, store, labels.test, rule, selector, near_copy_rule or NearCopyRule()
    )
    tally = vote_and_sum(neighbors, voter, summarize, runner)
    if isinstance(tally.outcomes, ClassCounts) and "probabilities" not in store.arrays:
        counts = np.stack(tally.outcomes.per_class(), axis=1)
        create_array(group, "per_class", counts.shape, counts.dtype).write(counts)
    record_metadata(group, complete=True)

    store_examples(tally.examples, transform, train, queries, classes, folder)
    if write := WRITERS.get(job.output.predictions):
        with files.writing(folder.place(TABLES[job.output.predictions])) as file:
            write(file, _table_parts(store, queries, labels))

    predicted = None
    scores: ClassificationScores | RegressionScores | None = None
    if classes and rule:
        threshold = None if rule.positive is None else rule.threshold
        positive = None if rule.positive is None else classes.names[rule.positive]
        predicted = PredictedClasses(list(classes.names), positive, threshold, tally.predicted)
    if isinstance(tally.outcomes, Residuals):
        scores = tally.outcomes.finish()
    elif tally.outcomes and classes:
        scores = tally.outcomes.finish(classes.names)
    if scores and job.search.radius is not None:
        scores = replace(scores, by_k=None)
    return Evaluation(
        task=job.vote.task,
        weights=job.vote.weights,
        classes=predicted,
        scores=scores,
        abstained=tally.abstained,
        tied_at_k=tally.tied_at_k,
        also_in_training=tally.at_distance_zero if is_distance else None,
        near_copies=tally.near_copies if near_copy_rule else None,
    )


def _stored_classes(
    job: Job, classes: Classes | None, dtype: np.dtype[Any], voter: Voter
) -> Array | None:
    """Return what predictions.zarr holds for each class, followed by "" for no prediction.

    Numeric labels keep their type if every row will get one of them.
    """
    if classes is None:
        return None
    texts, vote = np.array([*classes.names, ""], np.dtypes.StringDType()), voter.settings
    has_limits = vote.abstain_below or {vote.abstain_beyond, job.search.radius} != {None}
    may_abstain = has_limits or vote.class_weight or voter.row_weights is not None or voter.text
    as_given = all(classes.of_label.get(name) == code for code, name in enumerate(classes.names))
    # A class of size 0 comes from the test set, and may be of any type.
    if dtype.kind not in "biuf" or may_abstain or not as_given or not all(classes.sizes):
        return texts
    return texts[:-1] == "true" if dtype.kind == "b" else texts[:-1].astype(dtype)


def _table_parts(store: PredictionStore, queries: Dataset, labels: Labels) -> Iterator[Table]:
    """Yield the predictions table in parts of bounded size."""
    copied = copied_columns(queries)
    ids, stored = copied.pop("id", None), store.stored_classes
    for rows in spans(queries.rows, _TABLE_ROWS):
        table = store.read(rows) | {"row": np.arange(rows.start, rows.stop)}
        if labels.test is not None:
            table["label"] = label_names(load(labels.test[rows]), labels.classes)
        if stored is not None and stored.dtype.kind in "biuf":
            codes = np.searchsorted(stored, table["predicted"])
            table["predicted"] = label_names(codes, labels.classes)
        for span, id_part in _id_parts(None if ids is None else ids[rows]):
            part = {name: column[span] for name, column in table.items()}
            part |= {name: load(column[rows][span]) for name, column in copied.items()}
            yield in_table_order(id=id_part, **part)


def _id_parts(ids: LazyRows | None) -> Iterator[tuple[slice, Array | None]]:
    """Yield the ids in parts of about `_TABLE_CHARACTERS`, since an id may be a long text."""
    if ids is None or ids.dtype.kind in "biuf":
        yield slice(None), None if ids is None else ids.read()
        return
    done = 0
    for block in value_blocks(ids):
        numbers = np.cumsum(np.strings.str_len(block)) // _TABLE_CHARACTERS
        for part in np.split(block, 1 + np.flatnonzero(np.diff(numbers))):
            yield slice(done, done + len(part)), part
            done += len(part)
