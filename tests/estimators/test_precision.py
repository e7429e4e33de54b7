import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

import knndist

COVARIANCE = np.array([[2, 0.5, 0.2], [0.5, 1, 0.3], [0.2, 0.3, 3]])
WEIGHTED = {
    "minkowski": {"w": np.array([0.3, 2, 5])},
    "seuclidean": {"V": np.array([0.3, 2, 5])},
    "mahalanobis": {"VI": np.linalg.inv(COVARIANCE)},
}


def with_extremes(shape):
    rows = np.random.default_rng(0).normal(size=(500, 3))
    if shape == "offset and a zero":
        rows += 1e15
        rows[400] = 0
    else:
        rows[: {"few markers": 8, "many markers": 300}[shape], 0] = 1e20
    return rows


@pytest.mark.parametrize("metric", WEIGHTED)
@pytest.mark.parametrize("shape", ["few markers", "many markers", "offset and a zero"])
def test_extreme_values_cost_no_row_its_digits(metric, shape):
    rows, given = with_extremes(shape), WEIGHTED[metric]
    fitted = knndist.KNeighborsTransformer(metric=metric, metric_params=given).fit(rows)
    expected = np.sort(cdist(rows, rows, metric, **given))[:, 1:6]
    np.testing.assert_allclose(fitted.kneighbors()[0], expected, rtol=1e-9)


@pytest.mark.parametrize("metric", WEIGHTED)
@pytest.mark.parametrize("form", [csr_array, lambda rows: da.from_array(rows, chunks=(300, 2))])
def test_extreme_values_in_sparse_and_lazy_rows(metric, form):
    rows, given = with_extremes("few markers"), WEIGHTED[metric]
    fitted = knndist.KNeighborsTransformer(metric=metric, metric_params=given).fit(form(rows))
    expected = np.argsort(cdist(rows[:200], rows, metric, **given))[:, :5]
    np.testing.assert_array_equal(fitted.kneighbors(rows[:200])[1], expected)


LARGE = [2**60, 2**60 + 256, 2**60 + 1]
BEYOND_FLOAT64 = {
    "int64": np.array([[0, value] for value in LARGE]),
    "sparse": csr_array(np.array([[0, value] for value in LARGE])),
    "lazy": da.from_array(np.array([[0, value] for value in LARGE]), chunks=2),
    "list with floats": [[0.5, value] for value in LARGE],
    "objects": np.array([[0.5, value] for value in LARGE], object),
    "frame with floats": pd.DataFrame({0: 0.5, 1: LARGE}),
    "lazy frame": dd.from_pandas(pd.DataFrame({0: 0.5, 1: LARGE}), npartitions=1),
    "nullable frame": pd.DataFrame({0: 0, 1: LARGE}, dtype="Int64"),
}
if np.finfo(np.longdouble).maxexp > 1024:
    BEYOND_FLOAT64["long double"] = np.array([["0", "1"], ["0", "2"], ["0", "1e400"]], "g")


@pytest.mark.parametrize("form", BEYOND_FLOAT64)
@pytest.mark.parametrize("kind", ["Classifier", "Regressor", "Transformer"])
def test_a_value_that_float64_cannot_hold_is_refused_by_its_cell(kind, form):
    rows, plain, y = BEYOND_FLOAT64[form], np.ones((3, 2)), [0, 1, 0]
    estimator = getattr(knndist, f"KNeighbors{kind}")(n_neighbors=1)
    for train, test in [(rows, plain), (plain, rows)]:
        with pytest.raises(knndist.InputError, match=r"row 2, column 1.*float64 cannot hold"):
            np.asarray(estimator.fit(train, y).kneighbors(test)[1])


def test_large_integers_stay_distinct_as_classes():
    rows = [[0], [1], [2]]
    assert knndist.KNeighborsClassifier(1).fit(rows, LARGE).predict(rows).tolist() == LARGE
