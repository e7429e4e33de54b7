import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knndist.metrics import registry
from knndist.search import cells as cells_module
from knndist.search.cells import Cells
from tests import oracle
from tests.strategies import searches

pytestmark = pytest.mark.filterwarnings("error")


def wrongly_skipped(cells, train, test, name="euclidean"):
    """Count the pairs whose cell would be skipped under a radius of exactly their distance."""
    metric = registry.named(name)
    labels, margins = cells.assign(metric.prepare(train))
    bounds = cells.bounds(margins).lower_bounds(metric.prepare(test))[1]
    radii = metric.pruning_radius(train.shape[1], oracle.distances(train, test, name))
    return np.count_nonzero(~(bounds[:, labels] <= radii))


@pytest.mark.parametrize("name", ["euclidean", "cosine", "chebyshev"])
@settings(max_examples=150)
@given(searches(), st.sampled_from([1, 2, 7, 500]))
def test_no_row_is_nearer_than_its_cells_bound(name, case, count):
    train, test, _ = case
    cells = Cells.fit(registry.named(name).prepare(train), count)
    assert wrongly_skipped(cells, train, test, name) == 0


def test_the_bound_needs_its_allowance_for_rounding(monkeypatch):
    """On a line, the bound equals the distance to the nearest row of a cell."""
    rows = np.random.default_rng(0).random((600, 1))
    cells = Cells.fit(registry.EUCLIDEAN.prepare(rows), 20)
    assert wrongly_skipped(cells, rows[:500], rows[500:]) == 0
    monkeypatch.setattr(cells_module, "rounding_slack", lambda _: 0.0)
    assert wrongly_skipped(cells, rows[:500], rows[500:]) > 0


def test_equal_centers_give_true_bounds():
    rows = np.random.default_rng(0).standard_normal((300, 3))
    cells = Cells.fit(registry.EUCLIDEAN.prepare(rows), 4)
    centers = np.r_[cells.centers, cells.centers, np.zeros((2, 3), np.float32)]
    assert wrongly_skipped(cells._replace(centers=centers), rows[:250], rows[250:]) == 0


def test_the_margins_of_blocks_combine_and_rule_out_most_cells():
    rows = np.random.default_rng(0).random((4000, 2))
    points = registry.EUCLIDEAN.prepare(rows)
    cells = Cells.fit(points, 50)
    parts = [cells.assign(points, chosen) for chosen in np.array_split(np.arange(4000), 3)]
    labels = np.concatenate([labels for labels, _ in parts])
    margins = np.minimum.reduce([margins for _, margins in parts])
    homes, bounds = cells.bounds(margins).lower_bounds(points, np.arange(100))
    assert (homes == labels[:100]).mean() > 0.95
    assert (bounds[:, labels] <= oracle.distances(rows, rows[:100])).all()
    assert (bounds <= 0.02).mean() < 0.05
