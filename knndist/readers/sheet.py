"""What CSV, Parquet and ARFF have in common: named columns, in Arrow batches."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import pyarrow as pa

from knndist.readers.batch import Request
from knndist.readers.cells import Decimal


@dataclass(frozen=True)
class Piece:
    batch: pa.RecordBatch
    """A column for each name of its sheet. Numbers may come as numbers or as text."""

    where: Callable[[int], str]
    """Names a row of the batch for a message, as "train.csv, line 214"."""


@dataclass(frozen=True)
class Sheet:
    """One open file of a table."""

    url: str
    names: Sequence[str]
    headed: bool
    pieces: Callable[[Set[int]], Iterator[Piece]]
    """Takes the columns that must come as written. The first piece may add to that set."""

    decimal: Decimal = None
    usual_label: str | None = None
    declared: Mapping[int, bool] = field(default_factory=dict)
    """Whether a column is categorical, where the format says so."""

    blank_columns: int = 0
    notes: tuple[str, ...] = ()


SheetOpener = Callable[[str, Request], AbstractContextManager[Sheet | None]]
"""Gives None for a file with nothing in it."""
