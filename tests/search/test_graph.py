from collections import Counter
from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
import zarr
from dask.utils import key_split

import knndist
from knndist.config.job import Chunks
from knndist.metrics.registry import EUCLIDEAN
from knndist.planning.memory import Workers
from knndist.planning.plan import plan_search
from knndist.search.graph import RowSet, neighbor_graph
from knndist.search.scan import SearchParams
from tests import oracle


def keys(*arguments, **settings):
    return set(knndist.kneighbors(*arguments, **settings)[1].dask)


@pytest.mark.parametrize("test_rows", [10, 10_000])
@pytest.mark.parametrize("kind", ["zarr", "dask", "numpy"])
def test_a_large_training_set_gives_a_grid_and_a_tree_by_default(tmp_path, kind, test_rows):
    shape = (10**6, 128)
    if kind == "zarr":
        train = zarr.create_array(tmp_path / "x", shape=shape, dtype="f4", chunks=(8192, 128))
    else:
        train = da.zeros(shape, dtype="f4") if kind == "dask" else np.zeros(shape, "u1")
    graph = keys(train, np.zeros((test_rows, 128), "u1"), missing_chunks="fill")
    pairs = [key[1:] for key in graph if key_split(key) == "search"]
    assert len({train_chunk for _, train_chunk in pairs}) >= 4
    assert len(pairs) == len({i for i, _ in pairs}) * len({j for _, j in pairs})
    assert "merge" in map(key_split, graph)


@pytest.mark.parametrize("rows", [100, 1_100_000])
def test_the_same_call_gives_the_same_keys_and_other_data_gives_others(rows):
    train = np.zeros((rows, 2))
    first = keys(train, train[:5])
    assert keys(train.copy(), train[:5]) == first
    assert not keys(train, train[:5], k=3) & first
    assert not keys(train, train[:5], metric="cosine") & first
    train[-1, -1] = 1
    assert not keys(train, train[:5]) & first


def test_prepared_chunks_under_a_first_bound_give_the_whole_answer():
    rows = np.random.default_rng(0).integers(0, 4, (1500, 12)).astype("f4")
    plan = plan_search(rows, rows, 7, Workers(1, 2, 10**10), Chunks(test=500))
    plan = replace(plan, block_rows=200).cut(1500, 2)
    side = RowSet.whole(rows, "rows")
    found = neighbor_graph(side, side, SearchParams(7, EUCLIDEAN), plan)
    tasks = Counter(map(key_split, found.dask))
    assert (tasks["prepare"], tasks["bound"], tasks["search"]) == (5, 3, 15)
    np.testing.assert_array_equal(found.compute()["row"], oracle.neighbors(rows, rows, 7)[1])
