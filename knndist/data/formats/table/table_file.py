"""What every table format provides: named columns, read in groups of consecutive rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np
import pyarrow as pa

from knndist.data.formats.batch import Request
from knndist.data.schema import DecimalMark
from knndist.rows.blocks import Array

Kind = Literal["number", "category", "time"]
"""What a feature column holds."""

_REAL = pa.float64()


class RowGroup(Protocol):
    """Consecutive rows of a table. A column is given by its position in `TableFile.names`."""

    def __len__(self) -> int: ...

    def where(self, row: int, /) -> str:
        """Name a row for a message, as "train.csv, line 214"."""

    def column(self, position: int, /) -> pa.Array:
        """Return a column. Numbers may come as numbers or as text."""

    def raw_column(self, position: int, /) -> pa.Array:
        """Return a column as the file holds it, before any conversion to float64."""

    def numbers(self, positions: Array, /) -> tuple[Array, Array]:
        """Return a mask of the positions that hold plain numbers, and those columns as float64."""


@dataclass(frozen=True)
class ArrowRowGroup:
    """A row group with one Arrow array for each column."""

    batch: pa.RecordBatch
    where: Callable[[int], str]
    raw_column: Callable[[int], pa.Array]

    def __len__(self) -> int:
        return len(self.batch)

    def column(self, position: int) -> pa.Array:
        return self.batch.column(position)

    def numbers(self, positions: Array) -> tuple[Array, Array]:
        types = self.batch.schema.types
        is_plain = np.array(
            [_holds_numbers(types[position]) for position in positions.tolist()], bool
        )
        return is_plain, as_matrix(self.batch.select(positions[is_plain].tolist()))


@dataclass(frozen=True)
class TableFile:
    """One open file of a table."""

    url: str
    names: Sequence[str]
    headed: bool
    """Whether `names` came from the file. Otherwise they are "1", "2", …"""

    row_groups: Callable[[Set[int]], Iterator[RowGroup]]
    """Takes the columns that are needed as text. That set may grow after the first group."""

    decimal: DecimalMark = None
    default_label: str | None = None
    """The label column by the format's own convention, as ARFF's last attribute."""

    declared_kinds: Mapping[int, Kind] = field(default_factory=dict)
    """The kind of each column for which the format states one."""

    literal_columns: Set[int] = frozenset()
    """The text columns in which `NA` is a value, since the format has its own nulls."""

    time_formats: Mapping[int, str] = field(default_factory=dict)
    """The `strptime` format of each column for which the file states one."""

    vectors: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each column of lists, the names of the columns that its values became."""

    index: Sequence[str] = ()
    """The columns that the file's metadata calls its index."""

    blank_columns: int = 0
    notes: tuple[str, ...] = ()


TableOpener = Callable[[str, Request], AbstractContextManager[TableFile | None]]
"""Opens one file. It gives None for an empty file."""


def as_matrix(batch: pa.RecordBatch) -> Array:
    """Return the columns as float64. Arrow's other conversions to NumPy would import pandas."""
    if not batch.num_columns:
        return np.empty((len(batch), 0))
    if any(kind != _REAL for kind in batch.schema.types):
        columns = [column.cast(_REAL, safe=False) for column in batch.columns]
        batch = pa.RecordBatch.from_arrays(columns, batch.schema.names)
    matrix: Array = batch.to_tensor(null_to_nan=True).to_numpy()
    return matrix


def _holds_numbers(kind: pa.DataType) -> bool:
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)
