"""Any source of rows as a Dask array."""

import uuid
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from dask.array.core import Array as DaskArray
from dask.delayed import Delayed, delayed
from dask.task_spec import DataNode
from scipy.sparse import csr_array, issparse

from knndist.rows.blocks import Block, Rows, spans

Source: TypeAlias = Rows | DaskArray


def unique_key(name: str) -> str:
    """A key that the dashboard shows as `name`. Hashing the data would cost as much as using it."""
    return f"{name}-{uuid.uuid4().hex}"


def task(name: str, function: Callable[..., Any], *inputs: Any) -> Delayed:
    """One task on the results of `inputs`. Plain arguments are best bound with `partial`."""
    call: Delayed = delayed(function, name=name)(*inputs, dask_key_name=unique_key(name))
    return call


def as_dask_array(rows: Source, chunk_rows: int, name: str) -> DaskArray:
    """Chunks of whole rows. Those of stored rows are handles, which a task reads block by block.

    Handing it the data instead would make Dask hold every chunk that two tasks share.
    """
    if isinstance(rows, DaskArray):
        regrouped: DaskArray = rows.rechunk((chunk_rows, -1), method="tasks")
        return regrouped
    name, cuts = unique_key(name), list(spans(rows.shape[0], chunk_rows)) or [slice(0, 0)]
    graph: dict[Any, Any] = {
        (name, at, 0): DataNode((name, at, 0), rows[cut]) for at, cut in enumerate(cuts)
    }
    heights = tuple(cut.stop - cut.start for cut in cuts)
    return DaskArray(graph, name, (heights, rows.shape[1:]), meta=np.empty((0, 0), rows.dtype))


def as_blocks(rows: DaskArray) -> DaskArray:
    """With sparse chunks as CSR, which can be cut and joined. Dask may take them for dense."""
    blocks: DaskArray = rows.map_blocks(_as_block, meta=rows._meta, token="as-block")
    return blocks


def _as_block(chunk: Any) -> Block:
    return as_csr(chunk) if issparse(chunk) else np.asarray(chunk)


def as_csr(matrix: Any) -> Block:
    block = csr_array(matrix)
    if not block.has_canonical_format:
        block = block.copy()
        block.sum_duplicates()
    return block


def row_spans(array: DaskArray) -> list[slice]:
    ends = np.cumsum(array.chunks[0]).tolist()
    return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
