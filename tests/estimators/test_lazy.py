"""The estimators on rows that are not in memory."""

import subprocess
import sys
from itertools import cycle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from distributed import Client, get_task_stream
from scipy import sparse
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import knndist
from knndist import InputError, KNeighborsClassifier, KNeighborsRegressor, KNeighborsTransformer
from knndist.cluster.clients import local_client
from knndist.planning.memory import Workers

random = np.random.default_rng(0)
TRAIN, TEST = random.normal(size=(120, 5)), random.normal(size=(33, 5))
LABELS, TARGETS = random.choice(["x", "yy", "z"], 120), random.normal(size=(120, 2))
COLUMNS = list("abcde")

LAZY = {
    "array": lambda rows: da.from_array(rows, (17, 2)),
    "sparse": lambda rows: da.from_array(rows, (17, -1)).map_blocks(sparse.csr_array),
    "unknown sizes": lambda rows: (lazy := da.from_array(rows, 17))[lazy[:, 0] < np.inf],
    "frame": lambda rows: dd.from_pandas(pd.DataFrame(rows), npartitions=3),
}
CALLS = [
    (KNeighborsClassifier(weights="distance"), LABELS, "predict"),
    (KNeighborsClassifier(), TARGETS > 0, "predict"),
    (KNeighborsClassifier(weights=lambda d: d.max(axis=1)[:, None] - d), LABELS, "predict_proba"),
    (KNeighborsClassifier(), TARGETS > 0, "predict_proba"),
    (KNeighborsRegressor(), TARGETS, "predict"),
    (KNeighborsRegressor(metric="sqeuclidean"), TARGETS[:, 0], "kneighbors"),
    (
        KNeighborsRegressor(metric="mahalanobis", metric_params={"V": np.cov(TRAIN.T)}),
        TARGETS[:, 0],
        "predict",
    ),
]


def listed(answer):
    return list(answer) if isinstance(answer, list | tuple) else [answer]


def never(*_, **__):
    raise AssertionError("something was computed")


@pytest.mark.parametrize(("call", "kind"), list(zip(CALLS * 2, cycle(LAZY))))
def test_dask_input_gives_the_same_answers_as_dask_arrays(call, kind):
    (model, y, method), lazy = call, LAZY[kind]
    expected = [getattr(model.fit(TRAIN, y), method)(rows) for rows in (TEST, None)]
    model.fit(lazy(TRAIN), da.from_array(y, 50))
    for rows, wanted in zip((lazy(TEST), None), expected, strict=True):
        for found, array in zip(listed(getattr(model, method)(rows)), listed(wanted), strict=True):
            assert (type(found), found.shape, found.dtype) == (da.Array, array.shape, array.dtype)
            np.testing.assert_array_equal(found.compute(), array, strict=True)


def test_nothing_is_computed_until_it_is_asked_for():
    with dask.config.set(scheduler=never):
        model = KNeighborsClassifier().fit(LAZY["array"](TRAIN), LABELS)
        rows = LAZY["array"](TEST)
        answers = model.predict(rows), model.predict_proba(None), model.kneighbors_graph(rows)
    assert [answer.shape for answer in answers] == [(33,), (120, 3), (33, 120)]
    assert isinstance(model.predict(TEST), np.ndarray)


def test_a_lazy_graph_feeds_a_classifier():
    voter = KNeighborsClassifier(3, metric="precomputed")
    pipeline = make_pipeline(KNeighborsTransformer(), voter).fit(LAZY["array"](TRAIN), LABELS)
    expected = KNeighborsClassifier(3).fit(TRAIN, LABELS).predict(TEST)
    np.testing.assert_array_equal(pipeline.predict(LAZY["array"](TEST)).compute(), expected)
    graph, held = (KNeighborsTransformer().fit_transform(x) for x in (LAZY["array"](TRAIN), TRAIN))
    for part in ("data", "indices", "indptr"):
        np.testing.assert_array_equal(getattr(graph.compute(), part), getattr(held, part))


def test_a_grid_search_takes_dask_arrays():
    search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 7]}, cv=2)
    scores = [
        search.fit(x, LABELS).cv_results_["mean_test_score"] for x in (TRAIN, LAZY["array"](TRAIN))
    ]
    np.testing.assert_array_equal(*scores)


def test_a_dask_frame_has_its_columns_checked():
    frame = dd.from_pandas(pd.DataFrame(TRAIN, columns=COLUMNS).assign(y=LABELS), npartitions=3)
    model = KNeighborsClassifier(1).fit(frame[COLUMNS], frame["y"])
    assert model.feature_names_in_.tolist() == COLUMNS
    assert model.score(frame[COLUMNS], frame["y"]) == 1
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[COLUMNS[::-1]])


def test_bad_lazy_rows_are_refused():
    model, rows = KNeighborsClassifier().fit(TRAIN, LABELS), TEST.copy()
    with pytest.raises(ValueError, match="X has 4 features"):
        model.predict(da.from_array(TEST[:, :4]))
    rows[20, 3] = np.nan
    with pytest.raises(InputError, match="X, row 20, column 3"):
        model.predict(da.from_array(rows, 7)).compute()


def test_stored_rows_are_searched_in_place(tmp_path):
    stored = zarr.create_array(tmp_path / "rows.zarr", data=TRAIN, chunks=(7, 5))
    expected = KNeighborsClassifier().fit(TRAIN, LABELS).predict(TEST)
    for rows in (stored, tmp_path / "rows.zarr"):
        found = KNeighborsClassifier().fit(rows, LABELS).predict(TEST)
        np.testing.assert_array_equal(found, expected, strict=True)


def test_the_current_client_does_the_work_and_none_is_started():
    model = KNeighborsClassifier().fit(TRAIN, LABELS)
    expected = model.predict(TEST)
    with pytest.raises(ValueError, match="No clients"):
        Client.current()
    with local_client(Workers(1, 2, 2**32), "127.0.0.1:0") as client, client.as_current():
        with get_task_stream(client) as stream:
            np.testing.assert_array_equal(model.predict(TEST), expected)
        np.testing.assert_array_equal(model.predict(da.from_array(TEST)).compute(), expected)
    assert any("search" in str(task["key"]) for task in stream.data)


def test_importing_the_package_does_not_import_scikit_learn():
    script = (
        "import knndist, sys; assert 'KNeighborsRegressor' in dir(knndist); print(*sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert not {"sklearn", "dask", "numpy"} & set(done.stdout.split())


@pytest.mark.parametrize("metric", ["euclidean", "canberra"])
def test_a_radius_search_takes_rows_that_are_not_in_memory(tmp_path, metric):
    model = knndist.RadiusNeighborsClassifier(3, metric=metric, outlier_label="x")
    expected = model.fit(TRAIN, LABELS).predict_proba(TEST)
    for name, rows in (("train", TRAIN), ("test", TEST)):
        zarr.create_array(tmp_path / name, data=rows, chunks=(7, 5))
    for pair in (map(LAZY["array"], (TRAIN, TEST)), (tmp_path / "train", tmp_path / "test")):
        train, test = pair
        np.testing.assert_array_equal(model.fit(train, LABELS).predict_proba(test), expected)
