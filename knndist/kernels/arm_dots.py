"""The int8 tile for Arm's dot product instructions, and a trial of its speed."""

import timeit
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding, ir
from numba import types

from knndist.kernels.dots import FLOAT_ROWS, GROUP, PANEL, Floats
from knndist.kernels.jit import compiled
from knndist.kernels.numba_internals import cgutils
from knndist.kernels.vectors import I32, I64, ArrayPointer, Value, aligned_zeros, ir_function

_LANES = 4
_WORDS = ir.VectorType(I32, _LANES)
# A group of queries then uses 24 of the 32 registers as accumulators.
ROWS = 4 * _LANES


class Int8DotProd(NamedTuple):
    """Codes from `quantize` in one segment. Both sides are signed, so no offset is canceled."""

    queries: Any
    rows: Any

    def dots(self, builder: ir.IRBuilder, group: Value, panel: Value) -> ArrayPointer:
        dots, parts = ArrayPointer.on_stack(builder, I32, GROUP, PANEL), I64(PANEL // ROWS)
        queries, lanes = self.queries[group][0].ending_in(GROUP), range(0, ROWS, _LANES)
        with cgutils.for_range(builder, parts) as part:
            rows = self.rows[builder.add(builder.mul(panel, parts), part.index)][0].ending_in(ROWS)
            tile = [(query, lane) for query in range(GROUP) for lane in lanes]
            sums = {at: cgutils.alloca_once_value(builder, _WORDS(None)) for at in tile}
            with cgutils.for_range(builder, rows.shape[0], start=I64(1)) as word:
                left = [(queries[word.index] + query).broadcast(_LANES) for query in range(GROUP)]
                right = {lane: (rows[word.index] + lane).load(_LANES) for lane in lanes}
                for (query, lane), total in sums.items():
                    added = _sdot(builder, builder.load(total), left[query], right[lane])
                    builder.store(added, total)
            first = dots + builder.mul(part.index, I64(ROWS))
            for (query, lane), total in sums.items():
                (first[query] + lane).store(builder.load(total))
        return dots


def _sdot(builder: ir.IRBuilder, sums: Value, left: Value, right: Value) -> Value:
    """Add to each 32-bit lane the products of its four pairs of signed bytes.

    This is assembly because LLVM's intrinsic aborts on a CPU that LLVM does not know by name.
    """
    binding.initialize_native_asmparser()
    code = ".arch_extension dotprod\nsdot $0.4s, $2.16b, $3.16b"
    signature = ir.FunctionType(_WORDS, [_WORDS] * 3)
    return builder.asm(signature, code, "=w,0,w,w", [sums, left, right], side_effect=False)


@cache
def is_faster_than_floats(width: int = 128, groups: int = 16, panels: int = 8) -> bool:
    """Time about a hundred tiles of this kernel and of the float kernel on this CPU."""

    def seconds(kind: Any, dtype: type, words: int, group_rows: int) -> float:
        queries = aligned_zeros((groups, 1, words, GROUP), dtype)
        rows = aligned_zeros((panels * PANEL // group_rows, 1, words, group_rows), dtype)
        operands, out = kind(queries, rows), aligned_zeros((GROUP, PANEL), dtype)
        # The minimum leaves out the first call, which loads or compiles the kernel.
        return min(timeit.repeat(lambda: _multiply(operands, panels, out), number=1, repeat=4))

    int8 = seconds(Int8DotProd, np.int32, 1 + width // 4, ROWS)
    return int8 < seconds(Floats, np.float32, width, FLOAT_ROWS)


@compiled
def _multiply(operands: Any, panels: int, out: Any) -> None:
    for group in range(len(operands.queries)):
        for panel in range(panels):
            _store_tile(operands, group, panel, out)


@ir_function(types.void)
def _store_tile(
    builder: ir.IRBuilder, operands: Any, group: Value, panel: Value, out: ArrayPointer
) -> None:
    """Copy a tile to `out`. The barrier keeps LLVM from skipping all tiles but the last."""
    dots = operands.dots(builder, group, panel)
    cgutils.memcpy(builder, out.data, dots.data, I64(GROUP * PANEL))
    builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)
