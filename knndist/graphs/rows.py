"""Any source of rows as a Dask array."""

import operator

import dask.array as da
import numpy as np
from dask.array.core import Array as DaskArray
from dask.base import tokenize

from knndist.rows import Rows


def chunked(rows: Rows, chunks: tuple[int | tuple[int, ...], ...], name: str) -> DaskArray:
    """The chunks of stored rows are handles, which the task that gets one reads block by block.

    Handing it the data instead would make Dask hold every chunk that two tasks share.
    """
    array: DaskArray = da.from_array(
        rows,
        chunks=chunks,
        name=f"{name}-{tokenize(rows, chunks)}",
        asarray=False,
        fancy=False,
        getitem=operator.getitem,
        meta=np.empty((0,) * len(chunks), rows.dtype),
    )
    return array
