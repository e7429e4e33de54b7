"""k and the threshold, chosen on the training set."""

import numpy as np
import pytest
import zarr
from pytest import approx  # noqa: PT013
from scipy.spatial import KDTree

from knndist import InputError
from knndist.rows.sampling import sample_numbers
from knndist.storage.arrays import StoredArray
from knndist.tuning import params
from tests import oracle
from tests.support.voting import Jobs, blobs, findings, stored


@pytest.fixture
def jobs(tmp_path):
    return Jobs(tmp_path)


def errors_by_k(said, truth):
    return [int((oracle.majority(said[:, :k]) != truth).sum()) for k in range(1, said.shape[1] + 1)]


def tried(result, name="errors"):
    return [row[name] for row in result["tuning"]["by_k"]]


@pytest.mark.parametrize("with_test", [False, True])
def test_auto_takes_the_smallest_k_with_the_fewest_errors(jobs, with_test):
    rows, labels = blobs(120, 3)
    sets = jobs.store(rows, labels), jobs.store(*blobs(30, 3, seed=1)) if with_test else None
    result = jobs.run(*sets, "auto", out="run", vote={"abstain_below": 0.6})
    errors = errors_by_k(labels[oracle.neighbors(rows, k=20)[1]], labels)
    assert (tried(result), result["k"]) == (errors, 1 + errors.index(min(errors)))
    given = jobs.run(*sets, result["k"], out="run", vote={"abstain_below": 0.6})
    assert findings(given).items() < findings(result).items()


def test_auto_in_a_regression_takes_the_least_squared_error(jobs):
    rows, targets = blobs(80, 9)
    result = jobs.run(jobs.store(rows, targets), k="auto", vote={"task": "regression"})
    said = targets[oracle.neighbors(rows, k=20)[1]]
    rmse = [np.sqrt(np.mean((said[:, :k].mean(axis=1) - targets) ** 2)) for k in range(1, 21)]
    assert (tried(result, "rmse"), result["k"]) == (approx(rmse), 1 + np.argmin(rmse))


def test_auto_leaves_out_groups_and_tries_no_more_than_they_allow(jobs):
    (rows, labels), groups = blobs(24, 3), np.repeat([1, 2, 3], [12, 6, 6])
    sets = jobs.store(rows, labels, writer=groups), jobs.store(rows[:2], writer=[8, 9])
    result = jobs.run(*sets, "auto", search={"exclude": "writer"})
    _, indices = oracle.neighbors(rows, k=12, allowed=groups[:, None] != groups)
    assert tried(result) == errors_by_k(labels[indices], labels)


@pytest.mark.parametrize(
    ("aim", "merit"),
    [
        ("f_score", lambda tp, fn, fp, tn: 2 * tp / (2 * tp + fp + fn)),
        ({"max_false_alarm": 0.05}, lambda tp, fn, fp, tn: (fp / (fp + tn) <= 0.05, tp)),
        ({"fp_cost": 1, "fn_cost": 9}, lambda tp, fn, fp, tn: -fp - 9 * fn),
    ],
)
def test_the_choice_is_the_best_by_leave_one_out_whatever_the_test_labels(jobs, aim, merit):
    (rows, labels), (queries, truth) = blobs(150), blobs(40, seed=1)
    train = jobs.store(rows, labels)
    result, *others = (
        jobs.run(train, jobs.store(queries, told), "auto", vote={"threshold": aim})
        for told in (truth, 2 - truth, None)
    )
    for other in others:
        assert [other[key] for key in ("k", "threshold", "tuning")] == [
            result[key] for key in ("k", "threshold", "tuning")
        ]
    k, positive = result["k"], labels == 1
    shares = positive[oracle.neighbors(rows, k=k)[1]].mean(axis=1)

    def at(threshold):
        alarms = shares > threshold
        return merit(*((t & a).sum() for t in (positive, ~positive) for a in (alarms, ~alarms)))

    assert at(result["threshold"]) == max(map(at, np.arange(k + 1) / k))
    alarms = positive[oracle.neighbors(rows, queries, k)[1]].mean(axis=1) > result["threshold"]
    np.testing.assert_array_equal(stored(result, "predicted"), alarms)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize(
    ("aim", "merit"),
    [
        ("f_score", lambda tp, fn, fp, tn: 2 * tp / (2 * tp + fp + fn)),
        ({"max_false_alarm": 0.02}, lambda tp, fn, fp, tn: (fp / (fp + tn) <= 0.02, tp, -fp)),
        ({"fp_cost": 1, "fn_cost": 9}, lambda tp, fn, fp, tn: -fp - 9 * fn),
    ],
)
def test_k_and_the_threshold_are_chosen_together(jobs, aim, merit, weights):
    rows, labels = blobs(120)
    result = jobs.run(
        jobs.store(rows, labels), k="auto", vote={"threshold": aim, "weights": weights}
    )
    (distances, indices), positive = oracle.neighbors(rows, k=20), labels == 1
    votes = 1 / distances if weights == "distance" else np.ones_like(distances)

    def at(alarms):
        return merit(*((t & a).sum() for t in (positive, ~positive) for a in (alarms, ~alarms)))

    best = [
        max(at(shares > threshold) for threshold in {0, *shares})
        for shares in (np.cumsum(votes * positive[indices], 1) / np.cumsum(votes, 1)).T
    ]
    assert result["k"] == 1 + best.index(max(best))
    outcomes = [result, *result["tuning"]["by_k"]]
    found = [merit(*(row[cell] for cell in ("tp", "fn", "fp", "tn"))) for row in outcomes]
    assert found == [max(best), *best]


def test_rounded_shares_choose_as_exact_ones_under_plain_votes(jobs, monkeypatch):
    train, vote = jobs.store(*blobs(120)), {"threshold": {"max_false_alarm": 0.02}}
    exact = jobs.run(train, k="auto", vote=vote)
    monkeypatch.setattr(params, "MAX_QUERIES", 10)
    rounded = jobs.run(train, k="auto", vote=vote)
    assert (rounded["k"], rounded["threshold"]) == (exact["k"], exact["threshold"])
    assert tried(rounded) == tried(exact)


def test_another_aim_reuses_both_searches(jobs):
    sets = jobs.store(*blobs(80)), jobs.store(*blobs(20, seed=1))
    first = jobs.run(*sets, "auto", out="run")
    chunks = list((jobs.folder / "run").glob("*/tuning.zarr/*/c/**/*"))
    written = [path.stat().st_mtime_ns for path in chunks]
    again, fresh = (
        jobs.run(*sets, 7, out=out, vote={"threshold": "f_score"}) for out in ("run", None)
    )
    assert (first["chunks_searched"] > 0, again["chunks_searched"]) == (True, 0)
    assert written == [path.stat().st_mtime_ns for path in chunks] != []
    assert findings(again) == findings(fresh)


def sample_of(result):
    return zarr.open_group(f"{result.out}/knndist-work/sample.zarr", mode="r")["X"][:]


def test_above_20000_rows_a_sample_of_them_is_tried(jobs):
    rows, labels = blobs(20_500, 3, width=2)
    result = jobs.run(jobs.store(rows, labels), jobs.store(rows[:3]), "auto")
    numbers = np.flatnonzero(np.isin(rows[:, 0], sample_of(result)[:, 0]))
    assert result["tuning"]["queries"] == len(numbers) == 20_000
    said = labels[KDTree(rows).query(rows[numbers], 4)[1][:, 1:]]
    assert tried(result)[:3] == errors_by_k(said, labels[numbers])


def test_a_draw_takes_flagged_rows_from_every_chunk(tmp_path):
    flags = np.random.default_rng(0).random(200) < 0.2
    column = StoredArray.of(zarr.create_array(tmp_path / "flags", data=flags, chunks=(7,)))
    ranks = sample_numbers(None, flags.sum(), 25, seed=1)
    assert len(set(ranks)) == 25
    assert (
        sample_numbers(column, flags.sum(), 25, seed=1).tolist()
        == np.flatnonzero(flags)[ranks].tolist()
    )


def test_the_sample_is_seeded_and_holds_only_labeled_rows(jobs, monkeypatch):
    monkeypatch.setattr(params, "MAX_QUERIES", 40)
    (rows, labels), groups = blobs(300, 3), np.arange(300) % 7
    known = np.arange(300) % 5 == 0
    sets = (
        jobs.store(rows, np.where(known, labels, np.nan), g=groups),
        jobs.store(rows[:2], g=[0, 1]),
    )
    one, same, other = (
        jobs.run(*sets, "auto", search={"seed": seed, "exclude": "g"}) for seed in (0, 0, 1)
    )
    assert sample_of(one).tolist() == sample_of(same).tolist() != sample_of(other).tolist()
    numbers = np.flatnonzero(np.isin(rows[:, 0], sample_of(one)[:, 0]))
    assert known[numbers].sum() == one["tuning"]["queries"] == 40
    _, indices = oracle.neighbors(rows, k=20, allowed=known & (groups[:, None] != groups))
    assert tried(one) == errors_by_k(labels[indices[numbers]], labels[numbers])


@pytest.mark.parametrize(
    "settings",
    [
        {"features": {"scale": "standard"}},
        {"search": {"metric": "optimal"}},
        {"projection": {"dimensions": 3}},
        {"input": {"text": "body", "ignore": ["a", "b", "c", "d"]}},
    ],
    ids=str,
)
def test_sampled_rows_are_encoded_as_the_others_are(jobs, monkeypatch, settings):
    """With as many labeled rows as a sample holds, sampling may change nothing."""
    rows, labels = blobs(70, 3)
    words = np.random.default_rng(0).choice(["red", "blue", "green", "grey", "pink"], (70, 4))
    lines = [
        ",".join([*map(str, row), " ".join(said), str(label) * (at % 7 > 0)])
        for at, (row, said, label) in enumerate(zip(rows, words, labels, strict=True))
    ]
    train = jobs.text("\n".join(["a,b,c,d,body,label", *lines]))
    settings = {"input": {"ignore": ["body"]}} | settings
    whole = jobs.run(train, train, "auto", **settings)
    monkeypatch.setattr(params, "MAX_QUERIES", 60)
    sampled = jobs.run(train, train, "auto", **settings)
    assert (jobs.folder / sampled.out / "knndist-work/sample.zarr").exists()
    assert findings(sampled) == findings(whole)


def test_no_threshold_is_chosen_from_one_class(jobs):
    with pytest.raises(InputError, match="all of one class"):
        jobs.run(jobs.store(range(9), [1] * 9), vote={"positive": 1, "threshold": "f_score"})


def test_the_scores_at_a_chosen_threshold_meet_its_aim_with_a_fixed_k(jobs):
    result = jobs.run(jobs.store(*blobs(200)), vote={"threshold": {"max_false_alarm": 0.05}})
    chosen, at_half = result["tuning"]["chosen"], result["tuning"]["by_k"][-1]
    assert chosen["threshold"] == result["threshold"]
    assert chosen["false_alarm_rate"] == result["false_alarm_rate"] <= 0.05
    assert at_half["false_alarm_rate"] > 0.05
