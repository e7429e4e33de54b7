"""One chunk pair's search, in a form that is short to call."""

import numpy as np

from knndist.metrics import registry
from knndist.rows.metadata import RowMetadata
from knndist.search.chunk_pair import search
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
