import json

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import LogisticRegression

import knndist
from knndist.analysis import labeled_rows
from knndist.analysis.compare import fitting
from knndist.analysis.compare.command import compare_models
from knndist.cli.comparison import compare_summary
from knndist.data import copies
from knndist.errors import InputError
from knndist.storage import files
from tests.support.studies import ring, store, studied


def compared(*arguments, **options):
    result, job = studied(compare_models, *arguments, **options)
    stored = result.as_json()
    return (
        stored,
        {model["name"]: model for model in stored["models"]},
        compare_summary(result, job),
    )


def test_pendigits(public_data, tmp_path):
    train, test = (public_data / f"pendigits/pendigits.{end}" for end in ("tra", "tes"))
    result, models, _ = compared(train, tmp_path, "input.label=last", "vote.positive=8", test=test)
    expected = {
        "linear": (17, -544.8, 176, 138),
        "squares": (33, -315.5, 61, 84),
        "quadratic": (153, -112.4, 0, 11),
    }
    for name, figures in expected.items():
        keys = ("coefficients", "log_evidence", "train_errors", "test_errors")
        assert [models[name][key] for key in keys] == pytest.approx(figures, abs=0.1)
    assert models["kernel"]["coefficients"] == 301
    assert models["knn"]["test_errors"] < 11 < models["kernel"]["test_errors"] < 25
    assert result["chosen"] == "kernel"


def test_streamed_fits_agree_with_scikit_learn_under_any_chunking(tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "PILOT_ROWS", 100)
    monkeypatch.setattr(fitting, "MAX_KERNEL_VALUES", 0)
    monkeypatch.setattr(labeled_rows, "TASK_ROWS", (500, 500))
    x, y = ring(1500)
    y[500:1000] = y[::7] = np.nan
    one, other = (
        compared(store(tmp_path / f"{chunk}.zarr", x, y, chunk), tmp_path / str(chunk))[1]
        for chunk in (370, 1500)
    )
    assert one == other

    x, y, model = x[~np.isnan(y)], y[~np.isnan(y)], one["squares"]
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    height = np.sqrt(model["alpha"] / 0.01)  # gives the intercept its own prior
    terms = np.c_[np.full(len(y), height), z, (z**2 - 1) / (z**2).std(axis=0)]
    peer = LogisticRegression(
        C=1 / model["alpha"], fit_intercept=False, solver="newton-cholesky", tol=1e-10
    )
    intercept, *weights = peer.fit(terms, y).coef_[0]
    assert model["weights"]["intercept"] == pytest.approx(height * intercept, abs=1e-5)
    named = dict(zip(["1", "2", "1²", "2²"], weights, strict=True))
    assert dict(model["weights"]["terms"]) == pytest.approx(named, abs=1e-5)
    assert model["train_errors"] == np.sum(peer.predict(terms) != y)
    assert model["train_scored"] == one["knn"]["train_scored"] == len(y)


def test_a_class_too_rare_for_a_plain_sample_is_still_fitted(tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "PILOT_ROWS", 60)
    monkeypatch.setattr(fitting, "LANDMARKS", 60)
    x = np.random.default_rng(0).normal(size=(3000, 2))
    x[:8] = 6 + x[:8] / 10
    result, models, _ = compared(
        store(tmp_path / "x.zarr", x, np.arange(3000) < 8), tmp_path / "run"
    )
    assert [model["train_errors"] for model in models.values()] == [0] * 5
    assert "bandwidth was chosen on a sample of 60 rows" in result["notes"][-1]


def test_it_leaves_a_run_alone_and_searches_once(tmp_path):
    train, out = store(tmp_path / "x.zarr", *ring(60)), tmp_path / "run"
    knndist.run(
        knndist.Job.checked({"train": train, "out": out, "search": {"metric": "manhattan"}})
    )
    outer = [str(out / name) for name in ("metrics.json", "job.toml", "neighbors.zarr")]
    before = files.listing_digest(*outer)
    result, models, summary = compared(train, out, "vote.threshold=0.2")

    assert json.loads((out / "compare.json").read_text()) == result
    assert [model["test_errors"] for model in models.values()] == [None] * 5
    assert "leave-one-out" in summary
    assert "without vote.threshold" in summary
    assert compared(train, out)[1] == models
    assert files.listing_digest(*outer) == before
    assert json.loads((out / "knndist-work/study/metrics.json").read_text())["chunks_searched"] == 0
    with pytest.raises(InputError, match="--overwrite"):
        compared(train, out, "search.metric=cosine")
    assert (
        compared(train, out, "search.metric=cosine", overwrite=True)[1]["knn"]["metric"] == "cosine"
    )


def test_categories_are_one_hot_though_k_nn_learns_their_metric(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"color": random.choice(["red", "green", "blue", ""], 90), "size": random.random(90)}
    )
    table["label"] = np.where(table["color"] == "green", "yes", "no")
    table.loc[3, "size"] = np.nan
    table[:60].to_csv(tmp_path / "train.csv", index=False)
    table[60:].to_csv(tmp_path / "test.csv", index=False)
    result, models, _ = compared(
        tmp_path / "train.csv", tmp_path / "run", test=tmp_path / "test.csv"
    )
    assert models["knn"]["metric"] == "hvdm"
    assert (result["chosen"], result["test_rows"], models["linear"]["test_errors"]) == (
        "linear",
        30,
        0,
    )
    assert models["linear"]["weights"]["terms"][0][0] == "color = green"


def test_wide_sparse_rows_leave_out_the_polynomials_until_they_are_projected(tmp_path):
    random, y = np.random.default_rng(0), np.arange(60) % 2
    columns = np.c_[y, random.integers(2, 200_000, (60, 2))].astype(np.int32)
    x = csr_array((np.ones(180), (np.repeat(np.arange(60, dtype=np.int32), 3), columns.ravel())))
    dump_svmlight_file(x, y, str(train := tmp_path / "x.svm"))
    result, models, summary = compared(train, tmp_path / "run")
    assert list(models) == ["kernel", "knn"]
    assert [model["name"] for model in result["left_out"]] == ["linear", "squares", "quadratic"]
    assert "Set projection.dimensions to 89 or less" in summary

    result, models, _ = compared(train, tmp_path / "small", "projection.dimensions=4")
    assert (result["left_out"], models["quadratic"]["coefficients"]) == ([], 15)


def test_rows_too_wide_for_every_model_still_get_k_nn(tmp_path):
    x = np.random.default_rng(0).integers(0, 9, (10, 17_000), np.uint8)
    result, models, summary = compared(
        store(tmp_path / "x.zarr", x, np.arange(10) % 2), tmp_path / "run"
    )
    assert (result["chosen"], list(models), len(result["left_out"])) == (None, ["knn"], 4)
    assert "No logistic model" in summary


@pytest.mark.parametrize(
    ("classes", "overrides", "message"),
    [
        (3, [], "has 3 classes.*vote.positive"),
        (1, [], "only the class '0'"),
        (2, ["vote.task=regression"], "compare is for classes"),
    ],
)
def test_refusals(tmp_path, classes, overrides, message):
    train = store(tmp_path / "x.zarr", ring(30)[0], np.arange(30) % classes)
    with pytest.raises(InputError, match=message):
        compared(train, tmp_path / "run", *overrides)


def test_a_user_s_own_file_of_that_name_is_kept(tmp_path):
    (tmp_path / "compare.json").write_text("mine")
    with pytest.raises(InputError, match="in the way"):
        compared(store(tmp_path / "x.zarr", *ring(30)), tmp_path)
    assert (tmp_path / "compare.json").read_text() == "mine"


@pytest.mark.parametrize(("larger", "errors"), [("ham", 2), ("spam", 1)])
def test_k_nn_is_scored_on_the_texts_on_which_it_abstains(tmp_path, larger, errors):
    known = [("cheap pills now", "spam"), ("lunch meeting today", "ham")]
    train = [*known * 10, *[pair for pair in known if pair[1] == larger] * 5]
    test = [*known, ("zebra", "spam"), ("yak", "spam"), ("gnu", "ham")]
    for name, rows in (("train.csv", train), ("test.csv", test)):
        pd.DataFrame(rows, columns=["text", "label"]).to_csv(tmp_path / name, index=False)
    result, models, summary = compared(
        tmp_path / "train.csv", tmp_path / "run", "input.text=text", test=tmp_path / "test.csv"
    )
    assert (result["test_rows"], models["knn"]["test_errors"]) == (5, errors)
    assert "answers the larger class for 3 test rows" in summary


def test_it_reuses_what_classify_ingested_and_never_changes_that(tmp_path, monkeypatch):
    x, y = ring(60)
    table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "label": y})
    train, test, other, out = (tmp_path / name for name in ("a.csv", "b.csv", "c.csv", "run"))
    for path, rows in ((train, table[:40]), (test, table[40:]), (other, table[10:])):
        rows.to_csv(path, index=False)
    knndist.run(knndist.Job(train=train, test=test, out=out))
    ingested = [out / "knndist-work" / name for name in ("train.zarr", "test.zarr")]

    def contents():
        return {f: f.read_bytes() for top in ingested for f in top.rglob("*") if f.is_file()}

    before = contents()
    with monkeypatch.context() as patch:
        patch.setattr(copies, "new_dataset", lambda url: pytest.fail(f"{url} is read again"))
        assert compared(train, out, test=test)[0]["train_rows"] == 40
    assert compared(other, out, test=test, overwrite=True)[0]["train_rows"] == 50
    assert contents() == before
