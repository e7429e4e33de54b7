"""fit, classify, Model and Result on data in memory, beside the same data in files."""

import doctest
import tempfile
from email.message import EmailMessage
from importlib import import_module
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import knndist
from tests.support.featuring import mixed


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Work in an empty folder, and return the temporary folder."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return tmp_path / "tmp"


def test_frames_give_what_their_files_give_and_leave_nothing_on_disk(scratch):
    train, test = mixed(80, 0), mixed(20, 1).assign(id=range(100, 120))
    settings = {"k": "auto", "positive": "a", "vote": {"weights": "distance"}}
    result, model = knndist.classify(train, test, **settings), knndist.fit(train, **settings)
    assert [path.name for path in Path().rglob("*")] == ["tmp"]

    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    from_files = knndist.classify("train.csv", "test.csv", out="run", **settings)
    expected = pd.read_csv("run/predictions.csv", float_precision="round_trip")
    model.save("model")
    of_file = knndist.fit("train.csv", **settings)
    assert not list(scratch.iterdir())
    for found in (
        result.predictions,
        knndist.Result.load("run").predictions,
        model.predict(test),
        model.predict(pl.from_pandas(test)),
        of_file.predict(pa.table(test)),
        knndist.Model.load("model").predict("test.csv"),
        knndist.Model.load("run").predict(test),
    ):
        pd.testing.assert_frame_equal(found, expected, check_dtype=False, check_exact=True)
    pd.testing.assert_frame_equal(model.neighbors(test), from_files.neighbors)
    pd.testing.assert_frame_equal(result.neighbors, from_files.neighbors)
    assert (model.k, result["f_score"]) == (from_files["k"], from_files["f_score"])
    assert "F-score" in repr(result)
    assert "&lt;train&gt;" in model._repr_html_()


@pytest.mark.parametrize("y", [[3, 3, 10, 10], [True, True, False, False], ["0", "0", "1", "1"]])
def test_labels_come_back_in_their_own_type(y):
    model = knndist.fit(np.array([[0.0], [1], [9], [10]]), y, k=1, vote={"abstain_beyond": 2})
    assert model.predict([[0.5], [9]])["predicted"].tolist() == [y[0], y[2]]
    assert model.predict([[5], [9]])["predicted"].isna().tolist() == [True, False]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_strings_that_spell_numbers_stay_strings(frame):
    table = frame({"id": ["7", "8", "9"], "x": [0.0, 1.0, 9.0], "label": ["0", "0", "1"]})
    knndist.fit(table, k=1).save("model")
    found = knndist.Model.load("model").predict(table)
    assert (found["id"].tolist(), found["predicted"].tolist()) == (["7", "8", "9"], ["0", "0", "1"])


def test_a_model_of_text_takes_strings_and_mails():
    texts = ["cheap pills now", "cheap pills here", "lunch at noon", "lunch at one"]
    model = knndist.fit(texts, y=["spam", "spam", "ham", "ham"], k=1, text={"min_count": 1})
    mail = EmailMessage()
    mail["Subject"] = "pills"
    mail.set_content("cheap")
    assert model.predict(["noon lunch?"])["predicted"].tolist() == ["ham"]
    assert model.predict([mail])["predicted"].tolist() == ["spam"]
    assert model.predict([]).empty
    with pytest.raises(knndist.InputError, match="put it in a list"):
        model.predict("cheap pills")


def test_a_query_that_lacks_genes_is_refused_or_uses_the_shared_ones():
    random = np.random.default_rng(0)
    cells = anndata.AnnData(
        random.random((40, 6), np.float32),
        obs=pd.DataFrame({"kind": ["b", "t"] * 20}, index=list(map(str, range(40)))),
        var=pd.DataFrame(index=list("abcdef")),
    )
    reference, query = cells[:30].copy(), cells[30:, [4, 0, 2]].copy()
    model = knndist.fit(reference, label="kind")
    with pytest.raises(knndist.InputError, match="shared_features"):
        model.predict(query)
    expected = knndist.fit(reference[:, [0, 2, 4]].copy(), label="kind").predict(query)
    assert expected["id"].tolist() == query.obs_names.tolist()
    shared = {"input": {"shared_features": True}}
    assert model.predict(query, **shared).equals(expected)
    assert knndist.classify(reference, query, label="kind", **shared).predictions.equals(expected)


def test_a_wrong_keyword_is_refused():
    with pytest.raises(knndist.InputError, match="no setting labl='y'"):
        knndist.fit(mixed(20, 0), labl="y")


@pytest.mark.parametrize(
    "name", ["api.arrays", "api.jobs", "api.model", "api.result", "config.job"]
)
def test_the_examples_in_docstrings(name):
    failed, attempted = doctest.testmod(import_module(f"knndist.{name}"))
    assert attempted
    assert not failed
