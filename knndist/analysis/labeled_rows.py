"""Sums over the labeled rows of a stored set, which tasks read block by block."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import TypeVar

import numpy as np

from knndist.analysis.compare.models import InMemoryRows, Part
from knndist.cluster.runner import Runner
from knndist.data.labels.targets import has_label
from knndist.kernels.blas import one_thread
from knndist.rows.blocks import Array, Block, Rows
from knndist.rows.encoded import rows_within_cells
from knndist.rows.reduction import reduce_blocks

T = TypeVar("T")

READ_CELLS = 1 << 22
TASK_ROWS = (1 << 13, 1 << 16)
"""The limits on a task's rows. With READ_CELLS, they fix the order of every sum."""


@dataclass(frozen=True)
class StreamedRows:
    rows: Rows
    labels: Rows
    positive: int | None
    """If it is given, each part gets flags for the rows of this class, in place of the labels."""

    runner: Runner

    def total(self, part: Part[T], combine: Callable[[T, T], T] = add) -> T:
        """Combine `part` over the labeled rows, of which there must be at least one."""
        block_rows = rows_within_cells(READ_CELLS, self.rows)
        return reduce_blocks(
            partial(self.runner.map, "add-up"),
            partial(_block_total, part, combine, self.positive),
            combine,
            [self.rows, self.labels],
            block_rows=block_rows,
            task_rows=int(np.clip(4 * block_rows, *TASK_ROWS)),
        )


def _block_total(
    part: Part[T], combine: Callable[[T, T], T], positive: int | None, block: Block, labels: Array
) -> T | None:
    known = has_label(labels)
    if not known.any():
        return None
    if not known.all():
        block, labels = block[known], labels[known]
    with one_thread():
        labeled = InMemoryRows(block, labels if positive is None else labels == positive)
        return labeled.total(part, combine)
