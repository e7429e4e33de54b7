"""Filters propose the pairs worth scoring. They may rule out only what cannot be a neighbor."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from knndist.kernels.dots import GROUP, PANEL
from knndist.kernels.filtering import filter_candidates, refilter_deferred
from knndist.metrics.bounds import MAX_WIDTH, Bound, rounding_slack
from knndist.metrics.points import CenterAndScale, Pairs, Points
from knndist.metrics.registry import FilterKind
from knndist.rows.blocks import Array, spans
from knndist.search.filters.backends import (
    BITS,
    Kernel,
    for_differences,
    for_products,
    packed_coefficients,
    packed_row_terms,
)
from knndist.search.filters.sparse import SPARSE

MAX_PAIRS = 1 << 20
MAX_STRIP_ROWS = 4096
RUN_ROWS = 16
_FEW_QUERIES = 8 * GROUP


def kernels_for(kind: FilterKind | None, queries: Points) -> list[Kernel]:
    """Return the kernels that can filter for these queries, fastest first. There may be none."""
    if kind is None or queries.terms > MAX_WIDTH:
        return []
    if queries.is_sparse:
        return [] if kind in ("manhattan", "hamming") else [SPARSE]
    match kind:
        case "euclidean" | "product":
            return for_products()
        case "manhattan":
            return for_differences()
        case "jaccard":
            return [BITS]
        case "hamming":
            return [BITS] if ((queries.rows == 0) | (queries.rows == 1)).all() else []


class Filter(Protocol):
    progress: float
    """The share of the current block that is done."""

    @property
    def name(self) -> str: ...

    def candidates(self, block: Points, eligible: Array) -> Iterator[Pairs]:
        """Yield batches of pairs. Scoring each before taking the next tightens the filter."""


@dataclass
class NoFilter:
    """Proposes every pair, for the metrics and rows that no bound fits."""

    queries: int
    progress: float = 0.0
    name = "plain"

    def candidates(self, block: Points, eligible: Array) -> Iterator[Pairs]:
        for rows in spans(len(eligible), 128):
            self.progress = rows.start / len(eligible)
            for queries in spans(self.queries, 256):
                grid = np.meshgrid(np.r_[queries], eligible[rows], indexing="ij", copy=False)
                yield np.array(grid, np.int32).reshape(2, -1)


class BoundFilter:
    """Proposes the pairs that a lower bound cannot put beyond the query's pruning radius."""

    def __init__(
        self,
        queries: Points,
        k: int,
        bound: Bound,
        kernels: Sequence[Kernel],
        pruning_radius: Callable[[], Array],
        seen: int,
    ) -> None:
        """`seen` is the least number of rows from which the radii have come so far."""
        self._queries, self._k, self._bound, self._pruning_radius = (
            queries,
            k,
            bound,
            pruning_radius,
        )
        self._kernel, *self._fallbacks = kernels
        self._count, self._terms = len(queries.weights), queries.terms
        self._slack = rounding_slack(self._terms)
        self._transform: CenterAndScale | None = None
        self._seen, self.progress = seen, 0.0
        capacity = min(MAX_PAIRS, self._count * (16 * k + 256)) + 4 * GROUP * MAX_STRIP_ROWS
        self._pairs, self._deferred = (
            np.empty((2, capacity), np.int32),
            np.empty((capacity, 3), np.float32),
        )
        self._ends = np.array([0, capacity])

    @property
    def name(self) -> str:
        return self._kernel.name

    def candidates(self, block: Points, eligible: Array) -> Iterator[Pairs]:
        transform = self._transform or self._switch_to(self._kernel, block)
        remaining = _shuffled_runs(eligible)
        while len(remaining):
            length, self.progress = self._strip_rows(), 1 - len(remaining) / len(eligible)
            strip, remaining = remaining[:length], remaining[length:]
            kept = yield from self._filter_strip(block, strip, transform)
            self._seen += len(strip)
            if self._fallbacks and self._keeps_too_many(kept / len(strip) / self._count):
                yield from self._flush_deferred(transform, down_to=0)
                transform = self._switch_to(self._fallbacks.pop(0), block)
        yield from self._flush_deferred(transform, down_to=0)

    def _switch_to(self, kernel: Kernel, block: Points) -> CenterAndScale:
        self._kernel, self._transform = kernel, CenterAndScale(np.empty(0), 1.0)
        if kernel.needs_scaling and self._bound.degree:
            self._transform = CenterAndScale.fit(
                self._queries, block, centered=self._bound.degree == 1
            )
        self._quantized = kernel.quantize_queries(
            self._queries, np.arange(self._count), self._transform
        )
        self._coefficients_for = self._bound.queries(self._quantized.stats, self._slack)
        return self._transform

    def _strip_rows(self) -> int:
        """Return how many rows to filter next: few at first, while nearly all of them pass."""
        # With few queries the codes are hardly read twice, so the cache matters less than calls.
        values = self._kernel.strip_values * (4 if self._count <= _FEW_QUERIES else 1)
        most = min(values // self._terms, MAX_STRIP_ROWS)
        rows = min(max(self._k, self._seen // 2, RUN_ROWS), max(most, PANEL))
        return rows // PANEL * PANEL or rows

    def _keeps_too_many(self, share_kept: float) -> bool:
        """Return whether the int8 kernel leaves so many candidates that floats would be faster.

        Scoring one pair in 20 costs what int8 saves. More may pass while the radii are still wide.
        """
        return share_kept > 0.05 + (4 * self._k + 500) / self._seen

    def _query_coefficients(self, transform: CenterAndScale) -> Array:
        radii = self._pruning_radius()
        with np.errstate(over="ignore"):
            # The square of the scale could overflow.
            for _ in range(self._bound.degree):
                radii = radii * transform.scale
        return packed_coefficients(self._coefficients_for, radii)

    def _filter_strip(
        self, block: Points, strip: Array, transform: CenterAndScale
    ) -> Generator[Pairs, None, int]:
        """Yield the likely pairs, defer the other candidates, and return the number of both."""
        rows = self._kernel.quantize_rows(block, strip, transform)
        terms = packed_row_terms(self._bound, rows.stats, self._slack, slice(len(strip), None))
        coefficients, ends, capacity, kept = (
            self._query_coefficients(transform),
            self._ends,
            len(self._deferred),
            0,
        )
        for slab, operands in self._kernel.operands(self._quantized, rows):
            group = 0
            while group * GROUP < len(coefficients[slab]):
                kept += ends[1] - ends[0]
                group = filter_candidates(
                    operands, slab.start, group, coefficients[slab], terms, strip,
                    self._pairs, self._deferred, ends,
                )  # fmt: skip
                kept -= ends[1] - ends[0]
                yield self._pairs[:, ends[1] :]
                ends[1] = capacity
                if ends[0] > capacity * 3 // 4:
                    yield from self._flush_deferred(transform, down_to=capacity // 2)
        return int(kept)

    def _flush_deferred(self, transform: CenterAndScale, down_to: int) -> Iterator[Pairs]:
        """Drop the deferred pairs that are now ruled out, and yield the rest if over `down_to`."""
        left = refilter_deferred(
            self._pairs, self._deferred, self._ends[0], self._query_coefficients(transform)
        )
        if left > down_to:
            yield self._pairs[:, :left]
            left = 0
        self._ends[0] = left


def _shuffled_runs(rows: Array) -> Array:
    """Shuffle short runs of rows, since in a sorted file each row could beat all before it."""
    runs = len(rows) // RUN_ROWS
    order = np.random.default_rng(0).permutation(runs)
    shuffled = rows[: runs * RUN_ROWS].reshape(runs, RUN_ROWS)[order]
    return np.concatenate([shuffled.ravel(), rows[runs * RUN_ROWS :]])
