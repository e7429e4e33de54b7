"""Sums over labeled rows that stay where they are stored."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import TypeVar

import numpy as np

from knndist.analysis.compare.models import InMemoryRows, Part
from knndist.cluster.runner import Runner
from knndist.data.labels.targets import has_label
from knndist.kernels.blas import one_thread
from knndist.rows.blocks import Rows, load, spans
from knndist.rows.encoded import rows_within_cells

T = TypeVar("T")

READ_CELLS = 1 << 22
TASK_ROWS = (1 << 13, 1 << 16)
"""The least and the most. With READ_CELLS, they fix the order of every sum."""


@dataclass(frozen=True)
class StreamedRows:
    """Blocks and their order follow from the shape alone, so no chunking changes a bit."""

    rows: Rows
    labels: Rows
    positive: int | None
    """A part is told which rows have this label; or, with None, the labels themselves."""

    runner: Runner

    def total(self, part: Part[T], combine: Callable[[T, T], T] = add) -> T:
        """Rows without a label are passed over. At least one must have one."""
        height = int(np.clip(4 * rows_within_cells(READ_CELLS, self.rows), *TASK_ROWS))
        shares = ((self.rows[at], self.labels[at]) for at in spans(self.rows.shape[0], height))
        add_up = partial(_share_total, part, combine, self.positive)
        totals = self.runner.map("add-up", add_up, shares)
        return reduce(combine, (total for total in totals if total is not None))


def _share_total(
    part: Part[T], combine: Callable[[T, T], T], positive: int | None, share: tuple[Rows, Rows]
) -> T | None:
    with one_thread():
        totals = (examples.total(part, combine) for examples in _reads(*share, positive))
        first = next(totals, None)
        return None if first is None else reduce(combine, totals, first)


def _reads(rows: Rows, labels: Rows, positive: int | None) -> Iterator[InMemoryRows]:
    codes = load(labels)
    for span in spans(len(codes), rows_within_cells(READ_CELLS, rows)):
        if (known := has_label(codes[span])).any():
            block, said = load(rows[span]), codes[span][known]
            yield InMemoryRows(
                block if known.all() else block[known],
                said if positive is None else said == positive,
            )
