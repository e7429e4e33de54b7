"""The vote on a block of neighbors, for the job's k and for every smaller one."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from knndist.config.job import Vote
from knndist.data.labels.classes import Classes
from knndist.kernels.running_argmax import running_argmax
from knndist.rows.blocks import Array

ABSTAINED = -1
"""The predicted class of a row that gets no prediction. A regression uses NaN."""


@dataclass(frozen=True)
class DecisionRule:
    """How votes become a class: by a threshold if one class is positive, or else by plurality."""

    class_count: int
    positive: int | None = None
    negative: int | None = None
    threshold: float = 0.5

    @classmethod
    def of(cls, classes: Classes | None, threshold: float = 0.5) -> Self | None:
        """Return the rule for these classes, or None for a regression, which has none."""
        if classes is None:
            return None
        return cls(len(classes.names), classes.positive, classes.negative, threshold)


class Votes(NamedTuple):
    """The outcome of the vote on a block of rows. Arrays are rows × k unless stated."""

    neighbor_labels: Array
    weights: Array
    by_k: Array
    """The prediction from the first 1, 2, … neighbors."""

    confidence: Array | None = None
    """For each row, the predicted class's share of the vote. None in a regression."""

    positive_shares: Array | None = None
    """The positive class's share of the first 1, 2, … votes, if there is such a class."""

    @property
    def predicted(self) -> Array:
        """The prediction from all k neighbors."""
        return self.by_k[:, -1]

    @property
    def abstained(self) -> Array:
        """A flag for each row that has no prediction."""
        is_regression = self.confidence is None
        return np.isnan(self.predicted) if is_regression else self.predicted == ABSTAINED

    @property
    def score(self) -> Array | None:
        """The positive class's share of all k votes."""
        return None if self.positive_shares is None else self.positive_shares[:, -1]


def weigh(distances: Array, vote: Vote, base_weights: Array | float = 1.0) -> Array:
    """Return each neighbor's base weight times the weight of its distance.

    The latter is relative to the nearest neighbor that has a base weight, so that no scale of
    distances makes the weights overflow or all vanish.
    """
    if vote.weights == "uniform":
        return np.full(distances.shape, base_weights, float)
    nearest = np.where(base_weights > 0, distances, np.inf).min(axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        if vote.weights == "distance":
            weights = nearest / distances
        elif vote.weights == "gaussian":
            width, middle = vote.bandwidth or nearest, distances / 2 + nearest / 2
            weights = np.exp((nearest - distances) / width * (middle / width))
        else:
            weights = np.exp((nearest - distances) / (vote.temperature or np.abs(nearest)))
    return np.asarray(np.where(distances > nearest, weights, 1.0) * base_weights)


def classify(
    classes: Array, weights: Array, distances: Array, rule: DecisionRule, vote: Vote
) -> Votes:
    """Vote on the neighbors' classes. A row whose neighbors all weigh nothing abstains."""
    totals, shares = np.cumsum(weights, axis=1), None
    with np.errstate(invalid="ignore"):
        if rule.positive is None:
            by_k, support = running_argmax(classes, weights, rule.class_count)
        else:
            votes_for, votes_against = (
                np.cumsum(weights * (classes == side), axis=1)
                for side in (rule.positive, rule.negative)
            )
            # Sum first and divide once: 0.1 + 0.1 + 0.1 would exceed a threshold of 0.3.
            shares = votes_for / totals
            positive = shares > rule.threshold
            by_k = np.where(positive, rule.positive, rule.negative or 0)
            support = np.where(positive, votes_for, votes_against)
        confidence = support / totals
    answered = (confidence >= vote.abstain_below) & _is_near_enough(distances, vote)
    return Votes(classes, weights, np.where(answered, by_k, ABSTAINED), confidence[:, -1], shares)


def regress(targets: Array, weights: Array, distances: Array, vote: Vote) -> Array:
    """Return rows × k: the weighted mean of the first 1, 2, … targets, or NaN to abstain."""
    with np.errstate(invalid="ignore"):
        means = np.cumsum(weights * targets, axis=1) / np.cumsum(weights, axis=1)
    return np.where(_is_near_enough(distances, vote), means, np.nan)


def _is_near_enough(distances: Array, vote: Vote) -> Array:
    return distances[:, :1] <= (np.inf if vote.abstain_beyond is None else vote.abstain_beyond)


def class_votes(classes: Array, weights: Array, class_count: int) -> Array:
    """Return rows × classes: the total weight of each class among a row's neighbors."""
    cells = classes + class_count * np.arange(len(classes))[:, None]
    votes = np.bincount(cells.ravel(), weights.ravel(), len(classes) * class_count)
    return votes.reshape(-1, class_count)


def probabilities(classes: Array, weights: Array, class_count: int) -> Array:
    """Return rows × classes: each class's share of the vote, or NaN where nobody voted."""
    totals = np.cumsum(weights, axis=1)[:, -1:]  # This rounds as the confidence does.
    with np.errstate(invalid="ignore"):
        return np.asarray(class_votes(classes, weights, class_count) / totals)


def neighbor_shares(classes: Array, weights: Array) -> Array:
    """Return rows × k: each class's share of the vote, at the place of its nearest neighbor.

    The other places hold 0. Unlike `probabilities`, this does not grow with the classes.
    """
    rows, k = classes.shape
    cells = classes + (classes.max(initial=0) + 1) * np.arange(rows)[:, None]
    _, first, inverse = np.unique(cells.ravel(), return_index=True, return_inverse=True)
    return probabilities(first[inverse].reshape(rows, k) % k, weights, k)


def ranks(truth: Array, classes: Array, weights: Array) -> Array:
    """Count the classes that beat the true one in the vote. It is infinity if that has no vote."""
    shares, is_true = neighbor_shares(classes, weights), classes == truth[:, None]
    support = (shares * is_true).sum(axis=1, keepdims=True)
    nearer = np.arange(classes.shape[1]) < is_true.argmax(axis=1)[:, None]
    ahead = ((shares > support) | ((shares == support) & nearer)).sum(axis=1)
    return np.where(support[:, 0] > 0, ahead, np.inf)
