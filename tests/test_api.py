import cloudpickle
import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from distributed import Client
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import knndist
from tests import oracle
from tests.strategies import searches


def found(train, test=None, k=1, **options):
    distances, indices = dask.compute(*knndist.kneighbors(train, test, k, **options))
    assert (distances.dtype, indices.dtype) == (np.float64, np.int64)
    return distances.tolist(), indices.tolist()


def expected(train, test=None, k=1, metric="euclidean"):
    return tuple(part.tolist() for part in oracle.neighbors(train, test, k, metric))


def column(values, dtype=float):
    return np.array(values, dtype)[:, None]


def stored(path, values, chunks, zarr_format=3):
    return zarr.create_array(path, data=values, chunks=chunks, zarr_format=zarr_format)


@pytest.fixture
def rows():
    return np.random.default_rng(0).integers(0, 4, (60, 5)).astype(np.float32)


@pytest.mark.parametrize("repeats", [1, 20, 1000])
@pytest.mark.parametrize(("dtype", "base"), [(np.float32, 10_000), (np.float64, 1e9)])
def test_nothing_cancels_far_from_the_origin(dtype, base, repeats):
    train, test = column([base + 2, base + 1], dtype), column([base] * repeats, dtype)
    assert found(train, test, 2) == ([[1, 2]] * repeats, [[1, 0]] * repeats)


@pytest.mark.parametrize(
    ("dtype", "values"),
    [("u1", [200, 100]), ("f2", [400, 300]), ("i1", [-128, 127]), (">i4", [2**24 + 1, 2**24])],
)
def test_arithmetic_is_not_done_in_the_stored_type(dtype, values):
    assert found(column(values, dtype), column([0], dtype), 2) == (
        [sorted(map(abs, values))],
        [[1, 0]],
    )


def test_cosine_of_a_copy_and_of_a_zero_row():
    train = np.vstack([np.random.default_rng(0).standard_normal((50, 33)), np.zeros(33)])
    distances, indices = found(train, train, 51, metric="cosine")
    assert [row[0] for row in distances[:50]] == [0] * 50
    assert distances[50] == [1] * 51
    assert distances[0][indices[0].index(50)] == 1


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("side", ["train", "test"])
def test_a_value_without_a_distance_is_named(rows, side, value):
    spoilt = rows.copy()
    spoilt[43, 2] = value
    train, test = (spoilt, rows) if side == "train" else (rows, spoilt)
    with pytest.raises(knndist.InputError, match=f"{side}, row 43, column 2"):
        found(train, test, train_chunk=7, test_chunk=9)


@pytest.mark.parametrize("chunk", range(1, 6))
def test_ties_go_to_the_first_row_under_any_chunking(chunk):
    assert found(column([1, 1, 1, 0, 0]), column([0]), 3, train_chunk=chunk)[1] == [[3, 4, 0]]


def test_a_row_is_left_out_by_number():
    assert found(column([5, 5, 5]))[1] == [[1], [0], [0]]


def test_k_may_exceed_a_chunk_but_not_the_set(rows):
    assert found(rows, rows[:4], 60, train_chunk=7) == expected(rows, rows[:4], 60)
    with pytest.raises(knndist.InputError, match=r"k = 61.* 60 rows"):
        knndist.kneighbors(rows, rows, 61)


@settings(max_examples=25)
@given(
    searches(), st.integers(5, 200), st.integers(3, 20), st.sampled_from(["euclidean", "cosine"])
)
def test_chunking_changes_no_bit(case, train_chunk, test_chunk, metric):
    train, test, k = case
    chunks = {"train_chunk": train_chunk, "test_chunk": test_chunk}
    assert found(train, test, k, metric=metric, **chunks) == expected(train, test, k, metric)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_stored_chunks_need_not_match_the_tasks(tmp_path, rows, zarr_format):
    array = stored(tmp_path / "x", rows, (7, 2), zarr_format)
    for source in (array, tmp_path / "x"):
        assert found(source, k=4, train_chunk=5, test_chunk=25) == expected(rows, k=4)


def test_dask_input_with_unknown_and_empty_chunks(rows):
    kept = np.r_[np.zeros(20, bool), np.arange(40) % 3 > 0]
    lazy = da.from_array(rows, (10, 2))[da.from_array(kept, 10)]
    assert found(lazy, lazy, 3) == expected(rows[kept], rows[kept], 3)


def test_sparse_input_in_any_form(rows):
    lazy = da.from_array(rows, (13, 5)).map_blocks(sparse.coo_matrix)
    for train in (sparse.csc_matrix(rows), sparse.coo_array(rows), lazy):
        assert found(train, rows[:9], 3) == expected(rows, rows[:9], 3)


def test_no_test_rows_give_no_neighbors(rows):
    distances, _ = knndist.kneighbors(rows, rows[:0], 3)
    assert distances.compute().shape == (0, 3)


def test_building_a_graph_computes_nothing(rows):
    def refuse(*_, **__):
        raise AssertionError("computed")

    with dask.config.set(scheduler=refuse):
        small = knndist.project(da.from_array(rows, (7, 2)), dimensions=3)
        distances, indices = knndist.kneighbors(small, small, k=2)
    assert distances.shape == indices.shape == (60, 2)
    assert found(small, small, 2) == expected(small.compute(), small.compute(), 2)


def test_a_task_holds_no_data(tmp_path):
    def largest_task(count):
        array = stored(tmp_path / str(count), np.ones((count, 50)), (100, 50))
        distances, _ = knndist.kneighbors(array, array, train_chunk=count, test_chunk=count)
        return max(len(cloudpickle.dumps(task)) for task in dict(distances.dask).values())

    assert largest_task(10_000) < largest_task(1000) + 50


def test_the_current_client_is_used(rows, local_cluster):
    with Client(local_cluster) as client:
        before = client.run(lambda dask_worker: dask_worker.state.executed_count)
        assert found(rows, k=3, train_chunk=20) == expected(rows, k=3)
        assert client.run(lambda dask_worker: dask_worker.state.executed_count) != before


@pytest.mark.parametrize(
    ("train", "test", "options", "message"),
    [
        (np.ones((5, 3)), np.ones((5, 4)), {}, "test has 4 columns, but train has 3"),
        (np.ones((0, 3)), np.ones((5, 3)), {}, "train has no rows"),
        (np.ones((5, 3), complex), None, {}, "train holds complex128"),
        (np.ones((9, 3)), None, {"k": 0}, "k = 0"),
        (np.ones((9, 3)), None, {"metric": "euclid"}, "'euclidean'"),
        ("nowhere.zarr", None, {}, "nowhere.zarr"),
    ],
)
def test_wrong_input_is_refused_before_computing(train, test, options, message):
    with pytest.raises(knndist.InputError, match=message):
        knndist.kneighbors(train, test, **options)


def test_named_columns_are_matched_by_name(tmp_path, cli):
    train, test = pd.DataFrame({"a": [1, 2], "b": [10, 20]}), pd.DataFrame({"B": [10], "a": [1]})
    assert found(train, test) == ([[0]], [[0]])
    for name, table in (("train", train), ("test", test)):
        table.to_csv(tmp_path / f"{name}.csv", index=False)
        cli("ingest", f"{name}.csv", f"{name}.zarr")
    stores = tmp_path / "train.zarr", tmp_path / "test.zarr"
    assert found(*stores) == ([[0]], [[0]])
    model = knndist.KNeighborsClassifier(1).fit(stores[0], [0, 1])
    assert model.kneighbors(stores[1])[0].tolist() == [[0]]
