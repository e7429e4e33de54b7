"""A metric is its exact score, and the radius that lets a screen serve it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from knndist.kernels import sums
from knndist.methods.screens import Pairs, Points
from knndist.rows import Array


@dataclass(frozen=True)
class Metric:
    prepare: Callable[[Array], Points]
    distances: Callable[[Points, Points, Pairs], Array]
    radius: Callable[[Points, Array], Array] | None = None
    """How far from each query, in the screen's space, a row at a given distance can lie."""


def _per_pair(
    routine: Callable[[sums.Operands], Array], queries: Array, rows: Array, pairs: Pairs
) -> Array:
    width = np.int64(queries.shape[1])
    lengths = np.full(pairs.shape[1], width)
    return routine(sums.Operands(queries.ravel(), rows.ravel(), pairs * width, lengths))


def _as_they_are(rows: Array) -> Points:
    return Points(rows, np.ones(len(rows)))


def _euclidean(queries: Points, block: Points, pairs: Pairs) -> Array:
    return _per_pair(sums.euclidean, queries.rows, block.rows, pairs)


def _euclidean_radius(queries: Points, distances: Array) -> Array:
    return np.nextafter(distances, np.inf)  # a subnormal distance is rounded coarsely


def _squares(rows: Array) -> Array:
    return _per_pair(sums.dot, rows, rows, np.tile(np.arange(len(rows), dtype=np.int32), (2, 1)))


def _directions(rows: Array) -> Points:
    """Rows of extreme length are scaled by a power of two, which changes no digit of a cosine."""
    squares = _squares(rows)
    extreme = ~((squares > 2.0**-400) & (squares < 2.0**400))
    if rows.dtype == np.float64 and rows[extreme].any():
        _, exponents = np.frexp(np.maximum(rows.max(axis=1), -rows.min(axis=1)))
        rows = np.ldexp(rows, np.where(extreme, -exponents, 0)[:, None])
        squares = _squares(rows)
    return Points(rows, 1 / np.sqrt(np.where(squares > 0, squares, 1)), squares)


def _cosine(queries: Points, block: Points, pairs: Pairs) -> Array:
    assert queries.squares is not None
    assert block.squares is not None
    dots = _per_pair(sums.dot, queries.rows, block.rows, pairs)
    squares = queries.squares[pairs[0]] * block.squares[pairs[1]]
    distances: Array = np.clip(1 - dots / np.sqrt(np.where(squares > 0, squares, 1)), 0, 2)
    return distances


def _chord(queries: Points, distances: Array) -> Array:
    """Between unit rows ‖q − x‖² = 2 d. The allowance covers float64's rounding on both sides."""
    chords: Array = np.sqrt(2 * distances + (queries.rows.shape[1] + 16) * 2.0**-48)
    return chords


def named(name: str, p: float | None = None) -> Metric:
    return {
        "euclidean": Metric(_as_they_are, _euclidean, _euclidean_radius),
        "cosine": Metric(_directions, _cosine, _chord),
    }[name]
