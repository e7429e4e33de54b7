from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from knndist.cluster.runner import Runner
from knndist.config.job import Chunks
from knndist.errors import DamageError, InputError
from knndist.metrics.registry import EUCLIDEAN, PLAIN
from knndist.planning.memory import Workers
from knndist.planning.plan import plan_search
from knndist.rows.blocks import MappedRows
from knndist.search import ordering, partition, windowed
from knndist.search.chunk_pair import search
from knndist.search.graph import RowSet
from knndist.search.ordered_store import OrderedStore
from knndist.search.scan import SearchParams
from knndist.search.stage import SearchStage
from knndist.search.store import NeighborStore
from knndist.storage.artifacts import Dependency
from tests import oracle
from tests.support.faults import halves
from tests.support.runs import clustered

DEPENDENCIES = {Dependency.TRAIN: "rows"}
PARAMS = SearchParams(5, EUCLIDEAN)


@pytest.fixture
def runner(monkeypatch):
    """Small sets get a partition, with several slabs and stored chunks."""
    monkeypatch.setattr(partition, "MIN_ROWS", 100)
    monkeypatch.setattr(partition, "cell_count", lambda rows: 12)
    monkeypatch.setattr(ordering, "_MIN_CHUNK_BYTES", 8000)
    with closing(Runner()) as runner:
        yield runner


def stored(rows, name="rows", **metadata):
    return RowSet.whole(MappedRows(rows, np.asarray, rows.dtype, rows.shape[1:]), name, **metadata)


def partitioned(folder, train, runner, params=PARAMS, dependencies=DEPENDENCIES):
    return partition.partition_rows(train, params, f"{folder}/p.zarr", dependencies, runner)


def stage_for(folder, test, train, runner, params=PARAMS, chunk=200):
    plan = plan_search(
        test.rows,
        train.rows,
        params.k + 1,
        Workers(1, 2, 10**10),
        Chunks(test=chunk),
        metric="euclidean",
    )
    places = f"{folder}/n.zarr", f"{folder}/saved"
    store = NeighborStore.create(*places, len(test), params.k, plan.test_chunk)
    ordered = partitioned(folder, train, runner, params)
    assert ordered is not None
    return SearchStage(test, train, params, plan, store, ordered)


def assert_right(stage):
    test, train, k = stage.test, stage.train, stage.params.k
    distances, indices = oracle.neighbors(train.rows.read(), test.rows.read(), k + 1)
    found = stage.store.read(slice(0, len(test)), k)
    np.testing.assert_array_equal(found.indices, indices[:, :k])
    np.testing.assert_array_equal(np.c_[found.distances, found.next_distance], distances)


@settings(max_examples=15, suppress_health_check=list(HealthCheck), deadline=None)
@given(st.data())
def test_cells_change_no_bit(tmp_path_factory, runner, data):
    draw, rows = lambda *values: data.draw(st.sampled_from(values)), 500
    random, known = np.random.default_rng(draw(1, 2, 3)), {}
    if draw(False, True):
        known["labeled"] = random.random(rows) < 0.7
    if has_groups := draw(False, True):
        known["groups"] = random.integers(-1, 4, rows)
    x = clustered(rows) if draw(True, True, False) else np.repeat(clustered(4), rows // 4, axis=0)
    test = train = stored(x, **known)
    if not (leave_one_out := draw(False, True)):
        test = stored(clustered(300, 1), groups=random.integers(-1, 4, 300) if has_groups else None)
    metric = PLAIN[draw("euclidean", "cosine", "manhattan", "chebyshev")]
    params = SearchParams(
        draw(1, 5, 60), metric, draw("first", "shuffled", "random"), 3, leave_one_out
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(partition, "_MAX_SHARE", 1)
        if draw(False, True):
            patch.setattr(windowed, "next_window", halves)
        stage = stage_for(
            tmp_path_factory.mktemp("run"), test, train, runner, params, draw(170, 500)
        )
        replace(stage, plan=replace(stage.plan, block_rows=draw(50, 500))).run(runner)
    expected = search(
        test.rows, test.metadata, train.rows, train.metadata, None,
        params=replace(params, k=params.k + 1), block_rows=rows,
    )  # fmt: skip
    found = stage.store.read(slice(0, len(test)), params.k)
    np.testing.assert_array_equal(found.indices, expected["row"][:, :-1])
    np.testing.assert_array_equal(np.c_[found.distances, found.next_distance], expected["distance"])


def test_most_pairs_are_skipped_and_most_cells_are_not_read(tmp_path, runner, monkeypatch):
    stage = stage_for(tmp_path, stored(clustered(2000, 1)), stored(clustered(3000)), runner)
    read, rows_read = ordering.OrderedRows.read, []

    def counted(rows):
        if rows.url == stage.partition.url:
            rows_read.append(len(rows))
        return read(rows)

    monkeypatch.setattr(ordering.OrderedRows, "read", counted)
    outcome = stage.run(runner)
    assert_right(stage)
    assert 0 < outcome.pairs_compared < 0.25 * 2000 * 3000
    assert sum(rows_read) < 0.5 * len(stage.store.chunks) * 3000
    assert not (tmp_path / "saved").exists()


def test_rows_that_cannot_be_skipped_get_no_partition(tmp_path, runner):
    noise = np.random.default_rng(0).normal(size=(2000, 40))
    assert partitioned(tmp_path, stored(noise), runner) is None
    assert not (tmp_path / "p.zarr").exists()


def test_a_search_goes_without_if_the_disk_is_too_small(tmp_path, runner, monkeypatch):
    usage = partition.shutil.disk_usage(tmp_path)._replace(free=50_000)
    monkeypatch.setattr(partition.shutil, "disk_usage", lambda _: usage)
    assert partitioned(tmp_path, stored(clustered(3000)), runner) is None


def test_a_partition_of_other_rows_is_replaced(tmp_path, runner):
    partitioned(tmp_path, stored(clustered(3000)), runner)
    rows = clustered(2500, 1)
    found = partitioned(
        tmp_path, stored(rows), runner, dependencies={Dependency.TRAIN: "other"}
    ).read()
    assert sorted(found.metadata.numbers) == list(range(2500))
    np.testing.assert_array_equal(found.rows, rows[found.metadata.numbers])


def test_a_bad_value_is_named_by_its_row_in_the_users_order(tmp_path, runner):
    rows = clustered(3000)
    rows[1234, 2] = np.nan
    with pytest.raises(InputError, match="row 1234, column 2"):
        partitioned(tmp_path, stored(rows), runner)


class CrashError(Exception):
    pass


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (ordering._Ordering, "sort_slab"),
        (ordering._Ordering, "collect"),
        (OrderedStore, "finish"),
        (OrderedStore, "restore"),
    ],
)
def test_a_crash_in_any_step_loses_no_finished_work(tmp_path, runner, monkeypatch, owner, name):
    monkeypatch.setattr(windowed, "next_window", halves)
    stage = stage_for(tmp_path, stored(clustered(1000, 1)), stored(clustered(3000)), runner)
    step, calls = getattr(owner, name), []

    def crashing(*arguments):
        calls.append(name)
        if len(calls) == 2:
            raise CrashError
        return step(*arguments)

    monkeypatch.setattr(owner, name, crashing)
    with closing(Runner()) as first, pytest.raises(CrashError):
        stage.run(first)
    outcome = stage.run(runner)
    assert_right(stage)
    expected = {"sort_slab": 3, "collect": 4, "finish": 6, "restore": 6}
    assert len(calls) == expected[name]
    assert (outcome.pairs_compared == 0) == (name == "restore")


def test_a_damaged_bucket_is_searched_again(tmp_path, runner, monkeypatch):
    stage = stage_for(tmp_path, stored(clustered(1000, 1)), stored(clustered(3000)), runner)
    restore = OrderedStore.restore

    def damaged(store, chunk):
        (path,) = tmp_path.glob("saved/*/*/*/200.buckets")
        path.write_bytes(bytes(path.stat().st_size))
        return restore(store, chunk)

    with monkeypatch.context() as patch, closing(Runner()) as first:
        patch.setattr(OrderedStore, "restore", damaged)
        with pytest.raises(DamageError, match=r"200\.buckets"):
            stage.run(first)
    assert stage.run(runner).chunks_searched == 1
    assert_right(stage)


def test_a_search_begun_without_cells_goes_on_without(tmp_path, runner):
    stage = stage_for(tmp_path, stored(clustered(400, 1)), stored(clustered(3000)), runner)
    stage.windows().window(slice(0, 200), slice(0, 1000)).compute()
    assert stage.run(runner).pairs_by_kernel.total() == 400 * 3000 - 200 * 1000
    assert_right(stage)
