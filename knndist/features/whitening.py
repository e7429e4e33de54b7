"""Whitening, after which the Euclidean distance is the Mahalanobis distance."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from knndist.kernels import blas
from knndist.rows.blocks import Array

_NOISE = 2.0**-44
"""A variance below this share of the total is rounding, and its direction is dropped."""


def products(block: Array) -> Array:
    """Return XᵀX, with a column of ones put first in X. The results of blocks can be added."""
    extended = np.concatenate([np.ones((len(block), 1)), block], axis=1)
    with blas.one_thread():
        total: Array = extended.T @ extended
    return total


def whitening_matrix(total: Array) -> Array:
    """Return W such that WWᵀ is the pseudo-inverse of the standardized rows' covariance."""
    count, sums = total[0, 0], total[0, 1:]
    covariance = (total[1:, 1:] - np.outer(sums, sums) / count) / max(count - 1, 1)
    with blas.one_thread():
        variances, directions = np.linalg.eigh(covariance)
    kept = variances > _NOISE * max(variances.sum(), 1)
    if not kept.any():
        return np.zeros((len(sums), 1))
    matrix: Array = directions[:, kept] / np.sqrt(variances[kept])
    return matrix


@dataclass(frozen=True)
class Whitening:
    """Multiplies by a matrix, to 40 bits or more.

    BLAS adds in an order that depends on a row's place in its block, which would set equal rows
    apart. So both sides are split into short integers, whose sums are exact in any order.
    """

    high: Array
    low: Array
    units: Array

    @classmethod
    def by(cls, matrix: Array) -> Self:
        high, low, units = _split(matrix.T)
        return cls(high.T, low.T, units.T)

    def __call__(self, block: Array) -> Array:
        high, low, units = _split(block.astype(np.float64, copy=False))
        with blas.one_thread():
            product: Array = high @ self.high + (high @ self.low + low @ self.high)
        product *= units * self.units
        return product


def _split(rows: Array) -> tuple[Array, Array, Array]:
    """Split rows into (high + low) · units, where high is whole and low is a short fraction."""
    bits = (53 - (rows.shape[1] - 1).bit_length()) // 2
    exponents = np.frexp(np.abs(rows).max(axis=1, keepdims=True))[1] - bits
    scaled = np.ldexp(rows, -exponents)
    high = np.rint(scaled)
    return high, np.rint((scaled - high) * 2.0**bits) / 2.0**bits, np.ldexp(1.0, exponents)
