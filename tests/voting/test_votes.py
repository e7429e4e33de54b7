from decimal import MIN_EMIN, Decimal, localcontext
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from knndist.config.job import Vote
from knndist.voting import votes
from knndist.voting.votes import ABSTAINED, DecisionRule

WEIGHTINGS = ["uniform", "distance", "gaussian", "softmax"]


@st.composite
def ballots(draw, classes=4):
    """One row's neighbors: their classes, and small whole weights, so that sums are exact."""
    pairs = st.tuples(st.integers(0, classes - 1), st.integers(0, 3))
    return tuple(zip(*draw(st.lists(pairs, min_size=1, max_size=12)), strict=True))


def classify(classes, weights=None, rule=None, distances=None, **vote):
    weights, distances = (
        np.array([given or [1] * len(classes)], float) for given in (weights, distances)
    )
    rule = rule or DecisionRule(8)
    return votes.classify(np.array([classes], np.int32), weights, distances, rule, Vote(**vote))


def standings(classes, weights):
    """The classes that have votes, best first, and their shares."""
    counted = dict.fromkeys(classes, 0)
    for said, weight in zip(classes, weights, strict=True):
        counted[said] += weight
    ranked = sorted(filter(counted.get, counted), key=counted.get, reverse=True)
    return {said: counted[said] / sum(weights) for said in ranked}


@given(ballots())
def test_the_most_votes_win_and_among_equals_the_nearest_for_every_k(ballot):
    classes, weights = ballot
    outcome = classify(classes, weights)
    for k, predicted in enumerate(outcome.by_k[0], 1):
        assert predicted == next(iter(standings(classes[:k], weights[:k])), ABSTAINED)
    if shares := standings(classes, weights):
        assert votes.probabilities(*outcome[:2], 8).tolist() == [
            [shares.get(said, 0) for said in range(8)]
        ]
        assert outcome.confidence == max(shares.values())


@given(ballots(classes=2), st.integers(0, 20), st.integers(0, 1))
def test_a_row_is_positive_only_above_the_threshold(ballot, twentieths, positive):
    classes, weights = ballot
    outcome = classify(classes, weights, DecisionRule(2, positive, 1 - positive, twentieths / 20))
    for k, predicted in enumerate(outcome.by_k[0], 1):
        support = sum(w for said, w in zip(classes, weights[:k], strict=False) if said == positive)
        if total := sum(weights[:k]):
            assert (predicted == positive) == (Fraction(support, total) > Fraction(twentieths, 20))
        assert (predicted == ABSTAINED) == (not total)
    if any(weights):
        assert outcome.confidence == votes.probabilities(*outcome[:2], 8)[0, outcome.predicted[0]]


def test_a_share_equal_to_any_threshold_in_hundredths_is_negative():
    for hits in range(101):
        classes = [1] * hits + [0] * (100 - hits)
        assert classify(classes, rule=DecisionRule(2, 1, 0, float(f"{hits}e-2"))).predicted == 0


@given(ballots(classes=8), st.integers(0, 7))
def test_the_true_class_is_ranked_by_the_votes_own_rule(ballot, truth):
    order = list(standings(*ballot))
    rank = votes.ranks(np.array([truth]), np.array([ballot[0]]), classify(*ballot).weights)
    assert rank == (order.index(truth) if truth in order else np.inf)


@pytest.mark.parametrize(
    ("vote", "predicted"),
    [
        ({"abstain_below": 0.75}, [1, ABSTAINED, ABSTAINED, 1]),
        ({"abstain_beyond": 2}, [1, 1, 1, 1]),
        ({"abstain_beyond": 1.9}, [ABSTAINED] * 4),
    ],
)
def test_a_row_abstains_only_past_the_limit(vote, predicted):
    assert classify([1, 0, 1, 1], distances=[2, 3, 4, 5], **vote).by_k.tolist() == [predicted]


def shares_by_the_formula(distances, own, weights, scale):
    """In decimals of 60 digits, which neither overflow nor vanish."""
    with localcontext(prec=60, Emin=MIN_EMIN):
        formula = {
            "distance": lambda d: 1 / d,
            "gaussian": lambda d: (-((d / Decimal(scale)) ** 2) / 2).exp(),
            "softmax": lambda d: (-d / Decimal(scale)).exp(),
        }[weights]
        raw = [formula(Decimal(d)) * weight for d, weight in zip(distances, own, strict=True)]
        return [float(weight / sum(raw)) for weight in raw]


@pytest.mark.parametrize("weights", WEIGHTINGS[1:])
@given(
    st.lists(st.tuples(st.floats(1, 1.7), st.integers(0, 2)), max_size=6),
    st.sampled_from([1e-300, 1e-8, 1, 1e8, 1e308]),
    st.sampled_from([None, 1e-5, 0.03, 1.0]),
)
def test_weights_follow_their_formula_at_any_scale(weights, neighbors, unit, width):
    distances, own = zip(*sorted([*neighbors, (1.5, 1)]), strict=True)
    distances = [distance * unit for distance in distances]
    key = {"gaussian": "bandwidth", "softmax": "temperature"}.get(weights)
    vote = Vote(weights=weights, **({key: width * unit} if key and width else {}))
    scale = width * unit if width else next(d for d, w in zip(distances, own, strict=True) if w)
    found = votes.weigh(np.array([distances]), vote, np.array([own], float))[0]
    expected = shares_by_the_formula(distances, own, weights, scale)
    np.testing.assert_allclose(found / found.sum(), expected, rtol=1e-9, atol=1e-300)


@pytest.mark.parametrize("weights", WEIGHTINGS[1:])
def test_neighbors_at_distance_zero_share_the_vote(weights):
    assert votes.weigh(np.array([[0.0, 0, 1]]), Vote(weights=weights)).tolist() == [[1, 1, 0]]


def test_softmax_takes_the_negative_distances_of_an_inner_product():
    found = votes.weigh(np.array([[-5000.0, -4999]]), Vote(weights="softmax", temperature=1))
    np.testing.assert_allclose(found, [[1, np.exp(-1)]])


@given(ballots(classes=100))
def test_a_regression_gives_the_weighted_mean_for_every_k(ballot):
    targets, weights = (np.array([part], float) for part in ballot)
    means = votes.regress(targets, weights, np.zeros(targets.shape), Vote(task="regression"))[0]
    for k, mean in enumerate(means, 1):
        known = weights[0, :k].any()
        expected = np.average(targets[0, :k], weights=weights[0, :k]) if known else np.nan
        np.testing.assert_equal(mean, expected)
