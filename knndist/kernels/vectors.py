"""LLVM vector code, written from Python."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

Value: TypeAlias = Any
"""An LLVM value, or a Python int where a constant index will do."""

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()


@dataclass(frozen=True)
class Memory:
    """A C-contiguous array argument, addressed by its flat index."""

    builder: ir.IRBuilder
    data: Value
    shape: list[Value]

    @classmethod
    def of(cls, context: Any, builder: ir.IRBuilder, kind: Any, value: Value) -> "Memory":
        assert kind.layout == "C"
        array = context.make_array(kind)(context, builder, value)
        return cls(builder, array.data, cgutils.unpack_tuple(builder, array.shape))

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

    def load(self, lanes: int) -> Value:
        pointer = self.builder.bitcast(self.data, ir.VectorType(self.element, lanes).as_pointer())
        return self.builder.load(pointer, align=1)

    def broadcast(self, lanes: int) -> Value:
        return splat(self.builder, self.builder.load(self.data), lanes)

    def store(self, value: Value) -> None:
        self.builder.store(value, self.builder.bitcast(self.data, value.type.as_pointer()), align=1)


def splat(builder: ir.IRBuilder, value: Value, lanes: int) -> Value:
    one = builder.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, I32(0))
    return builder.shuffle_vector(one, one, ir.VectorType(I32, lanes)(None))


def recast(builder: ir.IRBuilder, vector: Value, element: Any) -> Value:
    """The same bits of an integer vector, in lanes of another width."""
    lanes = vector.type.count * vector.type.element.width // element.width
    return builder.bitcast(vector, ir.VectorType(element, lanes))


def call(builder: ir.IRBuilder, name: str, result: Any, *operands: Value) -> Value:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


def emitted(result: Any) -> Callable[[Callable[..., Value]], Callable[..., Any]]:
    """Make `emit(builder, *arguments)` callable from compiled code. Arrays arrive as Memory."""

    def decorate(emit: Callable[..., Value]) -> Callable[..., Any]:
        def build(context: Any, builder: ir.IRBuilder, signature: Any, packed: Value) -> Value:
            kinds, values = signature.args[0], cgutils.unpack_tuple(builder, packed[0])
            arguments = (
                Memory.of(context, builder, kind, value) if isinstance(kind, types.Array) else value
                for kind, value in zip(kinds, values, strict=True)
            )
            return emit(builder, *arguments) or context.get_dummy_value()

        def typed(context: Any, *kinds: Any) -> Any:
            return result(types.StarArgTuple.from_types(kinds)), build

        typed.__name__ = emit.__name__
        return cast("Callable[..., Any]", intrinsic(typed))

    return decorate
