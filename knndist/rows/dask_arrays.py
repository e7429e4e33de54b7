"""Keys, single tasks and Dask arrays for any source of rows."""

import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import numpy as np
from dask.array.core import Array as DaskArray
from dask.delayed import Delayed, delayed
from dask.system import CPU_COUNT
from dask.tokenize import tokenize
from scipy.sparse import csr_array, issparse
from xxhash import xxh3_128_digest

from knndist.rows.blocks import Array, Block, Rows, spans

Source: TypeAlias = Rows | DaskArray


_HASHED_BYTES = 16 << 20


def unique_key(name: str) -> str:
    """Return a new key that the dashboard shows as `name`, for a task that must always run."""
    return f"{name}-{uuid.uuid4().hex}"


def token_of(*values: Any) -> str:
    """Return a token that is equal for equal values, as Dask's is, but faster for large arrays."""
    token: str = tokenize(*(_hashed(value) if _is_large(value) else value for value in values))
    return token


def _is_large(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.nbytes > _HASHED_BYTES


def _hashed(rows: Array) -> object:
    def digest(span: slice) -> bytes:
        return xxh3_128_digest(np.ascontiguousarray(rows[span]).data)

    parts = spans(len(rows), max(1, len(rows) * _HASHED_BYTES // rows.nbytes))
    with ThreadPoolExecutor(CPU_COUNT) as pool:
        return rows.shape, rows.dtype.str, b"".join(pool.map(digest, parts))


def task(name: str, function: Callable[..., Any], *inputs: Any) -> Delayed:
    """Return one task on the results of `inputs`. Bind plain arguments with `partial`."""
    call: Delayed = delayed(function, name=name)(*inputs, dask_key_name=unique_key(name))
    return call


def as_blocks(rows: DaskArray) -> DaskArray:
    """Convert sparse chunks to CSR, which can be sliced and stacked. Dask may think them dense."""
    blocks: DaskArray = rows.map_blocks(_as_block, meta=rows._meta, token="as-block")
    return blocks


def _as_block(chunk: Any) -> Block:
    return as_csr(chunk) if issparse(chunk) else np.asarray(chunk)


def as_csr(matrix: Any) -> Block:
    """Return a CSR array with sorted indices and no repeats, without changing `matrix`."""
    block = csr_array(matrix)
    if not block.has_canonical_format:
        block = block.copy()
        block.sum_duplicates()
    return block


def row_spans(array: DaskArray) -> list[slice]:
    """Return the rows of each chunk."""
    ends = np.cumsum(array.chunks[0]).tolist()
    return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
