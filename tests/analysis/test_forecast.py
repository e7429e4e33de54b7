import math
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import zarr

from benchmarks.jobs import job_file, knndist, write_dense, write_sparse
from knndist import InputError, Job
from knndist.analysis.forecast import calibration, label_check
from knndist.analysis.forecast.command import describe
from knndist.cluster.resources import Resources
from knndist.cluster.runner import Runner
from knndist.report.summary import plan_summary
from knndist.search import partition
from knndist.storage import files
from tests.support.faults import write_tables
from tests.support.reporting import write_table
from tests.support.runs import clustered, write_store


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
    assert made["labels"]["checked"] == 0
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("labels", "settings", "refusal"),
    [
        (None, {}, "has no labels"),
        ([0, 1] * 20, {"vote": {"positive": "spam"}}, "'spam'"),
        ([0, 1] * 20, {"input": {"classes": {"a": [0, 2]}}}, "puts '2' in 'a'"),
        (np.arange(40) / 7, {}, "too many for classes"),
        ([0, 1, *[np.nan] * 38], {}, "only 2 labeled rows"),
    ],
)
def test_labels_that_the_run_would_refuse_are_refused(labels, settings, refusal):
    write_store("train.zarr", np.eye(40), labels)
    with pytest.raises(InputError, match=refusal):
        plan(train="train.zarr", **settings)


def test_the_plan_scales_as_the_run_would():
    income, ratio = np.random.default_rng(0).random((2, 200))
    write_table(Path("train.csv"), {"income": 1e5 * income, "ratio": ratio, "label": ratio > 0.5})
    assert plan(train="train.csv")["scale"] == "standard"


def test_the_labels_of_a_long_store_are_sampled(monkeypatch):
    monkeypatch.setattr(label_check, "MAX_ROWS", 80)
    group = zarr.open_group(write_store("train.zarr", np.ones((1000, 2))))
    labels = group.create_array("y", data=np.arange(1000.0) % 3, chunks=(10,))
    labels[999] = 7  # The sample lacks this class, which is no reason to refuse it.
    made = plan(train="train.zarr", vote={"positive": "7"})
    assert made["labels"] == {"rows": 1000, "checked": 80, "classes": 3}
    assert "checked in a sample of 80 of 1,000 rows" in plan_summary(made, None)
    labels[:] = np.arange(1000) / 7
    with pytest.raises(InputError, match=r"in a sample of the rows, .* too many for classes"):
        plan(train="train.zarr")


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


def test_the_plan_shows_a_partition_and_reads_less_through_it(monkeypatch):
    write_store("train.zarr", clustered(6000))
    settings = {"command": "search", "train": "train.zarr", "chunks": {"test": 600}}
    plain = plan(**settings)
    monkeypatch.setattr(partition, "MIN_ROWS", 100)
    made = plan(**settings)
    assert "partition" not in plain
    assert made["partition"]["bytes"] == 6000 * (3 * 4 + 8)
    assert made["disk_bytes"] > plain["disk_bytes"] + made["partition"]["bytes"]
    assert made["read_bytes"] < plain["read_bytes"]
    assert "5 cells, in an ordered copy" in plan_summary(made, None)


def test_a_sampled_nan_is_named():
    write_dense("train.zarr", 100, 3)
    zarr.open_array("train.zarr/X", mode="r+")[17, 2] = np.nan
    with pytest.raises(InputError, match=r"train\.zarr, row 17, column 2"):
        plan(train="train.zarr")


@pytest.mark.parametrize(
    ("train_rows", "test_rows", "width", "k"),
    [(600_000, 300, 256, 10), (12_000, 500, 8, 10_000), (1500, 300, 20_000, 5)],
)
def test_the_measured_peak_is_within_the_plans_figure(tmp_path, train_rows, test_rows, width, k):
    """A training set larger than the limit, neighbor lists larger than it, and very wide rows."""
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
    (tmp_path / "train.csv").write_text("color,label\n" + "red,Yes\nred,yes\nblue,no\n" * 9)
    made = plan(train="train.csv", input={"classes": {"yes": ["Yes"]}})
    assert (made["metric"], made["columns"]) == ("hvdm", 2)
