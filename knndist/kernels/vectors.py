"""Helpers for writing LLVM vector code from Python."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from knndist.kernels.numba_internals import cgutils
from knndist.rows.blocks import Array

Value: TypeAlias = Any
"""An LLVM value, or a Python int where a constant index will do."""

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()

WIDE = 16
"""The number of 32-bit lanes in an AVX-512 register. LLVM splits such vectors on other CPUs."""


@dataclass(frozen=True)
class ArrayPointer:
    """A position in a C-contiguous array, with the methods that emit loads and stores there."""

    builder: ir.IRBuilder
    data: Value
    shape: list[Value]

    @classmethod
    def on_stack(cls, builder: ir.IRBuilder, element: Any, *shape: int) -> "ArrayPointer":
        data = cgutils.alloca_once(builder, element, math.prod(shape))
        data.align = 64
        return cls(builder, data, [I64(length) for length in shape])

    def ending_in(self, length: int) -> "ArrayPointer":
        """Return the same array, with the length of its last axis known at compile time."""
        return ArrayPointer(self.builder, self.data, [*self.shape[:-1], I64(length)])

    def __add__(self, offset: Value) -> "ArrayPointer":
        offset = I64(offset) if isinstance(offset, int) else offset
        return ArrayPointer(self.builder, self.builder.gep(self.data, [offset]), self.shape)

    def __getitem__(self, index: Value) -> "ArrayPointer":
        """Return the sub-array at `index` along the first axis."""
        offset = I64(index) if isinstance(index, int) else index
        for length in self.shape[1:]:
            offset = self.builder.mul(offset, length)
        return ArrayPointer(self.builder, (self + offset).data, self.shape[1:])

    @property
    def element(self) -> Any:
        return self.data.type.pointee

    def scalar(self) -> Value:
        return self.builder.load(self.data)

    def load(self, lanes: int) -> Value:
        pointer = self.builder.bitcast(self.data, ir.VectorType(self.element, lanes).as_pointer())
        return self.builder.load(pointer, align=1)

    def load_first(self, count: Value, lanes: int) -> Value:
        """Load `count` values and fill the other lanes with zeros, reading no further."""
        builder, kind = self.builder, ir.VectorType(self.element, lanes)
        places = ir.VectorType(I32, lanes)(list(range(lanes)))
        wanted = builder.icmp_signed("<", places, splat(builder, builder.trunc(count, I32), lanes))
        name = f"llvm.masked.load.v{lanes}{self.element.intrinsic_name}.p0"
        return call(builder, name, kind, self.data, I32(1), wanted, kind(None))

    def broadcast(self, lanes: int) -> Value:
        return splat(self.builder, self.scalar(), lanes)

    def prefetch(self) -> None:
        address = self.builder.bitcast(self.data, I8.as_pointer())
        call(self.builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))

    def store(self, value: Value) -> None:
        self.builder.store(value, self.builder.bitcast(self.data, value.type.as_pointer()), align=1)


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> Array:
    """Return zeros that start on a cache line, since a load across two lines costs double."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    spare = np.zeros(size + 64, np.uint8)
    return spare[-spare.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def splat(builder: ir.IRBuilder, value: Value, lanes: int) -> Value:
    """Return a vector that holds `value` in every lane."""
    one = builder.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, I32(0))
    return builder.shuffle_vector(one, one, ir.VectorType(I32, lanes)(None))


def shuffle(builder: ir.IRBuilder, vector: Value, lanes: Sequence[int]) -> Value:
    """Return the given lanes of a vector, in the given order."""
    return builder.shuffle_vector(vector, vector, ir.VectorType(I32, len(lanes))(list(lanes)))


def concatenate(builder: ir.IRBuilder, vectors: Sequence[Value]) -> Value:
    """Join vectors end to end. Their number must be a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    middle = len(vectors) // 2
    left, right = concatenate(builder, vectors[:middle]), concatenate(builder, vectors[middle:])
    lanes = 2 * left.type.count
    return builder.shuffle_vector(left, right, ir.VectorType(I32, lanes)(list(range(lanes))))


def reinterpret(builder: ir.IRBuilder, vector: Value, element: Any) -> Value:
    """Return the same bits of an integer vector, in lanes of another width."""
    lanes = vector.type.count * vector.type.element.width // element.width
    return builder.bitcast(vector, ir.VectorType(element, lanes))


def call(builder: ir.IRBuilder, name: str, result: Any, *operands: Value) -> Value:
    """Call the LLVM intrinsic `name`, whose return type is `result`."""
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


def maximum(builder: ir.IRBuilder, left: Value, right: Value) -> Value:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def multiply_add(builder: ir.IRBuilder, left: Value, right: Value, addend: Value) -> Value:
    """Return left · right + addend. It is fused on some CPUs, so use it only for bounds."""
    return call(builder, f"llvm.fmuladd.v{left.type.count}f32", left.type, left, right, addend)


def optimization_barrier(builder: ir.IRBuilder, vector: Value) -> Value:
    """Return the same x86 register, in a way that stops LLVM from reordering around it."""
    return builder.asm(ir.FunctionType(vector.type, [vector.type]), "", "=x,0", [vector], True)


def ir_function(result: Any) -> Callable[[Callable[..., Value]], Callable[..., Any]]:
    """Make a function `emit(builder, *arguments)` that emits IR callable from compiled code.

    It receives each array as an ArrayPointer, and each named tuple as an instance of its own class.
    """

    def decorate(emit: Callable[..., Value]) -> Callable[..., Any]:
        def build(context: Any, builder: ir.IRBuilder, signature: Any, packed: Value) -> Value:
            arguments = _unpacked(context, builder, signature.args[0], packed[0])
            return emit(builder, *arguments) or context.get_dummy_value()

        def typed(context: Any, *kinds: Any) -> Any:
            return result(types.StarArgTuple.from_types(kinds)), build

        typed.__name__ = emit.__name__
        return cast("Callable[..., Any]", intrinsic(typed))

    return decorate


def _unpacked(context: Any, builder: ir.IRBuilder, kind: Any, value: Value) -> Any:
    if isinstance(kind, types.Array):
        assert kind.layout == "C"
        array = context.make_array(kind)(context, builder, value)
        return ArrayPointer(builder, array.data, cgutils.unpack_tuple(builder, array.shape))
    if isinstance(kind, types.BaseTuple):
        members = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
        parts = [_unpacked(context, builder, *member) for member in members]
        return kind.instance_class(*parts) if isinstance(kind, types.BaseNamedTuple) else parts
    return value
