"""The predictions table, and writers that stream any table to CSV or Parquet."""

import csv
import io
import re
from collections.abc import Iterable, Mapping
from typing import IO, Any

import numpy as np

from knndist.data.datasets import Dataset
from knndist.data.labels.classes import Classes
from knndist.rows.blocks import Array, LazyRows
from knndist.voting.votes import Votes

Table = dict[str, Array]

MAIL_COLUMNS = ("message_id", "sender", "subject")
_COPIED = ("id", *MAIL_COLUMNS)

_ORDER = ("row", "id", "label", "predicted", "confidence", *MAIL_COLUMNS, "score")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_ANY_FORMULA = re.compile(rf"\0(?:{_FORMULA.pattern})")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def prediction_table(
    votes: Votes,
    classes: Classes | None,
    truth: Array | None = None,
    columns: Mapping[Any, Array] | None = None,
    first_row: int = 0,
) -> Table:
    """Return the columns of predictions.csv for a block.

    `columns` holds the block's `Dataset.columns` and `Dataset.details`, read into memory.
    """
    return in_table_order(
        row=first_row + np.arange(len(votes.predicted)),
        label=None if truth is None else label_names(truth, classes),
        predicted=label_names(votes.predicted, classes),
        confidence=votes.confidence,
        score=votes.score,
        **{name: column for name, column in (columns or {}).items() if name in _COPIED},
    )


def copied_columns(dataset: Dataset) -> dict[str, LazyRows]:
    """Return the columns of a data set that its predictions table repeats."""
    details = dataset.details if dataset.schema.has_mail else {}
    columns = [*dataset.columns.items(), *details.items()]
    return {name: column for name, column in columns if name in _COPIED}


def in_table_order(**columns: Array | None) -> Table:
    """Return the columns that are not None, in the order of the predictions table."""
    return {name: column for name in _ORDER if (column := columns.get(name)) is not None}


def label_names(labels: Array, classes: Classes | None) -> Array:
    """Return the name of each class code, or "" for none. A regression's targets stay numbers."""
    if classes is None:
        return labels
    if labels.size < len(classes.names):
        names = [classes.names[code] if code >= 0 else "" for code in labels.ravel().tolist()]
        return np.array(names, object).reshape(labels.shape)
    return np.asarray(np.array([*classes.names, ""], object)[labels])


def write_csv(file: IO[bytes], parts: Iterable[Table]) -> None:
    """Write the parts as one table with a header. No cell can act as a spreadsheet formula."""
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
    return inert_texts(cells)


def inert_texts(texts: list[str]) -> list[str]:
    """Escape texts for a spreadsheet, which would run =1+1 and end a row at a carriage return."""
    joined = "\0" + "\0".join(texts)
    if "\r" not in joined and not _ANY_FORMULA.search(joined):  # One search spares one for each.
        return texts
    inert = {text: _inert(text) for text in set(texts)}
    return list(map(inert.__getitem__, texts))


def _inert(text: str) -> str:
    is_formula = _FORMULA.match(text) and not _NUMBER.fullmatch(text)
    return ("'" + text if is_formula else text).replace("\r", "\n")


def write_parquet(file: IO[bytes], parts: Iterable[Table]) -> None:
    """Write the parts as row groups of one table. An empty text or NaN becomes null."""
    # These import pyarrow, which a small prediction does not need.
    from knndist.voting.arrow import as_arrow_table, write_arrow_parquet

    write_arrow_parquet(file, map(as_arrow_table, parts))


WRITERS = {"csv": write_csv, "parquet": write_parquet}
