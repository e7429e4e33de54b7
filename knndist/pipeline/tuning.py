"""Choosing k and the threshold by leave-one-out, without a look at the test labels."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from knndist.errors import InputError
from knndist.graphs.neighbours import Side
from knndist.methods.search import Roster
from knndist.pipeline.columns import blocks
from knndist.pipeline.inputs import Inputs
from knndist.pipeline.runner import Runner
from knndist.pipeline.voting import Poll, contest_of
from knndist.rows import Array, Block, LazyRows, Mapped, Rows, gather, load, spans
from knndist.schema import Schema
from knndist.storage import files
from knndist.storage.datasets import open_dataset
from knndist.storage.neighbours import NeighbourStore
from knndist.storage.writing import finished_facts, new_dataset

MOST_QUERIES = 20_000
_READ_CELLS = 1 << 22


class Choice(NamedTuple):
    k: int
    threshold: float
    evidence: dict[str, Any] | None = None


def tuning_queries(
    inputs: Inputs, train: Side, recipe: str, url: str, runner: Runner
) -> tuple[Side, Rows]:
    """The training rows, or a seeded sample of the labelled ones, and their labels."""
    labels = inputs.labels
    assert labels.train is not None
    if len(train) <= MOST_QUERIES:
        return train, labels.train
    numbers = drawn(labels.labelled, labels.usable, MOST_QUERIES, inputs.job.search.seed)
    groups = None if labels.train_groups is None else gather(labels.train_groups, numbers)
    rows = _sampled(inputs.features.held_out, numbers, recipe, url, runner)
    roster = Roster(train.roster.source, numbers, groups=groups)
    return Side(rows, roster), gather(labels.train, numbers)


def drawn(flags: LazyRows | None, count: int, size: int, seed: int) -> Array:
    """The rising numbers of up to `size` of the `count` flagged rows. None flags them all."""
    ranks = np.sort(np.random.default_rng(seed).choice(count, min(size, count), replace=False))
    if flags is None:
        return ranks
    numbers = []
    for span, block in blocks(flags):
        held = span.start + np.flatnonzero(block)
        numbers.append(held[_within(ranks, slice(0, len(held)))])
        ranks -= len(held)
    return np.concatenate(numbers)


def _within(numbers: Array, span: slice) -> Array:
    """Those of the rising numbers that lie in the span, counted from its start."""
    inside: Array = numbers[slice(*np.searchsorted(numbers, [span.start, span.stop]))] - span.start
    return inside


def _sampled(rows: LazyRows, numbers: Array, recipe: str, url: str, runner: Runner) -> LazyRows:
    """Written once: gathering scattered rows costs a read of the whole set."""
    if isinstance(rows, Mapped) and isinstance(rows.source, LazyRows):
        return replace(rows, source=_sampled(rows.source, numbers, recipe, url, runner))
    if finished_facts(url).get("recipe") != recipe:
        height = rows.stored_chunk[0]
        step = height * max(1, int(_READ_CELLS / height / (rows.values_per_row or rows.shape[1])))
        shares = ((rows[span], _within(numbers, span)) for span in spans(rows.shape[0], step))
        wanted = (share for share in shares if len(share[1]))
        files.remove(url)
        with new_dataset(url) as writer:
            for block in runner.map("sample", _picked, wanted):
                writer.append(block, {})
            writer.finish(Schema(), recipe=recipe)
    sample = open_dataset(url)
    assert sample is not None
    return sample.features


def _picked(share: tuple[LazyRows, Array]) -> Block:
    rows, places = share
    return load(rows)[places]


def choose(inputs: Inputs, store: NeighbourStore, truth: Rows, runner: Runner) -> Choice:
    """The smallest k with the fewest errors, and then the threshold for that k.

    Abstaining is off meanwhile: it would favour a k that answers only the easy rows.
    """
    job, labels = inputs.job, inputs.labels
    aim, k = job.vote.threshold, inputs.k
    threshold = aim if isinstance(aim, float) else 0.5
    vote = job.vote.model_copy(update={"abstain_below": 0, "abstain_beyond": None})
    poll = partial(Poll, store, labels=labels, truth=truth, vote=vote)
    counts = poll(k, contest=contest_of(labels, threshold)).run(runner).scores
    evidence = {"queries": min(labels.usable, store.indices.shape[0]), "by_k": counts.each_k()}
    if job.search.k == "auto":
        k = 1 + int(np.argmin(counts.losses()))
    if not isinstance(aim, float):
        if k != inputs.k:
            counts = poll(k, contest=contest_of(labels, threshold)).run(runner).scores
        if not all(counts.curve.sizes):
            raise InputError(
                f"the threshold cannot be chosen: the rows tried from {inputs.train.name} are all "
                "of one class. Give vote.threshold a number."
            )
        threshold = counts.curve.best_threshold(aim)
    return Choice(k, threshold, evidence)
