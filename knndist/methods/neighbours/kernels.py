"""The screen's kernels: how each rounds rows and multiplies them, and which this CPU can run."""

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from knndist.errors import InputError, listing
from knndist.kernels import dots, placing, rounding
from knndist.kernels.dots import GROUP, PANEL
from knndist.kernels.jit import cpu_features
from knndist.kernels.rounding import FOR_INT16, FOR_INT32, Coding
from knndist.methods.neighbours.bounds import Facts
from knndist.methods.neighbours.points import Frame, Points
from knndist.rows import Array, spans

SEGMENT_WORDS = 32
"""Longer segments widen their sums less often, but need coarser codes."""

SLAB_ROWS = 64 * GROUP
"""BLAS multiplies this many queries at once: enough for its full speed."""


class Rounded(NamedTuple):
    codes: Any
    facts: Facts


Rounder = Callable[[Points, Array, Frame], Rounded]
Slabs = Iterator[tuple[slice, Any]]


@dataclass(frozen=True)
class Kernel:
    name: str
    round_queries: Rounder
    round_rows: Rounder
    operands: Callable[[Rounded, Rounded], Slabs]
    """For each run of queries, what `sift` takes its dot products from."""

    strip_cells: int
    """The training values to screen at once; their codes should stay in the second-level cache."""

    needs: frozenset[str] = frozenset()
    framed: bool = True


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> Array:
    """A load that straddles two cache lines costs double."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    spare = np.zeros(size + 64, np.uint8)
    return spare[-spare.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def padded(count: int, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple


def _placed(points: Points, chosen: Array, frame: Frame) -> Array:
    return placing.place(points.rows, chosen, points.weights, *frame)


def unrounded(norm: Array) -> Facts:
    return Facts(
        np.ones(len(norm)), np.where(norm < rounding.WILD, norm, np.nan), np.zeros(len(norm))
    )


def _packed_as(kind: type) -> Callable[[Rounded, Rounded], Slabs]:
    return lambda queries, rows: iter([(slice(0, None), kind(queries.codes, rows.codes))])


def _int8(coding: Coding, group: int, points: Points, chosen: Array, frame: Frame) -> Rounded:
    """Queries are the side that comes in GROUPs."""
    tile, raised = (GROUP, coding.levels) if group == GROUP else (PANEL, 0)
    width, facts = points.rows.shape[1], np.empty((3, len(chosen)))
    segments = math.ceil(width / (4 * SEGMENT_WORDS)) if coding.in_halves else 1
    words = padded(math.ceil(width / (4 * segments)), dots.UNROLL if coding.in_halves else 1)
    packed = aligned_zeros(
        (padded(len(chosen), tile) // group, segments, 1 + words, group), np.int32
    )
    rounding.quantise(_placed(points, chosen, frame), coding, raised, packed, facts)
    return Rounded(packed, Facts(*facts))


def _interleaved(codes: Array, tile: int, group: int) -> Array:
    """Bytes as [group, word of 8, row of the group]."""
    rows, words = padded(len(codes), tile), math.ceil(codes.shape[1] / 8)
    whole, packed = (
        np.zeros((rows, 8 * words), np.uint8),
        aligned_zeros((rows // group, words, group), np.int64),
    )
    whole[: len(codes), : codes.shape[1]] = codes
    packed[:] = whole.view(np.int64).reshape(-1, group, words).swapaxes(1, 2)
    return packed


def _bytes(tile: int, group: int, points: Points, chosen: Array, frame: Frame) -> Rounded:
    codes, lost = rounding.on_one_grid(_placed(points, chosen, frame))
    facts = Facts(np.full(len(lost), rounding.GRID_STEP), lost, lost)
    return Rounded(_interleaved(codes, tile, group), facts)


def _bits(tile: int, group: int, points: Points, chosen: Array, frame: Frame) -> Rounded:
    rows = points.rows[chosen]
    packed = _interleaved(
        np.packbits(rows if rows.dtype.kind == "u" else rows != 0, axis=1), tile, group
    )
    ones = np.bitwise_count(packed.view(np.uint64)).sum(axis=1, dtype=float).ravel()
    return Rounded(packed, unrounded(ones[: len(chosen)]))


def _floats(points: Points, chosen: Array, frame: Frame) -> Rounded:
    placed = _placed(points, chosen, frame)
    return Rounded(placed, unrounded(placing.squares(placed)))


def multiplied(left: Array, right: Array) -> Iterator[tuple[slice, Array]]:
    """left · rightᵀ through BLAS, a slab at a time in one buffer, padded to whole tiles."""
    shape = min(padded(len(left), GROUP), SLAB_ROWS), padded(len(right), PANEL)
    products = aligned_zeros(shape, np.float32)
    for slab in spans(len(left), SLAB_ROWS):
        with np.errstate(all="ignore"):  # wild rows may overflow; they are never ruled out
            np.matmul(left[slab], right.T, out=products[: slab.stop - slab.start, : len(right)])
        yield slab, products


def _float_products(queries: Rounded, rows: Rounded) -> Slabs:
    return ((slab, dots.Multiplied(out)) for slab, out in multiplied(queries.codes, rows.codes))


_AVX2 = frozenset({"avx2"})

VNNI = Kernel(
    "vnni",
    partial(_int8, FOR_INT32, GROUP),
    partial(_int8, FOR_INT32, PANEL),
    _packed_as(dots.Int8Vnni),
    strip_cells=1 << 19,
    needs=frozenset({"avx512bw", "avx512vnni"}),
)
AVX2 = Kernel(
    "avx2",
    partial(_int8, FOR_INT16, GROUP),
    partial(_int8, FOR_INT16, dots.INT8_ROWS),
    _packed_as(dots.Int8Avx2),
    strip_cells=1 << 18,
    needs=_AVX2,
)
DIFFERENCES = Kernel(
    "differences",
    partial(_bytes, GROUP, GROUP),
    partial(_bytes, PANEL, dots.WORD_ROWS),
    _packed_as(dots.Differences),
    strip_cells=1 << 18,
    needs=_AVX2,
)
BITS = Kernel(
    "bits",
    partial(_bits, GROUP, GROUP),
    partial(_bits, PANEL, dots.WORD_ROWS),
    _packed_as(dots.CommonBits),
    strip_cells=1 << 21,
    framed=False,
)
FLOAT = Kernel("float", _floats, _floats, _float_products, strip_cells=1 << 20)


def available() -> list[str]:
    """What KNNDIST_KERNEL can name here, fastest first."""
    return [kernel.name for kernel in (VNNI, AVX2, FLOAT) if kernel.needs <= cpu_features()]


def forced() -> str | None:
    name = os.environ.get("KNNDIST_KERNEL", "").lower()
    if name and name not in available():
        raise InputError(
            f"KNNDIST_KERNEL is {name!r}, but the kernels for this CPU are "
            f"{listing(available())}. Name one of them, or unset it."
        )
    return name or None


def for_products() -> list[Kernel]:
    """The best int8 kernel that may run here, and then its fallback."""
    names = [name] if (name := forced()) else available()
    int8 = [kernel for kernel in (VNNI, AVX2) if kernel.name in names]
    return int8[:1] + [FLOAT] * (FLOAT.name in names)


def for_differences() -> list[Kernel]:
    """Forcing the float kernel stands for a CPU without integer ones."""
    return [DIFFERENCES] if DIFFERENCES.needs <= cpu_features() and forced() != FLOAT.name else []
