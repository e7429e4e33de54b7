import dask.array as da
import numpy as np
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
