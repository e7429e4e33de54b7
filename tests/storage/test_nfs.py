"""Jobs under a model of NFS's cache of missing names, with workers as the other machines."""

import io
import os
from pathlib import Path

import pytest
from distributed import Client, LocalCluster

import knndist
from knndist.storage import files
from tests.support.faults import daily_job, write_tables
from tests.support.runs import bits, write_sets


@pytest.fixture
def missing(tmp_path, monkeypatch):
    """Make a name that this process finds missing stay so, until it changes that name's folder."""
    names, stat = set(), os.stat

    def within(path):
        return isinstance(path, str | Path) and Path(path).is_relative_to(tmp_path)

    def check(path):
        if not names.isdisjoint((Path(path), *Path(path).parents)):
            raise FileNotFoundError(2, "No such file or directory", str(path))

    def looking_up(call):
        def look_up(path=".", *arguments, **options):
            if not within(path):
                return call(path, *arguments, **options)
            check(path)
            try:
                return call(path, *arguments, **options)
            except FileNotFoundError:
                for part in reversed((Path(path), *Path(path).parents)):
                    try:
                        stat(part)
                    except FileNotFoundError:
                        names.add(part)
                        break
                raise

        return look_up

    def changing(call, count=1):
        def change(*arguments, **options):
            for path in filter(within, arguments[:count]):
                check(Path(path).parent)
            result = call(*arguments, **options)
            folders = {Path(path).parent for path in filter(within, arguments[:count])}
            names.difference_update([name for name in list(names) if name.parent in folders])
            return result

        return change

    reading, writing = looking_up(io.open), changing(io.open)
    monkeypatch.setattr(
        io,
        "open",
        lambda path, mode="r", *a, **k: (writing if "w" in mode else reading)(path, mode, *a, **k),
    )
    for name in ("stat", "lstat", "scandir", "listdir"):
        monkeypatch.setattr(os, name, looking_up(getattr(os, name)))
    for name, count in {"mkdir": 1, "unlink": 1, "rename": 2, "replace": 2}.items():
        monkeypatch.setattr(os, name, changing(getattr(os, name), count))
    return names


def test_a_file_that_another_machine_creates_is_seen(tmp_path, missing):
    chunk = tmp_path / "c/0/0"
    assert files.read(str(chunk)) is None
    os.system(f"mkdir -p {chunk.parent} && printf new > {chunk}")
    assert not chunk.exists()
    assert files.read(str(chunk)) == b"new"


def test_a_removed_token_that_stays_visible_allows_no_write(tmp_path, monkeypatch):
    with files.fenced(str(tmp_path), str(tmp_path), "old"):
        token = files.fencing_token_for(str(tmp_path))
    with monkeypatch.context() as stale:
        stale.setattr(files.FencingToken, "check", lambda _: None)
        with pytest.raises(FileNotFoundError):
            files.write(str(tmp_path / "result"), b"late", token)
    assert not (tmp_path / "result").exists()


@pytest.mark.slow
def test_jobs_give_the_same_bits(tmp_path, tmp_path_factory, missing):
    plain = tmp_path_factory.mktemp("plain")
    write_sets(plain)
    write_tables(plain)
    job = {"train": plain / "train.zarr", "test": plain / "test.zarr", "chunks": {"test": 100}}
    job["projection"] = {"dimensions": 6}
    knndist.run(knndist.Job(out=plain / "first", **job))
    workers = LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None)
    with workers, Client(workers):
        knndist.run(knndist.Job(out=tmp_path / "first", **job))
        predicted = daily_job(plain, tmp_path)
    assert missing
    assert bits(tmp_path / "first") == bits(plain / "first")
    assert predicted == daily_job(plain, plain)
