"""The learned metrics against their formulas, and the folds that keep a row from its own label."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.naive_bayes import CategoricalNB
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import OrdinalEncoder

from knndist.errors import InputError
from knndist.features.folds import folds_of
from knndist.rows.metadata import RowMetadata
from tests.support.featuring import gower, hvdm, mixed, parts
from tests.support.runs import write_store

TRAIN, TEST = mixed(300, 0), mixed(60, 1)
STRANGE = TEST.assign(color=TEST["color"].mask(TEST.index % 7 == 0, "pink"))


def test_gower(run):
    run(TRAIN, STRANGE, "search.metric=gower").assert_nearest(gower(STRANGE, TRAIN))


def test_hamming(run):
    x, z = (
        pd.concat(parts(table, TRAIN), axis=1).round(9).to_numpy() for table in (STRANGE, TRAIN)
    )
    run(TRAIN, STRANGE, "search.metric=hamming").assert_nearest((x[:, None] != z).mean(axis=2))


def test_hvdm_learns_rates_from_the_labeled_training_rows(run):
    train = TRAIN.assign(label=TRAIN["label"].mask(TRAIN.index % 9 == 0))
    test = STRANGE.assign(label=STRANGE["label"].mask(STRANGE.index == 0, "a0"))
    table = cdist(hvdm(test, train), hvdm(train, train))
    table[:, ::9] = np.inf
    run(train, test).assert_nearest(table)


@pytest.mark.parametrize("metric", ["gower", "hvdm", "mahalanobis", "optimal"])
def test_a_constant_column_changes_no_neighbor(run, metric):
    settings = f"search.metric={metric}", "search.k=1"
    plain = run(TRAIN, TEST, *settings)
    padded = run(TRAIN.assign(same=0.1), TEST.assign(same=1e9), *settings)
    shrinkage = 4 / 5 if metric == "gower" else 1
    np.testing.assert_allclose(padded.distances, plain.distances * shrinkage)


def test_optimal_is_the_chance_that_two_rows_differ_under_naive_bayes(run):
    def values(table):
        binned = parts(table, TRAIN)[1]
        for name in ("size", "mass"):
            edges = np.nanquantile(TRAIN[name], np.arange(1, 10) / 10, method="inverted_cdf")
            binned[name] = np.where(table[name].isna(), -1, np.searchsorted(edges, table[name]))
        return binned

    codes = OrdinalEncoder().fit(values(TRAIN))
    model = CategoricalNB().fit(codes.transform(values(TRAIN)), TRAIN["label"])
    q, p = (model.predict_proba(codes.transform(values(table))) for table in (TEST, TRAIN))
    run(TRAIN, TEST, "search.metric=optimal").assert_nearest(1 - q @ p.T)


def test_the_lectures_three_values(run):
    def rows(**rates):
        """A thousand of each value, in class 1 at these rates."""
        table = [(v, int(n < rate * 1000)) for v, rate in rates.items() for n in range(1000)]
        return pd.DataFrame(table, columns=["value", "label"])

    train, asked = rows(A=0.2, B=0.9, C=0.1), pd.concat([rows(A=0.2)] * 4)
    ran = run(train, asked[:1], "search.metric=optimal", "search.k=3000")
    assert ran.distances[0, ::1000] == pytest.approx([0.26, 0.32, 0.74], abs=1e-3)
    assert (ran.indices[0, ::1000] // 1000).tolist() == [2, 0, 1]
    for metric, right in (("hamming", 0.68), ("optimal", 0.74)):
        ran = run(train, asked, f"search.metric={metric}", "search.k=1", "search.ties=random")
        assert 1 - ran.result["error_rate"] == pytest.approx(right, abs=0.015)


@pytest.mark.parametrize("rows", ["p\n0.2\n0.9\n0.1\n", "p,q\n0.2,0.8\n0.9,0.1\n0.1,0.9\n"])
def test_supplied_probabilities(run, rows):
    ran = run(rows, rows, "command=search", "features.probabilities=true", "search.k=3")
    assert ran.distances[0] == pytest.approx([0.26, 0.32, 0.74])
    assert ran.indices[0].tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    ("row", "message"),
    [("1.5,-0.5", "row 1, column 0 .* 1.5 is not"), ("0.5,0.6", "row 1 .* 1.1,")],
)
def test_what_is_no_probability_is_refused(run, row, message):
    settings = "command=search", "features.probabilities=true", "search.k=1"
    with pytest.raises(InputError, match=message):
        run("p,q\n0.2,0.8\n", f"p,q\n1,0\n{row}\n", *settings)


@pytest.mark.parametrize("singular", [False, True])
def test_mahalanobis_agrees_with_scikit_learn(run, tmp_path, singular):
    random = np.random.default_rng(0)
    x = random.normal(size=(330, 12)) @ random.normal(size=(12, 12)) * np.logspace(-3, 3, 12) + 500
    x[300:310] = x[:10]
    inverse = np.linalg.inv(np.cov(x[:300].T))
    oracle = NearestNeighbors(
        metric="mahalanobis", metric_params={"VI": inverse}, algorithm="brute"
    )
    distances, indices = oracle.fit(x[:300]).kneighbors(x[300:])
    if singular:
        x = np.column_stack([x, x[:, 8] - x[:, 9], x[:, 4], np.ones(330)])
    sets = (write_store(tmp_path / f"{len(rows)}.zarr", rows) for rows in (x[:300], x[300:]))
    ran = run(*map(Path, sets), "command=search", "search.metric=mahalanobis")
    assert ran.indices.tolist() == indices.tolist()
    np.testing.assert_allclose(ran.distances, distances, rtol=1e-8)
    assert not ran.distances[:10, 0].any()
    assert "rank 12" in ran.lines


@pytest.mark.parametrize("grouped", [False, True])
def test_a_row_is_searched_under_the_rates_of_the_other_folds(run, grouped):
    groups = np.arange(len(TRAIN)) // (10 if grouped else 1)
    folds = folds_of(RowMetadata("", range(len(TRAIN)), groups=groups if grouped else None), seed=3)
    table = np.empty((len(TRAIN), len(TRAIN)))
    for fold in range(5):
        rows = hvdm(TRAIN, TRAIN, labeled=TRAIN[folds != fold])
        table[folds == fold] = cdist(rows[folds == fold], rows)
    table[groups[:, None] == groups] = np.inf
    settings = ["search.seed=3", "chunks.train=110", "chunks.test=170"]
    train = TRAIN.assign(patient=groups) if grouped else TRAIN
    run(train, None, *settings, *["search.exclude=patient"] * grouped).assert_nearest(table)


@pytest.mark.parametrize("metric", ["hvdm", "optimal"])
def test_noise_is_not_learned_by_heart(run, monkeypatch, metric):
    """With some two rows to a value, rates that had seen a row's label would give it away."""
    monkeypatch.setattr("knndist.tuning.params.MAX_QUERIES", 300)
    random = np.random.default_rng(0)
    noise = pd.DataFrame(random.integers(0, 300, (600, 8))).add_prefix("x").map("v{}".format)
    noise["label"] = random.integers(0, 2, 600)
    assert run(noise, None, f"search.metric={metric}").result["error_rate"] > 0.42
    tuning = run(noise, noise[:9], f"search.metric={metric}", "search.k=auto").result["tuning"]
    assert tuning["queries"] == 300
    assert min(scores["error_rate"] for scores in tuning["by_k"]) > 0.38
