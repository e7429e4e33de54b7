"""Choosing k and the threshold by leave-one-out, without a look at the test labels."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from knndist.cluster.runner import Runner
from knndist.config.job import Job
from knndist.data.labels.targets import Labels, has_label
from knndist.data.sample_store import stored_sample
from knndist.errors import InputError
from knndist.evaluation.curves import CurvesByK
from knndist.evaluation.records import to_json
from knndist.evaluation.scores import ScoresAtK
from knndist.evaluation.tally import count_outcomes
from knndist.rows.blocks import Array, LazyRows, Rows, gather, load
from knndist.rows.metadata import RowMetadata
from knndist.rows.sampling import sample_numbers
from knndist.search.graph import RowSet
from knndist.search.store import NeighborStore
from knndist.storage.artifacts import Dependencies
from knndist.voting.graph import VotedBlock, vote_and_sum
from knndist.voting.voter import TextEvidence, Voter
from knndist.voting.votes import DecisionRule

MAX_QUERIES = 20_000

_SHARE_STEPS = 1 << 14
"""Beyond `MAX_QUERIES` rows, each k's shares are rounded to this many values, to bound memory."""


class TunedParams(NamedTuple):
    """The k and the threshold to vote with."""

    k: int
    threshold: float
    evidence: dict[str, Any] | None = None
    """The `tuning` field of metrics.json, if either was chosen."""


def tuning_queries(
    train: RowSet, labels: Labels, seed: int, dependencies: Dependencies, url: str, runner: Runner
) -> tuple[RowSet, Rows]:
    """Return the training rows, or a seeded sample of the labeled ones, and their labels."""
    assert labels.train is not None
    if len(train) <= MAX_QUERIES:
        return train, labels.train
    assert isinstance(train.rows, LazyRows)
    numbers = sample_numbers(labels.labeled, labels.usable, MAX_QUERIES, seed)
    groups = None if labels.train_groups is None else gather(labels.train_groups, numbers)
    rows = stored_sample(train.rows, numbers, dependencies, url, runner)
    metadata = RowMetadata(train.metadata.source, numbers, groups=groups)
    return RowSet(rows, metadata), gather(labels.train, numbers)


def tune(
    job: Job,
    labels: Labels,
    k: int,
    store: NeighborStore,
    queries: Array | range,
    truth: Rows,
    wordless_training_rows: Array | None,
    runner: Runner,
) -> TunedParams:
    """Choose k, the threshold, or both together, from the neighbors of these training rows.

    The job's limits for abstaining are off meanwhile, because they would favor a k that answers
    only the easy rows.
    """
    objective, wordless = job.vote.threshold, wordless_training_rows
    settings = job.vote.model_copy(update={"abstain_below": 0, "abstain_beyond": None})
    threshold = objective if isinstance(objective, float) else 0.5
    if wordless is not None and not isinstance(queries, range):
        wordless = np.flatnonzero(np.isin(queries, wordless))
    text = TextEvidence.of(job, wordless_training_rows, wordless)

    def summed(k: int, summarize: Any) -> Any:
        voter = Voter(labels, settings, k, threshold, text)
        return vote_and_sum(store, voter, partial(summarize, truth, voter.rule), runner)

    def evidence(by_k: list[Any]) -> dict[str, Any]:
        return {"queries": min(labels.usable, len(queries)), "by_k": to_json(by_k)}

    if isinstance(objective, float):
        counts = summed(k, _outcomes)
        return TunedParams(
            1 + int(np.argmin(counts.losses())), objective, evidence(counts.each_k())
        )

    by_k = None
    if job.search.k == "auto":
        steps = _SHARE_STEPS if len(queries) > MAX_QUERIES else None
        curves = summed(k, partial(_curves, steps)).curves
        points = [curve.best_point(objective) for curve in curves]
        k = 1 + max(range(k), key=lambda at: (all(curves[at].sizes), points[at].merit))
        by_k = [ScoresAtK.at_point(each, point) for each, point in enumerate(points, 1)]
    counts = summed(k, _outcomes)
    if not all(counts.curve.sizes):
        raise InputError(
            f"the threshold cannot be chosen: the rows tried from {job.train} are all of one "
            "class. Give vote.threshold a number."
        )
    point = counts.curve.best_point(objective)
    chosen = ScoresAtK.at_point(k, point)
    if by_k:
        by_k[k - 1] = chosen
    found = evidence(by_k or counts.each_k()) | {"chosen": to_json(chosen)}
    return TunedParams(k, point.threshold, found)


def _outcomes(truth: Rows, rule: DecisionRule | None, block: VotedBlock) -> Any:
    return count_outcomes(load(truth[block.rows]), block.votes, rule)


def _curves(steps: int | None, truth: Rows, rule: DecisionRule, block: VotedBlock) -> CurvesByK:
    labels, shares = load(truth[block.rows]), block.votes.positive_shares
    assert shares is not None
    known = has_label(labels)
    return CurvesByK.of(shares[known], labels[known] == rule.positive, steps)
