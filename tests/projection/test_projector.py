import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special

from knndist.config.job import Projection
from knndist.errors import InputError
from knndist.projection.projector import (
    Projector,
    levels,
    pairwise_sum,
    partial_product,
    sum_and_scale,
)

KINDS = ["sparse", "gaussian"]


def projector(width, dimensions, kind="sparse", dtype=np.float64, seed=0):
    return Projector(kind, width, dimensions, seed, np.dtype(dtype))


def project(rows, by):
    return sum_and_scale([partial_product([rows], by, "rows", 0, 0)], by, "rows", 0)


def splitmix(key, counter):
    z = (key + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def row_of_r(by, column):
    key = splitmix(splitmix(by.seed, 0), column)
    draws = [splitmix(key, at // 4) >> 16 * (at % 4) & 0xFFFF for at in range(by.dimensions)]
    return levels(by.kind)[draws].astype(float)


def oracle(rows, by):
    sums = np.zeros((len(rows), by.dimensions))
    for column in range(by.width):
        sums += np.outer(rows[:, column].astype(float), row_of_r(by, column))
    return (sums * by.scale).astype(by.dtype)


@given(
    shape=st.tuples(st.integers(1, 140), st.integers(1, 200)),
    dimensions=st.integers(1, 9),
    kind=st.sampled_from(KINDS),
    exponent=st.integers(-320, 295),
    seed=st.integers(0, 2**63 - 1),
)
def test_dense_and_sparse_rows_get_the_bits_of_a_plain_loop(
    shape, dimensions, kind, exponent, seed
):
    random = np.random.default_rng(seed)
    rows = random.normal(size=shape) * 10.0**exponent * (random.random(shape) < 0.6)
    by = projector(shape[1], dimensions, kind, seed=seed)
    expected = oracle(rows, by).tobytes()
    assert project(rows, by).tobytes() == expected
    assert project(sparse.csr_array(rows), by).tobytes() == expected


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [("u1", 200, 256), ("i1", -128, 128), ("?", 0, 2), ("f2", 0, 256), (">i4", -999, 999)],
)
def test_the_type_that_holds_the_numbers_changes_nothing(kind, dtype, low, high):
    rows = np.random.default_rng(0).integers(low, high, (131, 700))
    by = projector(700, 7, kind, np.float32)
    assert project(rows.astype(dtype), by).tobytes() == oracle(rows, by).tobytes()


def test_a_row_that_matches_the_signs_of_r_does_not_wrap_around():
    by = projector(3000, 1)
    rows = np.array([[255 * (row_of_r(by, at)[0] > 0) for at in range(3000)]], np.uint8)
    assert project(rows, by)[0, 0] == rows.sum() * math.sqrt(3)


def test_the_entries_have_the_stated_distributions():
    eye = sparse.eye_array(2000, format="csr")
    signs = project(eye, projector(2000, 300)) / math.sqrt(3 / 300)
    values, counts = np.unique(signs, return_counts=True)
    assert values.tolist() == [-1, 0, 1]
    assert counts / signs.size == pytest.approx([1 / 6, 2 / 3, 1 / 6], abs=0.002)
    normal = project(eye, projector(2000, 300, "gaussian")) * math.sqrt(300)
    assert [(normal**power).mean() for power in (1, 2, 4)] == pytest.approx([0, 1, 3], abs=0.03)
    other_seed = project(eye, projector(2000, 300, "gaussian", seed=1))
    correlations = np.corrcoef(normal, other_seed, rowvar=False) - np.eye(600)
    assert np.abs(correlations).max() < 5.5 / math.sqrt(2000)


def test_no_machine_could_round_a_gaussian_level_the_other_way():
    exact = 4096 * special.ndtri((np.arange(65536) + 0.5) / 65536)
    assert np.abs(exact - levels("gaussian")).max() < 0.5 - 1e-7


@pytest.mark.parametrize("kind", KINDS)
def test_rows_far_from_the_origin_keep_their_differences(kind):
    near = np.random.default_rng(0).integers(-8, 8, (2, 500)) / 3
    by = projector(500, 40, kind)
    assert np.diff(project(near + 1e9, by), axis=0) == pytest.approx(
        np.diff(project(near, by), axis=0), abs=2e-5
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.filterwarnings("error")
def test_a_result_too_large_for_its_type_is_refused(dtype):
    rows = np.ones((3, 900), dtype)
    rows[2] = np.finfo(dtype).max
    with pytest.raises(InputError, match=r"rows, row 2 .* overflows float"):
        project(rows, projector(900, 5, dtype=dtype))


@given(count=st.integers(1, 40), run=st.sampled_from([1, 2, 4, 8, 16]))
def test_aligned_runs_may_be_summed_first(count, run):
    parts = list(np.random.default_rng(count).normal(size=(count, 50)))
    runs = [pairwise_sum(parts[at : at + run]) for at in range(0, count, run)]
    assert pairwise_sum(runs).tobytes() == pairwise_sum(parts).tobytes()
    assert pairwise_sum(parts) == pytest.approx(np.sum(parts, axis=0))


def test_an_impossible_bound_is_refused_with_what_would_do():
    with pytest.raises(InputError, match=r"6,636 columns.* 0\.19 or more.* 1898 or less"):
        Projector.of(Projection(epsilon=0.1), 4000, 1899)
    assert Projector.of(Projection(epsilon=0.19), 4000, 1899).dimensions == 1839


@pytest.mark.parametrize(
    ("settings", "width"),
    [({"dimensions": 8}, 8), ({"dimensions": 1}, 1), ({"epsilon": 1e-200}, 9)],
)
def test_a_projection_that_shrinks_nothing_is_refused(settings, width):
    with pytest.raises(InputError, match=f"has only {width}"):
        Projector.of(Projection(**settings), 100, width)


@pytest.mark.parametrize(
    ("inputs", "output"), [("? u1 i2 u2 f2 >f4", "f4"), ("i4 u4 i8 u8 >f8 g", "f8")]
)
def test_the_output_is_float32_only_if_that_holds_the_input(inputs, output):
    for dtype in inputs.split():
        assert Projector.of(Projection(dimensions=2), 9, 9, dtype).dtype == output
