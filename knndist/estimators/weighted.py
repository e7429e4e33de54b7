"""Metrics with column weights or a covariance: a plain metric on linearly mapped rows."""

from dataclasses import dataclass, replace

import numpy as np
from dask.array.core import Array as DaskArray
from scipy.sparse import csr_array

from knndist.estimators.blocks import in_memory
from knndist.features.whitening import Whitening
from knndist.metrics.points import Pairs, Points
from knndist.metrics.registry import Metric
from knndist.rows.blocks import Array, Block, is_sparse, load, spans
from knndist.rows.dask_arrays import Source
from knndist.rows.encoded import dense

_BLOCK_CELLS = 1 << 20
_SAMPLE_ROWS = 256
_FAR = 2.0**26
"""A row this many times farther from the center than from other rows loses half its digits."""


def mapped(
    metric: Metric, train: Source, factors: Array, whitening: Whitening | None = None
) -> Metric:
    """Return `metric` on rows that are multiplied by `factors`, and then whitened.

    Rows are first moved toward the origin, so that an offset costs the products no digits. The
    center is the point of the training rows' range that is nearest to 0, so no value grows.
    If rows still lie far out, each pair is subtracted before it is mapped, which is much slower.
    """
    if not train.shape[0] or (is_sparse(train) and whitening is None):
        linear = _LinearMap(metric, np.zeros_like(factors), factors, whitening)
        return replace(metric, prepare=linear.prepare)
    with np.errstate(all="ignore"):  # NaN and infinity are refused when the rows are searched.
        limits = _column_limits(train)
        center = np.nan_to_num(np.clip(0, *limits))
        sample = (_floats(load(in_memory(train[:_SAMPLE_ROWS]))) - center) * factors
        # Whitening mixes the columns, so one extreme value spoils its whole row.
        far_out = (limits - center) * factors if whitening else np.median(sample, axis=0)
        is_far = np.abs(far_out).max() > _FAR * _spacing(sample)
    linear = _LinearMap(metric, center, factors, whitening)
    if is_far:
        return Metric(linear.distances, _unmapped, filter_kind=None)
    return replace(metric, prepare=linear.prepare)


@dataclass(frozen=True)
class _LinearMap:
    metric: Metric
    center: Array
    factors: Array
    whitening: Whitening | None

    def prepare(self, rows: Block) -> Points:
        if self.whitening is None and not isinstance(rows, np.ndarray):
            values = rows.data * self.factors[rows.indices]
            scaled = csr_array((values, rows.indices, rows.indptr), shape=rows.shape)
            return self.metric.prepare(scaled)
        return self._apply(dense(rows) - self.center)

    def distances(self, queries: Points, block: Points, pairs: Pairs) -> Array:
        """Return the length of each pair's mapped difference."""
        found = np.empty(pairs.shape[1])
        for span in spans(len(found), _BLOCK_CELLS // len(self.factors) + 1):
            differences = self._apply(queries.rows[pairs[0, span]] - block.rows[pairs[1, span]])
            origin = self.metric.prepare(np.zeros_like(differences.rows[:1]))
            to_origin = np.zeros((2, span.stop - span.start), np.int32)
            to_origin[0] = np.arange(span.stop - span.start)
            found[span] = self.metric.distances(differences, origin, to_origin)
        return found

    def _apply(self, rows: Array) -> Points:
        scaled = rows * self.factors
        return self.metric.prepare(self.whitening(scaled) if self.whitening else scaled)


def _unmapped(rows: Block) -> Points:
    return Points(_floats(rows), np.ones(rows.shape[0]))


def _floats(rows: Block) -> Array:
    return np.asarray(dense(rows), float)


def _column_limits(rows: Source) -> Array:
    """Return each column's minimum and maximum, as two rows."""
    if isinstance(rows, DaskArray):
        pairs = rows.rechunk({1: -1}).map_blocks(
            _column_limits, chunks=(2, rows.shape[1]), meta=np.empty((0, 0))
        )
        return _column_limits(pairs.compute())
    low = high = np.full(rows.shape[1], np.nan)
    for span in spans(rows.shape[0], _BLOCK_CELLS // rows.shape[1] + 1):
        block = _floats(load(rows[span]))
        low, high = np.fmin(low, np.fmin.reduce(block)), np.fmax(high, np.fmax.reduce(block))
    return np.stack([low, high])


def _spacing(sample: Array) -> float:
    """Return a small but usual distance between two different rows."""
    steps = np.abs(np.diff(sample, axis=0)).max(axis=1)
    steps = steps[steps > 0]
    return float(np.quantile(steps, 0.1)) if len(steps) else np.inf
