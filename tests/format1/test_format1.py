"""What format 1 stored opens whole, and nothing is searched twice. Only public names are used."""

import csv
import json
import os
import re
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import zarr

import knndist

HERE = "/proc/self/cwd"
FINISHED = [
    *("from-table-store", "from-mail-store", "from-sparse-store"),
    *("mail", "unscaled", "folds", "neighbors", "tuned", "projected"),
]
ACCOUNT_OF_WORK = {"format", "version", "timings", "kernel", "chunks_searched", "chunks_reused"}


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch, lacking):
    """Unpack the archive that make.py wrote, and work in that folder."""
    if sys.platform != "linux":
        lacking(f"the stored runs name their inputs through {HERE}, which only Linux has")
    with tarfile.open(Path(__file__).with_name("stored.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    for name, time in json.loads(Path("times.json").read_text()).items():
        os.utime(name, ns=(time, time))


def answers(run):
    """Return the neighbors, and the columns that the predictions table had in format 1."""
    store = zarr.open_group(f"{run}/neighbors.zarr", mode="r")
    found = {name: store[name][:].tolist() for name in ("distances", "indices")}
    for table in Path(run).glob("predictions.csv"):
        rows = list(csv.DictReader(table.read_text().splitlines()))
        for column in ("row", "id", "label", "predicted", "confidence"):
            found[column] = [row.get(column) for row in rows]
    return found


def scores(run):
    metrics = json.loads(Path(run, "metrics.json").read_text())
    return {key: metrics[key] for key in metrics.keys() - ACCOUNT_OF_WORK - {"input", "projection"}}


def job_of(run, *overrides):
    return knndist.Job.from_file(f"{HERE}/{run}/job.toml", overrides)


@pytest.mark.parametrize("run", FINISHED)
def test_a_finished_run_gives_its_result_again_without_a_search(run):
    expected_answers, expected_scores = answers(run), scores(run)
    for _ in range(2):  # The second run reads whatever the first has migrated.
        result = knndist.run(job_of(run))
        assert result["chunks_searched"] == 0
        assert answers(run) == expected_answers
        assert {key: result[key] for key in expected_scores} == expected_scores


def test_a_tuned_run_keeps_its_search_among_the_training_rows():
    chunks = list(Path("tuned/knndist-work").glob("tuning.zarr/indices/c/*/*"))
    before = [chunk.stat().st_mtime_ns for chunk in chunks]
    knndist.run(job_of("tuned"))
    assert before
    assert [chunk.stat().st_mtime_ns for chunk in chunks] == before


def test_another_vote_searches_nothing():
    result = knndist.run(job_of("tuned", "search.k=3", "vote.threshold=0.9"))
    assert (result["k"], result["chunks_searched"]) == (3, 0)


def test_the_original_command_keeps_a_run_unscaled(cli):
    expected = answers("unscaled")
    sources = f"{HERE}/numbers-train.csv", f"{HERE}/numbers-test.csv"
    assert not cli("classify", *sources, "--out", f"{HERE}/unscaled", "--json").json[
        "chunks_searched"
    ]
    assert answers("unscaled") == expected


@pytest.mark.parametrize("run", ["from-table-store", "from-mail-store", "from-sparse-store"])
def test_a_store_gives_the_same_result_in_a_new_run(run):
    """The table's dates stay categories, and the test file's dates are matched to them."""
    knndist.run(job_of(run, f"out={HERE}/new"))
    assert answers("new") == answers(run)


def test_new_mail_is_matched_to_a_stored_vocabulary():
    result = knndist.run(knndist.Job(train="mail.zarr", test="mail-test", out="new"))
    assert (result["scored"], result["errors"]) == (6, 0)


def test_a_changed_input_is_still_noticed():
    zarr.open_array("wide-train.zarr/X", mode="r+")[0] = np.arange(24)
    with pytest.raises(knndist.InputError, match="training set"):
        knndist.run(job_of("projected"))


def test_a_killed_run_goes_on_from_its_chunks_and_checkpoints(cli):
    finished = len(list(Path("killed/neighbors.zarr/next_distance/c").iterdir()))
    done = cli("run", f"{HERE}/killed/job.toml", "--train-chunk", 500, "--json")
    assert (done.json["chunks_reused"], done.json["chunks_searched"]) == (finished, 8 - finished)
    percent_at_start = int(re.search(r"search: (\d+)%", done.stderr)[1])
    assert percent_at_start > 100 * finished / 8
    assert answers("killed") == answers("not-killed")


@pytest.mark.parametrize(("run", "is_run_again"), [("tuned", False), ("projected", True)])
def test_the_report_shows_the_stored_comparison_and_diagnosis(cli, run, is_run_again):
    if is_run_again:
        knndist.run(job_of(run))
    assert "left out" not in cli("report", f"{HERE}/{run}").stdout
    page = Path(run, "report.html").read_text().lower()
    assert "log evidence" in page
    assert "advice" in page


def test_compare_reuses_its_stored_search(cli):
    before = json.loads(Path("tuned/compare.json").read_text())
    done = cli("compare", f"{HERE}/tuned/job.toml", "--json")
    assert "search: 0%" not in done.stderr
    assert done.json["models"][-1] == before["models"][-1]


def test_status_reads_a_stored_run(cli):
    assert cli("status", "tuned", "--json").json["state"] == "finished"
    assert cli("status", "killed", "--json").json["state"] == "dead"


@pytest.mark.parametrize("run", ["tuned", "projected", "from-mail-store", "mail"])
def test_a_finished_run_serves_as_a_model(run):
    test = job_of(run).test or f"{HERE}/mail-test"
    before = {path: path.stat().st_mtime_ns for path in Path(run).rglob("*")}
    model = f"{HERE}/{run}"
    knndist.run(knndist.Job(train=model, model=model, test=test, out=f"{HERE}/new"))
    assert {path: path.stat().st_mtime_ns for path in Path(run).rglob("*")} == before
    if job_of(run).test is None:
        knndist.run(job_of(run, f"test={test}", f"out={HERE}/again"))
        run = "again"
    assert answers("new")["predicted"] == answers(run)["predicted"]
