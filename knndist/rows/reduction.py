"""Reductions over rows that are streamed block by block."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any, TypeVar

from knndist.rows.blocks import load, spans

T = TypeVar("T")


def reduce_blocks(
    map_tasks: Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]],
    part: Callable[..., T | None],
    combine: Callable[[T, T], T],
    columns: Sequence[Any],
    *,
    block_rows: int,
    task_rows: int,
) -> T:
    """Combine `part(*blocks)` over the blocks of `columns`, which all have the same rows.

    `map_tasks` is an ordered map, and may run its tasks on a cluster. The order of combining
    follows from `block_rows` and `task_rows` alone, so no chunking or cluster changes a bit.
    `part` returns None for a block that adds nothing, but it must not do so for every block.
    """
    tasks = ([column[at] for column in columns] for at in spans(columns[0].shape[0], task_rows))
    total: T | None = _combined(
        combine, map_tasks(partial(_task_total, part, combine, block_rows), tasks)
    )
    assert total is not None
    return total


def _task_total(
    part: Callable[..., T | None], combine: Callable[[T, T], T], block_rows: int, columns: list[Any]
) -> T | None:
    blocks = spans(columns[0].shape[0], block_rows)
    return _combined(combine, (part(*(load(column[at]) for column in columns)) for at in blocks))


def _combined(combine: Callable[[T, T], T], totals: Iterable[T | None]) -> T | None:
    """Combine the totals in order, skipping None. Return None if there is no other."""
    present = (total for total in totals if total is not None)
    first = next(present, None)
    return None if first is None else reduce(combine, present, first)
