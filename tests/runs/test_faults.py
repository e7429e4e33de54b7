"""A seeded selection. benchmarks/faults.py tries every moment, and real kills."""

import os
import random
import subprocess
import threading
from contextlib import ExitStack
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import knndist
from knndist.cluster.observer import before_stage
from knndist.errors import KnndistError
from knndist.model.workspace import MAIN_SEARCH
from knndist.search import windowed
from knndist.search.store import Checkpoint
from knndist.storage.arrays import reopen
from knndist.storage.run_folder import RunFolder
from tests.support.faults import go_back, halves, moments, small_disk, write_tables
from tests.support.runs import bits, write_sets

JOB = {
    "train": "train.csv",
    "test": "test.csv",
    "features": {"scale": "standard"},
    "projection": {"dimensions": 6},
    "chunks": {"test": 60},
}


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(windowed, "next_window", halves)  # so that there are checkpoints
    write_tables(tmp_path)


def classify(out="run", overwrite=False, **settings):
    return knndist.run(knndist.Job(out=out, **JOB | settings), overwrite=overwrite)


def test_a_kill_at_any_moment_ends_in_the_same_bits(tmp_path):
    with moments("run", "moments") as taken:
        classify()
    whole = bits("run")
    for moment in random.Random(0).sample(taken, 4):
        go_back("run", moment)
        assert not (tmp_path / "run/metrics.json").exists() or bits("run") == whole
        classify()
        assert bits("run") == whole


@pytest.mark.slow
def test_a_kill_while_overwriting_mixes_nothing():
    other = {"projection": {"dimensions": 5}}
    classify()
    first = bits("run")
    with moments("run", "moments") as taken:
        classify(overwrite=True, **other)
    for moment in random.Random(0).sample(taken, 5):
        go_back("run", moment)
        classify(overwrite=True)
        assert bits("run") == first


@pytest.mark.parametrize("torn", ["train.zarr/zarr.json", "projected-test.zarr/X/zarr.json"])
def test_torn_metadata_of_the_runs_own_is_made_again(tmp_path, torn):
    classify()
    whole = bits("run")
    (tmp_path / "run/knndist-work" / torn).write_bytes(b"")
    (tmp_path / "run/neighbors.zarr/indices/zarr.json").write_bytes(b"")
    classify()
    assert bits("run") == whole


def test_neighbors_that_are_damaged_before_the_vote_are_searched_again(tmp_path):
    classify("whole")
    chunks = [tmp_path / "run/neighbors.zarr/indices/c/1/0"]
    with before_stage("vote", lambda: chunks and chunks.pop().unlink()):
        assert classify()["chunks_searched"] == 1
    assert bits("run") == bits("whole")


def test_an_input_that_changes_during_the_run_gives_no_result(tmp_path):
    change = before_stage("search", lambda: os.utime("train.csv", (0, 0)))
    with change, pytest.raises(knndist.InputError, match="changed during the run"):
        classify()
    assert not (tmp_path / "run/metrics.json").exists()


def test_late_tasks_of_a_dead_run_cannot_touch_the_next_one(tmp_path):
    classify()
    with RunFolder("run").held() as folder:
        store, chunk = MAIN_SEARCH.open(folder), slice(0, 60)
        _, (projected,) = reopen(f"{folder.work}/projected-test.zarr", "X")
        found, rows = store.read(chunk, 5), projected.read()
    classify(overwrite=True, search={"metric": "cosine"})
    whole = bits("run")
    for late in (
        lambda: store.distances[chunk].write(found.distances),
        lambda: store.checkpoints.save(chunk, Checkpoint(7, found.distances, found.indices)),
        lambda: store.mark(complete=False),
        lambda: projected.write(rows + 1),
    ):
        with pytest.raises(KnndistError, match="taken over by another run"):
            late()
    assert bits("run") == whole
    assert not list((tmp_path / "run/knndist-work").glob("[ct][ho]*/*"))


@pytest.mark.slow
def test_a_full_disk_is_named_and_the_rerun_finishes(tmp_path, lacking):
    write_sets(tmp_path, test_rows=3000)
    job = {"train": "train.zarr", "test": "test.zarr", "chunks": {"test": 500, "train": 600}}
    classify("whole", **job)
    with ExitStack() as stack:
        try:
            resize = stack.enter_context(small_disk("disk", "8k"))
        except (OSError, subprocess.CalledProcessError):
            lacking("a small disk cannot be mounted")
        for size in ("8k", "120k", "300k", "550k"):
            resize(size)
            with pytest.raises(KnndistError, match=r"disk/run/.* No space left on device"):
                classify("disk/run", **job)
            assert not (tmp_path / "disk/run/metrics.json").exists()
        resize("9m")
        assert classify("disk/run", **job)["chunks_reused"] >= 3
        assert bits("disk/run") == bits("whole")


@pytest.mark.slow
def test_a_signed_url_is_read_and_its_signature_is_kept_nowhere(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            signed = f"http://127.0.0.1:{server.server_port}/train.csv?signature=hush"
            assert classify(train=signed)["rows"] == 120
        finally:
            server.shutdown()
    written = [path for path in (tmp_path / "run").rglob("*") if path.is_file()]
    assert not [path for path in written if b"hush" in path.read_bytes()]
