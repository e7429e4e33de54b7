"""Numbers, names and tables as people read them."""

from collections.abc import Iterable, Sequence
from typing import Any

Result = dict[str, Any]
"""What a command found, as --json prints it."""


def amount(count: float) -> str:
    for size, name in ((1e12, "trillion"), (1e9, "billion"), (1e6, "million")):
        if count >= size:
            return f"{count / size:,.1f} {name}"
    return f"{count:,.0f}"


def duration(seconds: float) -> str:
    for size, name in ((86400, "days"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {name}"
    return f"{seconds:.1f} s"


def size(count: float) -> str:
    for unit, name in ((1e12, "TB"), (1e9, "GB")):
        if count >= unit:
            return f"{count / unit:,.1f} {name}"
    return f"{max(count / 1e6, 1):.0f} MB"


def percent(share: float | None) -> str:
    return "–" if share is None else f"{100 * share:.2f} %"


def decimal(value: float | None) -> str:
    return "–" if value is None else f"{value:.3f}" if 0.1 <= abs(value) < 1000 else f"{value:.4g}"


def printable(text: str) -> str:
    """A label or a file's name must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def table(rows: Iterable[Sequence[object]], align: str = "<>") -> str:
    """`align` has a character for each column; its last serves for the rest."""
    cells = [[f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = align.ljust(len(widths), align[-1])
    lines = (zip(row, sides, widths, strict=False) for row in cells)
    return "\n".join("  ".join(f"{c:{side}{w}}" for c, side, w in line).rstrip() for line in lines)
