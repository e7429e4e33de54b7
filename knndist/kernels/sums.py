"""The exact sums behind every reported distance.

They run in float64 without fused multiply-add. Column j goes to partial sum j mod 8, and the eight
are added pairwise. That order vectorizes, and gives the same bits on every CPU.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from knndist.kernels.jit import compiled
from knndist.kernels.numba_internals import cgutils
from knndist.kernels.vectors import (
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    ArrayPointer,
    Value,
    call,
    ir_function,
    maximum,
    shuffle,
    splat,
)
from knndist.rows.blocks import Array

PARTS = 8
_LINE, _AHEAD = 64, 6
_MOST_BYTES = 2**16
"""The squares of a row of bytes that is shorter than this can be summed in uint32."""

_DOUBLES = ir.VectorType(F64, PARTS)
_TINY, _RESCALE = 2.0**-1000, 2.0**600

SUM, PRODUCTS, EUCLIDEAN, MANHATTAN, CHEBYSHEV, MINKOWSKI, MISMATCHES = range(7)


class Operands(NamedTuple):
    """Pair i compares lengths[i] values of `left` and of `right`, from their i-th starts."""

    left: Any
    right: Any
    left_starts: Any
    right_starts: Any
    lengths: Any


def _rows_of(operands: Operands, pair: Value) -> tuple[ArrayPointer, ArrayPointer]:
    left, right, left_starts, right_starts, _ = operands
    return left + left_starts[pair].scalar(), right + right_starts[pair].scalar()


def _upcoming_rows(
    builder: ir.IRBuilder, operands: Operands, pair: Value
) -> tuple[ArrayPointer, ArrayPointer]:
    """Return the rows of a later pair, which are to be prefetched."""
    later, last = builder.add(pair, I64(_AHEAD)), builder.sub(operands.lengths.shape[0], I64(1))
    return _rows_of(operands, builder.select(builder.icmp_signed("<", later, last), later, last))


def _for_each_vector(
    builder: ir.IRBuilder, operands: Operands, pair: Value, lanes: int, take: Callable[..., None]
) -> None:
    """Call `take` on a pair's values, `lanes` at a time, while prefetching a later pair's."""
    (a, b), length = _rows_of(operands, pair), operands.lengths[pair].scalar()
    upcoming = _upcoming_rows(builder, operands, pair)
    rest = builder.and_(length, I64(lanes - 1))
    whole = builder.sub(length, rest)
    with cgutils.for_range_slice(builder, I64(0), whole, I64(lanes)) as (at, _):
        for row in upcoming:
            (row + at).prefetch()
        take((a + at).load(lanes), (b + at).load(lanes))
    with builder.if_then(builder.icmp_signed(">", rest, I64(0))):
        for row in upcoming:
            (row + whole).prefetch()
        take((a + whole).load_first(rest, lanes), (b + whole).load_first(rest, lanes))


def _pair_reduction(term: Callable[..., Value], add: Any = ir.IRBuilder.fadd) -> Any:
    """Make a function that sums `term` over a pair's columns. Two zeros must give zero."""

    def emit(builder: ir.IRBuilder, operands: Operands, pair: Value, *more: Value) -> Value:
        parts = cgutils.alloca_once_value(builder, _DOUBLES(None))
        constants = [splat(builder, constant, PARTS) for constant in more]

        def take(*columns: Value) -> None:
            terms = term(builder, *(_widened(builder, values) for values in columns), *constants)
            builder.store(add(builder, builder.load(parts), terms), parts)

        _for_each_vector(builder, operands, pair, PARTS, take)
        sums = [builder.extract_element(builder.load(parts), I32(at)) for at in range(PARTS)]
        while len(sums) > 1:
            sums = [add(builder, *two) for two in zip(sums[::2], sums[1::2], strict=True)]
        return sums[0]

    emit.__name__ = term.__name__
    return ir_function(types.float64)(emit)


def _widened(builder: ir.IRBuilder, values: Value) -> Value:
    if values.type.element == I8:
        return builder.uitofp(values, _DOUBLES)
    return builder.fpext(values, _DOUBLES) if values.type.element == F32 else values


def _differences(builder: ir.IRBuilder, a: Value, b: Value) -> Value:
    return call(builder, "llvm.fabs.v8f64", _DOUBLES, builder.fsub(a, b))


_sum_of_differences, _largest_difference = (
    _pair_reduction(_differences),
    _pair_reduction(_differences, maximum),
)


@_pair_reduction
def _sum(builder: ir.IRBuilder, a: Value, b: Value) -> Value:
    return a


@_pair_reduction
def _products(builder: ir.IRBuilder, a: Value, b: Value) -> Value:
    return builder.fmul(a, b)


@_pair_reduction
def _squares(builder: ir.IRBuilder, a: Value, b: Value, scale: Value) -> Value:
    difference = builder.fmul(builder.fsub(a, b), scale)
    return builder.fmul(difference, difference)


@_pair_reduction
def _powers(builder: ir.IRBuilder, a: Value, b: Value, unit: Value, p: Value) -> Value:
    return call(
        builder, "llvm.pow.v8f64", _DOUBLES, builder.fdiv(_differences(builder, a, b), unit), p
    )


@_pair_reduction
def _mismatches(builder: ir.IRBuilder, a: Value, b: Value) -> Value:
    return builder.uitofp(builder.fcmp_ordered("!=", a, b), _DOUBLES)


@ir_function(types.uint64)
def _byte_squares(builder: ir.IRBuilder, operands: Operands, pair: Value) -> Value:
    """Return Σ(q − x)² for bytes. It is a whole number, so integers give the same bits faster."""
    if operands.left.element != I8:
        return I64(0)
    (a, b), length = _rows_of(operands, pair), operands.lengths[pair].scalar()
    upcoming, start, total = _upcoming_rows(builder, operands, pair), I64(0), I32(0)
    # AVX2 has no masked load of bytes, so the rest of a row goes in ever shorter vectors.
    for lanes in (_LINE, 16, 4, 1):
        shorts, ints = ir.VectorType(I16, lanes), ir.VectorType(I32, lanes)
        parts = cgutils.alloca_once_value(builder, ir.VectorType(I32, max(1, lanes // 2))(None))
        stop = builder.and_(length, I64(-lanes))
        with cgutils.for_range_slice(builder, start, stop, I64(lanes)) as (at, _):
            for row in upcoming if lanes >= 16 else ():
                (row + at).prefetch()
            left, right = (builder.zext((row + at).load(lanes), shorts) for row in (a, b))
            gaps = builder.sext(builder.sub(left, right), ints)
            squares = builder.mul(gaps, gaps)
            if lanes > 1:
                halves = (shuffle(builder, squares, range(first, lanes, 2)) for first in (0, 1))
                squares = builder.add(*halves)
            builder.store(builder.add(builder.load(parts), squares), parts)
        name = f"llvm.vector.reduce.add.v{squares.type.count}i32"
        start, total = stop, builder.add(total, call(builder, name, I32, builder.load(parts)))
    return builder.zext(total, I64)


@compiled
def per_pair(operands: Operands, kind: int, p: float) -> Array:
    """Return the sum of this `kind` for each pair. One that overflows or underflows is rescaled."""
    results = np.empty(len(operands.lengths))
    for at in range(len(results)):
        if kind == EUCLIDEAN and operands.left.itemsize == 1 and operands.lengths[at] < _MOST_BYTES:
            results[at] = math.sqrt(_byte_squares(operands, at))
        elif kind == EUCLIDEAN:
            total, scale = _squares(operands, at, 1.0), 1.0
            if not _TINY < total < math.inf:
                scale = _RESCALE if total < 1 else 1 / _RESCALE
                total = _squares(operands, at, scale)
            results[at] = math.sqrt(total) / scale
        elif kind == PRODUCTS:
            results[at] = _products(operands, at)
        elif kind == MANHATTAN:
            results[at] = _sum_of_differences(operands, at)
        elif kind == CHEBYSHEV:
            results[at] = _largest_difference(operands, at)
        elif kind == MINKOWSKI:
            total, unit = _powers(operands, at, 1.0, p), 1.0
            if not _TINY < total < math.inf:
                unit = _largest_difference(operands, at)
                total = _powers(operands, at, unit, p) if 0 < unit < math.inf else 1.0
            results[at] = total ** (1 / p) * unit
        elif kind == MISMATCHES:
            results[at] = _mismatches(operands, at)
        else:
            results[at] = _sum(operands, at)
    return results
