"""Parquet. A column of equally long lists, such as embeddings, is that many columns."""

import re
from collections.abc import Iterator, Set
from contextlib import contextmanager
from functools import partial
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from knndist.errors import InputError
from knndist.readers.batch import Request
from knndist.readers.layout import columns_named
from knndist.readers.sheet import Piece, Sheet
from knndist.readers.sources import opened

BATCH_CELLS = 1 << 20


@contextmanager
def open_sheet(url: str, request: Request) -> Iterator[Sheet | None]:
    with opened(url) as stream:
        try:
            file = parquet.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
            yield _sheet(url, file, request) if file.metadata.num_rows else None
        except pa.ArrowException as error:
            raise InputError(f"{url} cannot be read as Parquet ({error}). Save it again.") from None


def _sheet(url: str, file: parquet.ParquetFile, request: Request) -> Sheet:
    fields = file.schema_arrow
    ignored = columns_named(request.job.input.ignore, fields.names)
    lists = [field.name for field in fields if _is_vector(field.type) and field.name not in ignored]
    first = next(file.iter_batches(1, columns=lists)).to_pylist()[0] if lists else {}
    lengths = {name: len(first[name] or ()) for name in lists}
    partition = _partition(url, request.source, fields.names)
    names: list[str] = []
    declared = {}
    for field in fields:
        if pa.types.is_dictionary(field.type):
            declared[len(names)] = True
        length = lengths.get(field.name)
        names += [field.name] if length is None else [f"{field.name}[{i}]" for i in range(length)]
    names += partition
    pieces = partial(_pieces, url, file, names, lengths, partition)
    return Sheet(url, names, headed=True, pieces=pieces, declared=declared)


def _is_vector(kind: pa.DataType) -> bool:
    if not isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return False
    return bool(pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type))


def _partition(url: str, source: str, names: list[str]) -> dict[str, str]:
    """The columns that Spark and Hive keep in the names of folders, as label=spam/."""
    fixed = re.split(r"[*?[]", source)[0].rstrip("/")
    found = re.findall(r"([^/=]+)=([^/]*)/", url.rpartition(fixed.rpartition("/")[2] or "\0")[2])
    return {
        unquote(key): unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "")
        for key, value in found
        if key not in names
    }


def _pieces(
    url: str,
    file: parquet.ParquetFile,
    names: list[str],
    lengths: dict[str, int],
    partition: dict[str, str],
    _texts: Set[int],
) -> Iterator[Piece]:
    done = 0
    for batch in file.iter_batches(max(64, BATCH_CELLS // max(len(names), 16))):
        where = partial(_where, url, done)
        columns = []
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            columns += _spread(column, name, lengths[name], where) if name in lengths else [column]
        columns += [pa.repeat(value, len(batch)) for value in partition.values()]
        yield Piece(pa.RecordBatch.from_arrays(columns, names), where)
        done += len(batch)


def _spread(column: pa.Array, name: str, length: int, where: partial[str]) -> list[pa.Array]:
    sizes = column.value_lengths().to_pylist()
    for row, size in enumerate(sizes):
        if size != length or not size:
            raise InputError(
                f"{where(row)}: the list in column {name!r} has {size or 0:,} values, but every "
                f"row needs as many as the first, {length:,}. Mend it, or use input.ignore."
            )
    flat = pa.RecordBatch.from_arrays([column.flatten().cast(pa.float64(), safe=False)], [name])
    values = flat.to_tensor(null_to_nan=True).to_numpy().reshape(len(column), length)
    return [
        pa.Array.from_buffers(pa.float64(), len(column), [None, pa.py_buffer(one)])
        for one in np.ascontiguousarray(values.T)
    ]


def _where(url: str, done: int, row: int) -> str:
    return f"{url}, row {done + row}"
