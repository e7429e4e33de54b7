"""The few rows that the report shows. They are picked while voting, so it reads no others."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from knndist.rows.blocks import Array
from knndist.rows.sampling import sample_numbers
from knndist.voting.graph import VotedBlock

MAX_EXAMPLES, MAX_NEIGHBORS, MAX_POINTS = 12, 5, 1000

MIN_NEIGHBORS, AGREEMENT = 3, 0.8
"""A label is suspect if this share of at least so many neighbors has one other label."""


class Example(NamedTuple):
    """A row and its nearest neighbors. Examples sort by `rank`, and then by row."""

    rank: tuple[float, ...]
    row: int
    label: float | None
    predicted: float
    confidence: float | None
    neighbors: list[int]
    neighbor_labels: list[float]
    distances: list[float]
    weights: list[float]


class Pair(NamedTuple):
    """A query and its nearest neighbor."""

    distance: float
    row: int
    neighbor: int


@dataclass(frozen=True)
class Examples:
    """Lists of bounded length, whose sum does not depend on how the rows were divided."""

    mistakes: list[Example] = field(default_factory=list)
    """The most confident mistakes, or in a regression the largest."""

    unsure: list[Example] = field(default_factory=list)
    """Without labels: the least confident rows, or those farthest from any training row."""

    suspects: list[Example] = field(default_factory=list)
    suspect_count: int = 0
    dissenters: list[Example] = field(default_factory=list)
    """Rows whose nearest neighbor alone has another label, one for each such neighbor."""

    points: list[list[float]] = field(default_factory=list)
    """In a regression, the target and the prediction of each sampled row."""

    near_copies: list[Pair] = field(default_factory=list)

    def __add__(self, other: Self) -> Self:
        by_nearest: dict[int, Example] = {}
        for example in sorted(self.dissenters + other.dissenters):
            by_nearest.setdefault(example.neighbors[0], example)
        return type(self)(
            sorted(self.mistakes + other.mistakes)[:MAX_EXAMPLES],
            sorted(self.unsure + other.unsure)[:MAX_EXAMPLES],
            sorted(self.suspects + other.suspects)[:MAX_EXAMPLES],
            self.suspect_count + other.suspect_count,
            list(by_nearest.values())[:MAX_EXAMPLES],
            self.points + other.points,
            sorted(self.near_copies + other.near_copies)[:MAX_EXAMPLES],
        )


@dataclass(frozen=True)
class ExampleSelector:
    """Picks the examples of each block."""

    sample: Array
    """The sorted rows whose points a regression keeps."""

    @classmethod
    def of(cls, rows: int, seed: int) -> Self:
        """Draw the sample from this many rows."""
        return cls(sample_numbers(None, rows, MAX_POINTS, seed))

    def pick(self, block: VotedBlock, truth: Array | None) -> Examples:
        """Return the block's examples. `truth` holds its rows' labels, if they are known."""
        votes, nearest = block.votes, block.neighbors.distances[:, 0]
        if truth is None:
            keys = [-nearest] if votes.confidence is None else [votes.confidence, -nearest]
            return Examples(unsure=_first(block, truth, ~votes.abstained, *keys))
        if votes.confidence is not None:
            return _of_classes(block, truth, votes.confidence)
        errors, places = np.abs(votes.predicted - truth), self.sample - block.rows.start
        places = places[(places >= 0) & (places < len(errors))]
        places = places[~np.isnan(errors[places])]
        return Examples(
            mistakes=_first(block, truth, errors > 0, -errors),
            points=np.stack([truth[places], votes.predicted[places]], axis=1).tolist(),
        )


def closest_pairs(block: VotedBlock, flags: Array) -> list[Pair]:
    """Return the flagged rows that are closest to their nearest neighbors."""
    return [
        Pair(example.distances[0], example.row, example.neighbors[0])
        for example in _first(block, None, flags, block.neighbors.distances[:, 0])
    ]


def suspicion(block: VotedBlock, truth: Array) -> Array:
    """Return the share of neighbors that agree on another label for each suspect row, else 0."""
    agreeing, counts = _count(block, block.votes.predicted, _is_wrong(block, truth))
    is_suspect = (agreeing >= AGREEMENT * counts) & (counts >= MIN_NEIGHBORS)
    return np.where(is_suspect, agreeing / np.maximum(counts, 1), 0)


def _is_wrong(block: VotedBlock, truth: Array) -> Array:
    return np.asarray(~block.votes.abstained & (truth >= 0) & (block.votes.predicted != truth))


def _of_classes(block: VotedBlock, truth: Array, confidence: Array) -> Examples:
    labels, nearest = block.votes.neighbor_labels, block.neighbors.distances[:, 0]
    mistakes = _first(block, truth, _is_wrong(block, truth), -confidence, nearest)
    if labels.shape[1] < MIN_NEIGHBORS:
        return Examples(mistakes)
    agreement = suspicion(block, truth)
    same, counts = _count(block, truth, labels[:, 0] != truth)
    alone = (same == counts - 1) & (counts >= MIN_NEIGHBORS)
    return Examples(
        mistakes,
        suspects=_first(block, truth, agreement > 0, -agreement, nearest),
        suspect_count=int(np.count_nonzero(agreement)),
        dissenters=_first(block, truth, _closest_to_each(block, alone), nearest),
    )


def _count(block: VotedBlock, label: Array, flags: Array) -> tuple[Array, Array]:
    """Count each flagged row's neighbors with its `label`, and all of them. Other rows get 0."""
    places, counts = np.flatnonzero(flags), np.zeros((2, len(flags)), np.int32)
    present = block.neighbors.indices.take(places, axis=0) >= 0
    same = present & (block.votes.neighbor_labels.take(places, axis=0) == label[places, None])
    for count, cells in zip(counts, (same, present), strict=True):
        count[places] = np.einsum("ij->i", cells, dtype=np.int32)  # `sum` is slow on short rows.
    return counts[0], counts[1]


def _closest_to_each(block: VotedBlock, flags: Array) -> Array:
    """Among flagged rows that share their nearest neighbor, keep the flag of the closest."""
    places, kept = np.flatnonzero(flags), np.zeros_like(flags)
    places = places[np.argsort(block.neighbors.distances[places, 0], kind="stable")]
    kept[places[np.unique(block.neighbors.indices[places, 0], return_index=True)[1]]] = True
    return kept


def _first(block: VotedBlock, truth: Array | None, flags: Array, *keys: Array) -> list[Example]:
    """Return the flagged rows that have the least keys, as examples."""
    rows, found, votes = block
    places = least(MAX_EXAMPLES, np.flatnonzero(flags), *keys)
    ranks = zip(*(key[places].tolist() for key in keys), strict=True)
    of_rows = (
        [None] * len(places) if column is None else column[places].tolist()
        for column in (truth, votes.predicted, votes.confidence)
    )
    counts = (found.indices[places, :MAX_NEIGHBORS] >= 0).sum(axis=1)
    of_neighbors = (
        [column[place, :count].tolist() for place, count in zip(places, counts, strict=True)]
        for column in (found.indices, votes.neighbor_labels, found.distances, votes.weights)
    )
    return sorted(map(Example, ranks, (rows.start + places).tolist(), *of_rows, *of_neighbors))


def least(count: int, places: Array, *keys: Array) -> Array:
    """Return the `count` places with the least keys, unsorted. Among equals the first wins."""
    if len(places) <= count or not keys:
        return places[:count]
    values = keys[0][places]
    cut = np.partition(values, count - 1)[count - 1]
    below = places[values < cut]
    return np.concatenate([below, least(count - len(below), places[values == cut], *keys[1:])])
