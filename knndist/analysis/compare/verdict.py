"""The sentences that sum up a comparison."""

import math
from collections.abc import Iterator

from knndist.analysis.compare.fitting import FittedModels
from knndist.analysis.compare.models import MARGIN
from knndist.analysis.results import ModelScore
from knndist.config.job import Job, Vote
from knndist.data.labels.targets import Labels
from knndist.errors import pluralize

TRADE_OFF_KEYS = ("threshold", "class_weight", "abstain_below", "abstain_beyond")
"""The settings of the vote that accept more errors for another gain. compare ignores them."""

_BOUNDARIES = {
    "linear": "a flat boundary",
    "squares": "a curved boundary, such as an upright ellipse",
    "quadratic": "a curved boundary that may be tilted",
    "kernel": "a smooth boundary of any shape",
}


def verdict(chosen: str | None, scores: list[ModelScore]) -> Iterator[str]:
    """Say which logistic model was chosen, and how k-NN did against it."""
    if chosen is None:
        yield "No logistic model could be fitted, so there is no choice to make."
        return
    if len(scores) == 2:
        yield f"Of the logistic models, only {chosen} could be fitted."
    else:
        yield (
            f"The evidence chooses {chosen}, the simplest model within {MARGIN} nats of the best: "
            f"{_BOUNDARIES[chosen]}."
        )
    errors = {score.name: score.test_errors for score in scores if score.test_errors is not None}
    if not errors:
        return
    knn, logistic = errors["knn"], errors[chosen]
    if abs(knn - logistic) <= 2 * math.sqrt(knn + logistic):
        outcome = "too close to call"
    else:
        outcome = f"{'k-NN' if knn < logistic else chosen} does better"
    yield f"The test errors are {knn:,} for k-NN and {logistic:,} for {chosen}: {outcome}."
    best = min(errors, key=errors.__getitem__)
    if errors[best] < min(knn, logistic):
        yield f"The fewest are those of {best}, with {errors[best]:,}."


def notes(
    job: Job, labels: Labels, fitted: FittedModels, knn: ModelScore, abstained: int
) -> Iterator[str]:
    """Say what limits the comparison, and which of the job's settings were not used."""
    rows = f", on {knn.train_scored:,} of the rows" if knn.train_scored < labels.usable else ""
    yield (
        f"k-NN's training errors are leave-one-out{rows}. Those of the logistic models are on "
        "the rows that they were fitted to, which flatters them."
    )
    if knn.test_errors is None:
        yield "To compare k-NN fairly with the logistic models, give a test set with labels."
    elif abstained:
        yield f"k-NN answers the larger class for {pluralize(abstained, 'test row')} with no vote."
    unused = [key for key in TRADE_OFF_KEYS if getattr(job.vote, key) != getattr(Vote(), key)]
    if unused:
        keys = " or ".join(f"vote.{key}" for key in unused)
        yield f"Every model answers the more probable class, without {keys}."
    if job.keys_set("search.k") and job.search.k != "auto":
        yield f"k-NN's k is chosen by leave-one-out, so k = {job.search.k} is not used."
    if labels.weights is not None:
        yield "Row weights count in k-NN's votes only."
    if "kernel" in fitted.models and fitted.pilot_rows < labels.usable:
        yield f"The kernel's bandwidth was chosen on a sample of {fitted.pilot_rows:,} rows."
