"""Compiles the kernels for dense rows in the first run on a CPU, so that no later run has to."""

from contextlib import suppress

import numpy as np

from knndist.config.job import Projection
from knndist.kernels.jit import cache_folder
from knndist.kernels.running_argmax import running_argmax
from knndist.metrics import bounds, registry
from knndist.metrics.points import CenterAndScale, Points
from knndist.projection.graph import project
from knndist.projection.projector import Projector
from knndist.rows.blocks import Array
from knndist.rows.metadata import RowMetadata
from knndist.search.chunk_pair import search
from knndist.search.filters import backends
from knndist.search.filters.bound_filter import BoundFilter
from knndist.search.index.build import build_index
from knndist.search.index.principal import PrincipalProjection
from knndist.search.index.strategy import Strategy
from knndist.search.index.walk import IndexFilter
from knndist.search.scan import SearchParams
from knndist.search.top_k import TopK


def compile_kernels() -> None:
    """Compile each kernel by running a tiny job that needs it, unless that was done before."""
    done = cache_folder() / "complete"
    if done.exists():
        return
    for dtype in (np.uint8, np.float32, np.float64):
        rows = np.eye(32, dtype=dtype)
        _search(rows, registry.EUCLIDEAN)
        _run_every_filter(registry.EUCLIDEAN.prepare(rows))
        projector = Projector.of(Projection(dimensions=1), *rows.shape, rows.dtype)
        project(rows, projector, source="", memory=1 << 26, cores=1).compute(scheduler="sync")
    # These rows are narrow enough for the tree, and full of duplicates.
    _search(np.arange(1024.0)[:, None] // 64, registry.EUCLIDEAN)
    running_argmax(np.zeros((1, 1), np.int32), np.ones((1, 1)), 1)
    # If the cache cannot be written, kernels are compiled wherever they are needed.
    with suppress(OSError):
        done.touch()


def _run_every_filter(points: Points) -> None:
    rows = np.arange(len(points.weights))
    top_k = TopK(np.inf, 1, np.zeros(len(rows), np.uint64))
    projection = PrincipalProjection(
        CenterAndScale.fit(points, points, centered=True), np.eye(len(rows), dtype=np.float32)
    )
    for kernel in backends.for_products():
        plain = BoundFilter(points, 1, bounds.L2, [kernel], top_k.max_distances, 0)
        list(plain.candidates(points, rows))
        strategy = Strategy(kernel, 8, 8, 1, projection, rechecks=True)
        index = build_index(points, rows, strategy, lambda chosen: chosen)
        list(IndexFilter(index, points, 1, top_k.kth_distances).candidates())


def _search(rows: Array, metric: registry.Metric) -> None:
    metadata, params = RowMetadata("", range(len(rows))), SearchParams(1, metric, "shuffled")
    search(rows, metadata, rows, metadata, None, params=params, block_rows=len(rows))
