"""Parquet files, streamed in batches of rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
from pyarrow import parquet

from knndist.data.formats.batch import Batches, Request
from knndist.data.formats.table.arrow import Where, arrow_table, numbered
from knndist.data.formats.table.reader import read_table
from knndist.data.formats.table.table_file import TableFile
from knndist.data.sources import opened
from knndist.errors import InputError

BATCH_BYTES = 8 << 20


def read(urls: Sequence[str], request: Request) -> Batches:
    """Read Parquet files as one table."""
    return read_table(urls, _open_table, request)


@contextmanager
def _open_table(url: str, request: Request) -> Iterator[TableFile | None]:
    def batches(max_rows: int) -> Iterator[tuple[pa.RecordBatch, Where]]:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        row_bytes = max(group.total_byte_size // max(group.num_rows, 1) for group in groups)
        # Rows with long texts come in shorter batches.
        rows = min(max_rows, max(64, BATCH_BYTES // max(row_bytes, 1)))
        return numbered(url, file.iter_batches(rows))

    with opened(url) as stream:
        try:
            file = parquet.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
            first_row = next(file.iter_batches(1), None)
            yield None if first_row is None else arrow_table(url, first_row, batches, request)
        except pa.ArrowException as error:
            raise InputError(f"{url} cannot be read as Parquet ({error}). Save it again.") from None
