"""The ways to get a tile of dot products. They are all that differs between kernels.

Each is a named tuple of operands. Its `dots` emits the code for one GROUP of queries and one
PANEL of training rows, and returns where the products are, as [query, row].
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from knndist.kernels.vectors import I8, I16, I32, I64, Memory, Value, call, pinned, recast

GROUP, PANEL = 6, 64

_LANES = 8
AVX2_ROWS = 2 * _LANES  # with GROUP, 12 accumulators of the 16 registers
AVX2_UNROLL = 4
_SHORTS, _INTS = ir.VectorType(I16, 2 * _LANES), ir.VectorType(I32, _LANES)


class Multiplied(NamedTuple):
    """Products that are there already, as [group, query of the group, row]."""

    products: Any

    def dots(self, builder: ir.IRBuilder, group: Value, panel: Value) -> Any:
        return self.products[group] + builder.mul(panel, I64(PANEL))


class Avx2Codes(NamedTuple):
    """Codes from `quantise`, those of the queries raised to be unsigned.

    Widening each product to int32 would halve the speed. So sums stay in int16 for a segment, and
    wrap freely: the codes are scaled so that the true sum fits, and then the wrapped one is it.
    """

    queries: Any
    rows: Any

    def dots(self, builder: ir.IRBuilder, group: Value, panel: Value) -> Memory:
        dots, parts = Memory.on_stack(builder, I32, GROUP, PANEL), I64(PANEL // AVX2_ROWS)
        queries = self.queries[group].ending_in(GROUP)
        with cgutils.for_range(builder, parts) as part:
            rows = self.rows[builder.add(builder.mul(panel, parts), part.index)]
            rows, totals = rows.ending_in(AVX2_ROWS), dots + builder.mul(part.index, I64(AVX2_ROWS))
            for (query, lane), sums in _segment_dots(builder, queries[0], rows[0]).items():
                (totals[query] + lane).store(sums)
            with cgutils.for_range(builder, rows.shape[0], start=I64(1)) as segment:
                operands = queries[segment.index], rows[segment.index]
                for (query, lane), sums in _segment_dots(builder, *operands).items():
                    total = totals[query] + lane
                    total.store(builder.add(total.load(_LANES), sums))
        return dots


def _segment_dots(
    builder: ir.IRBuilder, queries: Memory, rows: Memory
) -> dict[tuple[int, int], Value]:
    lanes = range(0, AVX2_ROWS, _LANES)
    sums = {
        (query, lane): cgutils.alloca_once_value(
            builder, recast(builder, (rows + lane).load(_LANES), I16)
        )
        for query in range(GROUP)
        for lane in lanes
    }

    def multiply_add(queries: Memory, rows: Memory) -> None:
        """The order is pinned: LLVM would regroup the unrolled sums and run out of registers."""
        signed = [recast(builder, (rows + lane).load(_LANES), I8) for lane in lanes]
        for query in range(GROUP):
            unsigned = recast(builder, (queries + query).broadcast(_LANES), I8)
            products = [
                pinned(
                    builder, call(builder, "llvm.x86.avx2.pmadd.ub.sw", _SHORTS, unsigned, codes)
                )
                for codes in signed
            ]
            for lane, product in zip(lanes, products, strict=True):
                total = builder.add(builder.load(sums[query, lane]), product)
                builder.store(pinned(builder, total), sums[query, lane])

    builder.assume(builder.icmp_signed(">", rows.shape[0], I64(1)))
    with cgutils.for_range_slice(builder, I64(1), rows.shape[0], I64(AVX2_UNROLL)) as (word, _):
        for step in range(AVX2_UNROLL):
            multiply_add(queries[word] + step * GROUP, rows[word] + step * AVX2_ROWS)
    ones = _SHORTS([1] * _SHORTS.count)
    return {
        place: call(builder, "llvm.x86.avx2.pmadd.wd", _INTS, builder.load(halves), ones)
        for place, halves in sums.items()
    }
