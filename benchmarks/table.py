"""A line of the speed table."""

import math
from typing import NamedTuple

HEADING = """\
| Work | Size | knndist, s | Beside, s | Ratio | Target | Same |
|---|---|---|---|---|---|---|"""


class Line(NamedTuple):
    work: str
    sizes: tuple[int, ...]
    seconds: float
    peer: str
    peer_seconds: float
    target: float | None = None
    same: float | None = None
    """The share of the peer's answers that equal ours."""

    @property
    def ratio(self):
        return self.peer_seconds / self.seconds

    @property
    def rate(self):
        """Multiply-adds a second, had every pair been multiplied."""
        return math.prod(self.sizes) / self.seconds

    def __str__(self):
        ratio = f"{self.ratio:.{1 + (self.ratio < 1)}f}x"
        target = f"{self.target:.2g}x" if self.target else ""
        if self.target and self.ratio < self.target:
            target += " **missed**"
        cells = (
            self.work,
            " × ".join(f"{size:,}" for size in self.sizes),
            f"{self.seconds:.3f}",
            f"{self.peer} {self.peer_seconds:.3f}",
            ratio,
            target,
            "" if self.same is None else f"{100 * self.same:.0f} %",
        )
        return f"| {' | '.join(cells)} |"
