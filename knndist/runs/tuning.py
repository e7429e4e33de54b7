"""Choosing k and the threshold by leave-one-out, without a look at the test labels."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from knndist.cluster.runner import Runner
from knndist.config.job import ThresholdObjective
from knndist.data.sample_store import stored_sample
from knndist.errors import InputError
from knndist.evaluation.curves import CurvesByK
from knndist.evaluation.scores import Scores, scores_at
from knndist.rows.blocks import Array, Rows, gather
from knndist.rows.metadata import RowMetadata
from knndist.rows.sampling import sample_numbers
from knndist.runs.inputs import Inputs
from knndist.runs.vote_stage import TextEvidence, VoteStage, decision_rule
from knndist.search.graph import RowSet
from knndist.search.store import NeighborStore
from knndist.storage.artifacts import (
    Dependencies,
)

MOST_QUERIES = 20_000

_SHARE_STEPS = 1 << 14
"""Beyond `MOST_QUERIES` rows, each k's shares are rounded to this many values, to bound memory."""


class TunedParams(NamedTuple):
    k: int
    threshold: float
    evidence: dict[str, Any] | None = None


def tuning_queries(
    inputs: Inputs, train: RowSet, dependencies: Dependencies, url: str, runner: Runner
) -> tuple[RowSet, Rows]:
    """The training rows, or a seeded sample of the labeled ones, and their labels."""
    labels = inputs.labels
    assert labels.train is not None
    if len(train) <= MOST_QUERIES:
        return train, labels.train
    numbers = sample_numbers(labels.labeled, labels.usable, MOST_QUERIES, inputs.job.search.seed)
    groups = None if labels.train_groups is None else gather(labels.train_groups, numbers)
    rows = stored_sample(inputs.features.held_out, numbers, dependencies, url, runner)
    metadata = RowMetadata(train.metadata.source, numbers, groups=groups)
    return RowSet(rows, metadata), gather(labels.train, numbers)


def choose(
    inputs: Inputs, store: NeighborStore, queries: Array | range, truth: Rows, runner: Runner
) -> TunedParams:
    """Choose k, the threshold, or both together, from the neighbors of these training rows.

    The job's limits for abstaining are off meanwhile: they would favor a k that answers only the
    easy rows.
    """
    job, labels = inputs.job, inputs.labels
    aim, k = job.vote.threshold, inputs.k
    vote = job.vote.model_copy(update={"abstain_below": 0, "abstain_beyond": None})
    rule = decision_rule(labels, aim if isinstance(aim, float) else 0.5)
    poll = VoteStage(store, k, labels, truth, vote, rule, text=TextEvidence.of(inputs, queries))
    evidence: dict[str, Any] = {"queries": min(labels.usable, len(queries))}
    if isinstance(aim, float):
        counts = poll.run(runner).scores
        return TunedParams(
            1 + int(np.argmin(counts.losses())), aim, evidence | {"by_k": counts.each_k()}
        )

    by_k = None
    if job.search.k == "auto":
        k, by_k = _best_k(poll, aim, runner)
    counts = replace(poll, k=k).run(runner).scores
    if not all(counts.curve.sizes):
        raise InputError(
            f"the threshold cannot be chosen: the rows tried from {inputs.train.name} are all "
            "of one class. Give vote.threshold a number."
        )
    point = counts.curve.best_point(aim)
    if by_k:
        by_k[k - 1] = scores_at(k, point)
    return TunedParams(k, point.threshold, evidence | {"by_k": by_k or counts.each_k()})


def _best_k(poll: VoteStage, aim: ThresholdObjective, runner: Runner) -> tuple[int, list[Scores]]:
    """Return the smallest k whose best threshold serves the aim best, and every k's scores."""
    steps = _SHARE_STEPS if poll.neighbors.indices.shape[0] > MOST_QUERIES else None
    by_k = replace(poll, trace_curves=partial(CurvesByK.of, steps=steps)).run(runner).curves
    assert by_k is not None
    points = [curve.best_point(aim) for curve in by_k.curves]
    has_both_classes = [all(curve.sizes) for curve in by_k.curves]
    best = max(range(len(points)), key=lambda at: (has_both_classes[at], points[at].merit))
    return best + 1, [scores_at(k, point) for k, point in enumerate(points, 1)]
