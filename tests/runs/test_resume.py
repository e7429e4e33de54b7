import json
import os
import signal

import anndata
import numpy as np
import pandas as pd
import pytest
import zarr

import knndist
from tests import oracle
from tests.support.runs import bits, neighbors, start, wait_for, write_sets, write_store

CHUNKS = {"test": 50, "train": 100}


@pytest.fixture
def sets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_sets(tmp_path)


def run(out="run", overwrite=False, **settings):
    settings = {"train": "train.zarr", "test": "test.zarr", "chunks": CHUNKS} | settings
    return knndist.run(knndist.Job(out=out, **settings), overwrite=overwrite)


def work(result):
    return result["chunks_searched"], result["chunks_reused"]


def test_another_threshold_or_a_smaller_k_searches_nothing(sets):
    assert work(run(search={"k": 9})) == (4, 0)
    again = run(search={"k": 4}, vote={"threshold": 0.2})
    assert work(again) == (0, 4)
    assert again["confusion"] == run("fresh", search={"k": 4}, vote={"threshold": 0.2})["confusion"]


def test_other_labels_only_vote_again(sets):
    first = run()
    labels = zarr.open_array("train.zarr/y", mode="r+")
    labels[:] = 1 - labels[:]
    second = run()
    assert work(second) == (0, 4)
    assert second["errors"] == 200 - first["errors"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"search": {"k": 6}}, "k = 6, but it has only 5"),
        ({"search": {"metric": "cosine"}}, "search.metric was euclidean, and is now cosine"),
        ({"search": {"seed": 1}}, "search.seed was 0"),
        ({"projection": {"dimensions": 4}}, r"\[projection\]"),
        ({"test": None}, "the test set has changed"),
    ],
)
def test_another_search_is_refused_by_name_and_loses_nothing(sets, change, message):
    run()
    before = bits("run")
    with pytest.raises(knndist.InputError, match=f"{message}.*--overwrite"):
        run(**change)
    assert bits("run") == before
    run(overwrite=True, **change)
    run("fresh", **change)
    assert bits("run") == bits("fresh")


@pytest.mark.parametrize(
    ("was", "message"),
    [
        ({"features": {"scale": "range"}}, "features.scale was range, and is now none"),
        ({"search": {"metric": "gower"}}, "search.metric was gower, and is now euclidean"),
        ({"search": {"metric": "optimal"}}, "search.metric was optimal, and is now euclidean"),
        ({"projection": {"dimensions": 4}}, r"\[projection\] has changed"),
    ],
)
def test_a_setting_that_is_dropped_is_refused_by_name(sets, was, message):
    run(**was)
    with pytest.raises(knndist.InputError, match=message):
        run()


@pytest.mark.filterwarnings("ignore:zarr v3 autosharding")
@pytest.mark.parametrize("orders", [("abc", "cba"), ("cba", "abc")])
def test_renamed_columns_of_a_store_are_noticed(tmp_path, monkeypatch, orders):
    monkeypatch.chdir(tmp_path)
    for name, order in (("train", "abc"), ("test", orders[0])):
        cells = anndata.AnnData(np.random.default_rng(0).random((9, 3)))
        cells.var_names = list(order)
        anndata.io.write_elem(zarr.create_group(f"{name}.zarr"), "/", cells)
    run(command="search")
    renamed = pd.DataFrame(index=list(orders[1]))
    anndata.io.write_elem(zarr.open_group("test.zarr"), "var", renamed)
    with pytest.raises(knndist.InputError, match="the order of the test columns has changed"):
        run(command="search")


def test_a_changed_input_is_noticed(sets):
    run()
    zarr.open_array("train.zarr/X", mode="r+")[17, 3] = 99
    with pytest.raises(knndist.InputError, match="the training set has changed"):
        run()


def test_a_mended_input_needs_no_overwrite(sets):
    rows = zarr.open_array("train.zarr/X", mode="r+")
    rows[317, 3] = np.nan
    with pytest.raises(knndist.InputError, match=r"train\.zarr, row 317, column 3"):
        run()
    rows[317, 3] = 0
    assert work(run()) == (4, 0)


def delete(path):
    path.unlink()


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-9])


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 4
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [delete, cut_short, flip_a_bit])
def test_damage_to_a_runs_own_files_is_made_good(sets, tmp_path, damage):
    run(projection={"dimensions": 6})
    before = bits("run")
    damage(tmp_path / "run/neighbors.zarr/distances/c/2/0")
    damage(tmp_path / "run/knndist-work/projected-train.zarr/X/c/0/0")
    assert work(run(projection={"dimensions": 6})) == (1, 3)
    assert bits("run") == before


@pytest.mark.parametrize("damage", [delete, cut_short, flip_a_bit])
def test_damage_to_an_ingested_store_is_named(tmp_path, monkeypatch, damage):
    from knndist.data.formats.batch import Request
    from knndist.data.ingest import ingest

    monkeypatch.chdir(tmp_path)
    job = knndist.Job(train="example:digits", out="digits.zarr")
    ingest(Request(job.train, job), job.out)
    damage(tmp_path / "digits.zarr/X/c/0/0")
    with pytest.raises(knndist.InputError, match=r"digits\.zarr/X/c/0/0 is damaged"):
        run(train="digits.zarr", test=None, chunks={})


def test_a_chunk_that_a_users_store_lacks_is_its_fill_value_on_request(sets):
    train, test = sets
    train[100:200] = 0
    write_store("train.zarr", train, np.arange(600) % 2, chunk_rows=100)
    assert not os.path.exists("train.zarr/X/c/1/0")  # noqa: PTH110
    with pytest.raises(knndist.InputError, match="lacks the chunks for 100 of its 600 rows"):
        run()
    run(search={"ties": "first"}, input={"missing_chunks": "fill"})
    np.testing.assert_array_equal(neighbors("run")[1], oracle.neighbors(train, test, 5)[1])


def test_a_users_files_are_never_deleted(sets, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/predictions.csv").write_text("mine")
    with pytest.raises(knndist.InputError, match=r"predictions\.csv is in the way"):
        run(overwrite=True)
    (tmp_path / "run/predictions.csv").rename(tmp_path / "run/notes.csv")
    run()
    mine = [tmp_path / "run" / name for name in ("neighbors.zarr/a.txt", "predictions.zarr/a.txt")]
    for path in mine:
        path.write_text("mine")
    run(overwrite=True, search={"k": 7})
    assert [path.read_text() for path in (*mine, tmp_path / "run/notes.csv")] == ["mine"] * 3


def test_the_runs_own_job_file_repeats_it(sets, tmp_path, monkeypatch):
    first = run(search={"k": 3}, vote={"threshold": 0.4})
    monkeypatch.chdir("/")
    again = knndist.run(tmp_path / "run/job.toml")
    assert work(again) == (0, 4)
    assert again["confusion"] == first["confusion"]


def test_a_killed_run_keeps_its_chunks_and_a_second_run_is_refused(tmp_path, cli):
    write_sets(tmp_path, train_rows=3000, test_rows=1200)
    command = ["classify", "train.zarr", "test.zarr", "--json", "--out"]
    cli(*command, "whole")
    finished = tmp_path / "run/neighbors.zarr/next_distance/c"
    process = start(tmp_path, *command, "run", "--test-chunk", 30, "--train-chunk", 1000)
    try:
        wait_for(lambda: len(list(finished.glob("*[0-9]"))) >= 3, process)
        process.send_signal(signal.SIGSTOP)
        assert f"in use by process {process.pid}" in cli(*command, "run", status=2).stderr
    finally:
        process.kill()
    assert not (tmp_path / "run/metrics.json").exists()
    resumed = cli(*command, "run", "--workers", 2).json
    process.communicate()
    assert resumed["chunks_reused"] >= 3
    assert sum(work(resumed)) == 40
    assert bits(tmp_path / "run") == bits(tmp_path / "whole")
    assert json.loads((tmp_path / "run/metrics.json").read_text()) == resumed
