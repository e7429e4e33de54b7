from collections import namedtuple
from functools import reduce
from operator import add

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from knndist.evaluation.examples import MAX_EXAMPLES, ExampleSelector
from knndist.rows.blocks import spans
from knndist.search.store import Neighbors
from knndist.voting.graph import VotedBlock
from knndist.voting.votes import Votes

Ballots = namedtuple("Ballots", "truth predicted confidence neighbors labels distances")

cuts = given(st.integers(0, 99), st.sampled_from([1, 2, 3, 5, 10]), st.integers(5, 300))


def ballots(seed, k, rows=300):
    """Full of ties, with rows that abstain and rows that have no label."""
    random = np.random.default_rng(seed)
    usual = random.integers(0, 3, rows)
    truth, predicted = (
        np.where(random.random(rows) < 0.3, random.integers(-1, 3, rows), usual) for _ in range(2)
    )
    labels = np.where(
        random.random((rows, k)) < 0.3, random.integers(0, 3, (rows, k)), usual[:, None]
    )
    distances = np.sort(random.integers(0, 9, (rows, k)), axis=1) / 2
    confidence = random.integers(1, 4, rows) / 3
    return Ballots(
        truth, predicted, confidence, random.integers(0, 30, (rows, k)), labels, distances
    )


def picked(whole, step, selector=None):
    selector = selector or ExampleSelector.of(300, 0)

    def pick(span):
        part = Ballots(*(None if column is None else column[span] for column in whole))
        votes = Votes(part.labels, part.distances + 1, part.predicted[:, None], part.confidence)
        neighbors = Neighbors(part.distances, part.neighbors, None)
        return selector.pick(VotedBlock(span, neighbors, votes), part.truth)

    return reduce(add, map(pick, spans(300, step)))


def first(rows, key):
    return sorted(rows, key=key)[:MAX_EXAMPLES]


def rows_of(cases):
    return [case.row for case in cases]


@cuts
def test_mistakes_and_doubts_are_those_of_a_plain_sort(seed, k, step):
    truth, predicted, confidence, neighbors, labels, distances = whole = ballots(seed, k)
    found, labels = picked(whole, step), labels.tolist()
    wrong = [r for r in range(300) if min(truth[r], predicted[r]) >= 0 and truth[r] != predicted[r]]
    assert rows_of(found.mistakes) == first(wrong, lambda r: (-confidence[r], distances[r, 0]))
    for case in found.mistakes:
        assert case.neighbors == neighbors[case.row, :5].tolist()
        assert case.neighbor_labels == labels[case.row][:5]

    doubted = [r for r in wrong if k >= 3 and 5 * labels[r].count(predicted[r]) >= 4 * k]
    assert found.suspect_count == len(doubted)
    clearest = first(doubted, lambda r: (-labels[r].count(predicted[r]), distances[r, 0]))
    assert rows_of(found.suspects) == clearest

    witnesses = {}
    for r in sorted(range(300), key=lambda r: distances[r, 0]):
        if k >= 3 and labels[r][0] != truth[r] and set(labels[r][1:]) == {truth[r]}:
            witnesses.setdefault(neighbors[r, 0], r)
    assert rows_of(found.dissenters) == list(witnesses.values())[:MAX_EXAMPLES]


@cuts
def test_without_labels_the_least_confident_are_kept(seed, k, step):
    whole = ballots(seed, k)._replace(truth=None)
    answered = np.flatnonzero(whole.predicted >= 0)
    expected = first(answered, lambda r: (whole.confidence[r], -whole.distances[r, 0]))
    assert rows_of(picked(whole, step).unsure) == expected


@cuts
def test_a_regression_keeps_its_largest_errors_and_its_sample(seed, k, step):
    whole, selector = ballots(seed, k), ExampleSelector(np.arange(0, 300, 7))
    truth, predicted = (np.where(c < 0, np.nan, c) for c in (whole.truth, whole.predicted))
    found = picked(
        whole._replace(truth=truth, predicted=predicted, confidence=None), step, selector
    )
    errors = abs(truth - predicted)
    assert rows_of(found.mistakes) == first(np.flatnonzero(errors > 0), lambda r: -errors[r])
    assert found.points == [[truth[r], predicted[r]] for r in selector.sample if errors[r] >= 0]
