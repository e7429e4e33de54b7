from functools import partial
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist, pdist
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from knndist.analysis.compare import logistic
from knndist.analysis.compare.expansions import POLYNOMIALS, Gaussian, Polynomial
from knndist.analysis.compare.models import (
    NAMES,
    Design,
    InMemoryRows,
    choose_model,
    column_moments,
    count_coefficients,
    fit_expansion,
    fit_in_memory,
    predictors,
    refit,
)


def standardized(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)


def plain_terms(name, x):
    z = standardized(x)
    squares = [*z.T**2] * (name != "linear")
    products = [a * b for a, b in combinations(z.T, 2)] * (name == "quadratic")
    return standardized(np.column_stack([z, *squares, *products]))


def noisy(seed, rows=300, width=3):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, width))
    positive = random.random(rows) < expit(2 * x[:, 0] - x[:, -1] ** 2)
    return InMemoryRows(x * 10.0 ** random.integers(-3, 4, width) + 5, positive)


def models_of(examples, names=NAMES):
    return fit_in_memory(names, lambda: examples, column_moments(examples), seed=0)


@given(
    st.sampled_from(POLYNOMIALS),
    st.integers(1, 4),
    st.sampled_from([100, 1, 1e-3]),
    st.integers(0, 99),
)
def test_weights_and_evidence_are_those_of_scikit_learn_s_fit(name, width, alpha, seed):
    examples = noisy(seed, width=width)
    design = Design.of(Polynomial.of(name, column_moments(examples)), examples)
    start = np.zeros(count_coefficients(name, width, 300))
    found = logistic.fit(partial(design.sums, examples), start, alpha)

    # The intercept has another prior than the weights, which a column of another size gives it.
    height = np.sqrt(alpha / 0.01)
    terms = np.c_[np.full(300, height), plain_terms(name, examples.rows)]
    peer = LogisticRegression(C=1 / alpha, fit_intercept=False, solver="newton-cholesky", tol=1e-10)
    weights = peer.fit(terms, examples.labels).coef_[0]
    np.testing.assert_allclose(found.weights, np.r_[height * weights[0], weights[1:]], atol=1e-5)

    f, p = terms @ weights, expit(terms @ weights)
    objective = np.sum(np.logaddexp(0, f) - examples.labels * f) + alpha * weights @ weights / 2
    curvature = terms.T * (p * (1 - p)) @ terms / alpha + np.eye(len(weights))
    assert found.log_evidence == pytest.approx(
        -objective - np.linalg.slogdet(curvature)[1] / 2, abs=0.01
    )


@pytest.mark.parametrize("start", logistic.ALPHAS[::5])
def test_the_sweep_finds_the_best_prior_from_anywhere(start):
    examples = noisy(0)
    design = Design.of(Polynomial.of("quadratic", column_moments(examples)), examples)
    sums_at, zeros = partial(design.sums, examples), np.zeros(10)
    every = [logistic.fit(sums_at, zeros, alpha) for alpha in logistic.ALPHAS]
    best = max(every, key=lambda found: found.log_evidence)
    assert logistic.best_fit(sums_at, zeros, start).alpha == best.alpha


SHAPES = {
    "linear": lambda x, y: x + 0.7 * y > 0.2,
    "squares": lambda x, y: x**2 + 3 * y**2 < 0.6,
    "quadratic": lambda x, y: (x + y) ** 2 + 6 * (x - y) ** 2 < 1.5,
    "kernel": lambda x, y: (np.floor(1.5 * (x + 1)) + np.floor(1.5 * (y + 1))) % 2 == 0,
}


@pytest.mark.parametrize("name", SHAPES)
def test_a_line_ellipses_and_a_checkerboard_each_get_their_model(name):
    x = np.random.default_rng(1).uniform(-1, 1, (300, 2))
    examples = InMemoryRows(x, SHAPES[name](*x.T))
    models = models_of(examples)
    assert choose_model(models) == name
    assert examples.total(models[name].errors) <= 6


def test_predictors_tell_the_regions_apart():
    x, grid = np.split(np.random.default_rng(0).uniform(-1, 1, (3000, 2)), [150])
    found = predictors(x, SHAPES["quadratic"](*x.T))
    right = {
        name: np.mean((found[name](grid) > 0.5) == SHAPES["quadratic"](*grid.T)) for name in found
    }
    assert tuple(found) == NAMES
    assert right["linear"] < 0.8 < 0.93 < min(right["quadratic"], right["kernel"])


def test_separable_and_collinear_rows_converge_under_the_weakest_prior():
    x = np.random.default_rng(0).normal(size=(500, 2))
    examples = InMemoryRows(np.c_[x, x.sum(axis=1), x], x[:, 0] > 0)
    design = Design.of(Polynomial.of("quadratic", column_moments(examples)), examples)
    found = logistic.fit(partial(design.sums, examples), np.zeros(21), logistic.ALPHAS[-1])
    assert np.isfinite(found.log_evidence)
    assert ((found.weights @ design.terms(examples.rows) > 0) == examples.labels).all()


def test_kernel_terms_have_the_kernel_as_their_inner_product():
    examples = noisy(0, rows=40)
    kernel = Gaussian.of(examples.rows, column_moments(examples), 0.5)
    terms, z = np.empty((len(kernel), 40)), standardized(examples.rows)
    kernel.write(examples.rows, terms)
    assert kernel.bandwidth == pytest.approx(0.5 * np.median(pdist(z)))
    expected = np.exp(-cdist(z, z, "sqeuclidean") / (2 * kernel.bandwidth**2))
    np.testing.assert_allclose(terms.T @ terms, expected, atol=1e-7)


def test_sparse_rows_get_the_models_of_dense_ones():
    examples = noisy(0, rows=80)
    x = np.where(np.random.default_rng(0).random((80, 3)) < 0.6, examples.rows, 0)
    dense, sparse = (models_of(InMemoryRows(rows, examples.labels)) for rows in (x, csr_array(x)))
    for name in NAMES:
        for rows in (x, csr_array(x)):
            np.testing.assert_allclose(
                sparse[name].probability(rows), dense[name].probability(x), atol=1e-5
            )


def test_constant_columns_and_squares_of_flags_add_nothing():
    random = np.random.default_rng(0)
    flags = random.integers(0, 2, (200, 3)) * 0.3 + 0.1
    positive = random.random(200) < flags[:, 0] * 2
    alone = models_of(InMemoryRows(flags, positive), ["linear"])["linear"]
    models = models_of(InMemoryRows(np.c_[flags, np.full(200, 0.1)], positive), POLYNOMIALS)
    assert models["squares"].fit.log_evidence == pytest.approx(alone.fit.log_evidence)
    assert choose_model(models) == "linear"


def test_equal_rows_give_the_class_rate():
    found = predictors(np.ones((100, 2)), np.arange(100) < 20)
    assert tuple(found) == POLYNOMIALS
    assert found["quadratic"](np.zeros((1, 2))) == pytest.approx(0.2, abs=0.001)


def test_a_start_from_a_sample_changes_no_weight():
    examples = noisy(0, rows=5000)
    expansion = Polynomial.of("quadratic", column_moments(examples))
    pilot = fit_expansion(expansion, InMemoryRows(examples.rows[:40], examples.labels[:40]))
    direct, started = fit_expansion(expansion, examples).fit, refit(pilot, examples).fit
    assert started.alpha == direct.alpha
    np.testing.assert_allclose(started.weights, direct.weights, atol=1e-6)
