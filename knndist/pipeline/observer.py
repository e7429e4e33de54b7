"""How a run tells of its progress."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class Observer:
    """Times the stages, and shows nothing. The command line has its own."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - start

    def expect(self, total: int, unit: str, done: int = 0) -> None:
        """The size of the current stage, and how much of it an earlier run did."""

    def advance(self, amount: int) -> None:
        """May be called from any thread."""

    def dashboard(self, link: str) -> None:
        """A cluster is ready."""
