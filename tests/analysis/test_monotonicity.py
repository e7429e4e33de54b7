import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, xlogy
from scipy.stats import chi2
from sklearn.isotonic import IsotonicRegression

from knndist.analysis.diagnose.monotonicity import bin_totals, check_monotonicity
from knndist.features.class_rates import BINS, bin_edges


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 30)), min_size=3, max_size=10))
def test_g_is_the_likelihood_ratio_against_the_better_monotonic_fit(bins):
    hits, misses = np.array(bins, float).T
    rows = hits + misses

    def likelihood(rates):
        return np.sum(xlogy(hits, rates) + xlogy(misses, 1 - rates))

    fits = [
        IsotonicRegression(increasing=up).fit_transform(
            range(len(rows)), hits / rows, sample_weight=rows
        )
        for up in (True, False)
    ]
    g, found = (
        2 * (likelihood(hits / rows) - max(map(likelihood, fits))),
        check_monotonicity(rows, hits),
    )
    assert found.g == pytest.approx(g, abs=1e-9)
    assert found.p_value == pytest.approx(chi2.sf(g, len(rows) - 1), abs=1e-6)


def test_bins_count_each_class_and_skip_gaps():
    random = np.random.default_rng(0)
    values, codes = random.integers(0, 15, (400, 3)).astype(float), random.integers(0, 3, 400)
    values[random.random((400, 3)) < 0.2] = np.nan
    edges = bin_edges(values)
    expected = np.zeros((3, BINS, 4))
    for (row, column), value in np.ndenumerate(values):
        if not np.isnan(value):
            expected[column, np.searchsorted(edges[:, column], value), [codes[row], 3]] += 1, value
    np.testing.assert_array_equal(bin_totals(values, codes, edges, 3), expected)


def test_monotonic_predictors_are_not_flagged_and_a_bump_is():
    random, middles, rows = np.random.default_rng(0), np.linspace(-2, 2, 10), np.full(10, 200)
    rising = (
        random.binomial(rows, expit(slope * middles - 1)) for slope in random.normal(size=500)
    )
    assert not any(check_monotonicity(rows, hits).is_flagged(16) for hits in rising)
    assert check_monotonicity(rows, random.binomial(rows, expit(-(middles**2)))).is_flagged(16)


def test_a_slight_dip_among_very_many_rows_is_significant_but_not_flagged():
    found = check_monotonicity(np.full(4, 1e7), np.array([0.1, 0.3, 0.29, 0.5]) * 1e7)
    assert found.p_value < 1e-100
    assert not found.is_flagged(1)
