"""A table's column of dates, times or durations, as seconds."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa

from knndist.data import times
from knndist.data.formats.table.cells import MISSING_TEXTS
from knndist.data.formats.table.kinds import TextColumn
from knndist.data.schema import DateOrder
from knndist.rows.blocks import Array

_MICROSECONDS = {"day": 86_400 * 10**6, "s": 10**6, "ms": 1000, "us": 1}
_MISSING_TIMES = MISSING_TEXTS | {"NaT"}


def typed_seconds(column: pa.Array) -> Array:
    """Return a column of one of Arrow's time types in seconds, with NaN for a null."""
    kind = column.type
    unit = getattr(kind, "unit", "day" if pa.types.is_date32(kind) else "ms")
    ticks = np.frombuffer(column.buffers()[1], f"i{kind.byte_width}")[column.offset :][
        : len(column)
    ]
    microseconds = ticks // 1000 if unit == "ns" else ticks * float(_MICROSECONDS[unit])
    return np.where(np.from_dlpack(column.is_null().cast(pa.uint8())), np.nan, microseconds / 10**6)


@dataclass
class TimeEncoder:
    """Parses one column's texts, all in the same order of day, month and year."""

    whole_column: Callable[[], Iterator[TextColumn]]
    """Reads the whole column again, since a late row may be the first to show the order."""

    order: DateOrder | None = None
    training_order: DateOrder | None = None

    def encode(self, cells: TextColumn, stated_format: str | None = None) -> Array:
        """Return each row's seconds. `stated_format` is a `strptime` format from the file."""
        if self.order is None and stated_format is None:
            self.order = self._find_order(cells)
        values = [self._seconds(text, stated_format) for text in cells.texts]
        order = f" in the order {self.order}" if self.order else ""
        return cells.by_row(
            values,
            f"is not a date or time{order}. Write it like 2024-01-31 13:45:00+01:00, "
            "or name the column in input.categorical or input.ignore.",
        )

    def _seconds(self, text: str, stated_format: str | None) -> float | None:
        if text in _MISSING_TIMES:
            return np.nan
        if stated_format:
            with suppress(ValueError):
                return times.since_epoch(datetime.strptime(text, stated_format))
        return times.seconds(text, self.order)

    def _find_order(self, cells: TextColumn) -> DateOrder | None:
        """Infer the order of day and month, from the whole column if necessary."""
        evidence = times.OrderEvidence()
        evidence.add(cells.texts)
        if not evidence.is_undecided:
            return evidence.order
        for more in self.whole_column():
            evidence.add(more.texts)
            if evidence.order:
                return evidence.order
        if self.training_order not in evidence.possible:
            assert evidence.ambiguous is not None
            where = cells.where_first(cells.texts.index(evidence.ambiguous))
            raise evidence.error(f"{where}, column {cells.name!r}")
        return self.training_order
