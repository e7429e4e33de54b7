"""What a projection did to the distances within a sample of rows."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from knndist.kernels.blas import one_thread
from knndist.projection.projector import pairwise_sum
from knndist.rows.blocks import Array, Block, spans
from knndist.rows.sampling import spread_runs

GRAM_WIDTH = 2048
"""The columns in one product. It is fixed, so that the chunking cannot change the rounding."""

_RUNS = 32
_ROUNDING = 1e-11
"""A squared distance below this share of its rows' squared lengths is lost in a Gram matrix."""


DistortionMetric = Literal["euclidean", "cosine"]


@dataclass(frozen=True)
class Distortion:
    """How a projection changed a sample. A figure is None if all of its rows are equal."""

    sample: int
    k: int
    """The job's k, or a quarter of the sample if that is less."""
    median: float | None
    """The median of |ratio − 1|, for the ratio of projected to original squared distance."""
    worst: float | None
    neighbors_kept: float | None
    """The share of each row's k nearest after projection that are among its true k nearest."""


def sample_runs(rows: int, dimensions: int, seed: int) -> list[slice]:
    """Return one short run of rows from each of a few equal parts of the file.

    Runs touch few stored chunks, and the parts cover a file that is sorted by class. Comparing
    the sample costs its size squared, which is kept well below the projection's rows × dimensions.
    """
    size = min(512, max(128, math.isqrt(rows * dimensions // 32)))
    if rows <= size:
        return [slice(0, rows)]
    return spread_runs(rows, _RUNS, size // _RUNS, seed)


def magnitude(projected: Array) -> int:
    """Return the power of two to divide rows by, so that squares neither overflow nor vanish."""
    exponent = math.frexp(np.abs(projected).max(initial=0))[1]
    return exponent if abs(exponent) > 200 else 0


def gram(sample: Block, metric: DistortionMetric, exponent: int) -> Array:
    """Return the rows' inner products. Those of aligned runs of 2ⁿ × GRAM_WIDTH columns add up."""
    if not isinstance(sample, np.ndarray):
        scaled = sample.astype(float)
        scaled.data = np.ldexp(scaled.data, -exponent)
        return np.asarray((scaled @ scaled.T).toarray())
    with one_thread():
        return pairwise_sum(
            _dense_gram(sample[:, columns], metric, exponent)
            for columns in spans(sample.shape[1], GRAM_WIDTH)
        )


def _dense_gram(sample: Array, metric: DistortionMetric, exponent: int) -> Array:
    scaled = sample.astype(float, "C")
    if exponent:
        scaled = np.ldexp(scaled, -exponent)
    if metric == "euclidean":
        scaled -= scaled[0].copy()  # Rows far from the origin would cancel.
    return np.asarray(scaled @ scaled.T)


def compare(original: Array, projected: Array, k: int, metric: DistortionMetric) -> Distortion:
    """Measure the distortion from a sample's Gram matrices before and after the projection."""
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
    kth_distance = np.sort(before, axis=1)[:, k - 1 : k] * (1 + _ROUNDING)  # A tie counts as kept.
    kept = np.take_along_axis(before, found, axis=1) <= kth_distance
    return Distortion(size, k, float(np.median(errors)), float(errors.max()), float(kept.mean()))


def _squared_distances(products: Array, metric: DistortionMetric) -> Array:
    """Return squared distances. For cosine, they are between the rows scaled to length 1."""
    squares = np.diag(products)
    if metric == "cosine":
        lengths = np.sqrt(np.where(squares > 0, squares, 1))
        products, squares = products / np.outer(lengths, lengths), np.ones_like(squares)
    both = np.add.outer(squares, squares)
    distances = np.where(both - 2 * products > _ROUNDING * both, both - 2 * products, 0)
    np.fill_diagonal(distances, 0)
    return distances
