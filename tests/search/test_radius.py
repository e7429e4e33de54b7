import dask.array as da
import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.metrics.pairwise import haversine_distances

import knndist
from knndist.errors import InputError
from knndist.metrics import registry
from knndist.rows.metadata import RowMetadata
from knndist.search.chunk_pair import search
from knndist.search.index.strategy import choose_strategy
from knndist.search.radius import RadiusLists
from knndist.search.scan import SearchParams
from knndist.search.top_k import tie_salts
from tests import oracle


def searched(train, test, params, block_rows=10**6):
    queries = train if test is None else test
    metadata = [RowMetadata("", range(rows.shape[0])) for rows in (queries, train)]
    found = search(
        queries, metadata[0], train, metadata[1], None, params=params, block_rows=block_rows
    )
    if params.radius is None:
        return found
    return RadiusLists.of(found, tie_salts(params.ties, params.seed, metadata[0].row_numbers()))


def assert_lists_are_those_of(table, radius, lists):
    queries, rows = np.nonzero(table <= radius)
    order = np.lexsort((table[queries, rows], queries))
    np.testing.assert_array_equal(np.diff(lists.indptr), (table <= radius).sum(axis=1))
    np.testing.assert_array_equal(lists.indices, rows[order])
    np.testing.assert_array_equal(lists.distances, table[queries, rows][order])


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("metric", sorted(set(oracle.FORMULAS) - {"correlation"}))
def test_a_radius_set_exactly_at_a_distance_includes_it(metric, form):
    rows = np.random.default_rng(0).integers(0, 3, (260, 12)).astype(np.float32)
    rows[:40] = rows[40]
    table = oracle.distances(rows[:200], rows[200:], metric)
    radius = np.quantile(table, 0.1, method="lower")
    params = SearchParams(2, registry.named(metric), radius=radius)
    assert_lists_are_those_of(
        table, radius, searched(form(rows[:200]), form(rows[200:]), params, 70)
    )


@pytest.mark.parametrize("width", [2, 8])
@pytest.mark.parametrize("quantile", [0, 0.01, 0.1])
def test_the_tree_and_the_cells_keep_every_row_and_every_duplicate(width, quantile):
    random = np.random.default_rng(0)
    rows = random.normal(size=(30, width)).repeat(80, axis=0) + random.random((2400, width)) / 9
    rows[:50] = rows[50]
    table = oracle.distances(rows, rows)
    np.fill_diagonal(table, np.inf)
    radius = np.quantile(table, quantile, method="lower")
    params = SearchParams(8, registry.EUCLIDEAN, leave_one_out=True, radius=radius)
    assert_lists_are_those_of(table, radius, searched(rows, None, params))


@pytest.mark.parametrize("ties", ["first", "shuffled", "random"])
def test_equal_distances_are_in_the_order_that_k_nn_gives(ties):
    rows = np.random.default_rng(0).integers(0, 3, (90, 2)).astype(float)
    nearest = searched(rows, rows, SearchParams(90, registry.EUCLIDEAN, ties, 7))
    lists = searched(rows, rows, SearchParams(1, registry.EUCLIDEAN, ties, 7, radius=np.inf))
    np.testing.assert_array_equal(lists.indices, nearest["row"].ravel())


@pytest.mark.parametrize("spread", [1, 1e-5])
def test_haversine_is_scikit_learns_and_its_filter_loses_no_row(spread):
    rows = np.random.default_rng(0).uniform(-1, 1, (700, 2)) * [np.pi / 2, np.pi] * spread
    rows[:4] = [[np.pi / 2, 0], [-np.pi / 2, 3], [0, np.pi], [0, -np.pi]]
    metric = registry.named("haversine")
    found = searched(rows, rows, SearchParams(700, metric))
    table = np.take_along_axis(found["distance"], np.argsort(found["row"]), axis=1)
    # Near the antipode neither formula has many digits, so the chords are compared.
    chords = np.sin(table / 2), np.sin(haversine_distances(rows) / 2)
    np.testing.assert_allclose(*chords, rtol=1e-13, atol=1e-15)
    np.testing.assert_array_equal(searched(rows, rows, SearchParams(5, metric)), found[:, :5])
    for radius in np.quantile(table, [0.002, 0.01, 0.5, 1], method="lower"):
        lists = searched(rows, rows, SearchParams(5, metric, radius=radius))
        assert_lists_are_those_of(table, radius, lists)


@pytest.mark.parametrize(
    ("rows", "message"), [([[48.2, 16.4]], "latitude of 48.2.*radians"), ([[0, 0, 0]], "two col")]
)
def test_haversine_refuses_degrees_and_other_widths(rows, message):
    with pytest.raises(InputError, match=message):
        searched(np.array(rows), np.array(rows), SearchParams(1, registry.named("haversine")))


@pytest.mark.parametrize("form", [np.asarray, csr_array, lambda rows: da.from_array(rows, 70)])
@pytest.mark.parametrize("with_test", [True, False])
def test_the_public_function_stores_zero_distances_under_any_chunking(form, with_test):
    rows = np.random.default_rng(0).integers(0, 3, (600, 5)).astype(float)
    table = oracle.distances(rows, rows, "manhattan")
    if not with_test:
        np.fill_diagonal(table, np.inf)
    found = knndist.radius_neighbors(form(rows), form(rows) if with_test else None, 1, "manhattan")
    assert (type(found), found.shape) == (csr_array, table.shape)
    assert_lists_are_those_of(table, 1, RadiusLists(found.indptr, found.indices, found.data))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((-1,), "radius = -1"), ((np.nan,), "radius = nan"), ((1, "inner_product"), "not a distance")],
)
def test_the_public_function_refuses_what_has_no_radius(arguments, message):
    with pytest.raises(InputError, match=message):
        knndist.radius_neighbors([[0.0]], [[1.0]], *arguments)


def test_a_small_radius_is_filtered_on_a_few_directions_even_in_isotropic_rows():
    rows = np.random.default_rng(0).normal(size=(20_000, 128)).astype(np.float32)
    points, everything = registry.EUCLIDEAN.prepare(rows), np.arange(len(rows))
    small, large = (
        choose_strategy(points, everything, registry.EUCLIDEAN, 8, 10**5, is_reused=True, radius=r)
        for r in (2, 13)
    )
    assert (small.projection is None, large.projection is None) == (False, True)


def test_a_result_that_memory_cannot_hold_is_refused_from_a_sample():
    with pytest.raises(InputError, match=r"about 1e\+12 pairs.*smaller radius"):
        knndist.radius_neighbors(np.zeros((10**6, 1)), np.zeros((10**6, 1)))
