"""Numbers, names and tables as people read them."""

import html
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from knndist.errors import redacted
from knndist.report.text import fitting, short, width

Result = dict[str, Any]
"""What a command found, as --json prints it."""

WIDTH = 100
"""The columns that a summary may take."""

_GAP = "  "
_NARROWEST_TEXT = 16
_ASCII_SIGNS = {"×": "x", "–": "-", "…": "...", "²": "^2", "←": "<-", "±": "+/-", "·": "*"} | dict(
    zip("▁▂▃▄▅▆▇█", "12345678", strict=True)
)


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
    """Remove secrets, and escape control characters and letters that the output cannot encode."""
    text = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in redacted(text))
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    for sign, plain in _ASCII_SIGNS.items():
        if not sign.encode(encoding, "ignore"):
            text = text.replace(sign, plain)
    return text.encode(encoding, "backslashreplace").decode(encoding)


def shortened(text: str, columns: int) -> str:
    """Return the printable text, cut in the middle if it is wider than `columns`."""
    text = printable(text)
    if width(text) <= columns:
        return text
    return printable(short(text, columns + 1 - len(printable("…"))))


def wrapped(text: str, columns: int = WIDTH, indent: int = 0) -> str:
    """Return the printable text, with long lines broken at spaces and indented by `indent`.

    textwrap would count an East Asian letter as one column.
    """
    lines = []
    for line in printable(text).split("\n"):
        while (end := fitting(line, columns)) < len(line):
            space = line.rfind(" ", indent + 1, end + 1)
            end = end if space < 0 else space
            lines.append(line[:end].rstrip())
            line = " " * indent + line[end:].lstrip()
        lines.append(line)
    return "\n".join(lines)


def table(rows: Iterable[Sequence[object]], align: str = "<>") -> str:
    """Align the cells in columns. `align` has "<" or ">" for each, and its last serves the rest.

    To fit in WIDTH, the widest left-aligned columns give way: the last wraps and others are cut.
    """
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
    sides = align.ljust(len(widths), align[-1])[: len(widths)]
    texts = [place for place, side in enumerate(sides) if side == "<"]
    widths = [min(columns, WIDTH) for columns in widths]
    for _ in range(sum(widths) + len(_GAP) * (len(widths) - 1) - WIDTH):
        widest = max(texts, key=widths.__getitem__)
        if widths[widest] > _NARROWEST_TEXT:
            widths[widest] -= 1
    return "\n".join(_table_line(row, sides, widths) for row in cells)


def _cell(value: object) -> str:
    return f"{value:,}" if isinstance(value, int) else printable(str(value)).replace("\n", " ")


def _table_line(row: list[str], sides: str, widths: list[int]) -> str:
    line = ""
    for place, (cell, side, columns) in enumerate(zip(row, sides, widths, strict=True)):
        if side == "<" and place == len(row) - 1:
            return (line + wrapped(cell, columns).replace("\n", "\n" + " " * width(line))).rstrip()
        cell = shortened(cell, columns)
        padding = " " * (columns - width(cell))
        line += (cell + padding if side == "<" else padding + cell) + _GAP
    return line.rstrip()


def as_html(summary: str) -> str:
    """Return a summary as a notebook should show it."""
    return f"<pre>{html.escape(summary)}</pre>"
