"""Tables in memory: pandas and polars data frames, and Arrow tables."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import pyarrow as pa

from knndist.data.formats.batch import Batches, Request
from knndist.data.formats.table.arrow import Where, arrow_table, numbered
from knndist.data.formats.table.reader import read_table
from knndist.data.matching import as_text
from knndist.errors import InputError


def read(request: Request) -> Batches:
    """Read `request.data` by the rules of a Parquet file with the same columns."""
    name, data = request.source, request.data
    table = _from_pandas(data, name) if hasattr(data, "iloc") else pa.table(data)

    def batches(max_rows: int) -> Iterator[tuple[pa.RecordBatch, Where]]:
        # Slices, and not the table's own chunks, since a column's first rows decide its kind.
        slices = (table.slice(start, max_rows) for start in range(0, len(table), max_rows))
        return numbered(
            name, (one for part in slices for one in part.combine_chunks().to_batches())
        )

    file = arrow_table(name, next(batches(1))[0], batches, request) if len(table) else None
    return read_table([name], lambda *_: nullcontext(file), request)


def _from_pandas(frame: Any, name: str) -> pa.Table:
    """Convert a pandas data frame. Its sparse columns become dense, and mixed ones become text."""
    frame = frame.set_axis([str(column) for column in frame.columns], axis=1)
    for column in frame.columns[frame.columns.duplicated()][:1]:
        raise InputError(f"{name} has two columns named {column!r}. Rename one.")
    if getattr(frame.index, "start", 0) or getattr(frame.index, "step", 1) != 1:
        # Arrow stores no column for a RangeIndex, but this one is not the row numbers.
        frame.index = frame.index.astype("Int64")
    try:
        return pa.Table.from_pandas(frame, nthreads=1)
    except (pa.ArrowException, TypeError, OverflowError):
        for column in frame.columns:
            frame[column] = _convertible(frame[column])
        if frame.index.dtype == object and frame.index.nlevels == 1:
            frame.index = frame.index.map(as_text)
        return pa.Table.from_pandas(frame, nthreads=1)


def _convertible(series: Any) -> Any:
    """Return the series, or its values as text if Arrow has no type for them."""
    if hasattr(series, "sparse"):
        series = series.sparse.to_dense()
    try:
        pa.array(series, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):
        return series.astype(object).map(as_text).where(series.notna(), None)
    return series
