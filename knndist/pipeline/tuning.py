"""Choosing k and the threshold by leave-one-out, without a look at the test labels."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from knndist.cluster.runner import Runner
from knndist.errors import InputError
from knndist.graphs.neighbours import Side
from knndist.methods.neighbours.search import Roster
from knndist.pipeline.inputs.reading import Inputs
from knndist.pipeline.inputs.sampling import drawn, sampled
from knndist.pipeline.voting import Poll, contest_of
from knndist.rows import Rows, gather
from knndist.storage.neighbours import NeighbourStore

MOST_QUERIES = 20_000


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
    rows = sampled(inputs.features.held_out, numbers, recipe, url, runner)
    roster = Roster(train.roster.source, numbers, groups=groups)
    return Side(rows, roster), gather(labels.train, numbers)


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
