import subprocess
import sys

import anndata
import numpy as np
import pytest
import zarr

from knndist.data.dataset_writer import DatasetWriter
from knndist.data.ingest import dataset, ingest
from knndist.data.source_versions import source_version
from knndist.errors import DamageError, InputError
from tests.support.ingesting import Seen, request

TABLE = "a,color,kind,other\n1,red,x,p\n2,green,y,q\n"


@pytest.fixture
def table(tmp_path):
    (path := tmp_path / "train.csv").write_text(TABLE)
    return path


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store.zarr"


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_a_store_serves_the_job_that_was_written_for_its_file(read, table, store):
    settings = {"label": 3, "ignore": "other"}
    ingest(request(table, **settings), str(store))
    copy = store.with_name("copy.zarr")
    ingest(request(store), str(copy))
    direct = read(table, **settings)
    for seen in (read(store, **settings), read(store), read(copy, label="kind")):
        assert (seen.schema, seen.cells) == (direct.schema, direct.cells)
        assert seen.column() == ["x", "y"]
    with pytest.raises(InputError, match="ingest its source again"):
        read(store, label="color")
    with pytest.raises(InputError, match=r"input\.ignore names 'a'"):
        read(store, ignore="a")


def test_anndata_reads_our_sparse_rows(tmp_path, store):
    (tmp_path / "x.svm").write_text("1 1:2\n0 0:3 2:4\n")
    ingest(request(tmp_path / "x.svm"), str(store))
    matrix = anndata.io.read_elem(zarr.open_group(store, mode="r")["X"])
    assert matrix.toarray().tolist() == [[0, 2, 0], [3, 0, 4]]


def test_scratch_is_used_again_until_files_or_settings_change(table, store):
    first = dataset(request(table, label="kind"), str(store))
    written = snapshot(store)
    again = dataset(request(table, label="kind", classes={"z": "x"}), str(store))
    assert (snapshot(store), again.digest, again.name) == (written, first.digest, str(table))
    assert Seen(dataset(request(table, label="other"), str(store))).column() == ["p", "q"]
    table.write_text(TABLE + "3,red,x,p\n")
    assert dataset(request(table, label="other"), str(store)).rows == 3


def test_scratch_gets_the_label_that_a_file_of_labels_stood_in_for(tmp_path, store):
    np.savez(source := tmp_path / "x.npz", X=np.eye(2), y=[0, 1], kind=[7, 8])
    np.save(labels := tmp_path / "labels.npy", [3, 4])
    asked = request(source, label="kind")
    assert Seen(dataset(asked, str(store), str(labels))).column() == [3, 4]
    assert Seen(dataset(asked, str(store))).column() == [7, 8]


def test_scratch_that_lost_a_chunk_is_made_again(table, store):
    cells = Seen(dataset(request(table), str(store))).cells
    (store / "X/c/0/0").unlink()
    assert Seen(dataset(request(table), str(store))).cells == cells


def test_the_digest_follows_the_features_and_not_the_label(read, table):
    def digest(**settings):
        return read(table, **settings).dataset.digest

    first = digest(label="kind", ignore="other")
    assert digest(label="other", ignore="kind") == first != digest(label="kind")


def test_the_digest_of_a_group_covers_only_x(read, store):
    group = zarr.open_group(store, mode="w")
    group["X"], group["y"] = np.eye(2), np.arange(2)
    first = read(store).dataset.digest
    group["y"][:] = 5
    assert read(store).dataset.digest == first
    group["X"][0, 0] = 5
    assert read(store).dataset.digest != first


def test_a_wrong_path_gets_a_suggestion(table):
    with pytest.raises(InputError, match=f"no such file or folder. Did you mean {table}"):
        source_version(str(table.with_name("trian.csv")))
    with pytest.raises(InputError, match="Did you mean example:digits"):
        source_version("example:digit")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("007\nnot spam\n", ["007", "not spam"]),
        ("kind\nham\nspam\n", ["ham", "spam"]),
        (",0\n0,ham\n1,spam\n", ["ham", "spam"]),
        ("1.000000000000000000e+00\nnan\n", ["1", ""]),
    ],
)
def test_labels_from_a_text_file(read, tmp_path, store, content, expected):
    np.save(x := tmp_path / "x.npy", np.eye(2))
    (labels := tmp_path / "y.txt").write_text(content)
    assert read(x, labels=labels).column() == expected
    assert Seen(ingest(request(x), str(store), str(labels))).column() == expected


def test_labels_from_an_array(read, tmp_path, store):
    np.save(x := tmp_path / "x.npy", np.eye(3))
    np.save(short := tmp_path / "y.npy", ["a", "b"])
    zarr.save_array(tmp_path / "y.zarr", np.arange(3))
    assert read(x, labels=tmp_path / "y.zarr").column() == [0, 1, 2]
    with pytest.raises(InputError, match=r"has 3 rows, but .*y\.npy has 2 labels"):
        read(x, labels=short)
    with pytest.raises(InputError, match=r"has 3 rows, but .*y\.npy has 2 labels"):
        ingest(request(x), str(store), str(short))
    assert not store.exists()


def test_a_failed_ingest_keeps_the_earlier_store(read, table, store):
    ingest(request(table), str(store))
    table.write_text(TABLE + "3\n")
    with pytest.raises(InputError, match="line 4"):
        ingest(request(table), str(store))
    assert read(store).dataset.rows == 2
    assert list(store.parent.glob("store*")) == [store]


def test_a_store_takes_one_ingest_at_a_time(read, table, store, monkeypatch):
    finish = DatasetWriter.finish

    def finish_after_a_rival(*arguments, **facts):
        monkeypatch.undo()
        with pytest.raises(InputError, match=r"store\.zarr is in use by process \d+"):
            ingest(request(table, label="other"), str(store))
        finish(*arguments, **facts)

    monkeypatch.setattr(DatasetWriter, "finish", finish_after_a_rival)
    ingest(request(table, label="kind"), str(store))
    assert read(store).column() == ["x", "y"]
    assert list(store.parent.glob("store*")) == [store]


def test_nothing_of_a_user_is_overwritten(table, store, tmp_path):
    zarr.open_group(theirs := tmp_path / "theirs.zarr", mode="w")["X"] = np.eye(2)
    ingest(request(table), str(store))
    zarr.open_group(store)["y"] = np.arange(2)
    before = snapshot(tmp_path)
    for place in (theirs, store, tmp_path, table):
        with pytest.raises(InputError, match=r"Give (a new|another) place"):
            ingest(request(table), str(place))
    assert snapshot(tmp_path) == before


def test_an_unfinished_store_is_refused_and_can_be_made_again(read, table, store):
    ingest(request(table), str(store))
    zarr.open_group(store).attrs["knndist"] = {"format": 1, "complete": False}
    with pytest.raises(InputError, match="never finished"):
        read(store)
    assert dataset(request(table), str(store)).rows == 2


def test_damage_to_a_store_is_named(read, table, store):
    ingest(request(table), str(store))
    (store / "X/c/0/0").unlink()
    with pytest.raises(DamageError, match="X/c/0/0"):
        read(store).dataset.features.read()


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory in /proc")
def test_wide_rows_pass_through_little_memory(tmp_path, store):
    source = tmp_path / "wide.npy"
    np.lib.format.open_memmap(source, "w+", np.uint8, (64, 6_200_000))[-1, -1] = 7
    script = f"""
from knndist.config.job import Job
from knndist.data.ingest import Request, ingest
found = ingest(Request("{source}", Job(train="unused", out="unused")), "{store}")
print(found.features[-1:, -1:].read().item())
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    corner, kilobytes = map(int, subprocess.check_output([sys.executable, "-c", script]).split())
    assert corner == 7
    assert kilobytes * 1024 < 0.7 * source.stat().st_size
