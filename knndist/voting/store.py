"""predictions.zarr, and the same as a table."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from knndist.rows.blocks import Array
from knndist.storage import files
from knndist.storage.arrays import Group, StoredArray, create_array, create_group, record_metadata

Table = dict[str, Array]

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


@dataclass(frozen=True)
class PredictionStore:
    group: Group
    arrays: dict[str, StoredArray]

    @classmethod
    def create(
        cls, url: str, rows: int, chunk_rows: int, dtype: Any, classes: Sequence[str] | None
    ) -> Self:
        """A regression has no classes, and only `predicted`."""
        group, layout = create_group(url, complete=False), {"predicted": ((), dtype)}
        if classes is not None:
            group.attrs["classes"] = list(classes)
            layout |= {"confidence": ((), float), "probabilities": ((len(classes),), float)}  # type: ignore[dict-item]
        arrays = {
            name: create_array(
                group, name, (rows, *row), kind, chunks=(min(rows, chunk_rows), *row)
            )
            for name, (row, kind) in layout.items()
        }
        return cls(group, arrays)

    def write(self, rows: slice, **values: Array) -> None:
        for name, array in self.arrays.items():
            array[rows].write(values[name])

    def read(self, rows: slice, positive: int | None = None) -> Table:
        """Return the table's columns, with the share of the class `positive` as `score`."""
        table = {name: array[rows].read() for name, array in self.arrays.items() if array.ndim == 1}
        if positive is not None:
            table["score"] = self.arrays["probabilities"][rows, positive : positive + 1].read()[
                :, 0
            ]
        return table

    def mark_complete(self) -> None:
        record_metadata(self.group, complete=True)


def write_csv(url: str, parts: Iterable[Table]) -> None:
    with files.writing(url) as file:
        for number, part in enumerate(parts):
            text = io.StringIO()
            writer = csv.writer(text, lineterminator="\n")
            if not number:
                writer.writerow(part)
            writer.writerows(zip(*map(_cells, part.values()), strict=True))
            file.write(text.getvalue().encode(errors="backslashreplace"))


def _cells(column: Array) -> list[Any]:
    if column.dtype.kind == "f":
        return list(np.where(np.isnan(column), None, column).tolist())  # type: ignore[call-overload]
    cells: list[Any] = column.tolist()
    if column.dtype.kind in "biu":
        return cells
    inert = {cell: _inert(cell) for cell in set(cells)}
    return list(map(inert.__getitem__, cells))


def _inert(text: str) -> str:
    """A spreadsheet would run =1+1, and would start a new row at a bare carriage return."""
    is_formula = _FORMULA.match(text) and not _NUMBER.fullmatch(text)
    return ("'" + text if is_formula else text).replace("\r", "\n")


def write_parquet(url: str, parts: Iterable[Table]) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    def arrow(column: Array) -> Any:
        """An empty text or NaN becomes null."""
        if column.dtype.kind in "biuf":
            return pa.array(column, from_pandas=True)
        return pa.array(column.tolist(), pa.string(), mask=column == "")

    tables = (pa.table({name: arrow(part[name]) for name in part}) for part in parts)
    first = next(tables)
    with files.writing(url) as file, parquet.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)
