"""The few rows that the report shows, picked while voting, so that it never reads all rows."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from knndist.data.datasets import Dataset
from knndist.data.matching import as_text
from knndist.rows.blocks import Array, gather
from knndist.runs.inputs import Inputs
from knndist.storage import files
from knndist.storage.run_folder import RunFolder
from knndist.voting.votes import ABSTAINED

MOST_CASES, MOST_NEIGHBORS, MOST_POINTS = 12, 5, 1000

FEWEST_WITNESSES, AGREEMENT = 3, 0.8
"""A label is doubted if this share of at least so many neighbors has one other label."""

EXHIBITS = "exhibits.json"
"""In the run's work folder."""

_LISTS = ("mistakes", "unsure", "suspects", "dissenters")


class Ballots(NamedTuple):
    """Rows that have been voted on. `said` holds their neighbors' labels."""

    first_row: int
    truth: Array | None
    predicted: Array
    confidence: Array | None
    neighbors: Array
    said: Array
    distances: Array


class Case(NamedTuple):
    rank: tuple[float, ...]
    """The least is shown first. The row breaks ties, so the order is total."""

    row: int
    label: float | None
    predicted: float
    confidence: float | None
    neighbors: list[int]
    said: list[float]
    distances: list[float]


@dataclass(frozen=True)
class Examples:
    """Of bounded size, and the same however the rows were divided."""

    mistakes: list[Case] = field(default_factory=list)
    """The most confident, or in a regression the largest."""

    unsure: list[Case] = field(default_factory=list)
    """Where no labels tell the mistakes: the least confident, or those farthest from any row."""

    suspects: list[Case] = field(default_factory=list)
    suspected: int = 0
    dissenters: list[Case] = field(default_factory=list)
    """Their nearest neighbor alone has another label. Each such neighbor comes once."""

    points: list[list[float]] = field(default_factory=list)
    """Of a regression: the target and the prediction of the sampled rows."""

    def __add__(self, other: Self) -> Self:
        return type(self)(
            sorted(self.mistakes + other.mistakes)[:MOST_CASES],
            sorted(self.unsure + other.unsure)[:MOST_CASES],
            sorted(self.suspects + other.suspects)[:MOST_CASES],
            self.suspected + other.suspected,
            _one_for_each_nearest(sorted(self.dissenters + other.dissenters))[:MOST_CASES],
            self.points + other.points,
        )


@dataclass(frozen=True)
class ExampleSelector:
    sample: Array
    """The rows, in order, whose points a regression keeps."""

    @classmethod
    def of(cls, rows: int, seed: int) -> Self:
        drawn = np.random.default_rng(seed).choice(rows, min(rows, MOST_POINTS), replace=False)
        return cls(np.sort(drawn))

    def pick(self, ballots: Ballots) -> Examples:
        return self._of_regression(ballots) if ballots.confidence is None else _of_classes(ballots)

    def _of_regression(self, ballots: Ballots) -> Examples:
        truth, predicted = ballots.truth, ballots.predicted
        if truth is None:
            return Examples(unsure=_cases(ballots, ~np.isnan(predicted), -ballots.distances[:, 0]))
        errors, places = np.abs(predicted - truth), self.sample - ballots.first_row
        places = places[(places >= 0) & (places < len(errors))]
        places = places[~np.isnan(errors[places])]
        return Examples(
            mistakes=_cases(ballots, errors > 0, -errors),
            points=np.stack([truth[places], predicted[places]], axis=1).tolist(),
        )


def _of_classes(ballots: Ballots) -> Examples:
    _, truth, predicted, confidence, _, said, distances = ballots
    assert confidence is not None
    answered, nearest, k = predicted != ABSTAINED, distances[:, 0], said.shape[1]
    if truth is None:
        return Examples(unsure=_cases(ballots, answered, confidence, -nearest))
    wrong = answered & (truth >= 0) & (predicted != truth)
    mistakes = _cases(ballots, wrong, -confidence, nearest)
    if k < FEWEST_WITNESSES:
        return Examples(mistakes)
    agreeing = _count(said, predicted, wrong)
    doubted = agreeing >= AGREEMENT * k
    alone = _count(said, truth, said[:, 0] != truth) == k - 1
    return Examples(
        mistakes,
        suspects=_cases(ballots, doubted, -agreeing / k, nearest),
        suspected=int(doubted.sum()),
        dissenters=_cases(ballots, _closest_to_each(ballots, alone), nearest),
    )


def _count(said: Array, label: Array, asked: Array) -> Array:
    """How many neighbors have their row's `label`; 0 for the rows that are not asked about."""
    places, counts = np.flatnonzero(asked), np.zeros(len(said), np.int32)
    same = said.take(places, axis=0) == label[places, None]
    counts[places] = np.einsum("ij->i", same, dtype=np.int32)  # sum is slow along short rows
    return counts


def _closest_to_each(ballots: Ballots, flags: Array) -> Array:
    """Of the flagged rows that share their nearest neighbor, only the closest to it."""
    places, kept = np.flatnonzero(flags), np.zeros_like(flags)
    places = places[np.argsort(ballots.distances[places, 0], kind="stable")]
    kept[places[np.unique(ballots.neighbors[places, 0], return_index=True)[1]]] = True
    return kept


def _one_for_each_nearest(cases: Iterable[Case]) -> list[Case]:
    first: dict[int, Case] = {}
    for case in cases:
        first.setdefault(case.neighbors[0], case)
    return list(first.values())


def _cases(ballots: Ballots, flags: Array, *keys: Array) -> list[Case]:
    places = _least(MOST_CASES, np.flatnonzero(flags), *keys)
    ranks = zip(*(key[places].tolist() for key in keys), strict=True)
    facts = (
        [None] * len(places) if column is None else column[places].tolist()
        for column in (ballots.truth, ballots.predicted, ballots.confidence)
    )
    around = (
        column[places, :MOST_NEIGHBORS].tolist()
        for column in (ballots.neighbors, ballots.said, ballots.distances)
    )
    return sorted(map(Case, ranks, (ballots.first_row + places).tolist(), *facts, *around))


def _least(count: int, places: Array, *keys: Array) -> Array:
    """The places with the least keys, and among equals the first, found without a sort."""
    if len(places) <= count or not keys:
        return places[:count]
    values = keys[0][places]
    cut = np.partition(values, count - 1)[count - 1]
    below = places[values < cut]
    return np.concatenate([below, _least(count - len(below), places[values == cut], *keys[1:])])


def store_examples(exhibits: Examples, inputs: Inputs, folder: RunFolder) -> None:
    """With their ids and their classes' names, since the inputs may be gone by the report."""
    lists: dict[str, list[Case]] = {name: getattr(exhibits, name) for name in _LISTS}
    cases, classes = [case for cases in lists.values() for case in cases], inputs.labels.classes
    test_ids = _ids(inputs.queries, [case.row for case in cases])
    train_ids = _ids(inputs.train, [row for case in cases for row in case.neighbors])

    def named(label: float | None) -> str | float | None:
        return classes.names[int(label)] if classes and label is not None else label

    def described(case: Case) -> dict[str, Any]:
        return {
            "row": case.row,
            "rank": case.rank,
            "confidence": case.confidence,
            "id": test_ids.get(case.row),
            "label": named(case.label),
            "predicted": named(case.predicted),
            "neighbours": [
                {"row": row, "id": train_ids.get(row), "label": named(said), "distance": distance}
                for row, said, distance in zip(*case[-3:], strict=True)
            ],
        }

    stored: dict[str, Any] = {name: list(map(described, cases)) for name, cases in lists.items()}
    stored |= {"suspected": exhibits.suspected, "points": exhibits.points}
    stored |= {"fewest_witnesses": FEWEST_WITNESSES, "agreement": AGREEMENT}
    files.write(f"{folder.work}/{EXHIBITS}", json.dumps(stored).encode())


def _ids(dataset: Dataset, rows: list[int]) -> dict[int, str]:
    if not rows or "id" not in dataset.columns:
        return {}
    ids = gather(dataset.columns["id"], np.array(rows)).tolist()
    return dict(zip(rows, map(as_text, ids), strict=True))
