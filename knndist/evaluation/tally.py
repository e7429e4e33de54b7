"""What is counted in each block of votes. Tallies add up, so a tree reduction can sum them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from knndist.evaluation.examples import Examples, ExampleSelector, closest_pairs
from knndist.evaluation.near_copies import NearCopyRule
from knndist.evaluation.residuals import Residuals
from knndist.evaluation.scores import ClassCounts
from knndist.rows.blocks import Array, Rows, load
from knndist.voting.graph import VotedBlock
from knndist.voting.store import PredictionStore
from knndist.voting.votes import DecisionRule, Votes


@dataclass(frozen=True)
class Tally:
    """All that metrics.json and the report need to know about the voted rows."""

    outcomes: ClassCounts | Residuals | None
    """None if the rows have no labels."""

    predicted: Array
    """The number of rows given each class."""

    abstained: int
    tied_at_k: int
    at_distance_zero: int
    near_copies: int
    examples: Examples

    def __add__(self, other: Self) -> Self:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        sums: list[Any] = [None if mine is None else mine + theirs for mine, theirs in pairs]
        return type(self)(*sums)


def count_outcomes(
    truth: Array, votes: Votes, rule: DecisionRule | None
) -> ClassCounts | Residuals:
    """Compare a block's predictions with its true labels."""
    return ClassCounts.of(truth, votes, rule) if rule else Residuals.of(truth, votes.by_k)


def store_and_tally(
    store: PredictionStore,
    truth: Rows | None,
    rule: DecisionRule | None,
    selector: ExampleSelector,
    near_copy_rule: NearCopyRule,
    block: VotedBlock,
) -> Tally:
    """Write a block's predictions, and return its tally."""
    rows, neighbors, votes = block
    store.write(rows, votes)
    labels = None if truth is None else load(truth[rows])
    answers = votes.predicted[~votes.abstained]
    is_near_copy = near_copy_rule.flags(neighbors)
    return Tally(
        outcomes=None if labels is None else count_outcomes(labels, votes, rule),
        predicted=np.bincount(answers, minlength=rule.class_count) if rule else np.zeros(0, int),
        abstained=len(votes.predicted) - len(answers),
        tied_at_k=int((neighbors.distances[:, -1] == neighbors.next_distance).sum()),
        at_distance_zero=int((neighbors.distances[:, 0] == 0).sum()),
        near_copies=int(is_near_copy.sum()),
        examples=replace(
            selector.pick(block, labels), near_copies=closest_pairs(block, is_near_copy)
        ),
    )
