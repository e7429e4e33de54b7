"""The ways to compute a tile of dot products. They are all that differs between filter kernels.

Each is a named tuple of operands. Its `dots` method emits the code for one GROUP of queries and one
PANEL of training rows, and returns a pointer to the products, indexed [query, row].
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir

from knndist.kernels.jit import cpu_features
from knndist.kernels.numba_internals import cgutils
from knndist.kernels.vectors import (
    F32,
    I8,
    I16,
    I32,
    I64,
    WIDE,
    ArrayPointer,
    Value,
    call,
    multiply_add,
    optimization_barrier,
    reinterpret,
)

GROUP, PANEL = 6, 64
"""The queries and the training rows in a tile, which fills 24 of the 32 AVX-512 registers."""

_LANES = 8
# A group of queries then uses 12 of the 16 registers as accumulators.
INT8_ROWS = 2 * _LANES
UNROLL = 2
FLOAT_ROWS = PANEL if "avx512f" in cpu_features() else WIDE

_WORD_LANES = 8 if "avx512bw" in cpu_features() else 4
# A group of queries then uses three quarters of the registers as accumulators.
WORD_ROWS = 32 if _WORD_LANES == 8 else 8
_SHORTS, _INTS = ir.VectorType(I16, 2 * _LANES), ir.VectorType(I32, _LANES)


class Precomputed(NamedTuple):
    """Products that have already been computed, indexed [query, row]."""

    products: Any

    def dots(self, builder: ir.IRBuilder, group: Value, panel: Value) -> Any:
        first = builder.mul(builder.mul(group, I64(GROUP)), self.products.shape[1])
        return self.products + builder.add(first, builder.mul(panel, I64(PANEL)))


class Int8Vnni(NamedTuple):
    """Codes from `quantize` in one segment. The queries' codes are offset to be unsigned."""

    queries: Any
    rows: Any

    def dots(self, builder: ir.IRBuilder, group: Value, panel: Value) -> ArrayPointer:
        queries, rows = (
            self.queries[group][0].ending_in(GROUP),
            self.rows[panel][0].ending_in(PANEL),
        )
        dots, lanes = ArrayPointer.on_stack(builder, I32, GROUP, PANEL), range(0, PANEL, WIDE)
        sums = {
            (query, lane): cgutils.alloca_once_value(builder, (rows + lane).load(WIDE))
            for query in range(GROUP)
            for lane in lanes
        }
        builder.assume(builder.icmp_signed(">", rows.shape[0], I64(1)))
        with cgutils.for_range(builder, rows.shape[0], start=I64(1)) as word:
            signed = {lane: (rows[word.index] + lane).load(WIDE) for lane in lanes}
            for (query, lane), total in sums.items():
                unsigned = (queries[word.index] + query).broadcast(WIDE)
                builder.store(
                    add_quads(builder, builder.load(total), unsigned, signed[lane]), total
                )
        for (query, lane), total in sums.items():
            (dots[query] + lane).store(builder.load(total))
        return dots


def add_quads(builder: ir.IRBuilder, sums: Value, unsigned: Value, signed: Value) -> Value:
    """Add to each 32-bit lane the products of its four pairs of bytes."""
    codes = (reinterpret(builder, side, I8) for side in (unsigned, signed))
    return call(builder, "llvm.x86.avx512.vpdpbusd.512", sums.type, sums, *codes)


class Int8Avx2(NamedTuple):
    """Codes from `quantize`. The queries' codes are offset to be unsigned.

    Widening each product to int32 would halve the speed, so sums stay in int16 for a segment and
    may wrap around. The codes are scaled so that the true sum fits, so the wrapped sum equals it.
    """

    queries: Any
    rows: Any

    def dots(self, builder: ir.IRBuilder, group: Value, panel: Value) -> ArrayPointer:
        dots, parts = ArrayPointer.on_stack(builder, I32, GROUP, PANEL), I64(PANEL // INT8_ROWS)
        queries = self.queries[group].ending_in(GROUP)
        with cgutils.for_range(builder, parts) as part:
            rows = self.rows[builder.add(builder.mul(panel, parts), part.index)]
            rows, totals = rows.ending_in(INT8_ROWS), dots + builder.mul(part.index, I64(INT8_ROWS))
            for (query, lane), sums in _segment_dots(builder, queries[0], rows[0]).items():
                (totals[query] + lane).store(sums)
            with cgutils.for_range(builder, rows.shape[0], start=I64(1)) as segment:
                operands = queries[segment.index], rows[segment.index]
                for (query, lane), sums in _segment_dots(builder, *operands).items():
                    total = totals[query] + lane
                    total.store(builder.add(total.load(_LANES), sums))
        return dots


def _segment_dots(
    builder: ir.IRBuilder, queries: ArrayPointer, rows: ArrayPointer
) -> dict[tuple[int, int], Value]:
    lanes = range(0, INT8_ROWS, _LANES)
    sums = {
        (query, lane): cgutils.alloca_once_value(
            builder, reinterpret(builder, (rows + lane).load(_LANES), I16)
        )
        for query in range(GROUP)
        for lane in lanes
    }

    def multiply_add(queries: ArrayPointer, rows: ArrayPointer) -> None:
        """The barriers stop LLVM from regrouping the unrolled sums and spilling registers."""
        signed = [reinterpret(builder, (rows + lane).load(_LANES), I8) for lane in lanes]
        for query in range(GROUP):
            unsigned = reinterpret(builder, (queries + query).broadcast(_LANES), I8)
            products = [
                optimization_barrier(
                    builder, call(builder, "llvm.x86.avx2.pmadd.ub.sw", _SHORTS, unsigned, codes)
                )
                for codes in signed
            ]
            for lane, product in zip(lanes, products, strict=True):
                total = builder.add(builder.load(sums[query, lane]), product)
                builder.store(optimization_barrier(builder, total), sums[query, lane])

    builder.assume(builder.icmp_signed(">", rows.shape[0], I64(1)))
    with cgutils.for_range_slice(builder, I64(1), rows.shape[0], I64(UNROLL)) as (word, _):
        for step in range(UNROLL):
            multiply_add(queries[word] + step * GROUP, rows[word] + step * INT8_ROWS)
    ones = _SHORTS([1] * _SHORTS.count)
    return {
        place: call(builder, "llvm.x86.avx2.pmadd.wd", _INTS, builder.load(halves), ones)
        for place, halves in sums.items()
    }


class Floats(NamedTuple):
    """Rows in float32, on any CPU. They are laid out like codes, with one value in each word."""

    queries: Any
    rows: Any

    def dots(self, builder: ir.IRBuilder, group: Value, panel: Value) -> ArrayPointer:
        dots, parts = ArrayPointer.on_stack(builder, F32, GROUP, PANEL), I64(PANEL // FLOAT_ROWS)
        queries, zeros = self.queries[group][0].ending_in(GROUP), ir.VectorType(F32, WIDE)(None)
        lanes = range(0, FLOAT_ROWS, WIDE)
        with cgutils.for_range(builder, parts) as part:
            rows = self.rows[builder.add(builder.mul(panel, parts), part.index)][0]
            rows = rows.ending_in(FLOAT_ROWS)
            sums = {
                (query, lane): cgutils.alloca_once_value(builder, zeros)
                for query in range(GROUP)
                for lane in lanes
            }
            with cgutils.for_range(builder, rows.shape[0]) as column:
                for (query, lane), total in sums.items():
                    left = (queries[column.index] + query).broadcast(WIDE)
                    right = (rows[column.index] + lane).load(WIDE)
                    builder.store(multiply_add(builder, left, right, builder.load(total)), total)
            first = dots + builder.mul(part.index, I64(FLOAT_ROWS))
            for (query, lane), total in sums.items():
                (first[query] + lane).store(builder.load(total))
        return dots


class Differences(NamedTuple):
    """Bytes, whose Σ|q − x| takes the place of the dot product in the L1 bound."""

    queries: Any
    rows: Any

    def dots(self, builder: ir.IRBuilder, group: Value, panel: Value) -> ArrayPointer:
        def differences(query: Value, rows: Value) -> Value:
            operands = reinterpret(builder, query, I8), reinterpret(builder, rows, I8)
            name = "avx512.psad.bw.512" if _WORD_LANES == 8 else "avx2.psad.bw"
            return call(builder, f"llvm.x86.{name}", rows.type, *operands)

        return _word_sums(builder, differences, self.queries[group], self.rows, panel)


class CommonBits(NamedTuple):
    """Rows of packed bits, whose dot product is a population count. It runs on any CPU."""

    queries: Any
    rows: Any

    def dots(self, builder: ir.IRBuilder, group: Value, panel: Value) -> ArrayPointer:
        def common(query: Value, rows: Value) -> Value:
            both = builder.and_(query, rows)
            return call(builder, f"llvm.ctpop.v{_WORD_LANES}i64", rows.type, both)

        return _word_sums(builder, common, self.queries[group], self.rows, panel)


def _word_sums(
    builder: ir.IRBuilder,
    term: Callable[[Value, Value], Value],
    queries: ArrayPointer,
    groups: ArrayPointer,
    panel: Value,
) -> ArrayPointer:
    """Sum `term` over 64-bit words, which are indexed [group, word, row of the group]."""
    dots, parts = ArrayPointer.on_stack(builder, I32, GROUP, PANEL), I64(PANEL // WORD_ROWS)
    lanes, longs = _WORD_LANES, ir.VectorType(I64, _WORD_LANES)
    tile = [(query, lane) for query in range(GROUP) for lane in range(0, WORD_ROWS, lanes)]
    queries = queries.ending_in(GROUP)
    with cgutils.for_range(builder, parts) as part:
        rows = groups[builder.add(builder.mul(panel, parts), part.index)].ending_in(WORD_ROWS)
        sums = {at: cgutils.alloca_once_value(builder, longs(None)) for at in tile}
        with cgutils.for_range(builder, rows.shape[0]) as word:
            for (query, lane), total in sums.items():
                query_words, row_words = queries[word.index] + query, rows[word.index] + lane
                terms = term(query_words.broadcast(lanes), row_words.load(lanes))
                builder.store(builder.add(builder.load(total), terms), total)
        first = dots + builder.mul(part.index, I64(WORD_ROWS))
        for (query, lane), total in sums.items():
            narrowed = builder.trunc(builder.load(total), ir.VectorType(I32, lanes))
            (first[query] + lane).store(narrowed)
    return dots
