"""Progress on standard error: a bar on a terminal, timestamped lines in a batch log."""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from datetime import datetime
from typing import Any

from knndist.cluster.observer import Observer
from knndist.report.terminal import amount, duration, printable

QUIET_SECONDS = 3.0
"""A Python call shows no progress until it has taken this long."""


def described(progress: dict[str, Any]) -> str:
    """Return a line such as `search: 25%, 100 of 400 rows done, 2.0 billion pairs/s`."""
    if "total" not in progress:
        return str(progress["stage"])
    return f"{progress['stage']}: {_share(progress):.0%}, {_details(progress)}"


def _share(progress: dict[str, Any]) -> float:
    """Return the share that is done, rounded down so that 100% means finished."""
    return int(100 * progress["done"] // max(progress["total"], 1)) / 100


def _details(progress: dict[str, Any]) -> str:
    unit = progress["unit"]
    done, total = progress["done"], progress["total"]
    parts = [f"{done:,} of {total:,} {unit} done"]
    if "rows" in progress:
        parts = [f"{progress['rows_done']:,} of {progress['rows']:,} rows done"]
    if "per_second" in progress:
        parts += [f"{amount(progress['per_second'])} {unit}/s"]
        parts += [f"{duration(progress['seconds_left'])} left"]
    return ", ".join(parts)


class _Lines(Observer):
    seconds_between = 10.0

    def say(self, text: str) -> None:
        with suppress(OSError):  # A closed terminal must not keep the job from stopping cleanly.
            sys.stderr.write(f"{datetime.now():%Y-%m-%d %H:%M:%S} {text}\n")
            sys.stderr.flush()

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        with super().stage(name):
            yield
            if "total" in self.progress():
                self.draw()

    def expect(self, total: int, unit: str, done: int = 0, **rows: int) -> None:
        super().expect(total, unit, done, **rows)
        self.draw()

    def line(self) -> str:
        return described(self.progress())

    def dashboard(self, directions: str) -> None:
        self.say(f"Dashboard: {directions}")

    def draw(self) -> None:
        if line := self.line():
            self.say(line)


class _Bar(_Lines):
    seconds_between = 0.25

    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console
        from rich.table import Column

        super().__init__()
        console = Console(stderr=True)
        self.bar = progress.Progress(
            progress.SpinnerColumn("line" if console.options.ascii_only else "dots"),
            progress.TextColumn("{task.description}"),
            progress.BarColumn(bar_width=20, table_column=Column(min_width=20)),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[details]}", table_column=Column(overflow="fold")),
            console=console,
            transient=True,
            auto_refresh=False,
        )
        self._task = self.bar.add_task("", total=None, details="")

    def say(self, text: str) -> None:
        self.bar.console.print(text, markup=False, highlight=False, soft_wrap=True)

    def draw(self) -> None:
        progress = self.progress()
        is_measured = "total" in progress
        # A total above 1 keeps the bar from being shown as finished.
        self.bar.tasks[0].total = 1.001 if is_measured else None
        self.bar.update(
            self._task,
            description=progress["stage"],
            completed=_share(progress) if is_measured else 0,
            details=_details(progress) if is_measured else "",
            refresh=True,
        )


class _Relay(logging.Handler):
    def __init__(self, lines: _Lines) -> None:
        super().__init__()
        self._lines = lines

    def emit(self, record: logging.LogRecord) -> None:
        self._lines.say(printable(record.getMessage()))


@contextmanager
def display() -> Iterator[Observer]:
    """Show a command's progress and notes on standard error."""
    lines, ended = _Bar() if sys.stderr.isatty() else _Lines(), threading.Event()

    def keep_drawing() -> None:
        while not ended.wait(lines.seconds_between):
            lines.draw()

    log, relay = logging.getLogger("knndist"), _Relay(lines)
    log.setLevel(logging.INFO)
    log.addHandler(relay)
    with ExitStack() as stack:
        stack.callback(log.removeHandler, relay)
        if isinstance(lines, _Bar):
            stack.enter_context(lines.bar)
        threading.Thread(target=keep_drawing, daemon=True).start()
        stack.callback(ended.set)
        yield lines


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


@contextmanager
def interactive_display() -> Iterator[Observer]:
    """Show a long Python call's progress on one line, in a notebook or on a terminal."""
    observer, ended = Observer(), threading.Event()

    def keep_drawing() -> None:
        if ended.wait(QUIET_SECONDS):
            return
        line = ""
        while not ended.is_set():
            line = described(observer.progress()).ljust(len(line))
            print(f"\r{line}", end="", file=sys.stderr, flush=True)
            ended.wait(0.5)
        print(f"\r{' ' * len(line)}\r", end="", file=sys.stderr, flush=True)

    drawer = threading.Thread(target=keep_drawing, daemon=True)
    if _is_interactive():
        drawer.start()
    try:
        yield observer
    finally:
        ended.set()
        if drawer.is_alive():
            drawer.join()


def dask_progress() -> AbstractContextManager[object]:
    """Show the progress of a long Dask graph, in a notebook or on a terminal."""
    if not _is_interactive():
        return nullcontext()
    from dask.diagnostics.progress import ProgressBar

    return ProgressBar(QUIET_SECONDS, out=sys.stderr)
