"""Scores, curves and residuals, added up from parts, against scikit-learn and plain loops."""

from functools import reduce
from operator import add

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013
from scipy.stats import binomtest
from sklearn import metrics

from knndist.config.job import ErrorCosts, FalseAlarmCap, Vote
from knndist.evaluation.curves import MAX_POINTS, Curve
from knndist.evaluation.rates import wilson
from knndist.evaluation.records import to_json
from knndist.evaluation.residuals import Residuals
from knndist.evaluation.scores import ClassCounts
from knndist.voting import votes
from knndist.voting.votes import ABSTAINED, DecisionRule

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:sklearn")

randoms = st.integers(0, 2**32).map(np.random.default_rng)


def in_parts(random, count, *columns):
    """The sum of `count` over runs of rows, some of them empty."""
    cuts = np.sort(random.integers(0, len(columns[0]) + 1, 5))
    return reduce(add, map(count, *(np.split(column, cuts) for column in columns)))


def scored(random, truth, said, rule, vote=None):
    def classify(said):
        return votes.classify(said, np.ones(said.shape), np.ones(said.shape), rule, vote or Vote())

    counts = in_parts(random, lambda t, s: ClassCounts.of(t, classify(s), rule), truth, said)
    return to_json(counts.finish(list("abcdefghi")[: rule.class_count])), classify(said)


@settings(max_examples=25)
@given(randoms, st.integers(3, 9), st.sampled_from([0, 0.4]))
def test_scores_of_many_classes_equal_scikit_learns(random, classes, floor):
    truth = random.integers(-1, classes - 1, 60)
    said = random.integers(1, classes, (60, 5), np.int32)
    scores, outcome = scored(random, truth, said, DecisionRule(classes), Vote(abstain_below=floor))
    for k, row in enumerate(scores["by_k"], 1):
        kept = (truth >= 0) & (outcome.by_k[:, k - 1] != ABSTAINED)
        pair = truth[kept], outcome.by_k[kept, k - 1]
        assert row == {
            "k": k,
            "errors": np.not_equal(*pair).sum(),
            "error_rate": np.not_equal(*pair).mean(),
        }
    confusion = metrics.confusion_matrix(*pair, labels=range(classes))
    assert (scores["confusion"], scores["scored"]) == (confusion.tolist(), kept.sum())
    assert scores["accuracy"] == approx(metrics.accuracy_score(*pair))
    assert scores["balanced_accuracy"] == approx(metrics.balanced_accuracy_score(*pair))
    assert scores["top5_accuracy"] == (said == truth[:, None])[kept].any(axis=1).mean()
    names = "precision", "detection_rate", "f_score", "support"
    each = metrics.precision_recall_fscore_support(*pair, labels=range(classes))
    for name, column in zip(names, each, strict=True):
        assert [row[name] for row in scores["per_class"]] == approx(column)
    for average in ("macro", "weighted"):
        expected = metrics.precision_recall_fscore_support(*pair, average=average)
        assert [scores[average][name] for name in names[:3]] == approx(expected[:3])
    against_the_rest = metrics.multilabel_confusion_matrix(*pair, labels=range(classes))
    for row, (tn, fp, fn, tp) in zip(
        scores["per_class"], against_the_rest.reshape(-1, 4), strict=True
    ):
        assert [row[name] for name in ("tn", "fp", "fn", "tp")] == [tn, fp, fn, tp]
        assert row["false_alarm_rate"] == (fp / (fp + tn) if fp else 0)


def headline(truth, alarms):
    tp, fn, fp, tn = ((t & a).sum() for t in (truth, ~truth) for a in (alarms, ~alarms))
    return {
        "tp": tp, "fn": fn, "fp": fp, "tn": tn,
        "detection_rate": tp / (tp + fn),
        "false_alarm_rate": fp / (fp + tn),
        "precision": tp / (tp + fp) if tp + fp else 1,
        "f_score": 2 * tp / (2 * tp + fp + fn),
    }  # fmt: skip


@settings(max_examples=25)
@given(randoms, st.integers(0, 1), st.sampled_from([0, 0.3, 0.5, 1]))
def test_scores_of_two_classes_for_every_k_and_threshold(random, positive, threshold):
    truth, said = random.integers(0, 2, 50), random.integers(0, 2, (50, 6), np.int32)
    scores, _ = scored(random, truth, said, DecisionRule(2, positive, 1 - positive, threshold))
    truth, shares = truth == positive, np.cumsum(said == positive, axis=1) / np.arange(1, 7)
    for row, share in zip([*scores["by_k"], scores], [*shares.T, shares[:, -1]], strict=True):
        assert headline(truth, share > threshold).items() <= row.items()
    assert [row["threshold"] for row in scores["by_threshold"]] == sorted({0, *share})
    for row in scores["by_threshold"]:
        assert headline(truth, share > row["threshold"]).items() <= row.items()
    assert scores["roc_auc"] == approx(metrics.roc_auc_score(truth, share))
    assert scores["average_precision"] == approx(metrics.average_precision_score(truth, share))
    assert scores["intervals"]["detection_rate"] == wilson(scores["tp"], truth.sum())
    assert scores["intervals"]["false_alarm_rate"] == wilson(scores["fp"], (~truth).sum())


@pytest.mark.parametrize(
    ("truth", "expected"),
    [
        ([0, 0], {"detection_rate": None, "precision": 1, "f_score": None, "roc_auc": None}),
        ([0, 1], {"detection_rate": 0, "precision": 1, "f_score": 0, "roc_auc": 0.5}),
        ([1, 1], {"false_alarm_rate": None, "roc_auc": None, "average_precision": 1}),
        ([-1, -1], {"scored": 0, "error_rate": None, "balanced_accuracy": None}),
    ],
)
def test_a_detector_that_never_raises_an_alarm(truth, expected):
    said = np.zeros((2, 1), np.int32)
    scores, _ = scored(np.random.default_rng(0), np.array(truth), said, DecisionRule(2, 1, 0))
    assert expected.items() <= scores.items()


@given(st.integers(0, 500), st.integers(0, 500))
def test_intervals_are_wilsons(hits, misses):
    if not (trials := hits + misses):
        assert wilson(0, 0) is None
        return
    assert wilson(hits, trials) == approx(binomtest(hits, trials).proportion_ci(method="wilson"))


def test_a_long_curve_is_thinned_but_its_areas_are_exact():
    random = np.random.default_rng(0)
    shares = random.random(5000)
    truth = random.random(5000) < shares
    curve = reduce(add, map(Curve.of, np.split(shares, 100), np.split(truth, 100)))
    points = to_json(curve.points())
    assert MAX_POINTS / 2 < len(points) <= MAX_POINTS
    assert (points[0]["fn"], points[-1]["tp"], points[-1]["fp"]) == (0, 0, 0)
    assert all(point["tp"] == (truth & (shares > point["threshold"])).sum() for point in points)
    assert to_json(curve.areas())["roc_auc"] == approx(
        metrics.roc_auc_score(truth, shares), abs=1e-14
    )


def merit(aim, truth, alarms):
    counts = headline(truth, alarms)
    if isinstance(aim, FalseAlarmCap):
        return counts["false_alarm_rate"] <= aim.max_false_alarm, counts["tp"], -counts["fp"]
    if isinstance(aim, ErrorCosts):
        return -aim.fp_cost * counts["fp"] - aim.fn_cost * counts["fn"]
    return counts["f_score"]


@pytest.mark.parametrize(
    "aim",
    ["f_score", ErrorCosts(fp_cost=9), ErrorCosts(fn_cost=4)]
    + [FalseAlarmCap(max_false_alarm=cap) for cap in (0, 0.1, 1)],
    ids=str,
)
@settings(max_examples=20)
@given(randoms, st.sampled_from([1, 5, 1000]))
def test_no_threshold_serves_the_aim_better_than_the_chosen_one(aim, random, levels):
    shares = random.integers(0, levels + 1, 40) / levels
    truth = np.r_[True, False, random.random(38) < shares[2:]]
    chosen = in_parts(random, Curve.of, shares, truth).best_point(aim).threshold
    assert 0 <= chosen <= 1
    assert merit(aim, truth, shares > chosen) == max(
        merit(aim, truth, shares > t) for t in {0, *shares}
    )


def test_a_chosen_threshold_lies_between_two_shares():
    truth = np.array([False, True])
    assert Curve.of(np.array([0.25, 0.75]), truth).best_point("f_score").threshold == 0.5
    below = np.nextafter(1, 0)
    assert Curve.of(np.array([below, 1]), truth).best_point("f_score").threshold == below


@settings(max_examples=25)
@given(randoms, st.sampled_from([0, 1e9]))
def test_residuals_equal_scikit_learns_at_any_offset(random, offset):
    truth, by_k = random.normal(offset, size=50), random.normal(offset, size=(50, 3))
    truth[random.random(50) < 0.2] = by_k[random.random((50, 3)) < 0.2] = np.nan
    scores = to_json(in_parts(random, Residuals.of, truth, by_k).finish())
    for row, predicted in zip([*scores["by_k"], scores], [*by_k.T, by_k[:, -1]], strict=True):
        kept = ~np.isnan(truth + predicted)
        pair = truth[kept] - offset, predicted[kept] - offset
        assert row["rmse"] == approx(metrics.root_mean_squared_error(*pair))
        assert row["mae"] == approx(metrics.mean_absolute_error(*pair))
        assert row["r2"] == approx(metrics.r2_score(*pair))
    assert scores["scored"] == kept.sum()


@given(randoms)
def test_equal_targets_have_no_r2(random):
    scores = to_json(
        in_parts(random, Residuals.of, np.full(30, 0.1), np.full((30, 2), 0.3)).finish()
    )
    assert (scores["r2"], scores["mae"]) == (None, approx(0.2))
