"""Compiles the kernels for dense rows in the first run on a CPU, so that no later run has to."""

from contextlib import suppress

import numpy as np

from knndist.config.job import Projection
from knndist.kernels.jit import cache_folder
from knndist.kernels.running_argmax import running_argmax
from knndist.metrics import bounds
from knndist.metrics import registry as metrics
from knndist.projection.graph import project
from knndist.projection.projector import Projector
from knndist.rows.blocks import Array
from knndist.rows.metadata import RowMetadata
from knndist.search.chunk_pair import search
from knndist.search.filters import backends as kernels
from knndist.search.filters.bound_filter import BoundFilter
from knndist.search.scan import SearchParams


def compile_kernels() -> None:
    """Compile each kernel by running a tiny job that needs it, unless that was done before."""
    done = cache_folder() / "complete"
    if done.exists():
        return
    for dtype in (np.uint8, np.float32, np.float64):
        rows = np.eye(32, dtype=dtype)
        _search(rows, metrics.EUCLIDEAN)
        projector = Projector.of(Projection(dimensions=1), *rows.shape, rows.dtype)
        project(rows, projector, source="", memory=1 << 26, cores=1).compute(scheduler="sync")
    points = metrics.EUCLIDEAN.prepare(rows)
    floats = BoundFilter(points, 1, bounds.L2, [kernels.FLOAT], lambda: points.weights, 0)
    list(floats.candidates(points, np.arange(len(rows))))
    _search(np.arange(1024.0)[:, None] // 64, metrics.EUCLIDEAN)  # narrow, and full of copies
    running_argmax(np.zeros((1, 1), np.int32), np.ones((1, 1)), 1)
    with suppress(OSError):  # then they are compiled wherever they are needed
        done.touch()


def _search(rows: Array, metric: metrics.Metric) -> None:
    metadata, params = RowMetadata("", range(len(rows))), SearchParams(1, metric, "shuffled")
    search(rows, metadata, rows, metadata, None, params=params, block_rows=len(rows))
