"""Real data often lies near a few directions, and a screen on those alone rules out most pairs."""

from dataclasses import replace
from functools import partial

import numpy as np

from knndist.kernels import placing
from knndist.methods.neighbours.bounds import slack_of
from knndist.methods.neighbours.kernels import Kernel, Rounded, Rounder
from knndist.methods.neighbours.points import Frame, Points
from knndist.rows import Array

_LEAST_SHARE, _SHARE_FOR_BYTES, _SHARE_FOR_FLOATS = 0.92, 0.94, 0.96
"""Of the variance. Holding more lets fewer pairs through, which matters most if they are dear."""

_STEP, _MOST_DIRECTIONS = 32, 192
_SAMPLE_ROWS, _MOST_WIDTH = 1024, 4096
"""With fewer queries than this sample, turning the training rows costs more than it saves."""


def with_shortcut(kernels: list[Kernel], queries: Points) -> list[Kernel]:
    """The kernels, led by the first one on the queries' principal directions if that should pay."""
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
        round_queries=partial(_shortened, inner.round_queries, basis),
        round_rows=partial(_shortened, inner.round_rows, basis),
        strip_cells=1 << 20,
    )
    return [shortcut, *kernels]


def _principal_directions(queries: Points, most: int) -> Array | None:
    """Orthonormal, and mixed so that each holds a like share, which suits rounding to int8."""
    chosen = np.linspace(0, len(queries.weights) - 1, _SAMPLE_ROWS, dtype=np.int64)
    frame = Frame.around(queries, queries, centred=True)
    sample = placing.place(queries.rows, chosen, queries.weights, *frame)
    sample = sample[placing.squares(sample) < 1e4 * sample.shape[1]]  # outliers would steer it
    gram = sample[::8] @ sample[::8].T
    if len(sample) < 4 * most or not np.trace(gram) ** 2 < _STEP * (gram**2).sum():
        return None  # the variance is spread over too many directions, as this cheaply shows
    start = sample[:: len(sample) // most][:most].T
    basis = np.linalg.qr((sample.T @ (sample @ start)).astype(float))[0]
    turned = sample @ basis
    variances, turn = np.linalg.eigh(turned.T @ turned)
    held = np.cumsum(variances[::-1])[_STEP - 1 :: _STEP] / placing.squares(sample).sum()
    if held[-1] < _LEAST_SHARE:
        return None
    wanted = _SHARE_FOR_BYTES if queries.rows.dtype == np.uint8 else _SHARE_FOR_FLOATS
    kept = min(most, _STEP * (1 + int(np.searchsorted(held, wanted))))
    mixing = np.linalg.qr(np.random.default_rng(0).standard_normal((kept, kept)))[0]
    directions: Array = (basis @ (turn[:, -kept:] @ mixing)).astype(np.float32)
    return directions


def _shortened(
    inner: Rounder, basis: Array, points: Points, chosen: Array, frame: Frame
) -> Rounded:
    """Dropping directions shortens every distance, so the same bound holds, with one more error."""
    (width, kept), count = basis.shape, len(chosen)
    placed = placing.place(points.rows, chosen, points.weights, *frame)
    whole = placing.squares(placed)
    with np.errstate(all="ignore"):
        short = Points(placed @ basis, np.ones(count))
        codes, facts = inner(short, np.arange(count), Frame(np.zeros(kept), 1.0))
        error = np.sqrt(facts.lost) + 2 * slack_of(width) * np.sqrt(kept * whole)
        return Rounded(codes, facts._replace(lost=error**2, unseen=whole - facts.norm))
