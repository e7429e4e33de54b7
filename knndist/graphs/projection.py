"""Random projection as a lazy Dask array, blockwise over rows and over columns."""

import uuid
from collections.abc import Iterator
from typing import Any

import dask.array as da
import numpy as np
from dask.array.core import Array as DaskArray
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef

from knndist.errors import InputError
from knndist.graphs.projection_layout import Source, layout, values_per_row
from knndist.methods.projection import Projector, finished, unscaled
from knndist.rows import Array, Block, LazyRows, Rows, load, spans


def project(
    rows: Source,
    projector: Projector,
    *,
    source: str,
    memory: int,
    cores: int,
    row_chunk: int | None = None,
) -> DaskArray:
    """Dense chunks of whole rows. `memory` is the bytes that one task may use."""
    count, width = rows.shape
    if width != projector.width:
        raise InputError(
            f"{source} has {width:,} columns, but the projection is for {projector.width:,}. "
            "Give rows with the same columns as the training set."
        )
    meta = np.empty((0, projector.dimensions), projector.dtype)
    cut = layout(rows, projector, memory=memory, cores=cores, row_chunk=row_chunk)
    if not count:
        return da.from_array(meta)
    if isinstance(rows, DaskArray):
        rows = as_blocks(rows).rechunk((cut.row_chunk, cut.column_chunk), method="tasks")
    token = tokenize(identity(rows), projector, source, cut)
    name, heights = f"project-{token}", list(spans(count, cut.row_chunk))
    tasks = []
    for i, height in enumerate(heights):
        parts = []
        for j, columns in enumerate(spans(width, cut.column_chunk)):
            parts.append(
                Task(
                    (f"project-columns-{token}", i, j),
                    _project_columns,
                    _share(rows, (i, j), (height, columns)),
                    cut.read_width,
                    projector,
                    source,
                    height.start,
                    columns.start,
                )
            )
        inputs = parts if len(parts) == 1 else [part.ref() for part in parts]
        tasks += parts if len(parts) > 1 else []
        tasks.append(Task((name, i, 0), finished, List(*inputs), projector, source, height.start))
    graph = HighLevelGraph.from_collections(
        name, {task.key: task for task in tasks}, [rows] if isinstance(rows, DaskArray) else []
    )
    chunks = tuple(height.stop - height.start for height in heights), (projector.dimensions,)
    return DaskArray(graph, name, chunks, meta=meta)


def identity(rows: Source) -> str:
    """Hashing rows that are in memory would take as long as projecting them."""
    return tokenize(rows) if isinstance(rows, LazyRows | DaskArray) else uuid.uuid4().hex


def as_blocks(rows: DaskArray) -> DaskArray:
    """With sparse chunks as CSR, which unlike some formats can be cut and joined."""
    if values_per_row(rows) is None:
        return rows
    blocks: DaskArray = rows.map_blocks(_as_csr, meta=rows._meta, token="as-csr")
    return blocks


def _as_csr(chunk: Any) -> Block:
    from scipy.sparse import csr_array

    block = csr_array(chunk, copy=True)
    block.sum_duplicates()
    return block


def _share(rows: Source, place: tuple[int, int], window: tuple[slice, slice]) -> Any:
    if isinstance(rows, DaskArray):
        return TaskRef((rows.name, *place))
    return DataNode(None, _window(rows, *window))


def _window(rows: Rows, height: slice, columns: slice) -> Rows:
    """Sparse rows are never cut by column, and need not know how."""
    whole = columns.stop - columns.start == rows.shape[1]
    return rows[height] if whole else rows[height, columns]


def _project_columns(
    rows: Rows, read_width: int, projector: Projector, source: str, row: int, column: int
) -> Array:
    return unscaled(_blocks(rows, read_width, column), projector, source, row, column)


def _blocks(rows: Rows, read_width: int, first_column: int) -> Iterator[Block]:
    """Reads begin at multiples of `read_width` in the whole row, as stored chunks do."""
    width = rows.shape[1]
    if width <= read_width:
        yield load(rows)
        return
    for columns in spans(width, read_width, -(first_column % read_width)):
        yield load(rows[:, max(0, columns.start) : columns.stop])
