"""The columns that Spark, Hive and DuckDB keep in the names of folders, as in label=spam/."""

import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from knndist.data.formats.table.table_file import RowGroup, TableFile
from knndist.rows.blocks import Array
from knndist.storage.remote import locate


def with_partition_columns(file: TableFile, source: str) -> TableFile:
    """Add a column for each folder named `column=value` between the source and the file."""
    if not file.headed or "=" not in file.url:
        return file
    folders = re.findall(r"([^/=]+)=([^/]*)/", _path_below(file.url, source))
    columns = {
        unquote(name): unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "")
        for name, value in folders
        if unquote(name) not in file.names
    }
    if not columns:
        return file
    width, values = len(file.names), list(columns.values())

    def row_groups(texts: Set[int]) -> Iterator[RowGroup]:
        return (_WithConstants(group, width, values) for group in file.row_groups(texts))

    literal_columns = {*file.literal_columns, *range(width, width + len(values))}
    return replace(
        file, names=[*file.names, *columns], row_groups=row_groups, literal_columns=literal_columns
    )


def _path_below(url: str, source: str) -> str:
    """Return the part of the file's path below the source, or below a pattern's fixed folders."""
    if url.startswith(source.rstrip("/")):
        return url.removeprefix(source.rstrip("/"))
    path, pattern = locate(url)[1], locate(source)[1]
    return path.removeprefix(re.split(r"[*?[]", pattern)[0].rpartition("/")[0])


@dataclass(frozen=True)
class _WithConstants:
    """A row group of `width` columns, followed by columns with one text in every row."""

    group: RowGroup
    width: int
    values: Sequence[str]

    def __len__(self) -> int:
        return len(self.group)

    def where(self, row: int) -> str:
        return self.group.where(row)

    def column(self, position: int) -> pa.Array:
        if position < self.width:
            return self.group.column(position)
        return pa.repeat(self.values[position - self.width], len(self))

    def raw_column(self, position: int) -> pa.Array:
        return self.group.raw_column(position) if position < self.width else self.column(position)

    def numbers(self, positions: Array) -> tuple[Array, Array]:
        is_plain, is_own = np.zeros(len(positions), bool), positions < self.width
        is_plain[is_own], values = self.group.numbers(positions[is_own])
        return is_plain, values
