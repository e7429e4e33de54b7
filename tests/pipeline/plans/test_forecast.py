import math
from contextlib import closing

import numpy as np
import pytest
import zarr

from benchmarks.jobs import job_file, knndist, write_dense, write_sparse
from knndist import InputError, Job
from knndist.cluster.resources import Resources
from knndist.cluster.runner import Runner
from knndist.pipeline.plans import calibration
from knndist.pipeline.plans.forecast import describe
from knndist.storage import files
from tests.faults import write_tables


@pytest.fixture(autouse=True)
def short_trials(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(calibration, "TRIAL_SECONDS", 0.002)


def plan(resources=None, **settings):
    with closing(Runner(resources)) as runner:
        return describe(Job(out="run", **settings), runner)


def test_a_billion_rows_are_planned_without_listing_them_or_reading_labels(tmp_path, monkeypatch):
    for name, rows in (("train", 10**9), ("test", 10**7)):
        group = zarr.create_group(f"{name}.zarr")
        group.create_array("X", shape=(rows, 768), dtype="f4", chunks=(2048, 768))
        group.create_array("y", shape=(rows,), dtype="u1", chunks=(rows,))
        (tmp_path / f"{name}.zarr/y/c").mkdir()
        (tmp_path / f"{name}.zarr/y/c/0").write_text("reading this would fail")
    listed, contents = [], files.contents
    monkeypatch.setattr(files, "contents", lambda url: listed.append(url) or contents(url))
    cluster = Resources(workers=125, threads=8, memory="32GB")
    made = plan(cluster, train="train.zarr", test="test.zarr", features={"scale": "standard"})
    assert not [url for url in listed if url.startswith((f"{tmp_path}/train", f"{tmp_path}/test"))]
    assert made["test_chunks"] * made["train_chunks"] == made["pair_tasks"] >= 1000
    assert made["peak_memory_bytes"] < 0.6 * 32e9
    assert made["read_bytes"] == made["test_chunks"] * 10**9 * 768 * 4
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "settings",
    [
        {"search": {"metric": "optimal", "k": "auto"}},
        {"projection": {"dimensions": 4}, "test": None},
        {"train": "sparse.zarr", "test": None, "search": {"metric": "cosine"}},
        {"train": "sparse.zarr", "test": None, "projection": {"dimensions": 4}},
        {"train": "two.zarr", "test": None, "search": {"k": 1}},
    ],
    ids=str,
)
def test_every_kind_of_job_gets_a_time(settings):
    write_tables(".")
    write_sparse("sparse.zarr", 300, 20_000)
    write_dense("two.zarr", 2, 3)
    made = plan(**{"train": "train.csv", "test": "test.csv"} | settings)
    assert 0 < made["search_seconds"] < math.inf
    assert ("projection" in made) == ("projection" in settings)


def test_a_sampled_nan_is_named():
    write_dense("train.zarr", 100, 3)
    zarr.open_array("train.zarr/X", mode="r+")[17, 2] = np.nan
    with pytest.raises(InputError, match=r"train\.zarr, row 17, column 2"):
        plan(train="train.zarr")


@pytest.mark.parametrize(
    ("train_rows", "test_rows", "width", "k"), [(600_000, 300, 256, 10), (12_000, 500, 8, 10_000)]
)
def test_the_measured_peak_is_within_the_plans_figure(tmp_path, train_rows, test_rows, width, k):
    """The first training set is larger than the limit, and so are the second's lists."""
    sets = write_dense("train.zarr", train_rows, width), write_dense("test.zarr", test_rows, width)
    job = job_file(tmp_path, *sets, search={"k": k})
    with closing(Runner(Resources(threads=2, memory="500MB"))) as runner:
        figure = describe(Job.from_file(job), runner)["peak_memory_bytes"]
    peak = knndist("run", job, "--threads=2", "--memory=500MB").peak_bytes
    assert figure / 2 < peak <= figure <= 500e6


def test_too_little_memory_is_refused_before_anything_is_written(tmp_path, cli):
    write_dense("train.zarr", 100, 3)
    done = cli("classify", "train.zarr", "--out", "run", "--memory", "200MB", status=2)
    assert "Use --memory" in done.stderr
    assert not (tmp_path / "run/neighbors.zarr").exists()


def test_labels_are_merged_for_a_plan_as_for_a_run(tmp_path):
    (tmp_path / "train.csv").write_text("colour,label\n" + "red,Yes\nred,yes\nblue,no\n" * 9)
    made = plan(train="train.csv", input={"classes": {"yes": ["Yes"]}})
    assert (made["metric"], made["columns"]) == ("hvdm", 2)
