import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from knndist.errors import InputError, KnndistError
from knndist.storage import files, lease
from knndist.storage.lease import Holder
from knndist.storage.run_folder import RunFolder

ELSEWHERE = Holder("another-host", "0", "1", "1", "a")


def plant(folder, holder, age=0):
    (folder / holder.file).touch()
    os.utime(folder / holder.file, (time.time() - age,) * 2)


def test_of_many_that_start_together_at_most_one_holds(tmp_path):
    start, inside, seen = threading.Barrier(6), [], []

    def contend(_):
        start.wait()
        with suppress(InputError), lease.lease(str(tmp_path), "run") as me:
            inside.append(me)
            time.sleep(0.05)
            seen.append(len(inside))
            inside.remove(me)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(contend, range(6)))
    assert set(seen) == {1}


@pytest.mark.parametrize(
    ("holder", "age"), [(ELSEWHERE, 61), (Holder.me()._replace(started="-9"), 0)]
)
def test_a_lease_that_ran_out_or_whose_process_is_gone_is_taken(tmp_path, holder, age):
    plant(tmp_path, holder, age)
    with lease.lease(str(tmp_path), "run") as me:
        assert list(lease.holders(str(tmp_path))) == [me]
    assert not list(tmp_path.iterdir())


def test_a_holder_elsewhere_is_waited_for_until_it_runs_out(tmp_path, monkeypatch):
    ages = iter([0, 0, 0, 0, 0, 61])
    plant(tmp_path, ELSEWHERE)
    monkeypatch.setattr(time, "sleep", lambda _: next(ages) and plant(tmp_path, ELSEWHERE, 61))
    with lease.lease(str(tmp_path), "run"):
        assert next(ages, None) is None


def test_a_holder_elsewhere_that_renews_is_named(tmp_path, monkeypatch):
    ages = iter(range(40, 0, -1))
    plant(tmp_path, ELSEWHERE)
    monkeypatch.setattr(time, "sleep", lambda _: plant(tmp_path, ELSEWHERE, next(ages)))
    refusal = pytest.raises(InputError, match="in use by process 1 on another-host")
    with refusal, lease.lease(str(tmp_path), "run"):
        pass


def test_a_write_that_sleeps_before_its_rename_does_not_land(tmp_path):
    with RunFolder(str(tmp_path)).held() as folder:
        late = files.writing(folder.place("result"))
        late.__enter__().write(b"old")
        for held in (tmp_path / "knndist-work/leases").iterdir():
            os.utime(held, (1, 1))
        with RunFolder(str(tmp_path)).held():
            files.write(folder.place("result"), b"new")
        with pytest.raises(KnndistError, match="taken over"):
            late.__exit__(None, None, None)
        with pytest.raises(KnndistError, match="taken over"):
            files.remove(folder.place("result"))
    assert (tmp_path / "result").read_bytes() == b"new"
