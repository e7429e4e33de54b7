"""Placed rows as 8-bit codes, with what that lost."""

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
    Memory,
    Value,
    call,
    emitted,
    larger,
    multiply_add,
    picked,
    splat,
)
from knndist.rows import Array


class Coding(NamedTuple):
    """What a kernel's integers have room for."""

    levels: int
    """Codes lie within ± this, and the queries' are raised by it."""

    half_norm: int
    """The most that half a segment's codes may measure, which bounds their dot products."""

    in_halves: bool
    """Each half of a segment has an int16 sum of its own. Otherwise they share an int32."""


FOR_INT16 = Coding(90, 181, in_halves=True)
"""Two products of a code and a raised one add up within int16, and 181 is ⌊√32767⌋."""

FOR_INT32 = Coding(127, 2**14, in_halves=False)
"""Besides, float32 sums the codes of the widest row exactly."""

GRID_STEP = 2.0**-7

WILD = 2.0**80
"""A larger squared norm could overflow float32. It becomes NaN, which is never ruled out."""

_FLOATS = ir.VectorType(F32, WIDE)


@compiled_in_any_order
def on_one_grid(placed: Array) -> tuple[Array, Array]:
    """Bytes under one scale for all rows, and each row's Σ|x − x̃|.

    Clipping brings no two values further apart, so it loses nothing that a lower bound needs.
    """
    codes, lost = np.empty(placed.shape, np.uint8), np.empty(len(placed))
    for at in range(len(placed)):
        row, target, total = placed[at], codes[at], np.float32(0)
        for j in range(len(row)):
            steps = min(max(row[j] * np.float32(1 / GRID_STEP), np.float32(-128)), np.float32(127))
            target[j] = np.int32(np.rint(steps)) + 128
            total += abs(steps - np.rint(steps))
        lost[at] = total * GRID_STEP
    return codes, lost


def _over_vectors(
    builder: ir.IRBuilder, values: Memory, sums: int, step: Callable[..., Sequence[Value]]
) -> list[Value]:
    """Lane by lane: sums = step(place, values there, *sums). Beyond the end lie zeros."""
    held = [cgutils.alloca_once_value(builder, _FLOATS(None)) for _ in range(sums)]
    with cgutils.for_range_slice(builder, I64(0), values.shape[0], I64(WIDE)) as (at, _):
        vector = (values + at).load_first(builder.sub(values.shape[0], at), WIDE)
        for total, new in zip(held, step(at, vector, *map(builder.load, held)), strict=True):
            builder.store(new, total)
    return [builder.load(total) for total in held]


def _halves(builder: ir.IRBuilder, lanes: Value, join: Any = ir.IRBuilder.fadd) -> list[Value]:
    """A segment's halves are the columns 0, 1, 4, 5, … and 2, 3, 6, 7, …"""
    for partner in (8, 4, 1):
        lanes = join(builder, lanes, picked(builder, lanes, [at ^ partner for at in range(WIDE)]))
    return [builder.extract_element(lanes, I32(at)) for at in (0, 2)]


@emitted(types.UniTuple(types.float32, 2))
def _extents(builder: ir.IRBuilder, segment: Memory) -> Value:
    """The largest size of a value, and the larger squared length of the halves."""

    def step(at: Value, values: Value, largest: Value, squares: Value) -> list[Value]:
        sizes = call(builder, f"llvm.fabs.v{WIDE}f32", _FLOATS, values)
        return [larger(builder, sizes, largest), multiply_add(builder, values, values, squares)]

    largest, squares = _over_vectors(builder, segment, 2, step)
    extents = _halves(builder, largest, larger), _halves(builder, squares)
    return cgutils.pack_array(builder, [larger(builder, *halves) for halves in extents])


@emitted(types.UniTuple(types.float32, 4))
def _round(
    builder: ir.IRBuilder, segment: Memory, scale: Value, raised: Value, codes: Memory
) -> Value:
    """Write the codes. Gives Σ code², what was lost, and each half's Σ code."""
    inverse = splat(builder, builder.fdiv(F32(1), scale), WIDE)
    back, raised = splat(builder, builder.fneg(scale), WIDE), splat(builder, raised, WIDE)

    def step(at: Value, values: Value, norm: Value, lost: Value, total: Value) -> list[Value]:
        levels = call(builder, f"llvm.rint.v{WIDE}f32", _FLOATS, builder.fmul(values, inverse))
        whole = builder.fptosi(builder.fadd(levels, raised), ir.VectorType(I32, WIDE))
        (codes + at).store(builder.trunc(whole, ir.VectorType(I8, WIDE)))
        rest = multiply_add(builder, levels, back, values)
        norm = multiply_add(builder, levels, levels, norm)
        lost = multiply_add(builder, rest, rest, lost)
        return [norm, lost, builder.fadd(total, levels)]

    norm, lost, total = (
        _halves(builder, sums) for sums in _over_vectors(builder, segment, 3, step)
    )
    return cgutils.pack_array(builder, [builder.fadd(*norm), builder.fadd(*lost), *total])


@compiled
def quantise(placed: Array, coding: Coding, raised: int, packed: Array, facts: Array) -> None:
    """Round each row to codes under a scale of its own, and store them plus `raised`.

    `facts` gets each row's scale, ‖x̃‖² and ‖x − x̃‖².
    `packed` is indexed [group, segment, word, row of the group]. A word is four codes, except a
    segment's first: that is −levels · Σ codes, which undoes the other side's raising.
    """
    most, half_norm, in_halves = coding
    _, segments, words, group = packed.shape
    length = 4 * (words - 1)
    half_room = half_norm - 0.51 * math.sqrt(length / 2)  # rounding adds up to ½ to each code
    for at in range(len(placed)):  # a loop of its own, so that no row waits for its scale
        scale = 2.0**-50
        for start in range(0, placed.shape[1], length):
            largest, longest = _extents(placed[at, start : start + length])
            scale = max(scale, largest * (1 / most), math.sqrt(longest) * (1 / half_room))
        facts[0, at] = np.float32(scale)

    codes = np.zeros((segments, group, length + WIDE), np.uint8)
    code_words = codes.view(np.int32)
    for first in range(0, len(placed), group):
        target = packed[first // group]
        for lane in range(min(group, len(placed) - first)):
            at, norm, lost = first + lane, 0.0, 0.0
            for segment in range(segments):
                values = placed[at, segment * length : (segment + 1) * length]
                squares, rest, low, high = _round(
                    values, np.float32(facts[0, at]), np.float32(raised), codes[segment, lane]
                )
                norm, lost = norm + squares, lost + rest
                low, high = -most * int(low), -most * int(high)
                target[segment, 0, lane] = low & 0xFFFF | high << 16 if in_halves else low + high
            norm *= facts[0, at] ** 2
            facts[1, at], facts[2, at] = norm if norm < WILD else np.nan, lost
        for segment in range(segments):
            for word in range(words - 1):
                for lane in range(group):
                    target[segment, word + 1, lane] = code_words[segment, lane, word]
