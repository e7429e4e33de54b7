"""The last stage: vote on every test row, and write the predictions and their scores."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from knndist.cluster.runner import Runner
from knndist.config.job import NOT_DISTANCES
from knndist.data.labels.columns import value_blocks
from knndist.rows.blocks import Array, LazyRows, spans
from knndist.runs.examples import ExampleSelector, store_examples
from knndist.runs.inputs import Inputs
from knndist.runs.region_sample import Sample
from knndist.runs.tuning import TunedParams
from knndist.runs.vote_stage import Tally, TextEvidence, VoteStage, decision_rule
from knndist.search.store import NeighborStore
from knndist.storage.run_folder import PREDICTIONS, TABLES, RunFolder
from knndist.voting.store import PredictionStore, Table, write_csv, write_parquet

_TABLE_ROWS, _TABLE_CHARACTERS = 1 << 17, 1 << 22
"""The most of the table that is in memory at once."""


def write_predictions(
    inputs: Inputs, neighbors: NeighborStore, choice: TunedParams, folder: RunFolder, runner: Runner
) -> dict[str, Any]:
    job, labels = inputs.job, inputs.labels
    rule = decision_rule(labels, choice.threshold)
    curator = ExampleSelector.of(inputs.queries.rows, job.search.seed)
    text = TextEvidence.of(inputs)
    poll = VoteStage(neighbors, choice.k, labels, labels.test, job.vote, rule, curator, text)
    names = _stored_names(inputs)
    store = PredictionStore.create(
        folder.place(PREDICTIONS),
        inputs.queries.rows,
        poll.block_rows,
        float if names is None else names.dtype if names.dtype.kind in "biuf" else str,
        labels.classes.names if labels.classes else None,
    )
    tally = poll.run(runner, store, names)
    store.mark_complete()
    store_examples(tally.exhibits, inputs, folder)
    Sample.of(inputs).store(folder)
    if job.output.predictions in TABLES:
        write = write_csv if job.output.predictions == "csv" else write_parquet
        write(folder.place(TABLES[job.output.predictions]), _table(inputs, store, names))
    return _metrics(inputs, poll, choice, tally)


def _stored_names(inputs: Inputs) -> Array | None:
    """Each class as it was given, then a blank for none. Integers stay so if no row is blank."""
    classes, vote = inputs.labels.classes, inputs.job.vote
    if classes is None:
        return None
    texts = np.array([*classes.names, ""], np.dtypes.StringDType())
    dtype = inputs.train.columns["label"].dtype
    may_abstain = vote.abstain_below or vote.abstain_beyond is not None or vote.class_weight
    as_given = all(classes.of_label.get(name) == place for place, name in enumerate(classes.names))
    if dtype.kind not in "biuf" or may_abstain or inputs.labels.weights or not as_given:
        return texts
    if inputs.features.wordless:  # Any text may abstain, for want of a word in common.
        return texts
    if not all(classes.sizes):  # a class that only the test set has may be of any type
        return texts
    return texts[:-1] == "true" if dtype.kind == "b" else texts[:-1].astype(dtype)


def _table(inputs: Inputs, store: PredictionStore, names: Array | None) -> Iterator[Table]:
    labels, ids = inputs.labels, inputs.queries.columns.get("id")
    classes = labels.classes
    texts = np.array([*classes.names, ""], object) if classes else None
    for rows in spans(inputs.queries.rows, _TABLE_ROWS):
        table: Table = {}
        if labels.test is not None:
            truth = labels.test[rows].read()
            table["label"] = truth if texts is None else texts[truth]
        table |= store.read(rows, classes.positive if classes else None)
        if names is not None and texts is not None and names.dtype.kind in "biuf":
            table["predicted"] = texts[np.searchsorted(names, table["predicted"])]
        numbers, done = np.arange(rows.start, rows.stop), 0
        for part in [None] if ids is None else _id_parts(ids[rows]):
            span = slice(done, len(numbers) if part is None else done + len(part))
            keys = {"row": numbers[span]} | ({} if part is None else {"id": part})
            yield keys | {name: column[span] for name, column in table.items()}
            done = span.stop


def _id_parts(ids: LazyRows) -> Iterator[Array]:
    """Yield the ids in parts of about `_TABLE_CHARACTERS`, since an id may be a long text."""
    if ids.dtype.kind in "biuf":
        yield ids.read()
        return
    for block in value_blocks(ids):
        parts = np.cumsum(np.strings.str_len(block)) // _TABLE_CHARACTERS
        yield from np.split(block, 1 + np.flatnonzero(np.diff(parts)))


def _metrics(inputs: Inputs, poll: VoteStage, choice: TunedParams, tally: Tally) -> dict[str, Any]:
    classes, rule = inputs.labels.classes, poll.rule
    metrics: dict[str, Any] = {"task": inputs.job.vote.task, "weights": inputs.job.vote.weights}
    if classes and rule:
        is_binary = classes.positive is not None
        metrics |= {
            "classes": list(classes.names),
            "positive": inputs.job.vote.positive,
            "threshold": choice.threshold if is_binary else None,
            "predicted": tally.predicted.tolist(),
        }
        metrics |= tally.scores.finish(classes.names, rule) if tally.scores else {}
    elif tally.scores:
        metrics |= tally.scores.finish()
    metrics |= zip(
        ("abstained", "tied_at_k", "also_in_training"), tally.counts.tolist(), strict=True
    )
    if inputs.job.search.metric in NOT_DISTANCES:
        metrics["also_in_training"] = None
    return metrics | ({"tuning": choice.evidence} if choice.evidence else {})
