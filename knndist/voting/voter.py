"""The voter: what it takes to turn any block of neighbors into predictions."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from knndist.config.job import Job, Vote
from knndist.data.labels.targets import Labels
from knndist.metrics.registry import REGISTRY
from knndist.rows.blocks import Array, gather
from knndist.voting.votes import DecisionRule, Votes, classify, regress, weigh


@dataclass(frozen=True)
class TextEvidence:
    """Tells which neighbors of a text say nothing about it, and were found by tie order alone."""

    wordless_training_rows: Array
    wordless_queries: Array
    """Both hold the sorted numbers of the rows that have no word of the vocabulary."""

    unrelated_from: float
    """The distance that shows two texts to share no word, or infinity if none does."""

    @classmethod
    def of(
        cls, job: Job, wordless_training_rows: Array | None, wordless_queries: Array | None
    ) -> Self | None:
        """Return None if the data is not text, for which both arrays are None."""
        if wordless_training_rows is None or wordless_queries is None:
            return None
        is_exact = job.projection is None
        unrelated_from = REGISTRY[job.search.metric or ""].disjoint_distance if is_exact else np.inf
        return cls(wordless_training_rows, wordless_queries, unrelated_from)

    def may_vote(self, distances: Array, indices: Array, first_row: int) -> Array:
        """Flag each neighbor that has a vote, for the queries from `first_row` on."""
        flags: Array = distances < self.unrelated_from
        flags &= ~np.isin(indices, self.wordless_training_rows)
        start, stop = np.searchsorted(self.wordless_queries, [first_row, first_row + len(flags)])
        flags[self.wordless_queries[start:stop] - first_row] = False
        return flags


class Voter:
    """Votes on blocks of neighbors, in memory or inside a Dask task.

    It keeps of `labels` only the columns and no class names, so it is cheap to send to a worker.
    """

    def __init__(
        self,
        labels: Labels,
        settings: Vote,
        k: int,
        threshold: float = 0.5,
        text: TextEvidence | None = None,
    ) -> None:
        assert labels.train is not None
        self.labels, self.row_weights = labels.train, labels.weights
        self.settings, self.k, self.text = settings, k, text
        self.rule = DecisionRule.of(labels.classes, threshold)
        self.class_weights = None
        if labels.classes and settings.class_weight:
            self.class_weights = np.array(labels.classes.weights(settings.class_weight))

    def __dask_tokenize__(self) -> object:
        from dask.tokenize import normalize_token

        return normalize_token(vars(self))

    def vote(self, distances: Array, indices: Array, first_row: int = 0) -> Votes:
        """Vote on rows × k neighbors, nearest first, of the queries from `first_row` on.

        A shorter list ends in the index −1, which gets the label 0 and no weight.
        """
        base: Array | float = 1.0
        if (indices[:, -1] < 0).any():
            present = indices >= 0
            base, indices = present * 1.0, np.maximum(indices, 0)
            labels = np.where(present, gather(self.labels, indices), 0)
        else:
            labels = gather(self.labels, indices)
        if self.row_weights is not None:
            base = base * gather(self.row_weights, indices)
        if self.class_weights is not None:
            base = base * self.class_weights[labels]
        if self.text:
            base = base * self.text.may_vote(distances, indices, first_row)
        weights = weigh(distances, self.settings, base)
        if self.rule is None:
            return Votes(labels, weights, regress(labels, weights, distances, self.settings))
        return classify(labels, weights, distances, self.rule, self.settings)
