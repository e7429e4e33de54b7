"""The filter's kernels: how each quantizes and multiplies rows, and which this CPU can run."""

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from knndist.errors import InputError, quoted_list
from knndist.kernels import arm_dots, centering, dots, quantization
from knndist.kernels.dots import GROUP, PANEL
from knndist.kernels.filtering import BASE
from knndist.kernels.jit import cpu_features
from knndist.kernels.quantization import FOR_INT16, FOR_INT32, CodeLimits
from knndist.kernels.vectors import aligned_zeros
from knndist.metrics.bounds import Bound, QuantizationStats, Terms
from knndist.metrics.points import CenterAndScale, Points
from knndist.rows.blocks import Array, spans

SEGMENT_WORDS = 32
"""Longer segments widen their sums less often, but need coarser codes."""

SLAB_ROWS = 64 * GROUP
"""BLAS multiplies this many queries at once, which is enough for its full speed."""


class Quantized(NamedTuple):
    """Rows in the form that a kernel multiplies, and the error of that form."""

    codes: Any
    stats: QuantizationStats


Quantizer = Callable[[Points, Array, CenterAndScale], Quantized]
Slabs = Iterator[tuple[slice, Any]]


@dataclass(frozen=True)
class Kernel:
    """One way to compute the dot products that the filter tests."""

    name: str
    quantize_queries: Quantizer
    quantize_rows: Quantizer
    operands: Callable[[Quantized, Quantized], Slabs]
    """Yields each run of queries with the operands that `filter_candidates` multiplies."""

    strip_values: int
    """How many training values to filter at once. Their codes should fit in the L2 cache."""

    needs: frozenset[str] = frozenset()
    """The CPU features without which the kernel cannot run."""

    needs_scaling: bool = True


def padded(count: int, multiple: int) -> int:
    """Round `count` up to a multiple."""
    return math.ceil(count / multiple) * multiple


def _scaled(points: Points, chosen: Array, transform: CenterAndScale) -> Array:
    return centering.center_and_scale(points.rows, chosen, points.weights, *transform)


def exact_stats(norm: Array) -> QuantizationStats:
    """Return the stats of rows that were not quantized, from their squared norms."""
    return QuantizationStats(
        np.ones(len(norm)),
        np.where(norm < quantization.MAX_SQUARED_NORM, norm, np.nan),
        np.zeros(len(norm)),
    )


def _packed_as(kind: type) -> Callable[[Quantized, Quantized], Slabs]:
    return lambda queries, rows: iter([(slice(0, None), kind(queries.codes, rows.codes))])


def _int8(
    limits: CodeLimits,
    group: int,
    points: Points,
    chosen: Array,
    transform: CenterAndScale,
    unsigned: bool = False,
) -> Quantized:
    """Quantize rows in groups of `group`. The side that comes in GROUPs is the queries."""
    tile, offset = GROUP if group == GROUP else PANEL, limits.levels if unsigned else 0
    width, stats = points.rows.shape[1], np.empty((3, len(chosen)))
    segments = math.ceil(width / (4 * SEGMENT_WORDS)) if limits.in_halves else 1
    words = padded(math.ceil(width / (4 * segments)), dots.UNROLL if limits.in_halves else 1)
    packed = aligned_zeros(
        (padded(len(chosen), tile) // group, segments, 1 + words, group), np.int32
    )
    quantization.quantize(_scaled(points, chosen, transform), limits, offset, packed, stats)
    return Quantized(packed, QuantizationStats(*stats))


def _interleaved(codes: Array, tile: int, group: int) -> Array:
    """Return the bytes indexed [group, word of 8 bytes, row of the group]."""
    rows, words = padded(len(codes), tile), math.ceil(codes.shape[1] / 8)
    whole, packed = (
        np.zeros((rows, 8 * words), np.uint8),
        aligned_zeros((rows // group, words, group), np.int64),
    )
    whole[: len(codes), : codes.shape[1]] = codes
    packed[:] = whole.view(np.int64).reshape(-1, group, words).swapaxes(1, 2)
    return packed


def _bytes(
    tile: int, group: int, points: Points, chosen: Array, transform: CenterAndScale
) -> Quantized:
    codes, (errors, _) = quantization.quantize_uniformly(_scaled(points, chosen, transform))
    stats = QuantizationStats(np.full(len(errors), quantization.GRID_STEP), errors, errors)
    return Quantized(_interleaved(codes, tile, group), stats)


def _bits(
    tile: int, group: int, points: Points, chosen: Array, transform: CenterAndScale
) -> Quantized:
    rows = points.rows[chosen]
    packed = _interleaved(
        np.packbits(rows if rows.dtype.kind == "u" else rows != 0, axis=1), tile, group
    )
    ones = np.bitwise_count(packed.view(np.uint64)).sum(axis=1, dtype=float).ravel()
    return Quantized(packed, exact_stats(ones[: len(chosen)]))


def _floats(
    tile: int, group: int, points: Points, chosen: Array, transform: CenterAndScale
) -> Quantized:
    width = points.rows.shape[1]
    packed = aligned_zeros((padded(len(chosen), tile) // group, 1, width, group), np.float32)
    norms = quantization.interleave(_scaled(points, chosen, transform), packed)
    return Quantized(packed, exact_stats(norms))


def packed_row_terms(
    bound: Bound, stats: QuantizationStats, slack: float, is_padding: Array | slice
) -> Array:
    """Return the rows' terms of the linear test, for whole panels. Padding fails the test."""
    count = len(stats.norm)
    row_terms = aligned_zeros((3, padded(count, PANEL)), np.float32)
    with np.errstate(all="ignore"):
        for at, term in enumerate(bound.rows(stats, slack)):
            row_terms[at, :count] = term
    row_terms[BASE, is_padding] = np.inf
    return row_terms


def packed_coefficients(coefficients_for: Callable[[Array], Terms], radii: Array) -> Array:
    """Return the queries' coefficients of the linear test, under these scaled radii."""
    # The last tile reads a whole group of queries.
    coefficients = np.zeros((len(radii) + GROUP, 4), np.float32)[: len(radii)]
    with np.errstate(all="ignore"):
        for at, term in enumerate(coefficients_for(radii)):
            coefficients[:, at] = term
    return coefficients


def blas_products(left: Array, right: Array) -> Iterator[tuple[slice, Array]]:
    """Yield left · rightᵀ a slab at a time, in one buffer that is padded to whole tiles."""
    shape = min(padded(len(left), GROUP), SLAB_ROWS), padded(len(right), PANEL)
    products = aligned_zeros(shape, np.float32)
    for slab in spans(len(left), SLAB_ROWS):
        # Huge rows may overflow, and are then never ruled out.
        with np.errstate(all="ignore"):
            np.matmul(left[slab], right.T, out=products[: slab.stop - slab.start, : len(right)])
        yield slab, products


_AVX2 = frozenset({"avx2"})

VNNI = Kernel(
    "vnni",
    partial(_int8, FOR_INT32, GROUP, unsigned=True),
    partial(_int8, FOR_INT32, PANEL),
    _packed_as(dots.Int8Vnni),
    strip_values=1 << 19,
    needs=frozenset({"avx512bw", "avx512vnni"}),
)
AVX2 = Kernel(
    "avx2",
    partial(_int8, FOR_INT16, GROUP, unsigned=True),
    partial(_int8, FOR_INT16, dots.INT8_ROWS),
    _packed_as(dots.Int8Avx2),
    strip_values=1 << 18,
    needs=_AVX2,
)
DOTPROD = Kernel(
    "dotprod",
    partial(_int8, FOR_INT32, GROUP),
    partial(_int8, FOR_INT32, arm_dots.ROWS),
    _packed_as(arm_dots.Int8DotProd),
    strip_values=1 << 18,
    needs=frozenset({"dotprod"}),
)
DIFFERENCES = Kernel(
    "differences",
    partial(_bytes, GROUP, GROUP),
    partial(_bytes, PANEL, dots.WORD_ROWS),
    _packed_as(dots.Differences),
    strip_values=1 << 18,
    needs=_AVX2,
)
BITS = Kernel(
    "bits",
    partial(_bits, GROUP, GROUP),
    partial(_bits, PANEL, dots.WORD_ROWS),
    _packed_as(dots.CommonBits),
    strip_values=1 << 21,
    needs_scaling=False,
)
FLOAT = Kernel(
    "float",
    partial(_floats, GROUP, GROUP),
    partial(_floats, PANEL, dots.FLOAT_ROWS),
    _packed_as(dots.Floats),
    strip_values=1 << 16,
)


def available() -> list[str]:
    """Return the names that KNNDIST_KERNEL can take on this CPU, fastest first."""
    kernels = VNNI, AVX2, DOTPROD, FLOAT
    return [kernel.name for kernel in kernels if kernel.needs <= cpu_features()]


def forced() -> str | None:
    """Return the kernel that KNNDIST_KERNEL names, if it is set."""
    name = os.environ.get("KNNDIST_KERNEL", "").lower()
    if name and name not in available():
        raise InputError(
            f"KNNDIST_KERNEL is {name!r}, but the kernels for this CPU are "
            f"{quoted_list(available())}. Name one of them, or unset it."
        )
    return name or None


def for_products() -> list[Kernel]:
    """Return the best int8 kernel that may run here, followed by its fallback."""
    names = [name] if (name := forced()) else available()
    int8 = [kernel for kernel in (VNNI, AVX2, DOTPROD) if kernel.name in names]
    if int8 == [DOTPROD] and not name and not arm_dots.is_faster_than_floats():
        return [FLOAT]
    return [*int8[:1], FLOAT] if FLOAT.name in names else int8[:1]


def for_differences() -> list[Kernel]:
    """Return the L1 kernel if it may run. Forcing the float kernel turns it off too."""
    return [DIFFERENCES] if DIFFERENCES.needs <= cpu_features() and forced() != FLOAT.name else []
