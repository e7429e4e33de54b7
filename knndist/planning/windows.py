"""How far a test chunk goes between two checkpoints. The pace of the search itself decides."""

import math
from dataclasses import dataclass, replace

from knndist.planning.memory import CANDIDATE_BYTES, MIB
from knndist.planning.plan import FEWEST_QUERIES, WINDOW_SECONDS, Plan

_BLIND_CELLS = 1 << 32
"""Pairs × columns for a task whose speed is unknown: about a minute under the slowest metric."""

_SCREEN_GAIN = 512

_MOST_WAVES, _MOST_WAITING_BYTES = 64, 8 * MIB


@dataclass
class Throughput:
    """Pairs a second in one lane, by the client's clock, so that waiting in a queue counts."""

    pairs: float | None = None

    def note(self, pairs: float, seconds: float) -> None:
        """A short window may be all overhead, so it cannot show that the pace has dropped."""
        if seconds > WINDOW_SECONDS or pairs > (self.pairs or 0) * seconds:
            self.pairs = pairs / seconds


def next_window(
    plan: Plan, queries: int, left: int, lanes: int, pace: Throughput, *, bounded: bool
) -> tuple[int, Plan]:
    """How many of the `left` training rows come next, and the plan that cuts them into tasks.

    Many lanes that each start from nothing repeat each other's work. So a long search begins with a
    short window that is cut along the queries instead, and gives all later tasks a bound.
    """
    blind = math.ceil(_BLIND_CELLS / ((queries + 16) * (plan.train.width + 24)))
    reach = blind * (_SCREEN_GAIN if plan.filtered else 1)
    if pace.pairs is not None:
        reach = math.ceil(pace.pairs * WINDOW_SECONDS / queries)
    if plan.asked.train:
        chunks = lanes * _waves(plan, reach if bounded else min(reach, blind))
        return min(left, chunks * plan.train_chunk), plan
    if lanes > 2 and not bounded and left > blind * lanes:
        parts = min(lanes, math.ceil(queries / FEWEST_QUERIES))
        rows = min(blind * parts, math.ceil(left / lanes / 16))
        height = min(plan.test_chunk, math.ceil(queries / parts))
        return rows, replace(plan, test_chunk=height, train_chunk=rows)
    windows = math.ceil(left / (lanes * reach))
    rows = math.ceil(left / windows)
    lanes = 1 if plan.is_trivial else lanes
    return rows, replace(plan, train_chunk=math.ceil(rows / lanes))


def _waves(plan: Plan, rows: int) -> int:
    """Of the user's own training chunks, how many a lane takes in one window."""
    affordable = _MOST_WAITING_BYTES // (plan.test_chunk * plan.k * CANDIDATE_BYTES)
    return max(1, min(rows // plan.train_chunk, affordable, _MOST_WAVES))
