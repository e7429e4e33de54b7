"""Parquet. A column of equally long lists, such as embeddings, is that many columns."""

from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from knndist.data.formats.batch import Batches, Request
from knndist.data.formats.table.cells import EXACT_INTEGERS
from knndist.data.formats.table.column_roles import columns_named
from knndist.data.formats.table.reader import read_table
from knndist.data.formats.table.table_file import (
    ArrowRowGroup,
    Kind,
    RowGroup,
    TableFile,
    as_matrix,
)
from knndist.data.sources import opened
from knndist.errors import InputError
from knndist.rows.blocks import Array

BATCH_CELLS = 1 << 20
BATCH_BYTES = 8 << 20


def read(urls: Sequence[str], request: Request) -> Batches:
    """Read Parquet files as one table."""
    return read_table(urls, open_table, request)


@contextmanager
def open_table(url: str, request: Request) -> Iterator[TableFile | None]:
    with opened(url) as stream:
        try:
            reader = parquet.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
            yield _table_file(url, reader, request) if reader.metadata.num_rows else None
        except pa.ArrowException as error:
            raise InputError(f"{url} cannot be read as Parquet ({error}). Save it again.") from None


def _table_file(url: str, reader: parquet.ParquetFile, request: Request) -> TableFile:
    fields = reader.schema_arrow
    settings = request.job.input
    chosen = columns_named(settings.features, fields.names) or set(fields.names)
    chosen -= columns_named(settings.ignore, fields.names)
    lists = [field.name for field in fields if _is_vector(field.type) and field.name in chosen]
    first = next(reader.iter_batches(1, columns=lists)).to_pylist()[0] if lists else {}
    vectors = {name: [f"{name}[{i}]" for i in range(len(first[name] or ()))] for name in lists}
    names: list[str] = []
    declared_kinds: dict[int, Kind] = {}
    literal_columns = set()
    for field in fields:
        if pa.types.is_dictionary(field.type):
            declared_kinds[len(names)] = "category"
        if _is_text(field.type):
            literal_columns.add(len(names))
        names += vectors.get(field.name, [field.name])
    index = (fields.pandas_metadata or {}).get("index_columns", [])
    ranges = {
        str(level["name"]): level
        for level in index
        if isinstance(level, dict) and level["name"] not in (None, *names)
    }
    names += ranges
    return TableFile(
        url,
        names,
        headed=True,
        row_groups=partial(_row_groups, url, reader, names, vectors, list(ranges.values())),
        declared_kinds=declared_kinds,
        literal_columns=literal_columns,
        vectors=vectors,
        index=[*(level for level in index if isinstance(level, str)), *ranges],
    )


def _is_text(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _is_vector(kind: pa.DataType) -> bool:
    if not isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return False
    return bool(pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type))


def _row_groups(
    url: str,
    reader: parquet.ParquetFile,
    names: list[str],
    vectors: dict[str, list[str]],
    ranges: list[dict[str, Any]],
    _texts: Set[int],
) -> Iterator[RowGroup]:
    """Yield the rows. `ranges` are the named indexes that pandas saved as a start and a step."""
    done = 0
    for batch in reader.iter_batches(_batch_rows(reader.metadata, len(names))):
        where = partial(_where, url, done)
        columns = []
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            is_vector = name in vectors
            columns += (
                _split_vectors(column, name, len(vectors[name]), where) if is_vector else [column]
            )
        rows = np.arange(done, done + len(batch), dtype=np.int64)
        columns += [_as_arrow(level["start"] + level["step"] * rows) for level in ranges]
        spread = pa.RecordBatch.from_arrays(columns, names)
        yield ArrowRowGroup(spread, where, spread.column)
        done += len(batch)


def _batch_rows(metadata: parquet.FileMetaData, width: int) -> int:
    """Return how many rows to read at once. Long texts make them fewer."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    row_bytes = max(group.total_byte_size // max(group.num_rows, 1) for group in groups)
    return int(max(64, min(BATCH_CELLS // max(width, 16), BATCH_BYTES // max(row_bytes, 1))))


def _split_vectors(column: pa.Array, name: str, length: int, where: partial[str]) -> list[pa.Array]:
    sizes = column.value_lengths().to_pylist()
    for row, size in enumerate(sizes):
        if size != length or not size:
            raise InputError(
                f"{where(row)}: the list in column {name!r} has {size or 0:,} values, but every "
                f"row needs as many as the first, {length:,}. Mend it, or use input.ignore."
            )
    flat = column.flatten()
    values = as_matrix(pa.RecordBatch.from_arrays([flat], [name])).reshape(len(column), length)
    if pa.types.is_integer(flat.type) and (np.abs(values) >= EXACT_INTEGERS).any():
        # These keep their type, so that the table can tell whether float64 holds them.
        return [flat[i::length] for i in range(length)]
    return [_as_arrow(one) for one in np.ascontiguousarray(values.T)]


def _as_arrow(values: Array) -> pa.Array:
    """Return the values as an Arrow array. `pa.array` would import pandas."""
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])


def _where(url: str, done: int, row: int) -> str:
    return f"{url}, row {done + row}"
