"""A changed input is noticed, an unchanged one is not searched again, and nothing is lost."""

import os
import shutil
import threading
from contextlib import nullcontext
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import zarr

import knndist
from knndist.cluster.observer import before_stage
from knndist.data.dataset_writer import DatasetWriter
from knndist.data.ingest import dataset, ingest
from knndist.storage import files, versions
from tests.support.ingesting import Seen, request

TABLE = "x,label\n1,a\n2,a\n8,b\n9,b\n"
EDITED = TABLE.replace("2,a", "7,a")
ROWS = np.array([[1.0], [2], [8], [9]])


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(train, out="run", overwrite=False, **settings):
    job = knndist.Job(train=train, out=out, search={"k": 1}, **settings)
    return knndist.run(job, overwrite=overwrite)


def distances():
    return zarr.open_array("run/neighbors.zarr/distances", mode="r")[:, 0].tolist()


def write_store(path="train.zarr"):
    group = zarr.create_group(path)
    for name in ("X", "other"):
        group.create_array(name, data=ROWS, chunks=(2, 1), compressors=None)
    group.create_array("y", data=np.array([0, 0, 1, 1]))
    return group


def replace_keeping_time(path, content):
    before = Path(path).stat()
    Path(path).write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert Path(path).stat().st_size == before.st_size


def edit_store():
    replace_keeping_time("train.zarr/X/c/0/0", np.array([1.0, 7]).tobytes())


def assert_edit_is_noticed(source):
    with pytest.raises(knndist.InputError, match="the training set has changed"):
        run(source)
    run(source, overwrite=True)
    assert distances() == [6, 1, 1, 1]


@pytest.mark.parametrize("source", ["real/a.csv", "links", "linked-folder"])
def test_a_file_with_the_same_size_and_time_is_read_again(tmp_path, source):
    for folder in ("real", "links", "linked-folder"):
        Path(folder).mkdir()
    Path("real/a.csv").write_text(TABLE)
    Path("links/a.csv").symlink_to(tmp_path / "real/a.csv")
    Path("linked-folder/part").symlink_to(tmp_path / "real")
    assert Seen(dataset(request(source), "copy.zarr")).cells == [[1], [2], [8], [9]]
    replace_keeping_time("real/a.csv", EDITED.encode())
    assert Seen(dataset(request(source), "copy.zarr")).cells == [[1], [7], [8], [9]]


@pytest.mark.parametrize("limit", [0, 1000])
def test_a_chunk_with_the_same_size_and_time_is_noticed(monkeypatch, limit):
    monkeypatch.setattr(versions, "LOCAL_CHECKSUM_BYTES", limit)
    write_store()
    run("train.zarr")
    edit_store()
    assert_edit_is_noticed("train.zarr")


@pytest.fixture
def server(tmp_path):
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=tmp_path)) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


def test_a_store_on_a_web_server_is_checked(server):
    write_store()
    run(url := f"{server}/train.zarr")
    assert run(url)["chunks_searched"] == 0
    edit_store()
    assert_edit_is_noticed(url)


def test_a_file_on_a_web_server_is_checked(server):
    Path("a.csv").write_text(TABLE)
    dataset(request(f"{server}/a.csv"), "copy.zarr")
    replace_keeping_time("a.csv", EDITED.encode())
    assert Seen(dataset(request(f"{server}/a.csv"), "copy.zarr")).cells[1] == [7]


def test_overwrite_trusts_no_stamp(monkeypatch):
    monkeypatch.setattr(versions, "checksum", lambda *_, **__: "always the same")
    write_store()
    run("train.zarr", features={"scale": "range"})
    zarr.open_array("train.zarr/X")[3] = 17
    run("train.zarr", features={"scale": "range"}, overwrite=True)
    assert distances() == [1 / 16, 1 / 16, 6 / 16, 9 / 16]


def test_overwrite_goes_on_with_an_unfinished_run_and_redoes_a_finished_one():
    def stop():
        raise KeyboardInterrupt

    write_store()
    with before_stage("vote", stop), pytest.raises(KeyboardInterrupt):
        run("train.zarr", overwrite=True)
    assert run("train.zarr", overwrite=True)["chunks_searched"] == 0
    assert run("train.zarr", overwrite=True)["chunks_reused"] == 0


@pytest.mark.parametrize("source", ["train.zarr", "train.csv"])
def test_a_copy_or_a_chmod_searches_nothing(source):
    Path("old").mkdir()
    Path("old/train.csv").write_text(TABLE)
    write_store("old/train.zarr")
    run(f"old/{source}", "old/run")
    for path in Path("old").rglob("*"):
        path.chmod(0o700)
    assert run(f"old/{source}", "old/run")["chunks_searched"] == 0
    shutil.copytree("old", "new", copy_function=shutil.copyfile)
    assert run(f"new/{source}", "new/run")["chunks_searched"] == 0


@pytest.mark.parametrize(
    ("settings", "changed", "is_input"),
    [
        ({"features": "other"}, "train.zarr/other/c/0/0", True),
        ({}, "train.zarr/y/c/0", True),
        ({"train_labels": "y.txt"}, "y.txt", True),
        ({}, "train.zarr/other/c/0/0", False),
    ],
)
def test_an_input_that_is_rewritten_during_the_run(settings, changed, is_input):
    write_store()
    Path("y.txt").write_text("a\na\nb\nb\n")
    refusal = pytest.raises(knndist.InputError, match="changed during the run")
    with before_stage("search", Path(changed).touch), refusal if is_input else nullcontext():
        run("train.zarr", input=settings)
    assert Path("run/metrics.json").exists() != is_input


@pytest.mark.parametrize(
    ("source", "out"), [("data", "link/run"), ("data", "elsewhere/run"), ("data/*", "data/run")]
)
def test_a_run_is_not_written_into_its_input(tmp_path, source, out):
    for folder in ("data", "elsewhere"):
        Path(folder).mkdir()
    Path("data/a.csv").write_text(TABLE)
    Path("link").symlink_to(tmp_path / "data")
    if out.startswith("elsewhere"):
        Path("data/more").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(knndist.InputError, match="lies within the input"):
        run(source, out)
    assert not Path(out).exists()


def test_a_path_to_write_or_remove_is_no_pattern(tmp_path):
    root = f"memory://{tmp_path.name}"
    for folder in ("run1", "run[1]"):
        files.write(f"{root}/{folder}/metrics.json", folder.encode())
    assert files.read(f"{root}/run[1]/metrics.json") == b"run[1]"
    files.remove(f"{root}/run[1]/metrics.json")
    files.remove(f"{root}/run*")
    assert list(files.contents(root)) == ["run1/metrics.json"]
    assert files.read(f"{root}/run1/metrics.json") == b"run1"


def cells(store="store.zarr"):
    return Seen(dataset(request(store), "unused.zarr")).cells


def test_ingest_replaces_other_data_only_on_request():
    Path("a.csv").write_text(TABLE)
    Path("b.csv").write_text(EDITED)
    for _ in range(2):
        ingest(request("a.csv"), "store.zarr")
    Path("a.csv").write_text(TABLE)
    ingest(request("a.csv"), "store.zarr")
    Path("a.csv").write_text(EDITED)
    for source in ("a.csv", "b.csv"):
        with pytest.raises(knndist.InputError, match=r"holds other data.*--overwrite"):
            ingest(request(source), "store.zarr")
    assert cells()[1] == [2]
    ingest(request("b.csv"), "store.zarr", overwrite=True)
    assert cells()[1] == [7]
    assert list(Path().glob("store*")) == [Path("store.zarr")]


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("step", ["append", "finish"])
def test_an_ingest_that_wakes_after_a_takeover_changes_nothing(monkeypatch, exists, step):
    Path("a.csv").write_text(TABLE)
    Path("b.csv").write_text(EDITED)
    if exists:
        ingest(request("a.csv"), "store.zarr")
    original = getattr(DatasetWriter, step)

    def after_a_takeover(*arguments, **facts):
        monkeypatch.setattr(DatasetWriter, step, original)
        for lease in Path("store.zarr.lease").glob("*+*"):
            os.utime(lease, (1, 1))
        ingest(request("b.csv"), "store.zarr", overwrite=True)
        original(*arguments, **facts)

    monkeypatch.setattr(DatasetWriter, step, after_a_takeover)
    with pytest.raises(knndist.KnndistError, match="taken over"):
        ingest(request("a.csv"), "store.zarr")
    assert cells()[1] == [7]
    assert list(Path().glob("store*")) == [Path("store.zarr")]
