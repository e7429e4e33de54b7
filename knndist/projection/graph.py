"""Random projection as a lazy Dask array, blockwise over rows and over columns."""

from collections.abc import Iterator
from typing import Any

import dask.array as da
import numpy as np
from dask.array.core import Array as DaskArray
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef

from knndist.errors import InputError
from knndist.projection.layout import Layout, layout
from knndist.projection.projector import Projector, partial_product, sum_and_scale
from knndist.rows.blocks import Block, Rows, aligned_spans, load, spans
from knndist.rows.dask_arrays import Source, as_blocks, token_of


def project(
    rows: Source,
    projector: Projector,
    *,
    source: str,
    memory: int,
    cores: int,
    row_chunk: int | None = None,
    first_row: int = 0,
) -> DaskArray:
    """Return the projected rows in dense chunks of whole rows.

    A task may use `memory` bytes. Messages number the rows from `first_row`.
    """
    count, width = rows.shape
    if width != projector.width:
        raise InputError(
            f"{source} has {width:,} columns, but the projection is for {projector.width:,}. "
            "Give rows with the same columns as the training set."
        )
    if not count:
        empty: DaskArray = da.empty((0, projector.dimensions), dtype=projector.dtype)
        return empty
    cut = layout(rows, projector, memory=memory, cores=cores, row_chunk=row_chunk)
    inputs = []
    if isinstance(rows, DaskArray):
        rows = as_blocks(rows).rechunk((cut.row_chunk, cut.column_chunk), method="tasks")
        inputs.append(rows)
    name = f"project-{token_of(rows, projector, source, first_row, cut)}"
    tasks = {task.key: task for task in _tasks(name, rows, projector, source, first_row, cut)}
    return DaskArray(
        HighLevelGraph.from_collections(name, tasks, inputs),
        name,
        chunks=(cut.row_chunk, -1),
        shape=(count, projector.dimensions),
        meta=np.empty((0, 0), projector.dtype),
    )


def _tasks(
    name: str, rows: Source, projector: Projector, source: str, first_row: int, cut: Layout
) -> Iterator[Task]:
    """Yield, for each chunk of rows, a task for each chunk of columns and one that adds them."""
    for i, height in enumerate(spans(rows.shape[0], cut.row_chunk)):
        parts = [
            Task(
                (f"columns-to-{name}", i, j),
                partial_product,
                Task(
                    None,
                    _blocks,
                    _chunk_argument(rows, (i, j), height, width),
                    cut.read_width,
                    width.start,
                ),
                *(projector, source, first_row + height.start, width.start),
            )
            for j, width in enumerate(spans(rows.shape[1], cut.column_chunk))
        ]
        sums = parts  # A single part is computed within the last task.
        if len(parts) > 1:
            yield from parts
            sums = [part.ref() for part in parts]
        yield Task(
            (name, i, 0), sum_and_scale, List(*sums), projector, source, first_row + height.start
        )


def _chunk_argument(rows: Source, place: tuple[int, int], height: slice, width: slice) -> Any:
    if isinstance(rows, DaskArray):
        return TaskRef((rows.name, *place))
    return DataNode(None, cut_columns(rows[height], width))


def cut_columns(rows: Rows, columns: slice) -> Rows:
    """Slice the columns unless all are wanted, since sparse rows cannot be sliced that way."""
    return rows if columns == slice(0, rows.shape[1]) else rows[:, columns]


def _blocks(rows: Rows, read_width: int, first_column: int) -> Iterator[Block]:
    """Yield the rows in strips of columns that begin where stored chunks do."""
    for columns in aligned_spans(rows.shape[1], read_width, first_column):
        yield load(cut_columns(rows, columns))
