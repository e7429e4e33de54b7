"""Arrow's typed columns as a table, for Parquet, JSON Lines and data frames.

A column of equally long lists, such as embeddings, becomes one column for each of its values.
"""

from collections.abc import Callable, Iterable, Iterator, Set
from typing import Any

import numpy as np
import pyarrow as pa

from knndist.data.formats.batch import Request
from knndist.data.formats.table.cells import EXACT_INTEGERS
from knndist.data.formats.table.column_roles import columns_named
from knndist.data.formats.table.table_file import (
    ArrowRowGroup,
    Kind,
    RowGroup,
    TableFile,
    as_matrix,
)
from knndist.errors import InputError
from knndist.rows.blocks import Array

BATCH_CELLS = 1 << 20

Where = Callable[[int], str]
"""Names a row of a batch for a message."""


def arrow_table(
    url: str,
    first_row: pa.RecordBatch,
    batches: Callable[[int], Iterable[tuple[pa.RecordBatch, Where]]],
    request: Request,
) -> TableFile:
    """Describe a table by its first row. `batches` takes the most rows that a batch should have."""
    fields, settings = first_row.schema, request.job.input
    chosen = columns_named(settings.features, fields.names) or set(fields.names)
    chosen -= columns_named(settings.ignore, fields.names)
    names: list[str] = []
    vectors: dict[str, list[str]] = {}
    kinds: dict[int, Kind] = {}
    literal = set()
    for field, column in zip(fields, first_row.columns, strict=True):
        if pa.types.is_dictionary(field.type):
            kinds[len(names)] = "category"
        if _is_text(field.type):
            literal.add(len(names))
        if _is_vector(field.type) and field.name in chosen:
            length = len(_flatten(column)[0])
            vectors[field.name] = [f"{field.name}[{i}]" for i in range(length)]
        names += vectors.get(field.name, [field.name])
    index = (fields.pandas_metadata or {}).get("index_columns", [])
    # pandas saves a RangeIndex as its start and step, and not as a column.
    ranges: dict[str, dict[str, Any]] = {
        str(level["name"]): level
        for level in index
        if isinstance(level, dict) and level["name"] not in (None, *names)
    }
    names += ranges

    def row_groups(_as_text: Set[int]) -> Iterator[RowGroup]:
        done = 0
        for batch, where in batches(max(64, BATCH_CELLS // max(len(names), 16))):
            columns = []
            for name, column in zip(fields.names, batch.columns, strict=True):
                if name in vectors:
                    columns += _split_vectors(column, name, len(vectors[name]), where)
                else:
                    columns.append(column)
            rows = np.arange(done, done + len(batch), dtype=np.int64)
            columns += [_as_arrow(one["start"] + one["step"] * rows) for one in ranges.values()]
            flat = pa.RecordBatch.from_arrays(columns, names)
            yield ArrowRowGroup(flat, where, flat.column)
            done += len(batch)

    return TableFile(
        url,
        names,
        headed=True,
        row_groups=row_groups,
        declared_kinds=kinds,
        literal_columns=literal,
        vectors=vectors,
        index=[*(level for level in index if isinstance(level, str)), *ranges],
    )


def numbered(url: str, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[pa.RecordBatch, Where]]:
    """Pair each batch with a function that names its rows by their number in the table, from 0."""
    done = 0
    for batch in batches:
        yield batch, lambda row, first=done: f"{url}, row {first + row}"  # type: ignore[misc]
        done += len(batch)


def _is_text(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _is_vector(kind: pa.DataType) -> bool:
    """Return whether this is a tensor, or a list of numbers or booleans, nested to any depth."""
    kind = getattr(kind, "storage_type", kind)
    if not _is_list(kind):
        return False
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, _is_vector)
    return any(test(kind.value_type) for test in tests)


def _flatten(column: pa.Array) -> tuple[pa.Array, Array]:
    """Return all values of a column of lists or tensors, and how many each row has."""
    if getattr(column.type, "permutation", None) and not column.null_count:
        values = column.to_numpy_ndarray()  # It undoes the order in which the axes are stored.
        return pa.array(values.ravel()), np.full(len(values), values[0].size)
    starts = np.arange(len(column) + 1)
    while _is_list(getattr(column.type, "storage_type", column.type)):
        column = getattr(column, "storage", column)
        lengths = [length or 0 for length in column.value_lengths().to_pylist()]
        starts, column = np.cumsum([0, *lengths])[starts], column.flatten()
    return column, np.diff(starts)


def _split_vectors(column: pa.Array, name: str, length: int, where: Where) -> list[pa.Array]:
    """Return one array for each position in the lists, which must all have `length` values."""
    flat, sizes = _flatten(column)
    if not _is_vector(column.type):
        sizes[:] = 0
    for row in np.flatnonzero((sizes != length) | (sizes == 0))[:1].tolist():
        raise InputError(
            f"{where(row)}: the list in column {name!r} has {sizes[row]:,} values, but every "
            f"row needs as many as the first, {length:,}. Fix it, or use input.ignore."
        )
    values = as_matrix(pa.RecordBatch.from_arrays([flat], [name])).reshape(len(column), length)
    if pa.types.is_integer(flat.type) and (np.abs(values) >= EXACT_INTEGERS).any():
        # These keep their type, so that the table reader can tell whether float64 holds them.
        return [flat[i::length] for i in range(length)]
    return [_as_arrow(one) for one in np.ascontiguousarray(values.T)]


def _as_arrow(values: Array) -> pa.Array:
    """Return the values as an Arrow array. `pa.array` would import pandas."""
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])
