"""Rows as the screen sees them: centred float32, then 8-bit codes, with what that lost."""

import math
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from knndist.kernels.jit import compiled, compiled_in_any_order
from knndist.kernels.vectors import F32, I32, I64, Memory, Value, emitted, multiply_add, picked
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


@compiled
def place(rows: Array, chosen: Array, weights: Array, centre: Array, unit: float) -> Array:
    """(weight · row − centre) · unit for the chosen rows, rounded to float32 only at the end."""
    placed = np.empty((len(chosen), len(centre)), np.float32)
    for at, number in enumerate(chosen):
        row, weight, target = rows[number], weights[number], placed[at]
        for j in range(len(centre)):
            target[j] = (row[j] * weight - centre[j]) * unit
    return placed


@compiled_in_any_order
def squares(placed: Array) -> Array:
    norms = np.empty(len(placed))
    for at in range(len(placed)):
        row, norm = placed[at], 0.0
        for j in range(len(row)):
            norm += np.float64(row[j]) * row[j]
        norms[at] = norm
    return norms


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


@emitted(types.UniTuple(types.float32, 2))
def _half_dots(builder: ir.IRBuilder, left: Memory, right: Memory) -> Value:
    """The dot products over a segment's halves: columns 0, 1, 4, 5, … and 2, 3, 6, 7, …"""
    parts = cgutils.alloca_once_value(builder, ir.VectorType(F32, 8)(None))
    with cgutils.for_range_slice(builder, I64(0), left.shape[0], I64(8)) as (at, _):
        terms = (left + at).load(8), (right + at).load(8), builder.load(parts)
        builder.store(multiply_add(builder, *terms), parts)
    sums = builder.load(parts)
    for partner in (4, 1):
        sums = builder.fadd(sums, picked(builder, sums, [lane ^ partner for lane in range(8)]))
    return cgutils.pack_array(builder, [builder.extract_element(sums, I32(at)) for at in (0, 2)])


@compiled_in_any_order
def quantise(placed: Array, coding: Coding, raised: int, packed: Array, facts: Array) -> None:
    """Round each row to codes under a scale of its own, and store them plus `raised`.

    `facts` gets each row's scale, ‖x̃‖² and ‖x − x̃‖².
    `packed` is indexed [group, segment, word, row of the group]. A word is four codes, except a
    segment's first: that is −levels · Σ codes, which undoes the other side's raising.
    """
    most, half_norm, in_halves = coding
    _, segments, words, group = packed.shape
    length = 8 * (words // 2)  # whole vectors
    values, levels = (
        np.zeros(segments * length, np.float32),
        np.zeros(segments * length, np.float32),
    )
    codes, ones = np.zeros(segments * length, np.uint8), np.ones(length, np.float32)
    value_segments, level_segments = values.reshape(segments, -1), levels.reshape(segments, -1)
    code_words = codes.view(np.int32).reshape(segments, -1)
    half_room = half_norm - 0.51 * math.sqrt(length / 2)  # rounding adds up to ½ to each code

    for at in range(len(placed)):
        row, bits, top = placed[at], placed[at].view(np.int32), np.int32(0)
        for j in range(len(row)):
            values[j] = row[j]
            top = max(top, np.int32(bits[j] & 0x7FFFFFFF))  # unlike a float maximum, it vectorises
        longest = np.float32(0)
        for segment in range(segments):
            low, high = _half_dots(value_segments[segment], value_segments[segment])
            longest = max(longest, low, high)
        largest = np.int32(top).view(np.float32)
        scale = np.float32(max(float(largest) / most, math.sqrt(longest) / half_room, 2.0**-50))

        inverse, norm, lost = np.float32(1) / scale, np.float32(0), np.float32(0)
        for j in range(len(values)):
            level = np.rint(values[j] * inverse)
            levels[j] = level
            codes[j] = np.int32(level) + raised
            norm += level * level
            lost += (values[j] - level * scale) * (values[j] - level * scale)
        norm *= scale * scale
        facts[0, at], facts[1, at], facts[2, at] = scale, norm if norm < WILD else np.nan, lost

        target, lane = packed[at // group], at % group
        for segment in range(segments):
            low, high = _half_dots(level_segments[segment], ones)
            first, second = -most * int(low), -most * int(high)
            target[segment, 0, lane] = (
                first & 0xFFFF | second << 16 if in_halves else first + second
            )
            for word in range(words - 1):
                target[segment, word + 1, lane] = code_words[segment, word]
