"""The screen's kernels: how each rounds rows and multiplies them, and which this CPU can run."""

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from knndist.errors import InputError, listing
from knndist.kernels import rounding
from knndist.kernels.dots import AVX2_ROWS, AVX2_UNROLL, GROUP, PANEL, Avx2Codes, Multiplied
from knndist.kernels.jit import cpu_features
from knndist.rows import Array, spans

SEGMENT_WORDS = 32
"""Longer segments widen their sums less often, but need coarser codes."""

SLAB_GROUPS = 64
"""BLAS multiplies this many query groups at once: enough for its full speed."""


class Rounded(NamedTuple):
    codes: Any
    facts: Array


@dataclass(frozen=True)
class Kernel:
    name: str
    needs: frozenset[str]
    round_queries: Callable[[Array], Rounded]
    round_rows: Callable[[Array], Rounded]
    operands: Callable[[Rounded, Rounded], Iterator[tuple[slice, Any]]]
    """For each run of query groups, what `sift` takes its dot products from."""

    strip_cells: int
    """The training values to screen at once; their codes should stay in the second-level cache."""


def _blank_facts(rows: int, group: int) -> Array:
    """Rows that only pad a group are as far away as can be."""
    facts = _aligned_zeros((3, math.ceil(rows / group) * group), np.float32)
    facts[rounding.NORM, rows:] = rounding.WILD
    return facts


def _aligned_zeros(shape: tuple[int, ...], dtype: type) -> Array:
    """A load that straddles two cache lines costs double."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    spare = np.zeros(size + 64, np.uint8)
    return spare[-spare.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def _quantised(placed: Array, padded_to: int, group: int, raised: int) -> Rounded:
    facts = _blank_facts(len(placed), padded_to)
    segments = math.ceil(placed.shape[1] / (4 * SEGMENT_WORDS))
    words = AVX2_UNROLL * math.ceil(placed.shape[1] / (4 * segments * AVX2_UNROLL))
    packed = _aligned_zeros((facts.shape[1] // group, segments, 1 + words, group), np.int32)
    rounding.quantise(placed, raised, packed, facts)
    return Rounded(packed, facts)


def _measured(placed: Array, group: int) -> Rounded:
    facts = _blank_facts(len(placed), group)
    rounding.measure(placed, facts)
    return Rounded(placed, facts)


def _avx2_codes(queries: Rounded, rows: Rounded) -> Iterator[tuple[slice, Avx2Codes]]:
    yield slice(0, len(queries.codes)), Avx2Codes(queries.codes, rows.codes)


def _blas_products(queries: Rounded, rows: Rounded) -> Iterator[tuple[slice, Multiplied]]:
    groups, padded_rows = queries.facts.shape[1] // GROUP, rows.facts.shape[1]
    products = _aligned_zeros((min(groups, SLAB_GROUPS) * GROUP, padded_rows), np.float32)
    for slab in spans(groups, SLAB_GROUPS):
        left = queries.codes[slab.start * GROUP : slab.stop * GROUP]
        with np.errstate(all="ignore"):  # wild rows may overflow; they are never ruled out
            np.matmul(left, rows.codes.T, out=products[: len(left), : len(rows.codes)])
        yield slab, Multiplied(products.reshape(-1, GROUP, padded_rows))


AVX2 = Kernel(
    name="avx2",
    needs=frozenset({"avx2"}),
    round_queries=lambda placed: _quantised(placed, GROUP, GROUP, rounding.LEVELS),
    round_rows=lambda placed: _quantised(placed, PANEL, AVX2_ROWS, 0),
    operands=_avx2_codes,
    strip_cells=1 << 18,
)
FLOAT = Kernel(
    name="float",
    needs=frozenset(),
    round_queries=lambda placed: _measured(placed, GROUP),
    round_rows=lambda placed: _measured(placed, PANEL),
    operands=_blas_products,
    strip_cells=1 << 20,
)


def available() -> dict[str, Kernel]:
    """Fastest first."""
    return {kernel.name: kernel for kernel in (AVX2, FLOAT) if kernel.needs <= cpu_features()}


def chosen() -> list[Kernel]:
    """The kernel to start with, then the one to fall back on if that rules out too little."""
    kernels = available()
    if forced := os.environ.get("KNNDIST_KERNEL", "").lower():
        if forced not in kernels:
            raise InputError(
                f"KNNDIST_KERNEL is {forced!r}, but the kernels for this CPU are "
                f"{listing(kernels)}. Name one of them, or unset it."
            )
        return [kernels[forced]]
    return list(dict.fromkeys([next(iter(kernels.values())), FLOAT]))
