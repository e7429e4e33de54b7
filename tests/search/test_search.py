from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from knndist.errors import InputError
from knndist.metrics import registry
from knndist.search.filters.tree import TreeFilter
from knndist.search.top_k import merge
from tests import oracle
from tests.strategies import searches
from tests.support.searching import assert_same, candidates

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("metric", oracle.FORMULAS)
@settings(max_examples=120)
@given(searches(), st.sampled_from([50, 10**6]))
def test_every_kernel_gives_the_oracles_bits(kernel, metric, case, block_rows):
    train, test, k = case
    assert_same(
        candidates(train, test, k, metric, block_rows), oracle.neighbors(train, test, k, metric)
    )


@pytest.mark.parametrize("metric", sorted(oracle.FORMULAS.keys() - {"correlation"}))
@given(searches(most_rows=150, offsets=(0,)), st.booleans())
def test_sparse_rows_give_the_bits_of_dense_ones(metric, case, dense_queries):
    train, test, k = case
    found = candidates(csr_array(train), test if dense_queries else csr_array(test), k, metric, 70)
    assert_same(found, oracle.neighbors(train, test, k, metric))


@pytest.mark.parametrize("metric", oracle.FORMULAS)
@given(searches())
def test_no_bound_rules_out_a_row_that_lies_exactly_on_it(kernel, metric, case):
    train, test, k = case
    expected = oracle.neighbors(train, test, k, metric)
    assert_same(candidates(train, test, k, metric, bound=expected[0][:, -1]), expected)


@given(searches(), st.sampled_from([1.5, 3, 7]))
def test_minkowski_agrees_with_scipy(case, p):
    train, test, k = case
    size = np.float64(max(np.abs(train).max(), np.abs(test).max(), 1e-30))
    train, test = train / size, test / size
    found = candidates(train, test, k, registry.minkowski(p))
    expected = np.sort(cdist(test, train, "minkowski", p=p), axis=1)[:, :k]
    np.testing.assert_allclose(found["distance"], expected, rtol=1e-12, atol=1e-40)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "correlation"])
@pytest.mark.parametrize("exponent", [-1000, -600, 600, 1000])
def test_magnitudes_whose_squares_leave_float64(kernel, metric, exponent):
    rows = np.random.default_rng(0).standard_normal((300, 20))
    distances, indices = oracle.neighbors(rows[10:], rows[:10], 5, metric)
    found = candidates(np.ldexp(rows[10:], exponent), np.ldexp(rows[:10], exponent), 5, metric)
    scaled = metric in ("euclidean", "manhattan")
    assert_same(found, (np.ldexp(distances, exponent * scaled), indices))


@pytest.mark.parametrize("width", [70_000, 300_000, 2**20 + 8])
def test_wide_rows_overflow_no_integer(kernel, width):
    random = np.random.default_rng(0)
    rows = np.where(random.random((12, width)) < 0.01, 0, 255).astype(np.uint8)
    rows[::2] = 255 - rows[::2]
    found = candidates(rows[2:], rows[:2], 3)
    expected = cdist(rows[:2], rows[2:])
    assert_same(found, (np.sort(expected)[:, :3], np.argsort(expected, kind="stable")[:, :3]))


def test_more_candidates_than_the_filter_has_room_for(kernel):
    random = np.random.default_rng(0)
    rows = random.integers(0, 2, (30_060, 2)) + 1e-7 * random.standard_normal((30_060, 2))
    assert_same(candidates(rows[60:], rows[:60], 3), oracle.neighbors(rows[60:], rows[:60], 3))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "chebyshev"])
@given(searches(), st.sampled_from([150, 10**6]), st.booleans())
def test_the_tree_gives_the_oracles_bits(monkeypatch, metric, case, block_rows, alone):
    monkeypatch.setattr(TreeFilter, "suits", staticmethod(lambda *_: True))
    train, test, k = case
    if alone and k < len(train) < 150:
        found = candidates(train, train, k, metric, block_rows, leave_one_out=True)
        assert_same(found, oracle.neighbors(train, None, k, metric))
    else:
        expected = oracle.neighbors(train, test, k, metric)
        assert_same(candidates(train, test, k, metric, block_rows), expected)


def test_cosine_of_a_short_row_among_rows_that_barely_differ():
    rows = np.c_[np.ones(1300), 1e-300 * np.random.default_rng(0).random(1300)]
    train, test = np.r_[rows[:1000], [[0, 1e-10]]], np.r_[rows[1000:], [[0, 1]]]
    found = candidates(train, test, 1, "cosine")
    assert found[["row", "distance"]][-1].tolist() == [(1000, 0.0)]
    assert_same(found, oracle.neighbors(train, test, 1, "cosine"))


def test_narrow_rows_go_to_the_tree():
    rows = np.random.default_rng(0).random((20_300, 2))
    share, name = scored_share(rows[300:], rows[:300], "euclidean")
    assert name == "tree"
    assert share < 0.001


@pytest.mark.parametrize("ties", ["first", "shuffled"])
@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_surplus_copies_are_dropped_unseen(ties, form):
    random = np.random.default_rng(0)
    rows = random.integers(0, 2, (40, 6)).astype(float)[random.integers(0, 40, 3000) // 5]
    options = {"ties": ties, "leave_one_out": True}
    few_at_a_time = candidates(rows, rows[:60], 7, block_rows=500, **options)
    np.testing.assert_array_equal(candidates(form(rows), rows[:60], 7, **options), few_at_a_time)
    assert scored_share(form(rows), rows[:60], "euclidean")[0] < 0.02


@pytest.mark.parametrize("misleading", [False, True])
def test_a_large_k_is_exact_even_if_the_sample_misleads(kernel, misleading):
    rows = np.random.default_rng(0).standard_normal((4020, 5))
    rows[20::16] *= 0.1 if misleading else 1
    expected = oracle.neighbors(rows[20:], rows[:20], 180)
    assert_same(candidates(rows[20:], rows[:20], 180, block_rows=3000), expected)


def scored_share(train, test, metric):
    """The share of pairs that were scored exactly, and the kernel that was in use at the end."""
    scored, names, plain = [], [], registry.named(metric)

    def counting(queries, block, pairs):
        scored.append(pairs.shape[1])
        return plain.distances(queries, block, pairs)

    counted = replace(plain, distances=counting)
    candidates(train, test, 5, counted, watcher=lambda *news: names.append(news[-1]))
    return sum(scored) / train.shape[0] / test.shape[0], names[-1]


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product", "jaccard", "hamming"])
def test_the_filter_rules_out_nearly_every_pair(kernel, metric):
    rows = np.random.default_rng(0).standard_normal((20_050, 128))
    rows = rows > 0 if metric in ("jaccard", "hamming") else rows
    assert scored_share(rows[50:], rows[:50], metric)[0] < 0.02


def test_outliers_and_a_sorted_file_do_not_blunt_the_filter(kernel):
    rows = np.random.default_rng(0).standard_normal((20_000, 16))
    rows = rows[np.argsort(-np.linalg.norm(rows, axis=1))] + 1e6
    rows[-1] = 1e30
    assert scored_share(rows[:-50], rows[-50:], "euclidean")[0] < 0.05


def test_data_that_int8_cannot_prune_goes_to_the_float_filter():
    random = np.random.default_rng(0)
    rows = random.standard_normal((20_050, 64)) + 300 * random.choice([-1, 1], (20_050, 1))
    share, name = scored_share(rows[50:], rows[:50], "euclidean")
    assert name == "float"
    assert share < 0.25


@given(searches(), st.sampled_from(["first", "shuffled", "random"]), st.integers(1, 100))
def test_merging_chunks_gives_what_one_search_gives(case, ties, chunk):
    train, test, k = case
    parts = [
        candidates(train[at : at + 4 * chunk], test, k, first=at, ties=ties, seed=3)
        for at in range(0, len(train), 4 * chunk)
    ]
    whole = candidates(train, test, k, ties=ties, seed=3)
    np.testing.assert_array_equal(merge(*reversed(parts)), whole)
    np.testing.assert_array_equal(whole["distance"], oracle.neighbors(train, test, k)[0])


def test_tie_rules():
    train, test = np.zeros((1000, 1)), np.zeros((2, 1))
    first, shuffled, random = (
        candidates(train, test, 101, ties=ties)["row"] for ties in ("first", "shuffled", "random")
    )
    assert first.tolist() == [list(range(101))] * 2
    assert shuffled[0].tolist() == shuffled[1].tolist()
    assert random[0].tolist() != random[1].tolist()
    assert all(35 < (rows < 500).sum() < 66 for rows in (*shuffled, *random))
    assert candidates(train, test, 101, ties="shuffled", seed=1)["row"][0, 0] != shuffled[0, 0]


def test_a_kernel_that_the_cpu_lacks_is_refused(monkeypatch):
    monkeypatch.setenv("KNNDIST_KERNEL", "abacus")
    with pytest.raises(InputError, match=r"'abacus'.*'float'"):
        candidates(np.eye(2), np.eye(2), 1)
