"""The exact sums behind every reported distance.

They run in float64 without fused multiply-add. Column j goes to partial sum j mod 8, and the
eight are added pairwise. That vectorises, and gives the same bits on every CPU.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from knndist.kernels.jit import compiled
from knndist.kernels.vectors import F64, I8, I32, I64, Memory, Value, call, emitted, splat
from knndist.rows import Array

PARTS = 8
_DOUBLES = ir.VectorType(F64, PARTS)
_RESCUE = 2.0**600


class Operands(NamedTuple):
    """Pair i compares lengths[i] values: of `left` from starts[0, i], of `right` from starts[1, i]."""

    left: Any
    right: Any
    starts: Any
    lengths: Any


def _summed(term: Callable[..., Value]) -> Callable[..., Any]:
    """Σ term(q[j], x[j], *constants) for one pair. The term of two zeros must be zero."""

    def emit(builder: ir.IRBuilder, operands: Operands, pair: Value, *more: Value) -> Value:
        left, right, starts, lengths = operands

        def rows(at: Value) -> tuple[Memory, Memory]:
            return left + starts[0][at].scalar(), right + starts[1][at].scalar()

        (a, b), length = rows(pair), lengths[pair].scalar()
        upcoming = rows(builder.urem(builder.add(pair, I64(1)), lengths.shape[0]))
        parts = cgutils.alloca_once_value(builder, _DOUBLES(None))
        constants = [splat(builder, constant, PARTS) for constant in more]

        def add(*columns: Value) -> None:
            wide = (c if c.type == _DOUBLES else builder.fpext(c, _DOUBLES) for c in columns)
            builder.store(
                builder.fadd(builder.load(parts), term(builder, *wide, *constants)), parts
            )

        rest = builder.and_(length, I64(PARTS - 1))
        whole = builder.sub(length, rest)
        with cgutils.for_range_slice(builder, I64(0), whole, I64(PARTS)) as (at, _):
            for row in upcoming:
                _prefetch(builder, row + at)
            add((a + at).load(PARTS), (b + at).load(PARTS))
        with builder.if_then(builder.icmp_signed(">", rest, I64(0))):
            add((a + whole).load_first(rest, PARTS), (b + whole).load_first(rest, PARTS))

        sums = [builder.extract_element(builder.load(parts), I32(at)) for at in range(PARTS)]
        while len(sums) > 1:
            sums = [builder.fadd(*two) for two in zip(sums[::2], sums[1::2], strict=True)]
        return sums[0]

    emit.__name__ = term.__name__
    return emitted(types.float64)(emit)


def _prefetch(builder: ir.IRBuilder, place: Memory) -> None:
    address = builder.bitcast(place.data, I8.as_pointer())
    call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))


@_summed
def _squared_differences(builder: ir.IRBuilder, a: Value, b: Value, scale: Value) -> Value:
    difference = builder.fmul(builder.fsub(a, b), scale)
    return builder.fmul(difference, difference)


@_summed
def _products(builder: ir.IRBuilder, a: Value, b: Value) -> Value:
    return builder.fmul(a, b)


@compiled
def euclidean(operands: Operands) -> Array:
    distances = np.empty(len(operands.lengths))
    for at in range(len(distances)):
        squares = _squared_differences(operands, at, 1.0)
        scale = 1.0
        if not 2.0**-1000 < squares < math.inf:  # perhaps out of range: scale by a power of two
            scale = _RESCUE if squares < 1 else 1 / _RESCUE
            squares = _squared_differences(operands, at, scale)
        distances[at] = math.sqrt(squares) / scale
    return distances


@compiled
def dot(operands: Operands) -> Array:
    dots = np.empty(len(operands.lengths))
    for at in range(len(dots)):
        dots[at] = _products(operands, at)
    return dots
