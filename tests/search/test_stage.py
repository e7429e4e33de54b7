from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from knndist.cluster.runner import Runner
from knndist.config.job import Chunks
from knndist.metrics.registry import EUCLIDEAN
from knndist.planning import windows
from knndist.planning.memory import Workers
from knndist.planning.plan import plan_search
from knndist.search.graph import RowSet
from knndist.search.scan import SearchParams
from knndist.search.stage import SearchStage
from knndist.search.store import NeighborStore
from tests import oracle

ROWS = np.random.default_rng(0).integers(0, 3, (500, 6)).astype(float)
EVERYONE = slice(0, 20)


@pytest.fixture
def search(tmp_path, monkeypatch):
    """One test chunk, and four windows of 120 training rows."""
    monkeypatch.setattr(windows, "_MAX_WAVES", 3)
    test, train = RowSet.whole(ROWS[:20], "test"), RowSet.whole(ROWS[20:], "train")
    plan = plan_search(test.rows, train.rows, 8, Workers(1, 1, 10**10), Chunks(train=40, test=20))
    store = NeighborStore.create(str(tmp_path / "n.zarr"), str(tmp_path / "saved"), 20, 7, 20)
    return SearchStage(test, train, SearchParams(7, EUCLIDEAN), plan, store)


def finish(search):
    """Checks the result, and returns the training rows that it took to get there."""
    with closing(Runner()) as runner:
        pairs = search.run(runner).pairs_by_kernel.total()
    distances, indices = oracle.neighbors(ROWS[20:], ROWS[:20], 8)
    found = search.store.read(EVERYONE, 7)
    np.testing.assert_array_equal(found.indices, indices[:, :7])
    np.testing.assert_array_equal(np.c_[found.distances, found.next_distance], distances)
    return pairs // 20


def test_windows_under_a_carried_bound_give_the_whole_answer(search):
    assert finish(search) == 480


def test_a_rerun_goes_on_from_the_checkpoint_under_other_chunks(search):
    search.windows().window(EVERYONE, slice(0, 120)).compute()
    assert finish(replace(search, plan=replace(search.plan, train_chunk=33, test_chunk=7))) == 360


def test_a_window_that_dask_runs_twice_counts_once(search):
    for window in (slice(0, 120), slice(120, 240), slice(120, 240)):
        search.windows().window(EVERYONE, window).compute()
    assert finish(search) == 240


def test_a_damaged_checkpoint_is_done_again(search, tmp_path):
    search.windows().window(EVERYONE, slice(0, 120)).compute()
    (saved,) = (tmp_path / "saved").iterdir()
    content = bytearray(saved.read_bytes())
    content[len(content) // 2] ^= 1
    saved.write_bytes(content)
    assert finish(search) == 480


def test_a_first_chunk_and_then_several_cores_give_the_whole_answer(search):
    plan = replace(search.plan, asked=Chunks(), workers=Workers(5, 1, 10**10), block_rows=30)
    plan = replace(plan, train=replace(plan.train, width=1000))
    assert plan.cut(480, 5).first_chunk
    assert finish(replace(search, plan=plan)) == 480


def test_a_first_window_that_is_run_again_late_keeps_the_progress(search):
    for window in (slice(0, 120), slice(120, 240), slice(0, 120)):
        search.windows().window(EVERYONE, window).compute()
    assert finish(search) == 240
