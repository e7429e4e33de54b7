"""Pairs of training and test sets that are hard on a screen."""

import numpy as np
from hypothesis import strategies as st


def _gaussian(random, shape):
    return random.standard_normal(shape)


def _few_values(random, shape):
    return random.integers(0, 3, shape).astype(float)


def _bits(random, shape):
    return (random.random(shape) < 0.2).astype(float)


def _duplicates(random, shape):
    return random.standard_normal((5, shape[1]))[random.integers(0, 5, shape[0])]


def _tight_clusters(random, shape):
    return _duplicates(random, shape) + 1e-6 * random.standard_normal(shape)


def _dominant_column(random, shape):
    return random.standard_normal(shape) * np.r_[1e5, np.ones(shape[1] - 1)]


def _outliers(random, shape):
    sizes = 10.0 ** (random.integers(-20, 20, shape[0]) * (random.random(shape[0]) < 0.2))
    return random.standard_normal(shape) * sizes[:, None]


def _aligned(random, shape):
    """Near ±one row of equal sizes, where 16-bit sums come closest to their limit."""
    signs = random.choice([-1.0, 1.0], (shape[0], 1)) * random.choice([-1.0, 1.0], shape[1])
    return signs + 0.01 * random.standard_normal(shape)


def _spikes(random, shape):
    return random.standard_normal(shape) * (random.random(shape) < 2 / shape[1])


def _low_rank(random, shape):
    factors = random.standard_normal((shape[0], 3)) @ random.standard_normal((3, shape[1]))
    return factors + 0.01 * random.standard_normal(shape)


KINDS = [
    _gaussian, _few_values, _bits, _duplicates, _tight_clusters,
    _dominant_column, _outliers, _aligned, _spikes, _low_rank,
]  # fmt: skip


@st.composite
def searches(draw, most_rows=400, offsets=(0, 0, 1, 1e4, 1e9)):
    """train, test, k."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    rows, queries = int(random.integers(1, most_rows)), int(random.integers(1, 20))
    width = draw(st.sampled_from([1, 2, 3, 7, 8, 9, 16, 31, 64, 127, 128, 129, 300]))
    values = draw(st.sampled_from(KINDS))(random, (rows + queries, width))
    dtype = draw(st.sampled_from([np.float32, np.float64, np.uint8]))
    if dtype is np.uint8:
        values = np.clip(values * draw(st.sampled_from([1, 60])), 0, 255)
    else:
        exponents = [0, 0, -12, 12] + [-45, 45] * (dtype is np.float64)
        values = (values + draw(st.sampled_from(offsets))) * 10.0 ** draw(
            st.sampled_from(exponents)
        )
    k = min(rows, draw(st.sampled_from([1, 2, 5, 10, 70, rows])))
    return values[:rows].astype(dtype), values[rows:].astype(dtype), k
