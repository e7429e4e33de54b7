"""Whole runs that skip pairs: through a partition, or because only some rows are new."""

import shutil

import numpy as np
import pytest
import zarr

import knndist
from knndist.cluster.observer import before_stage
from knndist.cluster.runner import Runner
from knndist.runs.fit import fit_job
from knndist.search import partition
from tests.search.test_partition import CrashError
from tests.support.runs import bits, clustered, write_store


def job(out, test="test.zarr", **settings):
    settings = {"train": "train.zarr", "features": {"scale": "none"}} | settings
    return knndist.Job(test=test, out=out, **settings)


def write(name, rows, seed):
    write_store(name, clustered(rows, seed), np.random.default_rng(seed).integers(3, size=rows))


def append(name, rows):
    group = zarr.open_group(name)
    group["X"].append(clustered(rows, 9))
    group["y"].append(np.arange(rows) % 3)


@pytest.fixture(autouse=True)
def sets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("train.zarr", 3000, 0)
    write("test.zarr", 1500, 1)


@pytest.mark.parametrize("test", ["test.zarr", None])
def test_a_run_through_a_partition_has_the_same_bits(tmp_path, monkeypatch, test):
    settings = {"chunks": {"test": 150}, "search": {"k": "auto"}}
    plain = knndist.run(job("plain", test, **settings))
    monkeypatch.setattr(partition, "MIN_ROWS", 100)
    monkeypatch.setattr(partition, "cell_count", lambda rows: 20)
    cells = knndist.run(job("cells", test, **settings))
    assert bits("cells") == bits("plain")
    assert cells["pairs_compared"] < plain["pairs_compared"] / 3
    assert knndist.run(job("cells", test, **settings))["pairs_compared"] == 0


def test_a_model_keeps_its_partition_when_it_is_moved(tmp_path, monkeypatch):
    knndist.run(job("plain"))
    monkeypatch.setattr(partition, "MIN_ROWS", 100)
    monkeypatch.setattr(partition, "cell_count", lambda rows: 20)
    fit_job(job("fitted"), Runner())
    shutil.rmtree("fitted/knndist-work")
    shutil.move("fitted", "moved")
    result = knndist.run(
        knndist.Job(model="moved", train="moved", test="test.zarr", out="predicted")
    )
    assert bits("predicted") == bits("plain")
    assert not (tmp_path / "predicted/knndist-work/partition.zarr").exists()
    assert result["pairs_compared"] < 3000 * 1500 / 3


@pytest.mark.parametrize("ties", ["first", "random"])
@pytest.mark.parametrize(
    ("test", "more_train", "more_test"),
    [("test.zarr", 30, 0), ("test.zarr", 0, 20), ("test.zarr", 2, 20), (None, 30, 0)],
)
def test_only_the_new_pairs_are_searched(test, more_train, more_test, ties):
    settings = {"search": {"ties": ties}, "chunks": {"test": 700}}
    knndist.run(job("grown", test, **settings))
    for name, rows in (("train.zarr", more_train), ("test.zarr", more_test)):
        if rows:
            append(name, rows)
    grown = knndist.run(job("grown", test, **settings))
    knndist.run(job("fresh", test, **settings))
    assert bits("grown") == bits("fresh")
    following = [
        zarr.open_array(f"{run}/neighbors.zarr/next_distance")[:] for run in ("grown", "fresh")
    ]
    np.testing.assert_array_equal(*following)
    queries = 1500 if test else 3000
    assert 0 < grown["pairs_compared"] <= grown["rows"] * (3000 + more_train) - queries * 3000


def test_a_crash_does_not_lose_the_earlier_neighbors(tmp_path):
    def crash():
        raise CrashError

    knndist.run(job("grown"))
    append("train.zarr", 30)
    with before_stage("search", crash), pytest.raises(CrashError):
        knndist.run(job("grown"))
    assert knndist.run(job("grown"))["pairs_compared"] <= 1500 * 30
    knndist.run(job("fresh"))
    assert bits("grown") == bits("fresh")
    assert not (tmp_path / "grown/knndist-work/earlier-neighbors.zarr").exists()
