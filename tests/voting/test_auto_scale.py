"""features.scale = "auto" beside scikit-learn with and without scaling."""

import tomllib

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import knndist
from tests.support.runs import bits


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def unlike_units(rows=400):
    """The income says nothing, and the ratio parts the classes."""
    random = np.random.default_rng(0)
    label = random.integers(0, 2, rows)
    ratio = 0.6 * label + 0.4 * random.random(rows)
    return pd.DataFrame({"income": random.normal(5e4, 1e4, rows), "ratio": ratio, "label": label})


def run(table, *, out="run", overwrite=False, header=True, **settings):
    table.to_csv("train.csv", index=False, header=header)
    return knndist.run(knndist.Job(train="train.csv", out=out, **settings), overwrite=overwrite)


def chosen(out="run"):
    with open(f"{out}/job.toml", "rb") as file:  # noqa: PTH123
        return tomllib.load(file)["features"]["scale"]


def test_a_column_in_large_units_does_not_drown_the_others():
    result = run(unlike_units())
    assert (chosen(), result["errors"]) == ("standard", 0)
    trial = result["input"]["scaling_trial"]
    assert trial["standard"] == 0
    assert (
        trial["unscaled"]
        == run(unlike_units(), out="raw", features={"scale": "none"})["error_rate"]
    )
    assert "0.0% with scaling" in " ".join(result["input"]["features"])


def test_a_random_code_in_a_file_without_a_header():
    table = unlike_units().assign(income=np.random.default_rng(1).integers(10**6, 10**7, 400))
    assert run(table, header=False, input={"label": "last"})["errors"] == 0


def test_a_regression_is_tested_on_its_squared_errors():
    table = unlike_units().assign(label=lambda table: 1e-3 * table.ratio**2)
    assert run(table, vote={"task": "regression"})["r2"] > 0.95


def test_missing_values_and_unlabeled_rows_take_no_part():
    table = unlike_units().astype({"label": "Int64"})
    table.loc[::7, "income"], table.loc[::3, "label"] = np.nan, None
    assert run(table)["errors"] == 0


@pytest.mark.parametrize("name", ["wine", "breast_cancer", "digits", "iris"])
def test_the_error_is_about_that_of_the_better_of_two_pipelines(name):
    table = getattr(datasets, f"load_{name}")(as_frame=True).frame
    train, test = train_test_split(table, test_size=0.3, random_state=0)
    test.to_csv("test.csv", index=False)
    errors = [
        1 - model.fit(train.iloc[:, :-1], train.target).score(test.iloc[:, :-1], test.target)
        for model in (
            KNeighborsClassifier(),
            make_pipeline(StandardScaler(), KNeighborsClassifier()),
        )
    ]
    assert run(train, test="test.csv")["error_rate"] <= min(errors) + 0.02


@pytest.mark.parametrize(
    ("rows", "settings", "names_the_column"),
    [
        (19, {}, False),
        (400, {"search": {"metric": "euclidean"}}, True),
        (400, {"command": "search"}, True),
    ],
)
def test_what_is_never_scaled_unasked(rows, settings, names_the_column):
    result = run(unlike_units(rows), **settings)
    assert chosen() == "none"
    assert any("'income' holds" in line for line in result["input"]["features"]) == names_the_column


def test_an_array_is_not_scaled_but_its_dominant_column_is_named():
    table = unlike_units()
    np.savez("train.npz", X=table[["ratio", "income"]], y=table.label)
    result = knndist.run(knndist.Job(train="train.npz", out="run"))
    assert chosen() == "none"
    assert "column '2' holds nearly all the variance" in result["input"]["features"][-1]


def test_a_table_of_zeros_and_ones_is_not_scaled():
    table = unlike_units().assign(income=lambda t: t.income > 7e4, ratio=lambda t: t.ratio > 0.5)
    assert "scaling_trial" not in run(table)["input"]


def test_a_folder_keeps_its_choice_until_overwrite():
    table = unlike_units()
    run(table)
    by_income = table.assign(label=table.index % 2)
    again = run(by_income)
    assert (chosen(), again["chunks_searched"]) == ("standard", 0)
    assert "kept from the earlier run" in again["input"]["features"][-1]
    run(by_income, overwrite=True)
    assert chosen() == "none"


def test_the_choice_is_the_same_for_any_chunking_and_positive_class():
    table = unlike_units(600).assign(label=lambda table: (5 * table.ratio).astype(int))
    results = [
        run(table, out="a"),
        run(table, out="b", chunks={"train": 70, "test": 90}),
        run(table, out="c", vote={"positive": 1}),
    ]
    assert bits("a") == bits("b")
    assert len({str(result["input"]["scaling_trial"]) for result in results}) == 1
