"""Quantizes scaled rows to 8-bit codes, and measures the error that this makes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from knndist.kernels.jit import compiled, compiled_in_any_order
from knndist.kernels.numba_internals import cgutils
from knndist.kernels.vectors import (
    F32,
    I8,
    I32,
    I64,
    WIDE,
    ArrayPointer,
    Value,
    call,
    ir_function,
    maximum,
    multiply_add,
    shuffle,
    splat,
)
from knndist.rows.blocks import Array


class CodeLimits(NamedTuple):
    """The limits that keep a kernel's integer sums from overflowing."""

    levels: int
    """Codes lie within ± this value, and the queries' codes are offset by it."""

    half_norm: int
    """The greatest length of half a segment's codes, which bounds their dot products."""

    in_halves: bool
    """Whether each half of a segment has its own int16 sum. Otherwise they share an int32."""


FOR_INT16 = CodeLimits(90, 181, in_halves=True)
"""Two products of a code and an offset code add up within int16, and 181 is ⌊√32767⌋."""

FOR_INT32 = CodeLimits(127, 2**14, in_halves=False)
"""With these limits, float32 also sums the codes of the widest row exactly."""

GRID_STEP = 2.0**-7

MAX_SQUARED_NORM = 2.0**80
"""A larger squared norm could overflow float32. It becomes NaN, which is never ruled out."""

_FLOATS = ir.VectorType(F32, WIDE)


@compiled_in_any_order
def quantize_uniformly(scaled: Array) -> tuple[Array, Array]:
    """Return bytes under one scale for all rows, and each row's error in L1 and in L2.

    Clipping moves no two values further apart, so a lower bound need not count it as an error.
    """
    codes, errors = np.empty(scaled.shape, np.uint8), np.empty((2, len(scaled)))
    for at in range(len(scaled)):
        row, target, total, squares = scaled[at], codes[at], np.float32(0), np.float32(0)
        for j in range(len(row)):
            steps = min(max(row[j] * np.float32(1 / GRID_STEP), np.float32(-128)), np.float32(127))
            target[j] = np.int32(np.rint(steps)) + 128
            error = abs(steps - np.rint(steps))
            total, squares = total + error, squares + error * error
        errors[0, at], errors[1, at] = total * GRID_STEP, math.sqrt(squares) * GRID_STEP
    return codes, errors


def _over_vectors(
    builder: ir.IRBuilder, values: ArrayPointer, sums: int, step: Callable[..., Sequence[Value]]
) -> list[Value]:
    """Emit `sums = step(position, values, *sums)` for each vector of values, padded with zeros."""
    held = [cgutils.alloca_once_value(builder, _FLOATS(None)) for _ in range(sums)]
    with cgutils.for_range_slice(builder, I64(0), values.shape[0], I64(WIDE)) as (at, _):
        vector = (values + at).load_first(builder.sub(values.shape[0], at), WIDE)
        for total, new in zip(held, step(at, vector, *map(builder.load, held)), strict=True):
            builder.store(new, total)
    return [builder.load(total) for total in held]


def _halves(builder: ir.IRBuilder, lanes: Value, join: Any = ir.IRBuilder.fadd) -> list[Value]:
    """Reduce the lanes of each half of a segment: the columns 0, 1, 4, 5, … and 2, 3, 6, 7, …"""
    for partner in (8, 4, 1):
        lanes = join(builder, lanes, shuffle(builder, lanes, [at ^ partner for at in range(WIDE)]))
    return [builder.extract_element(lanes, I32(at)) for at in (0, 2)]


@ir_function(types.UniTuple(types.float32, 2))
def _segment_extents(builder: ir.IRBuilder, segment: ArrayPointer) -> Value:
    """Return the largest absolute value, and the larger squared length of the two halves."""

    def step(at: Value, values: Value, largest: Value, squares: Value) -> list[Value]:
        sizes = call(builder, f"llvm.fabs.v{WIDE}f32", _FLOATS, values)
        return [maximum(builder, sizes, largest), multiply_add(builder, values, values, squares)]

    largest, squares = _over_vectors(builder, segment, 2, step)
    extents = _halves(builder, largest, maximum), _halves(builder, squares)
    return cgutils.pack_array(builder, [maximum(builder, *halves) for halves in extents])


@ir_function(types.UniTuple(types.float32, 4))
def _round(
    builder: ir.IRBuilder, segment: ArrayPointer, scale: Value, offset: Value, codes: ArrayPointer
) -> Value:
    """Write the codes. Return Σ code², the squared error, and each half's Σ code."""
    inverse = splat(builder, builder.fdiv(F32(1), scale), WIDE)
    back, offset = splat(builder, builder.fneg(scale), WIDE), splat(builder, offset, WIDE)

    def step(
        at: Value, values: Value, norm: Value, squared_error: Value, total: Value
    ) -> list[Value]:
        levels = call(builder, f"llvm.rint.v{WIDE}f32", _FLOATS, builder.fmul(values, inverse))
        whole = builder.fptosi(builder.fadd(levels, offset), ir.VectorType(I32, WIDE))
        (codes + at).store(builder.trunc(whole, ir.VectorType(I8, WIDE)))
        rest = multiply_add(builder, levels, back, values)
        norm = multiply_add(builder, levels, levels, norm)
        squared_error = multiply_add(builder, rest, rest, squared_error)
        return [norm, squared_error, builder.fadd(total, levels)]

    norm, squared_error, total = (
        _halves(builder, sums) for sums in _over_vectors(builder, segment, 3, step)
    )
    return cgutils.pack_array(builder, [builder.fadd(*norm), builder.fadd(*squared_error), *total])


@compiled
def quantize(scaled: Array, limits: CodeLimits, offset: int, packed: Array, stats: Array) -> None:
    """Round each row to codes under a scale of its own, and store them plus `offset`.

    `stats` receives each row's scale, ‖x̃‖² and ‖x − x̃‖². `packed` is indexed [group, segment,
    word, row of the group]. A word is four codes, except for the first of a segment: that is
    −levels · Σ codes, which cancels the offset of the other side's codes.
    """
    levels, half_norm, in_halves = limits
    _, segments, words, group = packed.shape
    length = 4 * (words - 1)
    # Rounding adds up to ½ to each code.
    half_room = half_norm - 0.51 * math.sqrt(length / 2)
    # The scales have a loop of their own, so that the CPU overlaps the work of several rows.
    for at in range(len(scaled)):
        scale = 2.0**-50
        for start in range(0, scaled.shape[1], length):
            largest, longest = _segment_extents(scaled[at, start : start + length])
            scale = max(scale, largest * (1 / levels), math.sqrt(longest) * (1 / half_room))
        stats[0, at] = np.float32(scale)

    codes = np.zeros((segments, group, length + WIDE), np.uint8)
    code_words = codes.view(np.int32)
    for first in range(0, len(scaled), group):
        target = packed[first // group]
        for lane in range(min(group, len(scaled) - first)):
            at, norm, squared_error = first + lane, 0.0, 0.0
            for segment in range(segments):
                values = scaled[at, segment * length : (segment + 1) * length]
                squares, rest, low, high = _round(
                    values, np.float32(stats[0, at]), np.float32(offset), codes[segment, lane]
                )
                norm, squared_error = norm + squares, squared_error + rest
                low, high = -levels * int(low), -levels * int(high)
                target[segment, 0, lane] = low & 0xFFFF | high << 16 if in_halves else low + high
            norm *= stats[0, at] ** 2
            stats[1, at], stats[2, at] = norm if norm < MAX_SQUARED_NORM else np.nan, squared_error
        for segment in range(segments):
            for word in range(words - 1):
                for lane in range(group):
                    target[segment, word + 1, lane] = code_words[segment, lane, word]


@compiled_in_any_order
def interleave(scaled: Array, packed: Array) -> Array:
    """Copy rows into the layout of `quantize`, without rounding. Return their squared norms."""
    group, norms = packed.shape[-1], np.empty(len(scaled))
    for first in range(0, len(scaled), group):
        target = packed[first // group, 0]
        for lane in range(min(group, len(scaled) - first)):
            row, norm = scaled[first + lane], 0.0
            for j in range(len(row)):
                target[j, lane] = row[j]
            for j in range(len(row)):
                norm += np.float64(row[j]) * row[j]
            norms[first + lane] = norm
    return norms
