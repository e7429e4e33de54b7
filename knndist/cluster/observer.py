"""How a run tells of its progress."""

import signal
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
"""From a terminal, from Kubernetes, and from batch systems as the wall-time nears."""


@dataclass
class _Meter:
    total: int
    unit: str
    earlier: int
    started: float
    fresh: int = 0
    rows: int = 0
    rows_done: int = 0


class Observer:
    """Times and counts the stages, and shows nothing. The command line has its own."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.current = ""
        self._meter: _Meter | None = None
        self._lock = threading.Lock()

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start, outer = time.perf_counter(), self.current
        self.current, self._meter = name, None
        yield
        self.current, self._meter = outer, None
        self.seconds[name] += time.perf_counter() - start

    def expect(
        self, total: int, unit: str, done: int = 0, *, rows: int = 0, rows_done: int = 0
    ) -> None:
        """The size of the current stage, and how much of it an earlier run did."""
        self._meter = _Meter(total, unit, done, time.monotonic(), rows=rows, rows_done=rows_done)

    def advance(self, amount: int = 0, *, rows: int = 0) -> None:
        """May be called from any thread."""
        with self._lock:
            if meter := self._meter:
                meter.fresh += amount
                meter.rows_done += rows

    def progress(self) -> dict[str, Any]:
        """The rate is this run's own. A task that is run twice counts twice, up to the total."""
        facts: dict[str, Any] = {"stage": self.current}
        if meter := self._meter:
            is_whole = meter.rows_done == meter.rows > 0  # before the last news has come in
            done = meter.total if is_whole else min(meter.earlier + meter.fresh, meter.total)
            facts |= {"unit": meter.unit, "done": done, "total": meter.total}
            if meter.rows:
                facts |= {"rows_done": meter.rows_done, "rows": meter.rows}
            if done > meter.earlier:
                rate = (done - meter.earlier) / (time.monotonic() - meter.started)
                facts |= {"per_second": rate, "seconds_left": (meter.total - done) / rate}
        return facts

    def line(self) -> str:
        """The progress, in words."""
        return self.current

    def dashboard(self, directions: str) -> None:
        """A cluster is ready."""
