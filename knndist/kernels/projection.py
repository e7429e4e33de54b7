"""Multiplies rows by a random matrix R that is drawn as it is needed and never stored.

Each sum takes its terms in column order, rounding after every product and every addition. Vectors
run across sums, never along one, so their width cannot change a bit. A zero term changes no sum, so
dense rows skip the zeros of R, and sparse rows skip their own.
"""

import numpy as np
from llvmlite import ir
from numba import types

from knndist.kernels.hashing import splitmix64
from knndist.kernels.jit import compiled, inlined
from knndist.kernels.numba_internals import cgutils
from knndist.kernels.vectors import I16, I32, I64, ArrayPointer, Value, ir_function
from knndist.rows.blocks import Array

LEVELS = 1 << 16
"""The number of equally likely levels of an entry of R. Each random word holds four draws."""

TILE_BYTES = 256
"""The size of a tile's column: eight AVX2 registers, which hide the latency of an addition."""

PANEL = 80
"""The columns in a tile, which stays in the L1 cache. This many bytes add up within an int16."""


@inlined
def _random(key: np.uint64, counter: int) -> np.uint64:
    """Return output number `counter` of SplitMix64."""
    return splitmix64(key + np.uint64(counter + 1) * np.uint64(0x9E3779B97F4A7C15))


@inlined
def _draw_row(seed: int, column: int, words: Array) -> None:
    """Write the random bits of the row of R that multiplies this input column."""
    key = _random(_random(np.uint64(seed), 0), column)
    for at in range(len(words)):
        words[at] = _random(key, at)


@inlined
def _weigh(draws: Array, levels: Array, weights: Array) -> None:
    for at in range(len(draws)):
        weights[at] = levels[draws[at]]


@inlined
def _list_non_zeros(weights: Array, places: Array) -> int:
    count = np.uint64(0)
    for place in range(len(weights)):
        places[count] = place
        # A branch here could not be predicted.
        count += np.uint64(weights[place] != 0)
    return int(count)


@inlined
def _transpose(rows: Array, tile: Array) -> None:
    """Going down the columns reads many rows at once, which hides the latency of memory."""
    for place in range(rows.shape[1]):
        for lane in range(rows.shape[0]):
            tile[place, lane] = rows[lane, place]


@ir_function(types.void)
def _add_columns(
    builder: ir.IRBuilder,
    sums: ArrayPointer,
    tile: ArrayPointer,
    places: ArrayPointer,
    weights: ArrayPointer,
    count: Value,
) -> None:
    """`for at in places[:count]: sums += weights[at] * tile[at]`, held in registers.

    Integers are added up in the tile's narrow type, and widened once at the end.
    """
    integers = tile.element == I16
    lanes = TILE_BYTES // (2 if integers else 8)
    add, multiply = (builder.add, builder.mul) if integers else (builder.fadd, builder.fmul)
    start = ir.VectorType(I16, lanes)(None) if integers else sums.load(lanes)
    running = cgutils.alloca_once_value(builder, start)
    with cgutils.for_range(builder, count) as loop:
        place = builder.zext(builder.load(places[loop.index].data), I64)
        column = tile.ending_in(lanes)[place].load(lanes)
        term = multiply(column, weights[place].broadcast(lanes))
        builder.store(add(builder.load(running), term), running)
    total = builder.load(running)
    if integers:
        total = add(sums.load(lanes), builder.sext(total, ir.VectorType(I32, lanes)))
    sums.store(total)


@compiled
def add_dense(
    rows: Array, first_column: int, seed: int, levels: Array, tile: Array, sums: Array
) -> None:
    """Add rows × R to `sums`, which is tiles × outputs × the rows of a tile.

    `tile` is room for PANEL columns. It and `sums` are float64, or else int16 and int32.
    """
    tiles, outputs, lanes = sums.shape
    words = np.empty((PANEL, (outputs + 3) // 4), np.uint64)
    draws = words.view(np.uint16)
    weights = np.empty((outputs, PANEL), tile.dtype)
    places = np.empty((outputs, PANEL), np.uint8)
    counts = np.empty(outputs, np.intp)
    for start in range(0, rows.shape[1], PANEL):
        width = min(PANEL, rows.shape[1] - start)
        for place in range(width):
            _draw_row(seed, first_column + start + place, words[place])
        for out in range(outputs):
            _weigh(draws[:width, out], levels, weights[out])
            counts[out] = _list_non_zeros(weights[out, :width], places[out])
        for at in range(tiles):
            _transpose(rows[at * lanes : (at + 1) * lanes, start : start + width], tile)
            for out in range(outputs):
                _add_columns(sums[at, out], tile, places[out], weights[out], counts[out])


@compiled
def add_sparse(
    csc: tuple[Array, Array, Array], first_column: int, seed: int, levels: Array, sums: Array
) -> None:
    """Add sparse columns × R to `sums`, which is rows × outputs. Empty columns draw nothing."""
    starts, rows, values = csc
    outputs = sums.shape[1]
    words = np.empty((outputs + 3) // 4, np.uint64)
    draws = words.view(np.uint16)[:outputs]
    weights = np.empty(outputs)
    for column in range(len(starts) - 1):
        if starts[column] == starts[column + 1]:
            continue
        _draw_row(seed, first_column + column, words)
        _weigh(draws, levels, weights)
        for at in range(starts[column], starts[column + 1]):
            row, value = sums[rows[at]], values[at]
            for out in range(outputs):
                row[out] += value * weights[out]
