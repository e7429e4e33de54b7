"""Screens propose the pairs worth scoring. They may rule out only what cannot be a neighbour."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from knndist.kernels.dots import GROUP, PANEL
from knndist.kernels.screen import BASE, sift, sift_again
from knndist.methods.neighbours.bounds import Bound, slack_of
from knndist.methods.neighbours.kernels import Kernel, aligned_zeros, padded
from knndist.methods.neighbours.points import Frame, Pairs, Points
from knndist.rows import Array, spans

MOST_PAIRS = 1 << 20
MOST_STRIP_ROWS = 4096
RUN_ROWS = 16


class Screen(Protocol):
    @property
    def name(self) -> str: ...

    def survivors(self, block: Points, eligible: Array) -> Iterator[Pairs]:
        """Each batch is to be scored before the next is asked for, which tightens the screen."""


@dataclass(frozen=True)
class EveryPair:
    """For what no screen fits."""

    queries: int
    name = "plain"

    def survivors(self, block: Points, eligible: Array) -> Iterator[Pairs]:
        for rows in spans(len(eligible), 128):
            for queries in spans(self.queries, 256):
                grid = np.meshgrid(np.r_[queries], eligible[rows], indexing="ij", copy=False)
                yield np.array(grid, np.int32).reshape(2, -1)


class BoundScreen:
    """Keeps the pairs that the bound cannot put beyond `reach()`, which has a value a query."""

    def __init__(
        self,
        queries: Points,
        k: int,
        bound: Bound,
        kernels: Sequence[Kernel],
        reach: Callable[[], Array],
        seen: int,
    ) -> None:
        """`seen` is how many rows the reach has come from so far, at the least."""
        self._queries, self._k, self._bound, self._reach = queries, k, bound, reach
        self._kernel, *self._fallbacks = kernels
        self._count, self._terms = len(queries.weights), queries.terms
        self._slack = slack_of(self._terms)
        self._frame: Frame | None = None
        self._seen = seen
        room = min(MOST_PAIRS, self._count * (16 * k + 256)) + 4 * GROUP * MOST_STRIP_ROWS
        self._pairs, self._parked = np.empty((2, room), np.int32), np.empty((room, 3), np.float32)
        self._ends = np.array([0, room])

    @property
    def name(self) -> str:
        return self._kernel.name

    def survivors(self, block: Points, eligible: Array) -> Iterator[Pairs]:
        frame = self._frame or self._take_up(self._kernel, block)
        waiting = _shuffled_runs(eligible)
        while len(waiting):
            length = self._strip_rows()
            strip, waiting = waiting[:length], waiting[length:]
            kept = yield from self._sift(block, strip, frame)
            self._seen += len(strip)
            if self._fallbacks and self._is_too_slack(kept / len(strip) / self._count):
                yield from self._settle(frame, down_to=0)
                frame = self._take_up(self._fallbacks.pop(0), block)
        yield from self._settle(frame, down_to=0)

    def _take_up(self, kernel: Kernel, block: Points) -> Frame:
        self._kernel, self._frame = kernel, Frame(np.empty(0), 1.0)
        if kernel.framed and self._bound.degree:
            self._frame = Frame.around(self._queries, block, centred=self._bound.degree == 1)
        self._rounded = kernel.round_queries(self._queries, np.arange(self._count), self._frame)
        self._aimer = self._bound.queries(self._rounded.facts, self._slack)
        return self._frame

    def _strip_rows(self) -> int:
        """Few at first, while nearly everything is within reach."""
        most = min(self._kernel.strip_cells // self._terms, MOST_STRIP_ROWS)
        rows = min(max(self._k, self._seen // 2, RUN_ROWS), max(most, PANEL))
        return rows // PANEL * PANEL or rows

    def _is_too_slack(self, share_kept: float) -> bool:
        """Scoring one pair in 20 costs what int8 saves. Early on, a wide reach excuses more."""
        return share_kept > 0.05 + (4 * self._k + 500) / self._seen

    def _aims(self, frame: Frame) -> Array:
        aims = np.zeros((self._count + GROUP, 4), np.float32)[: self._count]  # a tile reads on
        with np.errstate(all="ignore"):
            reach = self._reach()
            for _ in range(self._bound.degree):  # the unit's square could overflow
                reach = reach * frame.unit
            for at, term in enumerate(self._aimer(reach)):
                aims[:, at] = term
        return aims

    def _sift(self, block: Points, strip: Array, frame: Frame) -> Generator[Pairs, None, int]:
        """Yields the likely pairs, parks the doubtful ones, and returns how many both were."""
        rows = self._kernel.round_rows(block, strip, frame)
        terms = aligned_zeros((3, padded(len(strip), PANEL)), np.float32)
        terms[BASE] = np.inf
        with np.errstate(all="ignore"):
            for at, term in enumerate(self._bound.rows(rows.facts, self._slack)):
                terms[at, : len(strip)] = term
        aims, ends, room, kept = self._aims(frame), self._ends, len(self._parked), 0
        for slab, operands in self._kernel.operands(self._rounded, rows):
            group = 0
            while group * GROUP < len(aims[slab]):
                kept += ends[1] - ends[0]
                group = sift(
                    operands, slab.start, group, aims[slab], terms, strip,
                    self._pairs, self._parked, ends,
                )  # fmt: skip
                kept -= ends[1] - ends[0]
                yield self._pairs[:, ends[1] :]
                ends[1] = room
                if ends[0] > room * 3 // 4:
                    yield from self._settle(frame, down_to=room // 2)
        return int(kept)

    def _settle(self, frame: Frame, down_to: int) -> Iterator[Pairs]:
        """Drop the parked pairs that are now out of reach; yield the rest if they are too many."""
        left = sift_again(self._pairs, self._parked, self._ends[0], self._aims(frame))
        if left > down_to:
            yield self._pairs[:, :left]
            left = 0
        self._ends[0] = left


def _shuffled_runs(rows: Array) -> Array:
    """In a sorted file each row could beat all before it. Short runs keep the reads sequential."""
    runs = len(rows) // RUN_ROWS
    order = np.random.default_rng(0).permutation(runs)
    shuffled = rows[: runs * RUN_ROWS].reshape(runs, RUN_ROWS)[order]
    return np.concatenate([shuffled.ravel(), rows[runs * RUN_ROWS :]])
