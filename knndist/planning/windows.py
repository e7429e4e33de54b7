"""Chooses how many training rows a test chunk meets between two checkpoints."""

import math
from dataclasses import dataclass

from knndist.planning.memory import CANDIDATE_BYTES, MIB
from knndist.planning.plan import WINDOW_SECONDS, Plan

_UNTIMED_VALUES = 1 << 32
"""Pairs × columns for a task whose speed is unknown: about a minute under the slowest metric."""

_FILTER_SPEEDUP = 512

_MAX_WAVES, _MAX_WAITING_BYTES = 64, 8 * MIB


@dataclass
class Throughput:
    """Pairs a second on one core, by the client's clock, so that waiting in a queue counts."""

    pairs: float | None = None

    def record(self, pairs: float, seconds: float) -> None:
        """Take a window's rate. A short window may be all overhead, so it cannot lower the rate."""
        if seconds > WINDOW_SECONDS or pairs > (self.pairs or 0) * seconds:
            self.pairs = pairs / seconds


def next_window(
    plan: Plan, queries: int, left: int, splits: int, throughput: Throughput, *, bounded: bool
) -> tuple[int, Plan]:
    """Return how many of the `left` training rows come next, and a plan for `splits` cores."""
    safe_rows = math.ceil(_UNTIMED_VALUES / ((queries + 16) * (plan.train.width + 24)))
    core_rows = math.ceil(safe_rows * plan.speedup * (_FILTER_SPEEDUP if plan.filtered else 1))
    if throughput.pairs is not None:
        core_rows = math.ceil(throughput.pairs * WINDOW_SECONDS / queries)
    if plan.asked.train:
        waves = _waves(plan, core_rows if bounded else min(core_rows, safe_rows))
        return min(left, splits * waves * plan.train_chunk), plan
    # An index gains less from a part of a block, so a filtered search takes a block at least.
    if plan.filtered and throughput.pairs is None:
        core_rows = max(core_rows, min(plan.block_rows, 8 * core_rows))
    rows = math.ceil(left / math.ceil(left / (splits * core_rows)))
    return rows, plan.cut(rows, splits, bounded=bounded)


def _waves(plan: Plan, rows: int) -> int:
    """Return how many of the user's own training chunks a core takes in one window."""
    affordable = _MAX_WAITING_BYTES // (plan.test_chunk * plan.k * CANDIDATE_BYTES)
    return max(1, min(rows // plan.train_chunk, affordable, _MAX_WAVES))
