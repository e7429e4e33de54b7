"""Progress on standard error: a bar on a terminal, timestamped lines in a batch log."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import datetime

from knndist.cli.figures import amount, duration, printable
from knndist.errors import redacted
from knndist.pipeline.observer import Observer

LINE_SECONDS = 10


@dataclass
class _Meter:
    total: int
    unit: str
    done: int
    fresh: int = 0
    started: float = field(default_factory=time.monotonic)

    @property
    def share(self) -> float:
        return min(1.0, (self.done + self.fresh) / max(self.total, 1))

    def pace(self) -> str:
        if not self.fresh:
            return ""
        rate = self.fresh / (time.monotonic() - self.started)
        left = (1 - self.share) * self.total / rate
        return f"{amount(rate)} {self.unit}/s, {duration(left)} left"


class _Lines(Observer):
    def __init__(self) -> None:
        super().__init__()
        self._stage, self._meter, self._told = "", _Meter(0, "", 0), 0.0

    def say(self, text: str) -> None:
        print(f"{datetime.now():%Y-%m-%d %H:%M:%S} {text}", file=sys.stderr, flush=True)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self._stage = name
        with super().stage(name):
            yield

    def dashboard(self, link: str) -> None:
        self.say(f"Dashboard: {link}")

    def expect(self, total: int, unit: str, done: int = 0) -> None:
        self._meter = _Meter(total, unit, done)
        self._draw(now=True)

    def advance(self, amount: int) -> None:
        self._meter.fresh += amount
        self._draw(now=self._meter.share == 1)

    def _draw(self, *, now: bool) -> None:
        meter = self._meter
        if now or time.monotonic() - self._told > LINE_SECONDS:
            self._told = time.monotonic()
            share = f"{meter.share:.0%} of {amount(meter.total)} {meter.unit}"
            self.say(f"{self._stage}: {', '.join(filter(None, [share, meter.pace()]))}")


class _Bar(_Lines):
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        super().__init__()
        self.bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[pace]}"),
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=4,
        )

    def say(self, text: str) -> None:
        self.bar.console.print(text, markup=False, highlight=False, soft_wrap=True)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        task = self.bar.add_task(name, total=None, pace="")
        with super().stage(name):
            yield
        self.bar.remove_task(task)

    def _draw(self, *, now: bool) -> None:
        for task in self.bar.task_ids[-1:]:
            self.bar.update(task, total=1, completed=self._meter.share, pace=self._meter.pace())


class _Relay(logging.Handler):
    def __init__(self, lines: _Lines) -> None:
        super().__init__()
        self._lines = lines

    def emit(self, record: logging.LogRecord) -> None:
        self._lines.say(printable(redacted(record.getMessage())))


@contextmanager
def display() -> Iterator[Observer]:
    lines = _Bar() if sys.stderr.isatty() else _Lines()
    log, relay = logging.getLogger("knndist"), _Relay(lines)
    log.setLevel(logging.INFO)
    log.addHandler(relay)
    with ExitStack() as stack:
        stack.callback(log.removeHandler, relay)
        if isinstance(lines, _Bar):
            stack.enter_context(lines.bar)
        yield lines
