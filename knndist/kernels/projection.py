"""Rows × R, for a matrix R that is drawn as it is needed and never stored.

Each sum takes its terms in column order, rounding after every product and every addition. Vectors
run across sums, never along one, so their width cannot change a bit. A zero term changes no sum,
so dense rows skip the zeros of R, and sparse rows skip their own.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from knndist.kernels.jit import compiled, inlined
from knndist.kernels.vectors import I16, I32, I64, Memory, Value, emitted
from knndist.rows import Array

DRAW_BITS = 16
"""An entry of R is one of 2**DRAW_BITS equally likely levels."""

TILE_BYTES = 256
"""Of one column of a tile: eight AVX2 registers, enough to hide the latency of an addition."""

PANEL = 96
"""Columns in a tile, which stays in the L1 cache. So many bytes also add up within an int16."""

_DRAWS = 64 // DRAW_BITS


@inlined
def _random(key: np.uint64, counter: int) -> np.uint64:
    """Output number `counter` of SplitMix64."""
    z = key + np.uint64(counter + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inlined
def _draw_row(seed: int, column: int, words: Array) -> None:
    """The random bits of the row of R that multiplies this input column."""
    key = _random(_random(np.uint64(seed), 0), column)
    for at in range(len(words)):
        words[at] = _random(key, at)


@inlined
def _entry(levels: Array, word: np.uint64, draw: int) -> Any:
    return levels[(word >> np.uint64(draw * DRAW_BITS)) & np.uint64(2**DRAW_BITS - 1)]


@inlined
def _list_non_zeros(
    levels: Array, words: Array, places: Array, weights: Array, counts: Array
) -> None:
    """For each output, the columns of a panel that count towards it, and their weights."""
    for output in range(len(counts)):
        count = np.uint64(0)
        word, draw = divmod(np.uint64(output), np.uint64(_DRAWS))
        for place in range(len(words)):
            weight = _entry(levels, words[place, word], draw)
            places[output, count] = place
            weights[output, count] = weight
            count += np.uint64(weight != 0)  # a branch here could not be predicted
        counts[output] = count


@emitted(types.void)
def _add_columns(
    builder: ir.IRBuilder, sums: Memory, tile: Memory, places: Memory, weights: Memory, count: Value
) -> None:
    """`for i in range(count): sums += weights[i] * tile[places[i]]`, held in registers.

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
        term = multiply(column, weights[loop.index].broadcast(lanes))
        builder.store(add(builder.load(running), term), running)
    total = builder.load(running)
    if integers:
        total = add(sums.load(lanes), builder.sext(total, ir.VectorType(I32, lanes)))
    sums.store(total)


@compiled
def add_dense(rows: Array, first_column: int, seed: int, levels: Array, sums: Array) -> None:
    """Add rows × R to `sums`, which is tiles × outputs × the rows of a tile.

    `rows` and `sums` are float64; or else int16 and int32, for bytes times signs.
    """
    tiles, outputs, lanes = sums.shape
    words = np.empty((PANEL, -(-outputs // _DRAWS)), np.uint64)
    places = np.empty((outputs, PANEL), np.uint8)
    weights = np.empty((outputs, PANEL), rows.dtype)
    counts = np.empty(outputs, np.intp)
    tile = np.zeros((PANEL, lanes), rows.dtype)
    for start in range(0, rows.shape[1], PANEL):
        width = min(PANEL, rows.shape[1] - start)
        for place in range(width):
            _draw_row(seed, first_column + start + place, words[place])
        _list_non_zeros(levels, words[:width], places, weights, counts)
        for at in range(tiles):
            for lane in range(min(lanes, len(rows) - at * lanes)):
                row = rows[at * lanes + lane, start:]
                for place in range(width):
                    tile[place, lane] = row[place]
            for out in range(outputs):
                _add_columns(sums[at, out], tile, places[out], weights[out], counts[out])


@compiled
def add_sparse(
    starts: Array,
    rows: Array,
    values: Array,
    first_column: int,
    seed: int,
    levels: Array,
    sums: Array,
) -> None:
    """Add CSC columns × R to `sums`, which is rows × outputs. Empty columns draw nothing."""
    outputs = sums.shape[1]
    words = np.empty(-(-outputs // _DRAWS), np.uint64)
    weights = np.empty(len(words) * _DRAWS)
    for column in range(len(starts) - 1):
        if starts[column] == starts[column + 1]:
            continue
        _draw_row(seed, first_column + column, words)
        for word in range(len(words)):
            for draw in range(_DRAWS):
                weights[word * _DRAWS + draw] = _entry(levels, words[word], draw)
        for at in range(starts[column], starts[column + 1]):
            row, value = sums[rows[at]], values[at]
            for output in range(outputs):
                row[output] += value * weights[output]
