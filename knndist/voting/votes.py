"""From a block of neighbors to predictions, for the job's k and for every smaller one."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from knndist.config.job import Vote
from knndist.kernels.running_argmax import running_argmax
from knndist.rows.blocks import Array

ABSTAINED = -1


@dataclass(frozen=True)
class DecisionRule:
    """The classes that are voted on. With a positive one, a threshold decides."""

    classes: int
    positive: int | None = None
    negative: int | None = None
    threshold: float = 0.5


class Predictions(NamedTuple):
    by_k: Array
    """Rows × k: the prediction from the first 1, 2, … neighbors."""

    probabilities: Array
    confidence: Array
    """The probability of the predicted class."""

    positive_shares: Array | None = None
    """Rows × k: the positive class's share of the first 1, 2, … votes, if there is such a class."""

    @property
    def predicted(self) -> Array:
        return self.by_k[:, -1]


def weigh(distances: Array, vote: Vote, own: Array | float = 1.0) -> Array:
    """Each neighbor's `own` weight, times that of its distance.

    That is relative to the nearest neighbor that counts, so no scale overflows or vanishes.
    """
    if vote.weights == "uniform":
        return np.full(distances.shape, own, float)
    nearest = np.where(own > 0, distances, np.inf).min(axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        if vote.weights == "distance":
            weights = nearest / distances
        elif vote.weights == "gaussian":
            width, middle = vote.bandwidth or nearest, distances / 2 + nearest / 2
            weights = np.exp((nearest - distances) / width * (middle / width))
        else:
            weights = np.exp((nearest - distances) / (vote.temperature or np.abs(nearest)))
    weighed: Array = np.where(distances > nearest, weights, 1.0) * own
    return weighed


def is_positive(votes: Array, total: Array, threshold: float) -> Array:
    """Divide once: adding 1/k three times for k = 10 would exceed a threshold of 0.3."""
    return votes / total > threshold


def class_votes(classes: Array, weights: Array, class_count: int) -> Array:
    cells = classes + class_count * np.arange(len(classes))[:, None]
    votes = np.bincount(cells.ravel(), weights.ravel(), len(classes) * class_count)
    return votes.reshape(-1, class_count)


def classify(
    classes: Array, weights: Array, distances: Array, rule: DecisionRule, vote: Vote
) -> Predictions:
    """A row whose neighbors all weigh nothing abstains."""
    totals, shares = np.cumsum(weights, axis=1), None
    with np.errstate(invalid="ignore"):
        if rule.positive is None:
            by_k, support = running_argmax(classes, weights, rule.classes)
        else:
            votes_for, votes_against = (
                np.cumsum(weights * (classes == side), axis=1)
                for side in (rule.positive, rule.negative)
            )
            positive = is_positive(votes_for, totals, rule.threshold)
            shares = votes_for / totals
            by_k = np.where(positive, rule.positive, rule.negative or 0)
            support = np.where(positive, votes_for, votes_against)
        confidence = support / totals
        probabilities = class_votes(classes, weights, rule.classes) / totals[:, -1:]
    answers = (confidence >= vote.abstain_below) & _within_reach(distances, vote)
    return Predictions(np.where(answers, by_k, ABSTAINED), probabilities, confidence[:, -1], shares)


def regress(targets: Array, weights: Array, distances: Array, vote: Vote) -> Array:
    """Rows × k: the weighted mean of the first 1, 2, … neighbors, or NaN to abstain."""
    with np.errstate(invalid="ignore"):
        means = np.cumsum(weights * targets, axis=1) / np.cumsum(weights, axis=1)
    return np.where(_within_reach(distances, vote), means, np.nan)


def _within_reach(distances: Array, vote: Vote) -> Array:
    return distances[:, :1] <= (np.inf if vote.abstain_beyond is None else vote.abstain_beyond)


def ranks(truth: Array, classes: Array, probabilities: Array) -> Array:
    """How many classes beat the true one, by the vote's own rule. With no vote it has no rank."""
    support = np.take_along_axis(probabilities, truth[:, None], axis=1)
    first = np.full(probabilities.shape, classes.shape[1])
    np.minimum.at(first, (np.arange(len(classes))[:, None], classes), np.arange(classes.shape[1]))
    nearer = first < np.take_along_axis(first, truth[:, None], axis=1)
    ahead = ((probabilities > support) | ((probabilities == support) & nearer)).sum(axis=1)
    return np.where(support[:, 0] > 0, ahead, np.inf)
