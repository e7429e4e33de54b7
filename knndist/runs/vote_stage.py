"""Stored neighbors to predictions and counts, a task for each chunk of test rows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import add
from typing import Any, Self

import numpy as np

from knndist.cluster.runner import Runner
from knndist.config.job import Vote
from knndist.data.labels.targets import Labels, has_label
from knndist.evaluation.curves import CurvesByK
from knndist.evaluation.residuals import Residuals
from knndist.evaluation.scores import ClassCounts
from knndist.rows.blocks import Array, Rows, gather, load, spans
from knndist.runs.examples import Ballots, Examples, ExampleSelector
from knndist.runs.inputs import Inputs
from knndist.search.store import Neighbors, NeighborStore
from knndist.voting import votes
from knndist.voting.store import PredictionStore
from knndist.voting.votes import ABSTAINED, DecisionRule

_CELLS = 1 << 18
"""Rows × k, or rows × classes, voted on at once."""

_OVERLAP_METRICS = ("cosine", "jaccard")
"""Under these, two texts without a word in common are at distance 1, the greatest there is."""


@dataclass(frozen=True)
class TextEvidence:
    """Tells which neighbors of a text say nothing about it, and were found by tie order alone."""

    wordless_queries: Array
    wordless_training_rows: Array
    """The sorted numbers of the rows that have no word of the vocabulary."""

    unrelated_from: float
    """The distance that shows two texts to share no word, or infinity if none does."""

    @classmethod
    def of(cls, inputs: Inputs, training_rows: Array | range | None = None) -> Self | None:
        """Return None for other data than text. The queries are `training_rows`, if given."""
        wordless, job = inputs.features.wordless, inputs.job
        if not wordless:
            return None
        queries = wordless.get("test", wordless["train"])
        if isinstance(training_rows, range):
            queries = wordless["train"]
        elif training_rows is not None:
            queries = np.flatnonzero(np.isin(training_rows, wordless["train"]))
        shows_overlap = job.search.metric in _OVERLAP_METRICS and job.projection is None
        return cls(queries, wordless["train"], 1.0 if shows_overlap else np.inf)

    def may_vote(self, rows: slice, found: Neighbors) -> Array:
        """Flag, for these queries, each neighbor that has a vote."""
        flags: Array = found.distances < self.unrelated_from
        flags &= ~np.isin(found.indices, self.wordless_training_rows)
        first, last = np.searchsorted(self.wordless_queries, [rows.start, rows.stop])
        flags[self.wordless_queries[first:last] - rows.start] = False
        return flags


@dataclass(frozen=True)
class Tally:
    scores: Any
    """ClassCounts or Residuals; None if the rows have no labels."""

    counts: Array
    """Rows that abstained, that tie for the k-th place, and that have a row at distance 0."""

    predicted: Array
    """Rows given each class."""

    exhibits: Examples = field(default_factory=Examples)
    curves: CurvesByK | None = None

    def __add__(self, other: Self) -> Self:
        scores = self.scores and self.scores + other.scores
        counts, predicted = self.counts + other.counts, self.predicted + other.predicted
        curves = self.curves + other.curves if self.curves and other.curves else None
        return type(self)(scores, counts, predicted, self.exhibits + other.exhibits, curves)


@dataclass(frozen=True)
class VoteStage:
    neighbors: NeighborStore
    k: int
    labels: Labels
    truth: Rows | None
    vote: Vote
    rule: DecisionRule | None
    """None in a regression."""

    curator: ExampleSelector | None = None
    text: TextEvidence | None = None
    trace_curves: Callable[[Array, Array], CurvesByK] | None = None
    """Given when the tally is to hold a curve for each k."""

    @property
    def block_rows(self) -> int:
        """Not the workers but the job decides it, so that float sums keep one order."""
        return _rows_within(self.k + (self.rule.classes if self.rule else 0))

    def run(
        self, runner: Runner, store: PredictionStore | None = None, names: Array | None = None
    ) -> Tally:
        """`names` holds what to store for each class, and last for a row that abstains."""
        rows = self.neighbors.indices.shape[0]
        chunks = list(spans(rows, _rows_within(self.k)))
        tallies = runner.map("vote", partial(self._chunk, store, names), chunks)
        return reduce(add, tallies)

    def _chunk(self, store: PredictionStore | None, names: Array | None, rows: slice) -> Tally:
        found = self.neighbors.read(rows, self.k)
        assert self.labels.train is not None
        said = gather(self.labels.train, found.indices)
        own = 1.0 if self.labels.weights is None else gather(self.labels.weights, found.indices)
        if self.labels.classes and self.vote.class_weight:
            own *= np.array(self.labels.classes.weights(self.vote.class_weight))[said]
        if self.text:
            own = own * self.text.may_vote(rows, found)
        weights = votes.weigh(found.distances, self.vote, own)
        truth = None if self.truth is None else load(self.truth[rows])

        def block(span: slice) -> Tally:
            part = Neighbors(*(column[span] for column in found))
            known = None if truth is None else truth[span]
            tally, answers = self._block(part, said[span], weights[span], known)
            if self.curator:
                ballots = Ballots(
                    rows.start + span.start, known, answers["predicted"], answers.get("confidence"),
                    part.indices, said[span], part.distances,
                )  # fmt: skip
                tally = replace(tally, exhibits=self.curator.pick(ballots))
            if store:
                if names is not None:
                    answers["predicted"] = names[answers["predicted"]]
                store.write(slice(rows.start + span.start, rows.start + span.stop), **answers)
            return tally

        return reduce(add, map(block, spans(len(said), self.block_rows)))

    def _block(
        self, found: Neighbors, said: Array, weights: Array, truth: Array | None
    ) -> tuple[Tally, dict[str, Array]]:
        scores: ClassCounts | Residuals | None
        curves = None
        if self.rule:
            verdicts = votes.classify(said, weights, found.distances, self.rule, self.vote)
            scores = None if truth is None else ClassCounts.of(truth, said, verdicts, self.rule)
            if self.trace_curves and truth is not None and verdicts.positive_shares is not None:
                known = has_label(truth)
                positive = truth[known] == self.rule.positive
                curves = self.trace_curves(verdicts.positive_shares[known], positive)
            answers = verdicts._asdict() | {"predicted": verdicts.predicted}
            abstained = verdicts.predicted == ABSTAINED
            predicted = np.bincount(verdicts.predicted[~abstained], minlength=self.rule.classes)
        else:
            by_k = votes.regress(said, weights, found.distances, self.vote)
            scores = None if truth is None else Residuals.of(truth, by_k)
            answers, abstained = {"predicted": by_k[:, -1]}, np.isnan(by_k[:, -1])
            predicted = np.zeros(0, int)
        tied, seen = found.distances[:, -1] == found.next_distance, found.distances[:, 0] == 0
        counts = np.sum([abstained, tied, seen], axis=1)
        return Tally(scores, counts, predicted, curves=curves), answers


def _rows_within(cells_per_row: int) -> int:
    """A power of two, so that blocks divide chunks."""
    return 1 << max(0, (_CELLS // cells_per_row).bit_length() - 1)


def decision_rule(labels: Labels, threshold: float) -> DecisionRule | None:
    classes = labels.classes
    if classes is None:
        return None
    return DecisionRule(len(classes.names), classes.positive, classes.negative, threshold)
