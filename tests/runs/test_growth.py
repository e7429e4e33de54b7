"""A set that gains rows at its end needs no --overwrite, and gives the bits of a fresh run."""

import logging
from pathlib import Path

import pytest

import knndist
from tests.support.featuring import mixed
from tests.support.runs import bits


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_part(path, rows, seed):
    Path(path).parent.mkdir(exist_ok=True)
    mixed(rows, seed)[["mass", "label"]].assign(n=range(rows)).to_csv(path, index=False)


@pytest.mark.parametrize(("scale", "is_merged"), [("none", True), ("standard", False)])
def test_new_parts_are_merged_unless_what_was_learned_has_changed(scale, is_merged, caplog):
    caplog.set_level(logging.INFO, "knndist")
    write_part("train/a.csv", 200, 0)
    write_part("test.csv", 30, 1)
    settings = {"scale": scale, "input": {"keep": "n"}}
    knndist.classify("train", "test.csv", out="run", **settings)
    write_part("train/b.csv", 10, 2)
    again = knndist.classify("train", "test.csv", out="run", **settings)
    parts = [Path("train/a.csv"), Path("train/b.csv")]
    knndist.classify(parts, "test.csv", out="fresh", **settings)
    assert bits("run") == bits("fresh")
    assert again["pairs_compared"] == 30 * (10 if is_merged else 210)
    assert ("10 new rows, the scales or encodings" in caplog.text) != is_merged

    write_part("train/c.csv", 10, 3)
    with pytest.raises(knndist.InputError, match=r"search\.metric was euclidean"):
        knndist.classify("train", "test.csv", out="run", metric="cosine", **settings)


def test_a_run_of_predictions_follows_a_refit_on_more_rows():
    write_part("test.csv", 30, 1)
    job = knndist.Job(train="model", model="model", test="test.csv", out="run")
    for name, rows in (("a", 200), ("b", 10)):
        write_part(f"train/{name}.csv", rows, rows)
        knndist.fit("train", out="model", scale="none", input={"keep": "n"})
        assert knndist.run(job)["pairs_compared"] == 30 * rows
    knndist.classify("train", "test.csv", out="fresh", scale="none", input={"keep": "n"})
    assert bits("run") == bits("fresh")
    Path("test.csv").write_text("mass,n\n")
    assert knndist.run(job, overwrite=True)["rows"] == 0
    assert Path("run/predictions.csv").read_text() == "row,predicted,confidence\n"
