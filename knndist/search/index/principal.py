"""Projects rows on their leading principal directions, near which real data often lies.

A projection shortens every distance, so whatever rules out a projected pair rules out the pair.
"""

import math
from typing import NamedTuple

import numpy as np

from knndist.kernels import centering
from knndist.metrics.bounds import rounding_slack
from knndist.metrics.points import CenterAndScale, Points
from knndist.rows.blocks import Array, spans

_SLAB_VALUES = 1 << 17
_LARGEST = 2.0**40
_UNDERFLOW = 2.0**-100


class PrincipalProjection(NamedTuple):
    transform: CenterAndScale
    basis: Array
    """Orthonormal columns, rounded to float32."""

    def apply(self, points: Points) -> tuple[Points, Array]:
        """Return the projected points, and the length of each before it was projected."""
        count, width = points.rows.shape
        projected, norms = np.empty((count, self.basis.shape[1]), np.float32), np.empty(count)
        for slab in spans(count, max(256, _SLAB_VALUES // width)):
            chosen = np.arange(slab.start, slab.stop)
            rows = centering.center_and_scale(points.rows, chosen, points.weights, *self.transform)
            norms[slab] = centering.squared_norms(rows)
            if not norms[slab].max() < _LARGEST**2:
                # Clipping moves no two rows further apart, and keeps the product finite.
                norms[slab] = centering.squared_norms(rows.clip(-_LARGEST, _LARGEST, out=rows))
            np.matmul(rows, self.basis, out=projected[slab])
        return Points(projected, np.ones(count)), np.sqrt(norms)

    def radii(self, radii: Array, lengths: Array) -> Array:
        """Return the pruning radii in the projected space, for queries of these lengths.

        The allowance covers the rounding of both projections and of the basis. A row within the
        radius is no longer than the query's length plus that radius.
        """
        width, kept = self.basis.shape
        error = 2 * rounding_slack(width) * math.sqrt(kept)
        with np.errstate(over="ignore"):
            return radii * self.transform.scale * (1 + error) + (2 * error * lengths + _UNDERFLOW)


def principal_directions(sample: Array, count: int) -> Array:
    """Return about the `count` leading directions of centered rows, the strongest first."""
    basis = np.random.default_rng(0).standard_normal((len(sample), count), np.float32)
    basis = np.linalg.qr(sample.T @ (sample @ (sample.T @ basis)))[0]
    turned = sample @ basis
    directions: Array = basis @ np.linalg.eigh(turned.T @ turned)[1][:, ::-1]
    return directions


def mixed(directions: Array) -> Array:
    """Return a basis of the same space in which each column holds a like share, as suits int8."""
    mixing = np.random.default_rng(0).standard_normal((directions.shape[1],) * 2)
    return np.linalg.qr(directions @ mixing)[0].astype(np.float32)
