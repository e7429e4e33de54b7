"""One chunk pair's search, in a form that is short to call."""

import numpy as np

from knndist.metrics import registry
from knndist.metrics.points import CenterAndScale
from knndist.rows.metadata import RowMetadata
from knndist.search import scan
from knndist.search.chunk_pair import search
from knndist.search.filters import backends
from knndist.search.index import build, principal, walk
from knndist.search.index.principal import PrincipalProjection
from knndist.search.index.strategy import Strategy
from knndist.search.scan import SearchParams


def candidates(train, test, k, metric="euclidean", block_rows=10**6, first=0, bound=None, **more):
    metric = registry.named(metric) if isinstance(metric, str) else metric
    watcher = more.pop("watcher", None)
    return search(
        test,
        RowMetadata("test", range(test.shape[0])),
        train,
        RowMetadata("train", range(first, first + train.shape[0])),
        bound,
        params=SearchParams(k, metric, **more),
        block_rows=block_rows,
        watcher=watcher,
    )


def assert_same(found, expected):
    np.testing.assert_array_equal(found["row"], expected[1])
    np.testing.assert_array_equal(found["distance"], expected[0])


def force_index(patch, cell_rows=20, levels=1, kept=0, rechecks=False, cramped=False, basis=None):
    """Index every block in this shape, on the share `kept` of a random basis or on `basis`."""

    def choose(points, eligible, *_, **__):
        width, directions = points.rows.shape[1], basis
        if kept:
            directions = principal.mixed(np.eye(width))[:, : int(np.ceil(kept * width))].copy()
        transform = CenterAndScale.fit(points, points, centered=True)
        projection = None if directions is None else PrincipalProjection(transform, directions)
        kernel, leaf_cells = backends.for_products()[0], 4 if levels > 1 else 100
        strategy = Strategy(kernel, cell_rows, leaf_cells, levels, projection, rechecks)
        return strategy if len(eligible) else None

    patch.setattr(scan, "choose_strategy", choose)
    if cramped:
        patch.setattr(build, "MAX_CELL_ROWS", 64)
        patch.setattr(build, "_SLAB_VALUES", 1000)
        for name, value in {"_MAX_BOUNDS": 500, "_MAX_WAITING": 5, "_MAX_PAIRS": 20}.items():
            patch.setattr(walk, name, value)
