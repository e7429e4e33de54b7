"""LLVM vector code, written from Python."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from knndist.kernels.numba_internals import cgutils

Value: TypeAlias = Any
"""An LLVM value, or a Python int where a constant index will do."""

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()

WIDE = 16
"""32-bit lanes in an AVX-512 register. LLVM splits such a vector for narrower CPUs."""


@dataclass(frozen=True)
class Memory:
    """A C-contiguous array argument, addressed by its flat index."""

    builder: ir.IRBuilder
    data: Value
    shape: list[Value]

    @classmethod
    def on_stack(cls, builder: ir.IRBuilder, element: Any, *shape: int) -> "Memory":
        data = cgutils.alloca_once(builder, element, math.prod(shape))
        data.align = 64
        return cls(builder, data, [I64(length) for length in shape])

    def ending_in(self, length: int) -> "Memory":
        """With the length of the last axis known to the compiler."""
        return Memory(self.builder, self.data, [*self.shape[:-1], I64(length)])

    def __add__(self, offset: Value) -> "Memory":
        offset = I64(offset) if isinstance(offset, int) else offset
        return Memory(self.builder, self.builder.gep(self.data, [offset]), self.shape)

    def __getitem__(self, index: Value) -> "Memory":
        """The sub-array at `index` along the first axis."""
        offset = I64(index) if isinstance(index, int) else index
        for length in self.shape[1:]:
            offset = self.builder.mul(offset, length)
        return Memory(self.builder, (self + offset).data, self.shape[1:])

    @property
    def element(self) -> Any:
        return self.data.type.pointee

    def scalar(self) -> Value:
        return self.builder.load(self.data)

    def load(self, lanes: int) -> Value:
        pointer = self.builder.bitcast(self.data, ir.VectorType(self.element, lanes).as_pointer())
        return self.builder.load(pointer, align=1)

    def load_first(self, count: Value, lanes: int) -> Value:
        """Zeros in the lanes from `count` on, whose memory is not touched."""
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


def splat(builder: ir.IRBuilder, value: Value, lanes: int) -> Value:
    one = builder.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, I32(0))
    return builder.shuffle_vector(one, one, ir.VectorType(I32, lanes)(None))


def picked(builder: ir.IRBuilder, vector: Value, lanes: Sequence[int]) -> Value:
    return builder.shuffle_vector(vector, vector, ir.VectorType(I32, len(lanes))(list(lanes)))


def joined(builder: ir.IRBuilder, vectors: Sequence[Value]) -> Value:
    """End to end. Their number is a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    middle = len(vectors) // 2
    left, right = joined(builder, vectors[:middle]), joined(builder, vectors[middle:])
    lanes = 2 * left.type.count
    return builder.shuffle_vector(left, right, ir.VectorType(I32, lanes)(list(range(lanes))))


def recast(builder: ir.IRBuilder, vector: Value, element: Any) -> Value:
    """The same bits of an integer vector, in lanes of another width."""
    lanes = vector.type.count * vector.type.element.width // element.width
    return builder.bitcast(vector, ir.VectorType(element, lanes))


def call(builder: ir.IRBuilder, name: str, result: Any, *operands: Value) -> Value:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


def larger(builder: ir.IRBuilder, left: Value, right: Value) -> Value:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def multiply_add(builder: ir.IRBuilder, left: Value, right: Value, addend: Value) -> Value:
    """Fused where the CPU can, so only for bounds."""
    return call(builder, f"llvm.fmuladd.v{left.type.count}f32", left.type, left, right, addend)


def pinned(builder: ir.IRBuilder, vector: Value) -> Value:
    """The same x86 register, hidden from the optimiser."""
    return builder.asm(ir.FunctionType(vector.type, [vector.type]), "", "=x,0", [vector], True)


def emitted(result: Any) -> Callable[[Callable[..., Value]], Callable[..., Any]]:
    """Make `emit(builder, *arguments)` callable from compiled code.

    Arrays arrive as Memory, and a named tuple as an instance of its own class.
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
        return Memory(builder, array.data, cgutils.unpack_tuple(builder, array.shape))
    if isinstance(kind, types.BaseTuple):
        members = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
        parts = [_unpacked(context, builder, *member) for member in members]
        return kind.instance_class(*parts) if isinstance(kind, types.BaseNamedTuple) else parts
    return value
