"""The job files in jobs/, and the reference results on public data."""

import gzip
import os
from pathlib import Path

import dask
import numpy as np
import pytest
from dask.utils import key_split
from sklearn.datasets import load_digits

import knndist
from tests import oracle
from tests.support.runs import bits, neighbors, write_store

JOBS = Path(__file__).parents[2] / "jobs"


def outcome(result):
    return tuple(result[name] for name in ("tp", "fn", "fp", "tn"))


def test_digit_8_against_the_rest(cli, tmp_path):
    done = cli("run", JOBS / "digits.toml", "--out", "run", "--set", "search.ties=first")
    images, digits = load_digits(return_X_y=True)
    _, indices = oracle.neighbors(images, k=5)
    np.testing.assert_array_equal(neighbors(tmp_path / "run")[1], indices)
    errors = (((digits[indices] == 8).sum(axis=1) > 2) != (digits == 8)).sum()
    assert f"{errors} of 1,797 rows" in done.stdout
    assert "Dashboard: `knndist status run` shows its address" in done.stderr


def merge_depth(graph, key):
    below = (merge_depth(graph, other) for other in graph[key].dependencies)
    is_merge = key_split(key).startswith("merge") and len(graph[key].dependencies) > 1
    return is_merge + max(below, default=0)


def test_the_projected_job_has_the_whole_shape(tmp_path):
    graphs = []
    job = knndist.Job.from_file(JOBS / "digits-projected.toml", [f"out={tmp_path}"])
    with dask.callbacks.Callback(start=lambda graph: graphs.append(dict(graph))):
        result = knndist.run(job)
    assert max(merge_depth(graph, key) for graph in graphs for key in graph) >= 2
    small = knndist.project(load_digits().data.astype(np.uint8), dimensions=32).compute()
    np.testing.assert_array_equal(neighbors(tmp_path)[0], oracle.neighbors(small, k=10)[0])
    assert result["threshold"] == 0.3
    assert 0.5 < result["projection"]["distortion"]["neighbors_kept"] < 1


def test_the_spam_vectors_give_the_same_bits_wherever_they_run(
    cli, tmp_path, public_data, local_cluster
):
    files = [public_data / "inf442" / f"mail_{name}.csv.gz" for name in ("train", "test")]
    command = [
        "classify",
        *files,
        "--label",
        "first",
        "-k",
        3,
        "--set",
        "search.ties=first",
        "--json",
    ]
    places = {
        "alone": ["--workers", 1, "--threads", 1],
        "two": ["--workers", 2, "--train-chunk", 333, "--test-chunk", 301],
        "given": ["--scheduler", local_cluster.scheduler_address, "--train-chunk", 1500],
    }
    for name, flags in places.items():
        environment = os.environ | ({"KNNDIST_KERNEL": "float"} if name == "two" else {})
        result = cli(*command, "--out", name, *flags, env=environment).json
        assert outcome(result) == (292, 16, 87, 605)
        assert bits(tmp_path / name) == bits(tmp_path / "alone")


@pytest.fixture
def fashion(lacking):
    folder = Path("/usr/share/datasets/fashion-mnist")
    if not folder.is_dir():
        lacking("install Debian's dataset-fashion-mnist")

    def read(name, header):
        content = gzip.decompress((folder / f"{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    return {
        part: (read(f"{part}-images-idx3", 16).reshape(-1, 784), read(f"{part}-labels-idx1", 8))
        for part in ("train", "t10k")
    }


def test_fashion_mnist(tmp_path, fashion):
    train, test = (write_store(tmp_path / name, *fashion[name]) for name in fashion)
    job = knndist.Job(
        train=train, test=test, out=tmp_path / "run", search={"k": 1, "ties": "first"}
    )
    assert knndist.run(job)["errors"] == 1503
