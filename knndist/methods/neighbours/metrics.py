"""A metric is its exact score, plus a bound that lets a screen serve it, if one fits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from knndist.errors import InputError
from knndist.kernels import sums
from knndist.methods.neighbours import bounds, kernels
from knndist.methods.neighbours.exact import pair_sums, row_sums
from knndist.methods.neighbours.kernels import Kernel
from knndist.methods.neighbours.points import Pairs, Points
from knndist.methods.neighbours.principal import with_shortcut
from knndist.methods.neighbours.sparse_kernel import SPARSE
from knndist.rows import Array, Block

_SAFE = 2.0**400


def _as_they_are(rows: Block) -> Points:
    return Points(rows, np.ones(rows.shape[0]))


def _product_kernels(queries: Points) -> list[Kernel]:
    return [SPARSE] if queries.is_sparse else kernels.for_products()


def _l2_kernels(queries: Points) -> list[Kernel]:
    return with_shortcut(_product_kernels(queries), queries)


def _widened(width: int, distances: Array) -> Array:
    return np.nextafter(distances, np.inf)  # a subnormal distance is rounded coarsely


@dataclass(frozen=True)
class Metric:
    distances: Callable[[Points, Points, Pairs], Array]
    prepare: Callable[[Block], Points] = _as_they_are
    bound: bounds.Bound = bounds.L2
    reach: Callable[[int, Array], Array] = _widened
    """For rows of a given width: the most that the bound's quantity can be at these distances."""

    kernels: Callable[[Points], list[Kernel]] = _l2_kernels
    """What can screen these queries, fastest first. With none, every pair is scored."""

    fits_tree: bool = True
    """No row within reach is farther than that in a straight line."""


def _summed(kind: int, queries: Points, block: Points, pairs: Pairs, p: float = 0.0) -> Array:
    return pair_sums(kind, queries.rows, block.rows, pairs, p)


def _values(rows: Block) -> Array:
    return rows if isinstance(rows, np.ndarray) else rows.data


def _tamed(rows: Block) -> Block:
    """Rows of extreme size, scaled by a power of two, which changes no digit of a cosine."""
    if rows.dtype != np.float64 or not _values(rows).size:
        return rows
    if isinstance(rows, np.ndarray):
        largest = np.maximum(rows.max(axis=1), -rows.min(axis=1))
    else:
        largest = abs(rows).max(axis=1).toarray().ravel()
    _, exponents = np.frexp(largest)
    shifts = np.where(np.abs(exponents) > 150, -exponents, 0)
    if not shifts.any():
        return rows
    if isinstance(rows, np.ndarray):
        return np.ldexp(rows, shifts[:, None])
    scaled = np.ldexp(rows.data, np.repeat(shifts, np.diff(rows.indptr)))
    return type(rows)((scaled, rows.indices, rows.indptr), shape=rows.shape)


def _directions(rows: Block) -> Points:
    rows = _tamed(rows)
    squares = row_sums(sums.PRODUCTS, rows)
    return Points(rows, 1 / np.sqrt(np.where(squares > 0, squares, 1)), squares)


def _cosine(queries: Points, block: Points, pairs: Pairs) -> Array:
    dots = _summed(sums.PRODUCTS, queries, block, pairs)
    squares = queries.squares[pairs[0]] * block.squares[pairs[1]]
    distances: Array = np.clip(1 - dots / np.sqrt(np.where(squares > 0, squares, 1)), 0, 2)
    return distances


def _chord(width: int, distances: Array) -> Array:
    """Between unit rows ‖q − x‖² = 2 d. The allowance covers float64's rounding on both sides."""
    chords: Array = np.sqrt(2 * distances + (width + 16) * 2.0**-48)
    return chords


def _centred_directions(rows: Block) -> Points:
    """The first column is taken off first, so that a constant row becomes exactly zero."""
    if not isinstance(rows, np.ndarray):
        raise InputError("correlation would make sparse rows dense. Use cosine, or dense input.")
    rows = _tamed(rows)
    shifted = np.subtract(rows, rows[:, :1], dtype=np.float64)
    shifted -= (row_sums(sums.SUM, shifted) / rows.shape[1])[:, None]
    return _directions(shifted)


def _moderate(rows: Block) -> Points:
    if rows.dtype == np.float64 and np.abs(_values(rows)).max(initial=0) > _SAFE:
        raise InputError(
            f"inner products of values above {_SAFE:.0e} can overflow. Scale them down."
        )
    return _as_they_are(rows)


def _less_product(start: float, queries: Points, block: Points, pairs: Pairs) -> Array:
    return start - _summed(sums.PRODUCTS, queries, block, pairs)


def _product_reach(start: float, width: int, distances: Array) -> Array:
    """Taking a product from `start` rounds it, and its terms may have underflowed."""
    return distances - start + (start * 2.0**-50 + width * 2.0**-1070)


def _memberships(rows: Block) -> Points:
    sets = (rows != 0).astype(np.uint8 if isinstance(rows, np.ndarray) else np.float32)
    return _as_they_are(sets)._replace(squares=np.asarray(sets.sum(axis=1), float))


def _jaccard(queries: Points, block: Points, pairs: Pairs) -> Array:
    common = _summed(sums.PRODUCTS, queries, block, pairs)
    either = queries.squares[pairs[0]] + block.squares[pairs[1]] - common
    distances: Array = (either - common) / np.maximum(either, 1)
    return distances


def _hamming(queries: Points, block: Points, pairs: Pairs) -> Array:
    distances: Array = _summed(sums.MISMATCHES, queries, block, pairs) / queries.rows.shape[1]
    return distances


def _hamming_reach(width: int, distances: Array) -> Array:
    """Where one row is zero and the other is not, they differ, whatever the other's value."""
    reach: Array = np.sqrt(distances * width)
    return reach


def _set_kernels(queries: Points) -> list[Kernel]:
    return [SPARSE if queries.is_sparse else kernels.BITS]


def _hamming_kernels(queries: Points) -> list[Kernel]:
    rows = queries.rows
    return [kernels.BITS] if not queries.is_sparse and ((rows == 0) | (rows == 1)).all() else []


def _l1_kernels(queries: Points) -> list[Kernel]:
    return [] if queries.is_sparse else kernels.for_differences()


def _mean_gap(columns: int, queries: Points, block: Points, pairs: Pairs) -> Array:
    return _summed(sums.MANHATTAN, queries, block, pairs) / columns


def _stretched(factor: float, power: float, width: int, distances: Array) -> Array:
    reach: Array = _widened(width, distances) * (factor * width**power)
    return reach


def manhattan(columns: int = 1) -> Metric:
    """Divided by `columns`: Gower's distance is that, on its embedding."""
    reach = partial(_stretched, columns, 0)
    return Metric(partial(_mean_gap, columns), bound=bounds.L1, reach=reach, kernels=_l1_kernels)


def less_product(start: float) -> Metric:
    """start − q·x, so that the largest product is the nearest."""
    reach = partial(_product_reach, start)
    return Metric(
        partial(_less_product, start),
        _moderate,
        bounds.NEGATIVE_PRODUCT,
        reach,
        _product_kernels,
        fits_tree=False,
    )


def minkowski(p: float) -> Metric:
    """‖v‖₂ ≤ ‖v‖ₚ · width^(½ − 1/p) for p ≥ 2, and ‖v‖₂ ≤ ‖v‖ₚ below."""
    if p in (1, 2):
        return EUCLIDEAN if p == 2 else manhattan()
    distances = partial(_summed, sums.CHEBYSHEV if p == np.inf else sums.MINKOWSKI, p=float(p))
    return Metric(distances, reach=partial(_stretched, 1, max(0, 1 / 2 - 1 / p)))


EUCLIDEAN = Metric(partial(_summed, sums.EUCLIDEAN))
COSINE = Metric(_cosine, _directions, reach=_chord)

PLAIN = {
    "euclidean": EUCLIDEAN,
    "cosine": COSINE,
    "correlation": replace(COSINE, prepare=_centred_directions),
    "inner_product": less_product(0.0),
    "manhattan": manhattan(),
    "chebyshev": minkowski(np.inf),
    "hamming": Metric(_hamming, reach=_hamming_reach, kernels=_hamming_kernels, fits_tree=False),
    "jaccard": Metric(
        _jaccard, _memberships, bounds.JACCARD, kernels=_set_kernels, fits_tree=False
    ),
}
"""The metrics that learn nothing and take no parameter."""


def named(name: str, p: float | None = None) -> Metric:
    if name == "minkowski":
        return minkowski(p or 2)
    if name not in PLAIN:
        raise InputError(f"{name} is learnt from the training set, which only knndist.run does.")
    return PLAIN[name]
