"""Screens propose the pairs worth scoring. They may rule out only what cannot be a neighbour."""

import math
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from knndist.kernels import rounding
from knndist.kernels.dots import GROUP, PANEL
from knndist.kernels.screen import bound_terms, drop_out_of_reach, sift, slack
from knndist.methods.kernels import Kernel, Rounded
from knndist.rows import Array, spans

Pairs = Array
"""int32, 2 × count: each pair's query, and its row of the block."""

MOST_PAIRS = 1 << 20
MOST_STRIP_ROWS = 4096
RUN_ROWS = 16
SAMPLE_CELLS = 1 << 18


class Points(NamedTuple):
    """A block as its metric prepared it. In the screen's space, row i is weights[i] · rows[i]."""

    rows: Array
    weights: Array
    squares: Array | None = None
    """Each row's Σ x², if the metric needs it."""


class Screen(Protocol):
    name: str

    def survivors(self, block: Points, eligible: Array) -> Iterator[Pairs]:
        """Each batch is to be scored before the next is asked for, which tightens the screen."""


class EveryPair:
    """For what no screen fits."""

    name = "plain"

    def __init__(self, queries: int) -> None:
        self._queries = queries

    def survivors(self, block: Points, eligible: Array) -> Iterator[Pairs]:
        for rows in spans(len(eligible), 128):
            for queries in spans(self._queries, 256):
                grid = np.meshgrid(np.r_[queries], eligible[rows], indexing="ij", copy=False)
                yield np.array(grid, np.int32).reshape(2, -1)


class L2Screen:
    """Keeps the pairs whose points may lie within `radius()`, which has a value for each query."""

    def __init__(
        self, queries: Points, k: int, radius: Callable[[], Array], kernels: list[Kernel]
    ) -> None:
        self._queries, self._k, self._radius = queries, k, radius
        count, self._width = queries.rows.shape
        self._slack = slack(self._width)
        self._kernel, *self._fallbacks = kernels
        self._rounded_queries: Rounded | None = None
        self._seen = 0 if np.isinf(radius()).any() else MOST_STRIP_ROWS * k
        room = min(MOST_PAIRS, count * (16 * k + 256)) + 4 * GROUP * MOST_STRIP_ROWS
        self._pairs, self._floors = np.empty((2, room), np.int32), np.empty(room, np.float32)
        self._ends = np.array([0, room])

    @property
    def name(self) -> str:
        return self._kernel.name

    def survivors(self, block: Points, eligible: Array) -> Iterator[Pairs]:
        if self._rounded_queries is None:
            self._centre, self._unit = _frame(self._queries, block)
        waiting = _shuffled_runs(eligible)
        while len(waiting):
            strip, waiting = np.split(waiting, [self._strip_rows()])
            doubts = yield from self._sift(block, strip)
            self._seen += len(strip)
            if self._fallbacks and self._is_too_slack(doubts / len(strip)):
                self._kernel, self._rounded_queries = self._fallbacks.pop(), None
                yield from self._settle(down_to=0)
        yield from self._settle(down_to=0)

    def _strip_rows(self) -> int:
        """Few at first, while nearly everything is within reach."""
        most = min(self._kernel.strip_cells // self._width, MOST_STRIP_ROWS)
        rows = min(max(self._k, self._seen // 2, RUN_ROWS), max(most, PANEL))
        return rows // PANEL * PANEL or rows

    def _is_too_slack(self, doubts_per_row: float) -> bool:
        """Scoring one pair in 20 costs what int8 saves. Early on, a wide reach excuses more."""
        return doubts_per_row / len(self._queries.rows) > 0.05 + 50 * self._k / self._seen

    def _reach(self) -> Array:
        with np.errstate(over="ignore"):
            return self._radius() * self._unit * (1 + self._slack)

    def _round(self, points: Points, chosen: Array, how: Callable[[Array], Rounded]) -> Rounded:
        rounded = how(rounding.place(points.rows, chosen, points.weights, self._centre, self._unit))
        bound_terms(rounded.facts, self._slack)
        return rounded

    def _sift(self, block: Points, strip: Array) -> Generator[Pairs, None, int]:
        """Yields the likely pairs, parks the doubtful ones, and returns how many those were."""
        if self._rounded_queries is None:
            everyone = np.arange(len(self._queries.rows))
            self._rounded_queries = self._round(self._queries, everyone, self._kernel.round_queries)
        queries, rows = self._rounded_queries, self._round(block, strip, self._kernel.round_rows)
        reach, ends, room, doubts = self._reach(), self._ends, len(self._floors), 0
        for groups, operands in self._kernel.operands(queries, rows):
            group = groups.start
            while group < groups.stop:
                parked = ends[0]
                group = sift(
                    operands, groups.start, (group, groups.stop), queries.facts, rows.facts,
                    strip, reach, self._slack, self._pairs, self._floors, ends,
                )  # fmt: skip
                doubts += ends[0] - parked
                yield self._pairs[:, ends[1] :].copy()
                ends[1] = room
                if ends[0] > room * 3 // 4:
                    yield from self._settle(down_to=room // 2)
        return doubts

    def _settle(self, down_to: int) -> Iterator[Pairs]:
        """Drop the parked pairs that are now out of reach, and yield the rest if too many remain."""
        left = drop_out_of_reach(self._pairs, self._floors, self._ends[0], self._reach())
        if left > down_to:
            yield self._pairs[:, :left].copy()
            left = 0
        self._ends[0] = left


def _shuffled_runs(rows: Array) -> Array:
    """In a sorted file each row could beat all before it. Short runs keep the reads sequential."""
    runs = len(rows) // RUN_ROWS
    order = np.random.default_rng(0).permutation(runs)
    shuffled = rows[: runs * RUN_ROWS].reshape(runs, RUN_ROWS)[order]
    return np.concatenate([shuffled.ravel(), rows[runs * RUN_ROWS :]])


def _frame(queries: Points, block: Points) -> tuple[Array, float]:
    """A centre among the queries, and a power of two that brings typical rows near 1.

    Any choice gives the right neighbours. One that outliers cannot drag away gives them fast.
    """
    with np.errstate(all="ignore"):
        near, far = _sample(queries), _sample(block)
        extents = np.abs(near - np.median(near[:: len(near) // 16 + 1], axis=0)).max(axis=1)
        centre = np.nan_to_num(near[~(extents > 8 * np.median(extents))].mean(axis=0))
        extents = np.abs(np.concatenate([near, far]) - centre).max(axis=1)
        typical = np.median(extents[extents > 0]) if extents.any() else 1.0
    return centre, math.ldexp(1, min(-math.frexp(typical)[1], 1000))


def _sample(points: Points) -> Array:
    every = max(len(points.rows) // 256, points.rows.size // SAMPLE_CELLS) + 1
    sample: Array = points.rows[::every] * points.weights[::every, None]
    return sample
