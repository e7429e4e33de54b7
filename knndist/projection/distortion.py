"""What a projection did to the distances within a sample of rows."""

import math
from dataclasses import dataclass

import numpy as np

from knndist.config.job import Metric
from knndist.kernels.blas import one_thread
from knndist.projection.projector import pairwise_sum
from knndist.rows.blocks import Array, Block, spans

GRAM_WIDTH = 2048
"""Columns in one product. It is fixed, so that the chunking cannot change the rounding."""

_RUNS = 32
_ROUNDING = 1e-11
"""A squared distance below this share of its rows' squared lengths is lost in a Gram matrix."""


@dataclass(frozen=True)
class Distortion:
    """A figure is None if the sample has no two different rows."""

    sample: int
    k: int
    """The job's k, or a quarter of the sample if that is less."""
    median: float | None
    """Of |ratio − 1|, for the ratio of projected to original squared distance."""
    worst: float | None
    neighbors_kept: float | None
    """The share of each row's k nearest after projection that are among its true k nearest."""


def sample_runs(rows: int, dimensions: int, seed: int) -> list[slice]:
    """One short run of rows from each of a few equal parts of the file.

    Runs touch few stored chunks, and the parts cover a file that is sorted by class. Comparing
    the sample costs its size squared, which is kept well below the projection's rows × dimensions.
    """
    size = min(512, max(128, math.isqrt(rows * dimensions // 32)))
    if rows <= size:
        return [slice(0, rows)]
    length, edges = size // _RUNS, np.arange(_RUNS + 1) * rows // _RUNS
    starts = np.random.default_rng(seed).integers(edges[:-1], edges[1:] - length, endpoint=True)
    return [slice(start, start + length) for start in starts.tolist()]


def magnitude(projected: Array) -> int:
    """The power of two to divide rows by, so that their squares neither overflow nor vanish."""
    exponent = math.frexp(np.abs(projected).max(initial=0))[1]
    return exponent if abs(exponent) > 200 else 0


def gram(sample: Block, metric: Metric, exponent: int) -> Array:
    """The rows' inner products. Those of aligned runs of 2ⁿ × GRAM_WIDTH columns add up."""
    if not isinstance(sample, np.ndarray):
        scaled = sample.astype(float)
        scaled.data = np.ldexp(scaled.data, -exponent)
        return np.asarray((scaled @ scaled.T).toarray())
    with one_thread():
        return pairwise_sum(
            _dense_gram(sample[:, columns], metric, exponent)
            for columns in spans(sample.shape[1], GRAM_WIDTH)
        )


def _dense_gram(sample: Array, metric: Metric, exponent: int) -> Array:
    scaled = sample.astype(float, "C")
    if exponent:
        scaled = np.ldexp(scaled, -exponent)
    if metric == "euclidean":
        scaled -= scaled[0].copy()  # rows far from the origin would cancel
    return np.asarray(scaled @ scaled.T)


def compare(original: Array, projected: Array, k: int, metric: Metric) -> Distortion:
    """From the two Gram matrices of one sample."""
    before, after = _squared_distances(original, metric), _squared_distances(projected, metric)
    size = len(before)
    k = max(1, min(k, size // 4))
    apart = before > 0
    if not apart.any():
        return Distortion(size, k, None, None, None)
    errors = np.abs(after[apart] / before[apart] - 1)
    for distances in (before, after):
        np.fill_diagonal(distances, np.inf)
    found = np.argsort(after, axis=1, kind="stable")[:, :k]
    reach = np.sort(before, axis=1)[:, k - 1 : k] * (1 + _ROUNDING)  # a tie is as good
    kept = np.take_along_axis(before, found, axis=1) <= reach
    return Distortion(size, k, float(np.median(errors)), float(errors.max()), float(kept.mean()))


def _squared_distances(products: Array, metric: Metric) -> Array:
    """For cosine, between the rows scaled to length 1: twice their cosine distance."""
    squares = np.diag(products)
    if metric == "cosine":
        lengths = np.sqrt(np.where(squares > 0, squares, 1))
        products, squares = products / np.outer(lengths, lengths), np.ones_like(squares)
    both = np.add.outer(squares, squares)
    distances = np.where(both - 2 * products > _ROUNDING * both, both - 2 * products, 0)
    np.fill_diagonal(distances, 0)
    return distances
