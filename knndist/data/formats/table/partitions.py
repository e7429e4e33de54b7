"""The columns that Spark, Hive and DuckDB keep in the names of folders, as in label=spam/."""

import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from knndist.data.formats.table.sheet import Piece, Sheet
from knndist.rows.blocks import Array
from knndist.storage.remote import locate


def with_partition_columns(sheet: Sheet, source: str) -> Sheet:
    """Add a column for each folder named `column=value` between the source and the sheet's file."""
    if not sheet.headed or "=" not in sheet.url:
        return sheet
    folders = re.findall(r"([^/=]+)=([^/]*)/", _path_below(sheet.url, source))
    columns = {
        unquote(name): unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "")
        for name, value in folders
        if unquote(name) not in sheet.names
    }
    if not columns:
        return sheet
    width, values = len(sheet.names), list(columns.values())

    def pieces(texts: Set[int]) -> Iterator[Piece]:
        return (_WithConstants(piece, width, values) for piece in sheet.pieces(texts))

    literal = {*sheet.literal, *range(width, width + len(values))}
    return replace(sheet, names=[*sheet.names, *columns], pieces=pieces, literal=literal)


def _path_below(url: str, source: str) -> str:
    """Return the part of the file's path below the source, or below a pattern's fixed folders."""
    if url.startswith(source.rstrip("/")):
        return url.removeprefix(source.rstrip("/"))
    path, pattern = locate(url)[1], locate(source)[1]
    return path.removeprefix(re.split(r"[*?[]", pattern)[0].rpartition("/")[0])


@dataclass(frozen=True)
class _WithConstants:
    """A piece of `width` columns, followed by columns that hold one text in every row."""

    piece: Piece
    width: int
    values: Sequence[str]

    def __len__(self) -> int:
        return len(self.piece)

    def where(self, row: int) -> str:
        return self.piece.where(row)

    def column(self, place: int) -> pa.Array:
        if place < self.width:
            return self.piece.column(place)
        return pa.repeat(self.values[place - self.width], len(self))

    def unrounded(self, place: int) -> pa.Array:
        return self.piece.unrounded(place) if place < self.width else self.column(place)

    def numbers(self, places: Array) -> tuple[Array, Array]:
        is_plain, is_own = np.zeros(len(places), bool), places < self.width
        is_plain[is_own], values = self.piece.numbers(places[is_own])
        return is_plain, values
