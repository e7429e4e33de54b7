"""Filters on the leading principal directions, near which real data often lies."""

from dataclasses import replace
from functools import partial

import numpy as np

from knndist.kernels import centering
from knndist.metrics.bounds import rounding_slack
from knndist.metrics.points import CenterAndScale, Points
from knndist.rows.blocks import Array
from knndist.search.filters.backends import Kernel, Quantized, Quantizer

_LEAST_SHARE, _SHARE_FOR_BYTES, _SHARE_FOR_FLOATS = 0.92, 0.94, 0.96
"""Shares of the variance to keep. Floats cost more to score than bytes, so they keep more."""

_STEP, _MOST_DIRECTIONS = 32, 192
_SAMPLE_ROWS, _MOST_WIDTH = 1024, 4096
"""With fewer queries than this sample, projecting the training rows costs more than it saves."""


def with_principal_kernel(kernels: list[Kernel], queries: Points) -> list[Kernel]:
    """Put in front of the kernels one that works on principal directions, if that should pay."""
    count, width = queries.rows.shape
    most = min(_MOST_DIRECTIONS, width // 3 // _STEP * _STEP)
    if queries.is_sparse or count < _SAMPLE_ROWS or not most or width > _MOST_WIDTH:
        return kernels
    basis = _principal_directions(queries, most)
    if basis is None:
        return kernels
    inner = kernels[0]
    shortcut = replace(
        inner,
        quantize_queries=partial(_quantize_projected, inner.quantize_queries, basis),
        quantize_rows=partial(_quantize_projected, inner.quantize_rows, basis),
        strip_values=1 << 20,
    )
    return [shortcut, *kernels]


def _principal_directions(queries: Points, most: int) -> Array | None:
    """Return orthonormal directions, mixed so that each holds a like share, which suits int8."""
    chosen = np.linspace(0, len(queries.weights) - 1, _SAMPLE_ROWS, dtype=np.int64)
    transform = CenterAndScale.fit(queries, queries, centered=True)
    sample = centering.center_and_scale(queries.rows, chosen, queries.weights, *transform)
    # Outliers would determine the directions.
    sample = sample[centering.squared_norms(sample) < 1e4 * sample.shape[1]]
    gram = sample[::8] @ sample[::8].T
    if len(sample) < 4 * most or not np.trace(gram) ** 2 < _STEP * (gram**2).sum():
        # This cheap test shows that the variance is spread over too many directions.
        return None
    start = sample[:: len(sample) // most][:most].T
    basis = np.linalg.qr((sample.T @ (sample @ start)).astype(float))[0]
    turned = sample @ basis
    variances, turn = np.linalg.eigh(turned.T @ turned)
    held = np.cumsum(variances[::-1])[_STEP - 1 :: _STEP] / centering.squared_norms(sample).sum()
    if held[-1] < _LEAST_SHARE:
        return None
    wanted = _SHARE_FOR_BYTES if queries.rows.dtype == np.uint8 else _SHARE_FOR_FLOATS
    kept = min(most, _STEP * (1 + int(np.searchsorted(held, wanted))))
    mixing = np.linalg.qr(np.random.default_rng(0).standard_normal((kept, kept)))[0]
    directions: Array = (basis @ (turn[:, -kept:] @ mixing)).astype(np.float32)
    return directions


def _quantize_projected(
    inner: Quantizer, basis: Array, points: Points, chosen: Array, transform: CenterAndScale
) -> Quantized:
    """Quantize the rows' projections. Projecting shortens every distance, so the L2 bound holds.

    The added error covers the rounding of the product, and the float32 basis not being exactly
    orthonormal.
    """
    (width, kept), count = basis.shape, len(chosen)
    scaled = centering.center_and_scale(points.rows, chosen, points.weights, *transform)
    whole = centering.squared_norms(scaled)
    with np.errstate(all="ignore"):
        short = Points(scaled @ basis, np.ones(count))
        codes, stats = inner(short, np.arange(count), CenterAndScale(np.zeros(kept), 1.0))
        error = np.sqrt(stats.squared_error) + 2 * rounding_slack(width) * np.sqrt(kept * whole)
        return Quantized(codes, stats._replace(squared_error=error**2, residual=whole - stats.norm))
