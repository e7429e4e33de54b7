"""Searches among training rows under an embedding that was learned from their labels.

A query is compared with all other rows, under the embedding that was learned without its fold.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from knndist.kernels.selection import salts
from knndist.methods.features.encoded import Encoded, Step
from knndist.methods.neighbours.nearest import CANDIDATE
from knndist.methods.neighbours.search import Question, Roster, search
from knndist.rows import Array, load

FOLDS = 5


def folds_of(roster: Roster, seed: int) -> Array:
    """Return each row's fold, from a seeded hash of its group or, if it has none, of its number."""
    keys = roster.listed()
    if roster.groups is not None:
        groups = load(roster.groups)
        keys = np.where(groups < 0, keys, ~groups)
    return np.asarray(salts(seed, keys) % np.uint64(FOLDS), np.intp)


def sampled(roster: Roster, share: float, seed: int) -> Array:
    """Flag about that share of the rows. The choice does not depend on how they are chunked."""
    flags: Array = salts(seed, roster.listed()) <= share * 2.0**64
    return flags


@dataclass(frozen=True, kw_only=True)
class Folded(Encoded):
    """Embedded rows that also hold the embedding that was learned without each fold."""

    without_fold: tuple[Step, ...]
    """For each fold, the step that replaces `function` for that fold's queries."""

    seed: int

    @classmethod
    def from_folds(cls, whole: Encoded, without_fold: Sequence[Encoded], seed: int) -> Self:
        return cls(
            **vars(whole), without_fold=tuple(rows.function for rows in without_fold), seed=seed
        )

    def for_fold(self, fold: int) -> Self:
        return replace(self, function=self.without_fold[fold])


def search_by_fold(
    test: Folded,
    test_roster: Roster,
    train: Folded,
    train_roster: Roster,
    bound: Array | None,
    *,
    question: Question,
    **settings: Any,
) -> Array:
    """Call `search` once for each fold's queries, under that fold's embedding."""
    folds = folds_of(test_roster, test.seed)
    groups = None if test_roster.groups is None else load(test_roster.groups)
    found = np.empty((len(folds), question.k), CANDIDATE)
    for fold in np.unique(folds).tolist():
        own = folds == fold
        numbers, own_groups = test_roster.listed()[own], None if groups is None else groups[own]
        found[own] = search(
            test.for_fold(fold).read()[own],
            Roster(test_roster.source, numbers, groups=own_groups),
            train.for_fold(fold),
            train_roster,
            None if bound is None else bound[own],
            question=question,
            **settings,
        )
    return found
