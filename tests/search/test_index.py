"""Searches through an index, with strategies forced on sets far too small to choose them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knndist.errors import InputError
from knndist.metrics import registry
from knndist.rows.metadata import RowMetadata
from knndist.search.chunk_pair import prepare, search
from knndist.search.index import principal, recheck
from knndist.search.index.strategy import choose_strategy
from knndist.search.scan import SearchParams
from tests import oracle
from tests.strategies import searches
from tests.support.searching import assert_same, candidates, force_index

pytestmark = pytest.mark.filterwarnings("error")

SHAPES = st.fixed_dictionaries(
    {
        "cell_rows": st.sampled_from([3, 20, 1000]),
        "levels": st.sampled_from([1, 2, 3]),
        "kept": st.sampled_from([0, 0, 0.5, 1]),
        "rechecks": st.booleans(),
        "cramped": st.booleans(),
    }
)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "chebyshev"])
@settings(max_examples=40)
@given(searches(), SHAPES, st.sampled_from([150, 10**6]))
def test_an_index_gives_the_oracles_bits(kernel, metric, case, shape, block_rows):
    train, test, k = case
    expected = oracle.neighbors(train, test, k, metric)
    with pytest.MonkeyPatch.context() as patch:
        force_index(patch, **shape)
        for bound in (None, expected[0][:, -1]):
            assert_same(candidates(train, test, k, metric, block_rows, bound=bound), expected)


@settings(max_examples=80)
@given(searches(most_rows=200), SHAPES, st.sampled_from(["first", "shuffled", "random"]))
def test_numbers_labels_groups_and_ties_work_as_without_an_index(case, shape, ties):
    rows, _, k = case
    random, count = np.random.default_rng(len(rows)), len(rows)
    groups = random.integers(-1, 4, count) if count % 2 else None
    metadata = RowMetadata("", random.permutation(count) * 7, random.random(count) < 0.8, groups)
    params = SearchParams(k, registry.EUCLIDEAN, ties, 3, leave_one_out=True)
    arguments = rows, metadata, rows, metadata, None
    expected = search(*arguments, params=params, block_rows=70)
    with pytest.MonkeyPatch.context() as patch:
        force_index(patch, **shape)
        np.testing.assert_array_equal(search(*arguments, params=params, block_rows=150), expected)


@settings(max_examples=25)
@given(searches(), SHAPES)
def test_a_fixed_radius_gives_each_pair_within_it_once(case, shape):
    train, test, _ = case
    table = oracle.distances(train, test)
    radius = np.sort(table.ravel())[table.size // 5]
    with pytest.MonkeyPatch.context() as patch:
        force_index(patch, **shape)
        found = candidates(train, test, 5, radius=radius)
    assert sorted(found[["query", "row"]].tolist()) == list(
        map(tuple, np.argwhere(table <= radius))
    )


@pytest.mark.parametrize("exponent", [-1060, -600, 600, 1000])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_magnitudes_whose_squares_leave_float64(monkeypatch, exponent, kept):
    rows = np.ldexp(np.random.default_rng(0).standard_normal((300, 6)), exponent)
    rows[::40] = np.ldexp(np.ldexp(rows[::40], -exponent), -exponent // 2)
    expected = candidates(rows[50:], rows[:50], 5)
    force_index(monkeypatch, levels=2, kept=kept, rechecks=True)
    np.testing.assert_array_equal(candidates(rows[50:], rows[:50], 5), expected)


def misses_at_the_radius(rows, k=4):
    """Count the neighbors that are lost when each radius is exactly the k-th distance."""
    distances, indices = oracle.neighbors(rows[:400], rows[400:], k)
    found = candidates(rows[:400], rows[400:], k, bound=distances[:, -1])
    return np.count_nonzero(found["row"] != indices)


def test_the_projection_needs_its_allowance_for_rounding(kernel, monkeypatch):
    """Rows far out along a dropped direction have projections that are mostly rounding error."""
    random = np.random.default_rng(0)
    basis = np.linalg.qr(np.c_[np.ones(96), random.standard_normal((96, 32))])[0][:, 1:]
    rows = random.standard_normal((800, 32)) @ basis.T
    rows[::20] = rows[::20] / 100 + 1e6
    force_index(monkeypatch, basis=basis.astype(np.float32))
    assert misses_at_the_radius(rows) == 0
    monkeypatch.setattr(principal, "rounding_slack", lambda _: 0.0)
    assert misses_at_the_radius(rows) > 0


def test_the_recheck_needs_its_allowance_for_rounding(kernel, monkeypatch):
    """On a line, the triangle inequality is an equality for every fourth pair."""
    rows = np.random.default_rng(0).random((800, 1))
    force_index(monkeypatch, kept=1, rechecks=True)
    assert misses_at_the_radius(rows) == 0
    monkeypatch.setattr(recheck, "rounding_slack", lambda _: 0.0)
    assert misses_at_the_radius(rows) > 0


def near_a_surface(rows, width, rank):
    random = np.random.default_rng(0)
    flat = random.random((rows, rank)) @ random.standard_normal((rank, width))
    return (flat + 0.002 * random.standard_normal(flat.shape)).astype(np.float32)


@pytest.mark.parametrize(("width", "rank", "most"), [(12, 3, 0.1), (200, 8, 0.9)])
def test_a_sample_chooses_cells_where_they_skip_pairs(width, rank, most):
    rows, news = near_a_surface(20_000, width, rank), []
    found = candidates(rows, rows[:8000], 5, watcher=lambda *told: news.append(told))
    assert_same(found[:10], oracle.neighbors(rows, rows[:10], 5))
    covered, compared = (sum(told[at] for told in news) for at in (0, 1))
    assert covered == 20_000 * 8000
    assert 0 < compared < most * covered


@pytest.mark.parametrize("levels", [0, 1, 2])
def test_progress_is_reported_within_a_block(monkeypatch, levels):
    if levels:
        force_index(monkeypatch, levels=levels, cramped=True)
    rows, news = near_a_surface(2000, 12, 3), []
    candidates(rows, rows[:200], 5, watcher=lambda covered, *_: news.append(covered))
    assert sum(news) == 2000 * 200
    assert 0 <= min(news) <= max(news) < 0.6 * sum(news)


def test_a_sample_projects_rows_of_low_rank_and_leaves_noise_alone():
    def strategy(rows):
        points, everything = registry.EUCLIDEAN.prepare(rows), np.arange(len(rows))
        return choose_strategy(points, everything, registry.EUCLIDEAN, 5, 10**5, is_reused=False)

    assert strategy(near_a_surface(8000, 200, 20)).projection.basis.shape[1] <= 32
    assert strategy(np.random.default_rng(0).standard_normal((8000, 64))) is None


@pytest.mark.parametrize(("k", "dtype"), [(3, np.uint8), (3, np.float64), (9, np.uint8)])
def test_prepared_rows_serve_later_searches(k, dtype):
    random = np.random.default_rng(0)
    train = random.integers(0, 256, (900, 20), np.uint8)[random.integers(0, 900, 6000) ** 2 // 900]
    test, metadata = train[:30].astype(dtype), RowMetadata("", range(6000))
    params = SearchParams(5, registry.EUCLIDEAN)
    prepared = prepare(train, metadata, params=params, queries=10**5, block_rows=3000)
    assert all(block.cell_index for _, block in prepared.blocks)
    params = SearchParams(k, registry.EUCLIDEAN)
    found = search(test, metadata[:30], prepared, metadata, None, params=params, block_rows=3000)
    assert_same(found, oracle.neighbors(train, test, k))


def test_a_bad_value_is_named_by_its_rows_own_number():
    rows, metadata = np.ones((50, 2)), RowMetadata("train", np.arange(50)[::-1] * 3)
    rows[20, 1] = np.nan
    params = SearchParams(1, registry.EUCLIDEAN)
    with pytest.raises(InputError, match="row 87, column 1"):
        search(rows[:1], metadata[:1], rows, metadata, None, params=params, block_rows=40)
