import logging
import os
import shutil
import subprocess
import sys
import threading
import time
import urllib.request

import cloudpickle
import fsspec
import pytest
from aiohttp import ClientSession

import knndist
from knndist.cluster.observer import before_stage
from knndist.data import ingest
from knndist.data.datasets import open_dataset
from knndist.data.formats.batch import Request
from knndist.errors import KnndistError
from knndist.storage import files, object_stores, remote
from knndist.storage.run_folder import RunFolder
from tests.support import s3
from tests.support.faults import daily_job, partitioned_job, write_tables
from tests.support.runs import bits, write_sets

pytestmark = pytest.mark.slow

BUCKET = f"s3://{s3.BUCKET}"
SETTINGS = {"projection": {"dimensions": 6}, "chunks": {"test": 100, "train": 300}}


@pytest.fixture(scope="module")
def server(tmp_path_factory, lacking):
    if not shutil.which("weed"):
        lacking("seaweedfs is not on the PATH; .ci/install puts it in .ci/tools/bin")
    server = s3.Server(tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as environment:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_S3"))]:
            environment.delenv(name)
        for name, value in server.environment.items():
            environment.setenv(name, value)
        server.start()
        try:
            yield server
        finally:
            server.kill()
            fsspec.get_filesystem_class("s3").clear_instance_cache()


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """The sets, and the result of an undisturbed local run."""
    folder = tmp_path_factory.mktemp("local")
    write_sets(folder)
    write_tables(folder)
    classify(folder, folder / "run")
    return folder


@pytest.fixture(scope="module")
def bucket(server, local):
    client = server.ready()
    for name in ("train.zarr", "test.zarr", "train.csv"):
        client.put(str(local / name), f"{s3.BUCKET}/{name}", recursive=True)
    return client


def classify(sets, out):
    job = knndist.Job(train=f"{sets}/train.zarr", test=f"{sets}/test.zarr", out=out, **SETTINGS)
    return knndist.run(job)


def fetched(bucket, name, folder):
    bucket.get(f"{s3.BUCKET}/{name}/", f"{folder}/fetched/", recursive=True)
    return folder / "fetched"


def test_workers_give_the_same_bits_through_s3_and_a_rerun_mends(bucket, local, cli, tmp_path):
    sets = f"{BUCKET}/train.zarr", f"{BUCKET}/test.zarr"
    flags = "--set=projection.dimensions=6", "--test-chunk=100", "--workers=2"
    done = cli("classify", *sets, "--out", f"{BUCKET}/run", *flags)
    bucket.rm_file(f"{s3.BUCKET}/run/neighbors.zarr/distances/c/1/0")
    bucket.pipe_file(f"{s3.BUCKET}/run/knndist-work/projected-train.zarr/X/c/0/0", b"torn")
    again = classify(BUCKET, f"{BUCKET}/run")
    assert (again["chunks_searched"], again["chunks_reused"]) == (1, 1)
    result = fetched(bucket, "run", tmp_path)
    assert bits(result) == bits(local / "run")
    written = b"".join(path.read_bytes() for path in result.rglob("*") if path.is_file())
    assert s3.SECRET not in done.stdout + done.stderr + written.decode(errors="replace")


def test_a_table_is_ingested_from_s3_to_s3_and_replaced(bucket, local):
    job = knndist.Job(train=f"{BUCKET}/train.csv", out=f"{BUCKET}/table.zarr")
    assert ingest.ingest(Request(job.train, job), job.out).rows == 400
    bucket.put(str(local / "test.csv"), f"{s3.BUCKET}/train.csv")
    replaced = ingest.ingest(Request(job.train, job), job.out, overwrite=True)
    assert replaced.features.read().shape == (120, 10)
    assert not files.contents(job.out + files.PARTIAL)


def test_a_model_is_fitted_on_a_store_that_grows(bucket, local, tmp_path):
    assert daily_job(local, f"{BUCKET}/daily") == daily_job(local, tmp_path)


def test_a_partition_gives_the_same_bits(bucket, tmp_path):
    assert partitioned_job(tmp_path, BUCKET) == partitioned_job(tmp_path, tmp_path)


@pytest.mark.parametrize(("kind", "released"), [("zarr", 500), ("csv", 715)])
def test_a_small_job_makes_a_third_of_the_first_releases_requests(
    bucket, local, monkeypatch, kind, released
):
    """Zarr stores are read from S3, and tables from the local disk."""
    requests, send, urlopen = [], ClientSession._request, urllib.request.urlopen
    monkeypatch.setattr(
        ClientSession, "_request", lambda *a, **k: requests.append(a) or send(*a, **k)
    )
    monkeypatch.setattr(
        urllib.request, "urlopen", lambda *a, **k: requests.append(a) or urlopen(*a, **k)
    )
    # The requests that a timer makes depend on the machine's speed, so they are left out.
    monkeypatch.setattr("knndist.cluster.status.WRITE_SECONDS", 100)
    monkeypatch.setattr("knndist.storage.lease.RENEW_SECONDS", 100)
    sets = {
        name: f"{BUCKET if kind == 'zarr' else local}/{name}.{kind}" for name in ("train", "test")
    }
    knndist.run(knndist.Job(out=f"{BUCKET}/counted-{kind}", **sets))
    assert 50 < len(requests) <= released / 3


def test_the_server_refuses_a_direct_write_that_comes_late(bucket, monkeypatch):
    url, urlopen = f"{BUCKET}/direct", urllib.request.urlopen
    assert object_stores.put_before(url, b"in time", time.time() + 6)
    monkeypatch.setattr(object_stores, "_without_direct_writes", set())
    monkeypatch.setattr(
        urllib.request, "urlopen", lambda *a, **k: time.sleep(6) or urlopen(*a, **k)
    )
    assert not object_stores.put_before(url, b"late", time.time() + 6)
    assert files.read(url) == b"in time"


def test_a_folder_with_brackets_is_no_pattern(bucket):
    files.write(f"{BUCKET}/run1/metrics.json", b"another run's")
    for _ in range(2):
        classify(BUCKET, f"{BUCKET}/run[1]")
    assert files.exists(f"{BUCKET}/run[1]/metrics.json")
    assert files.read(f"{BUCKET}/run1/metrics.json") == b"another run's"


def test_a_task_carries_no_credentials_even_from_fsspecs_own_settings(bucket, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", {"key": s3.KEY, "secret": s3.SECRET})
    rows = open_dataset(f"{BUCKET}/test.zarr").features
    assert rows.read().shape == (200, 12)
    assert s3.SECRET.encode() not in cloudpickle.dumps(rows)


def test_one_run_holds_a_folder_and_the_last_one_cannot_write(bucket):
    with RunFolder(f"{BUCKET}/held").held() as folder:
        token = files.fencing_token_for(folder.place("file"))
        with pytest.raises(knndist.InputError, match=f"in use by process {os.getpid()}"):
            classify(BUCKET, f"{BUCKET}/held")
    with RunFolder(f"{BUCKET}/held").held(), pytest.raises(KnndistError, match="taken over"):
        files.write(folder.place("file"), b"late", token)
    assert not files.exists(folder.place("file"))


@pytest.mark.parametrize(
    ("sets", "out", "message"),
    [
        ("s3://misspelled", "run", "there is no bucket s3://misspelled"),
        (BUCKET, "s3://misspelled/run", "there is no bucket s3://misspelled"),
        (f"{BUCKET}/nowhere", "run", "no such file or folder"),
        (f"s3://me:{s3.SECRET}@{s3.BUCKET}", "run", "Put them in the environment"),
    ],
)
def test_a_wrong_place_gets_one_message(bucket, tmp_path, monkeypatch, sets, out, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(knndist.InputError, match=message) as refusal:
        classify(sets, out)
    assert s3.SECRET not in str(refusal.value)
    assert not bucket.exists("misspelled")


@pytest.mark.parametrize("secret", ["wrong", ""])
def test_wrong_or_missing_credentials_get_one_message(bucket, cli, secret):
    environment = os.environ | {"AWS_SECRET_ACCESS_KEY": secret}
    done = cli("classify", f"{BUCKET}/train.zarr", "--out", "run", status=2, env=environment)
    (line,) = done.stderr.splitlines()
    assert "Check the credentials in the environment" in line


def test_a_missing_s3fs_gets_one_message(server):
    script = "import sys; sys.modules['s3fs'] = None; from knndist.cli import main; main()"
    command = [sys.executable, "-c", script, "classify", f"{BUCKET}/train.zarr", "--out", "run"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "s3fs is missing" in done.stderr


def test_a_run_waits_for_a_server_that_restarts(server, bucket, local, tmp_path, monkeypatch):
    """It goes down before the search, and comes back when the run has noticed."""
    down = threading.Lock()

    def restart(record):
        if down.acquire(blocking=False):
            server.start()
        return True

    monkeypatch.setattr(logging.getLogger(remote.__name__), "filters", [restart])
    with before_stage("search", server.kill):
        classify(BUCKET, f"{BUCKET}/restarted")
    assert down.locked()
    assert bits(fetched(bucket, "restarted", tmp_path)) == bits(local / "run")
