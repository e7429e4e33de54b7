"""The timing and progress of a run's stages."""

import signal
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

STOP_SIGNALS = tuple(
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
    if hasattr(signal, name)
)
"""Sent by terminals, Kubernetes and batch systems to stop a job. Windows has only the first two."""

_hooks: ContextVar[tuple[tuple[str, Callable[[], object]], ...]] = ContextVar("hooks", default=())


@contextmanager
def before_stage(name: str, action: Callable[[], object]) -> Iterator[None]:
    """Within this context, call `action` whenever a run in this thread starts the stage `name`."""
    token = _hooks.set((*_hooks.get(), (name, action)))
    try:
        yield
    finally:
        _hooks.reset(token)


@dataclass
class _StageProgress:
    total: int
    unit: str
    done_earlier: int
    started: float
    rows: int
    rows_done: int
    done_now: int = 0


class Observer:
    """Times the stages and counts their progress. The command line's subclasses display it."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.current = ""
        self._counts: _StageProgress | None = None
        self._lock = threading.Lock()

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Run the stage's hooks, and time the body as that stage."""
        for hooked, action in _hooks.get():
            if hooked == name:
                action()
        start, outer = time.perf_counter(), self.current
        self.current, self._counts = name, None
        yield
        self.current, self._counts = outer, None
        self.seconds[name] += time.perf_counter() - start

    def expect(
        self, total: int, unit: str, done: int = 0, *, rows: int = 0, rows_done: int = 0
    ) -> None:
        """Set the size of the current stage, and how much of it an earlier run did."""
        self._counts = _StageProgress(total, unit, done, time.monotonic(), rows, rows_done)

    def advance(self, amount: int = 0, *, rows: int = 0) -> None:
        """Add to the current stage's progress. Any thread may call this."""
        with self._lock:
            if counts := self._counts:
                counts.done_now += amount
                counts.rows_done += rows

    def progress(self) -> dict[str, Any]:
        """Return the current stage and, once they are known, its progress and this run's rate."""
        progress: dict[str, Any] = {"stage": self.current}
        if counts := self._counts:
            # A task that runs twice counts twice, and the last counts may arrive after the rows.
            done = min(counts.done_earlier + counts.done_now, counts.total)
            if counts.rows_done == counts.rows > 0:
                done = counts.total
            progress |= {"unit": counts.unit, "done": done, "total": counts.total}
            if counts.rows:
                progress |= {"rows_done": counts.rows_done, "rows": counts.rows}
            elapsed = time.monotonic() - counts.started  # Windows' clock ticks only every 16 ms.
            if done > counts.done_earlier and elapsed:
                rate = (done - counts.done_earlier) / elapsed
                progress |= {"per_second": rate, "seconds_left": (counts.total - done) / rate}
        return progress

    def line(self) -> str:
        """Return the progress as one line of text."""
        return self.current

    def dashboard(self, directions: str) -> None:
        """Tell the user how to find the dashboard of a cluster that has just started."""
