import json

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist, pdist

import knndist
from knndist.analysis.diagnose import command
from knndist.cli.diagnosis import diagnose_summary
from knndist.errors import InputError
from tests.support.studies import ring, store, studied


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(command, "SAMPLE_ROWS", (20, 200))


def diagnosed(*arguments):
    result, job = studied(command.diagnose_data, *arguments)
    return result.as_json(), " ".join(diagnose_summary(result, job).split())


def nearest(x, k):
    return np.argsort(cdist(x, x), axis=1)[:, 1 : k + 1]


def test_pendigits(public_data, tmp_path):
    train = public_data / "pendigits/pendigits.tra"
    result, summary = diagnosed(train, tmp_path, "input.label=last", "vote.positive=8")
    assert set(result["non_monotonic"]) == {"1", "11", "12", "13", "14", "15", "16"}
    predictors = {found["name"]: found for found in result["containment"]["predictors"]}
    assert list(predictors)[:7] == result["non_monotonic"]
    assert predictors["14"]["g"] == pytest.approx(62.8, abs=0.05)
    assert sum(entry["rows"] for entry in predictors["14"]["bins"]) == 7494
    assert "sample of 200 of the 7,494 rows" in summary
    assert json.loads((tmp_path / "diagnose.json").read_text()) == result


def test_every_figure_against_plain_numpy(tmp_path):
    x = np.random.default_rng(0).random((150, 100))
    y = x[:, :10].sum(axis=1) > 5
    result, summary = diagnosed(store(tmp_path / "x.zarr", x, y), tmp_path / "run")

    curse, closest = result["curse"], np.sort(cdist(x, x), axis=1)[:, 1]
    assert curse["nearest"]["mean"] == pytest.approx(closest.mean())
    assert curse["ratio"] == pytest.approx(closest.mean() / pdist(x).mean())
    assert 80 < curse["like_cube"] < 130
    typical = {cube["dimensions"]: cube["typical"]["mean"] for cube in curse["cube"]}
    assert [typical[d] for d in (2, 10, 100, 1000)] == pytest.approx(
        [0.52, 1.27, 4.07, 12.9], abs=0.04
    )
    assert "Distances say little" in summary

    def error_rate(rows):
        return np.mean((y[nearest(rows, 5)].mean(axis=1) > 0.5) != y)

    assert result["projection"]["error_rate"] == curse["error_rate"] == pytest.approx(error_rate(x))
    assert [size["dimensions"] for size in result["projection"]["sizes"]] == [2, 4, 8, 16, 32, 64]
    for size in result["projection"]["sizes"]:
        small = knndist.project(x, size["dimensions"]).compute()
        kept = np.mean([*map(np.isin, nearest(small, 5), nearest(x, 5))])
        assert (size["neighbors_kept"], size["error_rate"]) == pytest.approx(
            (kept, error_rate(small))
        )
        assert size["epsilon"] == pytest.approx(np.sqrt(8 * np.log(150) / size["dimensions"]))


def test_flat_data_in_many_columns_is_told_to_project(tmp_path):
    random = np.random.default_rng(0)
    flat = random.normal(size=(200, 2))
    train = store(tmp_path / "x.zarr", flat @ random.normal(size=(2, 80)), flat[:, 0] > 0)
    result, summary = diagnosed(
        train, tmp_path / "run", "projection.dimensions=50", "search.k=auto"
    )
    assert result["curse"]["like_cube"] < 4
    assert 50 in [size["dimensions"] for size in result["projection"]["sizes"]]
    assert "set projection.dimensions" in summary
    assert "a linear model may do as well" in summary


def test_each_of_many_classes_is_tested_in_the_numbers_of_a_mixed_table(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "kind": random.choice(list("abcd"), 900),
            "noise": random.random(900),
            "age": random.random(900),
        }
    )
    table["label"] = np.array(["young", "middle", "old"])[(table["age"] * 3).astype(int)]
    table.loc[::9, "age"], table.loc[1::9, "label"] = np.nan, ""
    table.to_csv(tmp_path / "x.csv", index=False)
    result, summary = diagnosed(tmp_path / "x.csv", tmp_path / "run")
    first, _ = result["containment"]["predictors"]
    assert (result["non_monotonic"], first["class"], result["rows"]) == (["age"], "middle", 800)
    assert sum(entry["rows"] for entry in first["bins"]) == 700
    assert (result["curse"]["metric"], result["projection"]["metric"]) == ("hvdm", "euclidean")
    assert "A projection does not keep hvdm" in summary
    assert "no projection" in " ".join(result["advice"])


def test_rows_of_one_group_are_not_neighbors(tmp_path):
    x, y = ring(50)
    table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "patient": range(50), "label": y})
    pd.concat([table, table]).to_csv(tmp_path / "x.csv", index=False)
    result, _ = diagnosed(tmp_path / "x.csv", tmp_path / "run", "search.exclude=patient")
    assert result["curse"]["nearest"]["mean"] == pytest.approx(np.sort(cdist(x, x))[:, 1].mean())


def test_equal_rows_without_labels(tmp_path):
    train = store(tmp_path / "x.zarr", np.ones((30, 3)))
    result, summary = diagnosed(
        train, tmp_path / "run", "command=search", "search.metric=inner_product"
    )
    assert (result["curse"]["ratio"], result["containment"], result["non_monotonic"]) == (
        None,
        None,
        [],
    )
    assert "The rows are all alike" in summary


@pytest.mark.parametrize("verb", ["classify", "search"])
def test_a_bad_cell_is_named_by_its_place_in_the_file(tmp_path, verb):
    x, y = ring(900)
    x[700:, 1] = np.inf
    with pytest.raises(InputError, match="row 700, column 1"):
        diagnosed(store(tmp_path / "x.zarr", x, y), tmp_path / "run", f"command={verb}")


def test_texts_that_share_no_word_do_not_vote(tmp_path):
    texts = ["cheap pills"] * 2 + ["lunch meeting"] * 10 + ["project report"] * 10
    table = pd.DataFrame({"text": texts, "label": ["spam"] * 2 + ["ham"] * 20})
    table.to_csv(tmp_path / "x.csv", index=False)
    result, _ = diagnosed(
        tmp_path / "x.csv", tmp_path / "run", "input.text=text", "text.min_count=1"
    )
    assert result["curse"]["error_rate"] == 0
