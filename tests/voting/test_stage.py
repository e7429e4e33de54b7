"""Whole runs, from rows and labels to predictions and scores."""

import json
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from pyarrow import parquet
from pytest import approx  # noqa: PT013
from sklearn import metrics, neighbors
from sklearn.utils.class_weight import compute_sample_weight

import knndist
from knndist import InputError
from knndist.search import lists
from tests import oracle
from tests.support.voting import Jobs, blobs, findings, stored, table

FIRST = {"ties": "first"}


@pytest.fixture
def jobs(tmp_path):
    return Jobs(tmp_path)


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a few rows make several tasks of several blocks."""
    monkeypatch.setattr(lists, "BLOCK_CELLS", 256)


def one_query(jobs, labels, places=None, truth=None, **settings):
    """Every training row votes on a query at 0."""
    train = jobs.store(places or 1 + np.arange(len(labels)), labels)
    return jobs.run(train, jobs.store([0], truth), len(labels), **settings)


@pytest.mark.parametrize(("k", "hits", "threshold"), [(10, 3, 0.3), (4, 2, 0.5)])
def test_a_share_equal_to_the_threshold_is_negative(jobs, k, hits, threshold):
    result = one_query(jobs, [1] * hits + [0] * (k - hits), vote={"threshold": threshold})
    assert stored(result, "predicted").tolist() == [0]


def test_a_tied_vote_goes_to_the_nearest(jobs):
    assert table(one_query(jobs, ["c", "a", "b"]))["predicted"] == ["c"]


def test_one_class_present(jobs):
    result = one_query(jobs, ["ham", "ham", "spam"], truth=["ham"])
    assert (result["confusion"], result["detection_rate"]) == ([[1, 0], [0, 0]], None)
    assert json.loads(Path(result.out, "metrics.json").read_text()) == result.metrics


@pytest.mark.parametrize("names", [("ham", "spam"), ("007", "7"), ("-1", "1")])
def test_labels_are_names(jobs, names):
    result = jobs.run(jobs.text("x,label\n0,{0}\n1,{0}\n8,{1}\n9,{1}\n".format(*names)), k=1)
    assert result["classes"] == list(names)
    expected = np.repeat(names, 2).tolist()
    assert table(result)["predicted"] == stored(result, "predicted").tolist() == expected


@pytest.mark.parametrize("labels", [[-1, 10, 9], [0.5, 2.0, -3.0], [True, False, True]], ids=str)
def test_stored_labels_keep_their_type(jobs, labels):
    rows = jobs.store([0, 1, 2], labels)
    result = jobs.run(rows, rows, 1)
    np.testing.assert_array_equal(stored(result, "predicted"), labels, strict=True)
    assert table(result)["predicted"] == table(result)["label"]


def test_a_sorted_file_does_not_bias_the_vote(jobs):
    result = jobs.run(jobs.store(np.ones(1000), np.repeat(["a", "b"], 500)), jobs.store([1]), 101)
    assert stored(result, "probabilities")[0] == approx([0.5, 0.5], abs=0.15)


def test_a_row_is_left_out_by_number(jobs):
    result = jobs.run(jobs.store([5, 5, 5], ["a", "b", "c"]), k=1, search=FIRST)
    assert stored(result, "indices", "neighbors").tolist() == [[1], [0], [0]]
    assert (result["tied_at_k"], result["also_in_training"]) == (3, 3)


def test_neighbors_at_distance_zero_share_the_vote(jobs):
    result = one_query(jobs, ["a", "b", "c"], [0, 0, 1], vote={"weights": "distance"})
    assert stored(result, "probabilities").tolist() == [[0.5, 0.5, 0]]


@pytest.mark.parametrize("form", ["csv", "anndata"])
@pytest.mark.filterwarnings("ignore")
def test_unlabeled_rows_are_never_neighbors(jobs, form):
    train = jobs.text("x,label\n0,\n1,-1\n2,\n3,b\n9,b\n")
    if form == "anndata":
        obs = pd.DataFrame({"label": pd.Categorical([None, "-1", None, "b", "b"])})
        train = jobs.folder / "cells.zarr"
        anndata.AnnData(np.array([[0.0], [1], [2], [3], [9]]), obs).write_zarr(train)
    result = jobs.run(train, k=1, search=FIRST)
    assert stored(result, "indices", "neighbors").ravel().tolist() == [1, 3, 1, 1, 3]
    assert (result["classes"], result["rows"], result["scored"]) == (["-1", "b"], 5, 3)
    assert table(result)["label"] == ["", "-1", "", "b", "b"]


def test_a_true_class_without_a_vote_misses_the_top_five(jobs):
    train = jobs.store([1, 2, 3], ["a", "b", "c"])
    assert jobs.run(train, jobs.store([0, 0], ["b", "c"]), 2)["top5_accuracy"] == 0.5


@pytest.mark.parametrize(
    ("search", "vote", "weights"),
    [
        ({}, {}, "uniform"),
        ({"metric": "manhattan"}, {"weights": "distance"}, "distance"),
        (
            {"metric": "cosine"},
            {"weights": "softmax", "temperature": 0.1},
            lambda d: np.exp(-10 * d),
        ),
        (
            {"metric": "minkowski", "p": 3},
            {"weights": "gaussian", "bandwidth": 0.5},
            lambda d: np.exp(-2 * d**2),
        ),
    ],
)
def test_probabilities_equal_scikit_learns(jobs, small_blocks, search, vote, weights):
    train, test = blobs(200, 4), blobs(70, 4, seed=1)
    result = jobs.run(jobs.store(*train), jobs.store(*test), 7, search=search, vote=vote)
    model = neighbors.KNeighborsClassifier(7, weights=weights, **search).fit(*train)
    np.testing.assert_allclose(stored(result, "probabilities"), model.predict_proba(test[0]))
    predicted = model.predict(test[0])
    if not vote:
        predicted = oracle.majority(train[1][oracle.neighbors(train[0], test[0], 7)[1]])
    np.testing.assert_array_equal(stored(result, "predicted"), predicted)
    assert result["confusion"] == metrics.confusion_matrix(test[1], predicted).tolist()
    assert result["predicted"] == np.bincount(predicted).tolist()


@pytest.mark.parametrize("weights", ["distance", "gaussian", "softmax"])
def test_weights_are_the_same_at_any_scale(jobs, weights):
    rows, labels = blobs(60, 3)
    small, large = (
        stored(
            jobs.run(jobs.store(rows * unit, labels), vote={"weights": weights}), "probabilities"
        )
        for unit in (1e-100, 1e100)
    )
    np.testing.assert_allclose(small, large, rtol=1e-9)
    assert len(np.unique(small)) > 60


@pytest.mark.parametrize("class_weight", ["balanced", {"1": 3, "2": 0.5}], ids=str)
def test_row_and_class_weights_multiply(jobs, class_weight):
    rows, labels = blobs(80, 3)
    own = np.random.default_rng(0).random(80)
    vote = {"weights": "distance", "class_weight": class_weight}
    result = jobs.run(jobs.store(rows, labels, w=own), input={"weight": "w"}, vote=vote)
    own *= compute_sample_weight(
        "balanced" if class_weight == "balanced" else {1: 3, 2: 0.5}, labels
    )
    distances, indices = oracle.neighbors(rows, k=5)
    counted = ((own[indices] / distances)[..., None] * np.eye(3)[labels[indices]]).sum(axis=1)
    np.testing.assert_allclose(
        stored(result, "probabilities"), counted / counted.sum(axis=1)[:, None]
    )


def test_a_neighbor_that_weighs_nothing_does_not_silence_the_others(jobs):
    vote = {"weights": "distance", "class_weight": {"a": 0}}
    result = one_query(jobs, ["a", "b", "c"], [0, 1, 3], vote=vote)
    assert stored(result, "probabilities").tolist() == [[0, 0.75, 0.25]]


def test_rows_that_abstain_are_counted_apart(jobs, small_blocks):
    rows, labels = blobs(100)
    result = jobs.run(jobs.store(rows, labels), vote={"abstain_below": 0.8, "abstain_beyond": 1})
    distances, indices = oracle.neighbors(rows, k=5)
    hits = labels[indices].sum(axis=1)
    answers = (np.maximum(hits, 5 - hits) >= 4) & (distances[:, 0] <= 1)
    assert (result["abstained"], result["scored"]) == (100 - answers.sum(), answers.sum())
    assert (
        result["confusion"] == metrics.confusion_matrix(labels[answers], hits[answers] > 2).tolist()
    )
    assert (
        table(result)["predicted"] == np.where(answers, np.where(hits > 2, "1", "0"), "").tolist()
    )


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_a_regression_equals_scikit_learns(jobs, small_blocks, weights):
    train, test = ((rows, rows.sum(axis=1)) for rows in (blobs(150)[0], blobs(70, seed=1)[0]))
    vote = {"task": "regression", "weights": weights}
    result = jobs.run(jobs.store(*train), jobs.store(*test), vote=vote)
    for row in [*result["by_k"], result]:
        model = neighbors.KNeighborsRegressor(row["k"], weights=weights).fit(*train)
        pair = test[1], model.predict(test[0])
        assert row["rmse"] == approx(metrics.root_mean_squared_error(*pair))
        assert (row["mae"], row["r2"]) == approx(
            (metrics.mean_absolute_error(*pair), metrics.r2_score(*pair))
        )
    np.testing.assert_allclose(np.array(table(result)["predicted"], float), pair[1])


@pytest.mark.parametrize(
    "content",
    [
        "x,w,y\n0,1,1.5\n1,0.5,4.5\n2,1,\n7,1,9\n",
        "x,w,y\n0,1,1.5\n1,0.5,4.5\n2,1,?\n7,1,9\n",
        "x,w,y\n0,1,1.5\n1,0.5,4.5\n2,1,NA\n7,1,9\n",
        "x,w,y\n0,1,1.5\n1,0.5,4.5\n2,1,nan\n7,1,9\n",
        "x;w;y\n0,0;1;1,5\n1,0;0,5;4,5\n2,0;1;\n7,0;1;9\n",
    ],
)
def test_targets_and_weights_as_people_write_them(jobs, content):
    result = jobs.run(jobs.text(content), k=2, input={"weight": "w"}, vote={"task": "regression"})
    assert stored(result, "predicted").tolist() == [7.5, 5.25, 2.5, 2.5]
    assert result["scored"] == 3


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_test_rows_without_labels_get_predictions_and_no_scores(jobs, task):
    train = jobs.text("x,y\n0,1\n5,2\n")
    for test in ("x\n4\n1\n", "x,y\n4,\n1,\n"):
        result = jobs.run(train, jobs.text(test), 1, vote={"task": task})
        assert "scored" not in result
        assert "label" not in table(result)
        assert list(map(float, table(result)["predicted"])) == [2, 1]


@pytest.mark.parametrize("with_test", [False, True])
def test_a_group_is_left_out_whole(jobs, with_test):
    rows, labels = blobs(60)
    groups = np.random.default_rng(0).choice(["p", "q", "r", ""], 60)
    test = jobs.store(rows[::-1], patient=groups[::-1]) if with_test else None
    result = jobs.run(jobs.store(rows, labels, patient=groups), test, search={"exclude": "patient"})
    order = slice(None, None, -1 if with_test else 1)
    allowed = (groups[order, None] != groups) | (groups == "")
    expected = oracle.neighbors(rows, rows[order] if with_test else None, 5, allowed=allowed)
    np.testing.assert_array_equal(stored(result, "indices", "neighbors"), expected[1])


def test_only_a_groups_labeled_rows_limit_k(jobs):
    train = jobs.store(range(9), list("abab") + [""] * 5, g=list("ppqq") + ["q"] * 5)
    assert jobs.run(train, k=2, search={"exclude": "g"})["scored"] == 4
    with pytest.raises(InputError, match="4 labeled rows, of which 2 are left out"):
        jobs.run(train, k=3, search={"exclude": "g"})


def test_other_votes_labels_or_a_smaller_k_search_nothing(jobs):
    (rows, labels), (queries, truth) = blobs(90), blobs(40, seed=1)
    sets = (
        jobs.store(rows, labels, other=labels[::-1], w=rows[:, 0] ** 2),
        jobs.store(queries, truth, other=1 - truth),
    )
    assert jobs.run(*sets, 9, out="run")["chunks_searched"] > 0
    for change in (
        {"k": 4, "vote": {"threshold": 0.2, "weights": "gaussian"}},
        {"input": {"label": "other", "weight": "w"}, "output": {"predictions": "none"}},
        {"vote": {"task": "regression"}},
    ):
        again, fresh = (jobs.run(*sets, out=out, **change) for out in ("run", None))
        assert again["chunks_searched"] == 0
        assert findings(again) == findings(fresh)
        np.testing.assert_array_equal(stored(again, "predicted"), stored(fresh, "predicted"))


def test_labels_from_another_file_search_nothing(jobs):
    rows, labels = blobs(40)
    train, path = jobs.store(rows), jobs.folder / "labels.npy"
    for searched, given in ((True, labels), (False, labels + 5)):
        np.save(path, given)
        result = jobs.run(train, out="run", input={"train_labels": path})
        assert bool(result["chunks_searched"]) == searched
    assert result["classes"] == ["5", "6"]


@pytest.mark.parametrize(
    ("classes", "settings"),
    [
        (2, {"k": "auto", "vote": {"threshold": {"fp_cost": 3}, "class_weight": {"0": 2}}}),
        (3, {"vote": {"positive": 2, "weights": "softmax", "abstain_beyond": 1.0}}),
        (3, {"vote": {"task": "regression"}, "search": {"ties": "random", "seed": 4}}),
    ],
)
def test_a_runs_job_file_repeats_it(jobs, classes, settings):
    result = jobs.run(
        jobs.store(*blobs(60, classes)), jobs.store(*blobs(30, 3, seed=1)), **settings
    )
    repeated = knndist.Job.from_file(f"{result.out}/job.toml", [f"out={jobs.folder}/again"])
    again = knndist.run(repeated)
    assert (findings(again), table(again)) == (findings(result), table(result))


HOSTILE = 'id,x,label\n=1+1,0,=1+1\n"a,""b""",1,=1+1\n@x,8,<script>\n-5,9,<script>\n007,50,\n'


def test_text_stays_text_in_the_csv(jobs):
    found = table(jobs.run(jobs.text(HOSTILE), k=1))
    assert found == {
        "row": ["0", "1", "2", "3", "4"],
        "id": ["'=1+1", 'a,"b"', "'@x", "-5", "007"],
        "label": ["'=1+1", "'=1+1", "<script>", "<script>", ""],
        "predicted": ["'=1+1", "'=1+1", "<script>", "<script>", "<script>"],
        "confidence": ["1.0"] * 5,
        "score": ["1.0", "1.0", "0.0", "0.0", "0.0"],
    }


def test_parquet_holds_text_as_given_and_blanks_as_nulls(jobs):
    output, vote = {"predictions": "parquet"}, {"abstain_beyond": 2}
    result = jobs.run(jobs.text(HOSTILE), k=1, output=output, vote=vote)
    found = parquet.read_table(f"{result.out}/predictions.parquet").to_pydict()
    assert found["id"] == ["=1+1", 'a,"b"', "@x", "-5", "007"]
    assert found["label"] == found["predicted"] == ["=1+1", "=1+1", "<script>", "<script>", None]
    assert not Path(result.out, "predictions.csv").exists()


@pytest.mark.filterwarnings("ignore")
def test_ids_and_labels_stored_as_bytes(jobs):
    result = jobs.run(jobs.store([0, 1], [b"a", b"b"], id=[b"=1", b"q"]), k=1)
    assert (table(result)["id"], table(result)["predicted"]) == (["'=1", "q"], ["b", "a"])


@pytest.mark.parametrize(
    ("cells", "settings", "message"),
    [
        ("1,a 1,b", {"vote": {"task": "regression"}}, r"target of row 0 .* is 'a'"),
        ("1,1 1,1e200", {"vote": {"task": "regression"}}, r"target of row 1 .* is '1e200'"),
        ("1,a -2,b", {"input": {"weight": "w"}}, r"weight of row 1 .* is -2"),
        ("1,a ,b", {"input": {"weight": "w"}}, r"weight of row 1 .* is nan"),
        ("1, 1,", {}, "every label"),
        ("1,a 1,b", {"vote": {"class_weight": {"c": 2}}}, "class_weight names 'c'"),
    ],
)
def test_bad_labels_and_weights_are_refused_before_the_search(jobs, cells, settings, message):
    train = jobs.text("x,w,y\n0,{}\n5,{}\n".format(*cells.split()))
    with pytest.raises(InputError, match=message):
        jobs.run(train, k=1, out="run", **settings)
    assert not (jobs.folder / "run/neighbors.zarr").exists()


def test_a_target_with_a_doubtful_comma_needs_the_decimal_mark(jobs):
    train, vote = jobs.store([0, 1], ["2", "1,500"]), {"task": "regression"}
    with pytest.raises(InputError, match=r"is '1,500'.*input\.decimal"):
        jobs.run(train, k=1, vote=vote)
    for mark, target in ((".", 1500), (",", 1.5)):
        result = jobs.run(train, k=1, vote=vote, input={"decimal": mark})
        assert stored(result, "predicted").tolist() == [target, 2]


def test_targets_are_read_with_the_decimal_mark_that_the_features_show(jobs):
    (jobs.folder / "german.csv").write_text("x;target\n0,5;1.500\n1,5;2.500\n")
    result = jobs.run(jobs.folder / "german.csv", k=1, vote={"task": "regression"})
    assert stored(result, "predicted").tolist() == [2500, 1500]


def test_quantities_are_not_taken_for_classes(jobs):
    with pytest.raises(InputError, match=r"5,001 different labels.*vote.task=regression"):
        jobs.run(jobs.store(np.ones(5001), np.arange(5001) / 7))
    with pytest.raises(InputError, match="most rows are alone"):
        jobs.run(jobs.store(np.ones(5001), [f"name {row}" for row in range(5001)]))


def test_the_reference_results_on_inf442(jobs, public_data):
    sets = [public_data / f"inf442/mail_{part}.csv.gz" for part in ("train", "test")]

    def run(k, threshold=0.5, metric="euclidean"):
        search, vote = FIRST | {"metric": metric}, {"threshold": threshold}
        return jobs.run(*sets, k, out=metric, search=search, vote=vote, input={"label": "first"})

    def outcomes(scores):
        return "{tp}/{fn}/{fp}/{tn}".format_map(scores)

    tuned = run("auto")
    assert [row["errors"] for row in tuned["tuning"]["by_k"][:7]] == [
        383,
        346,
        473,
        430,
        533,
        497,
        593,
    ]
    assert tuned["k"] == 2
    three, low, high = run(3), run(10, 0.3), run(10, 0.7)
    assert (three["tied_at_k"], three["also_in_training"]) == (518, 127)
    assert list(map(outcomes, (three, low, high))) == [
        "292/16/87/605",
        "303/5/184/508",
        "261/47/43/649",
    ]
    assert three["chunks_searched"] == low["chunks_searched"] == 0
    by_k = [outcomes(row) for row in run(5)["by_k"]]
    assert [by_k[0], *by_k[2:]] == [
        "291/17/68/624",
        "292/16/87/605",
        "283/25/72/620",
        "295/13/105/587",
    ]
    by_k = [outcomes(row) for row in run(5, metric="jaccard")["by_k"]]
    assert by_k[::2] == ["300/8/19/673", "297/11/14/678", "297/11/17/675"]
