"""Stored neighbours to predictions and counts, a task for each chunk of test rows."""

from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import add
from typing import Any, Self

import numpy as np

from knndist.cluster.runner import Runner
from knndist.job import Vote
from knndist.methods.voting import votes
from knndist.methods.voting.residuals import Residuals
from knndist.methods.voting.scores import ClassCounts
from knndist.methods.voting.votes import ABSTAINED, Contest
from knndist.pipeline.inputs.labels import Labels
from knndist.pipeline.reporting.exhibits import Ballots, Curator, Exhibits
from knndist.rows import Array, Rows, gather, load, spans
from knndist.storage.neighbours import Neighbours, NeighbourStore
from knndist.storage.predictions import PredictionStore

_CELLS = 1 << 18
"""Rows × k, or rows × classes, voted on at once."""


@dataclass(frozen=True)
class Tally:
    scores: Any
    """ClassCounts or Residuals; None if the rows have no labels."""

    counts: Array
    """Rows that abstained, that tie for the k-th place, and that have a row at distance 0."""

    predicted: Array
    """Rows given each class."""

    exhibits: Exhibits = field(default_factory=Exhibits)

    def __add__(self, other: Self) -> Self:
        scores = self.scores and self.scores + other.scores
        counts, predicted = self.counts + other.counts, self.predicted + other.predicted
        return type(self)(scores, counts, predicted, self.exhibits + other.exhibits)


@dataclass(frozen=True)
class Poll:
    neighbours: NeighbourStore
    k: int
    labels: Labels
    truth: Rows | None
    vote: Vote
    contest: Contest | None
    """None in a regression."""

    curator: Curator | None = None

    @property
    def block_rows(self) -> int:
        """Not the workers but the job decides it, so that float sums keep one order."""
        return _rows_within(self.k + (self.contest.classes if self.contest else 0))

    def run(
        self, runner: Runner, store: PredictionStore | None = None, names: Array | None = None
    ) -> Tally:
        """`names` holds what to store for each class, and last for a row that abstains."""
        rows = self.neighbours.indices.shape[0]
        chunks = list(spans(rows, _rows_within(self.k)))
        tallies = runner.map("vote", partial(self._chunk, store, names), chunks)
        return reduce(add, tallies)

    def _chunk(self, store: PredictionStore | None, names: Array | None, rows: slice) -> Tally:
        found = self.neighbours.read(rows, self.k)
        assert self.labels.train is not None
        said = gather(self.labels.train, found.indices)
        own = 1.0 if self.labels.weights is None else gather(self.labels.weights, found.indices)
        if self.labels.classes and self.vote.class_weight:
            own *= np.array(self.labels.classes.weights(self.vote.class_weight))[said]
        weights = votes.weigh(found.distances, self.vote, own)
        truth = None if self.truth is None else load(self.truth[rows])

        def block(span: slice) -> Tally:
            part = Neighbours(*(column[span] for column in found))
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
        self, found: Neighbours, said: Array, weights: Array, truth: Array | None
    ) -> tuple[Tally, dict[str, Array]]:
        scores: ClassCounts | Residuals | None
        if self.contest:
            verdicts = votes.classify(said, weights, found.distances, self.contest, self.vote)
            scores = None if truth is None else ClassCounts.of(truth, said, verdicts, self.contest)
            answers = verdicts._asdict() | {"predicted": verdicts.predicted}
            abstained = verdicts.predicted == ABSTAINED
            predicted = np.bincount(verdicts.predicted[~abstained], minlength=self.contest.classes)
        else:
            by_k = votes.regress(said, weights, found.distances, self.vote)
            scores = None if truth is None else Residuals.of(truth, by_k)
            answers, abstained = {"predicted": by_k[:, -1]}, np.isnan(by_k[:, -1])
            predicted = np.zeros(0, int)
        tied, seen = found.distances[:, -1] == found.next_distance, found.distances[:, 0] == 0
        return Tally(scores, np.sum([abstained, tied, seen], axis=1), predicted), answers


def _rows_within(cells_per_row: int) -> int:
    """A power of two, so that blocks divide chunks."""
    return 1 << max(0, (_CELLS // cells_per_row).bit_length() - 1)


def contest_of(labels: Labels, threshold: float) -> Contest | None:
    classes = labels.classes
    if classes is None:
        return None
    return Contest(len(classes.names), classes.positive, classes.negative, threshold)
