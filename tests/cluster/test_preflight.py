"""On real worker processes."""

from contextlib import closing
from functools import partial

import pytest
from distributed import Client

import knndist
from knndist.cluster import preflight
from knndist.cluster.runner import Runner
from knndist.rows.dask_arrays import task
from tests.support.runs import write_sets


@pytest.fixture
def client(local_cluster):
    with Client(local_cluster) as client:
        yield client


def test_a_store_that_a_worker_cannot_see_is_named(client, tmp_path):
    needs = preflight.Requirements(stores=(f"{tmp_path}/train.zarr",))
    with pytest.raises(knndist.InputError, match=r"worker tcp://.* cannot read .*train\.zarr"):
        client.sync(preflight.check_workers, client, list(client.nthreads()), needs)


def test_another_knndist_is_refused_before_any_task(client, monkeypatch):
    monkeypatch.setattr(preflight, "build_id", lambda: "0.0.1 (other)")
    with pytest.raises(knndist.InputError, match=r"worker tcp://.* has knndist .* has 0\.0\.1"):
        client.sync(
            preflight.check_workers, client, list(client.nthreads()), preflight.Requirements()
        )


def test_a_late_worker_with_another_knndist_gives_no_result(client, monkeypatch):
    with closing(Runner()) as runner:
        assert runner.compute(task("check", int)) == 0
        monkeypatch.setattr(preflight, "build_id", lambda: "0.0.1 (other)")
        with (
            runner.progress_channel(print) as tell,
            pytest.raises(knndist.InputError, match=r"0\.0\.1"),
        ):
            runner.compute(task("search", partial(tell, 1, "float")))


def test_a_stage_is_one_span_and_the_check_leaves_nothing(client, local_cluster, tmp_path):
    write_sets(tmp_path)
    spans = local_cluster.scheduler.extensions["spans"].spans
    earlier = set(spans)
    places = {name: str(tmp_path / f"{name}.zarr") for name in ("train", "test", "out")}
    knndist.run(knndist.Job(**places, chunks={"test": 50}))
    assert [spans[key].name for key in spans if key not in earlier].count(("search",)) == 1
    assert not list(tmp_path.rglob("preflight"))
