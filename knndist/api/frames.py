"""Predictions and neighbors as pandas data frames, and summaries as a notebook shows them."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from knndist.data.labels.classes import Classes
from knndist.rows.blocks import Array
from knndist.voting.table import Table

_LABELS, _IDS = ("label", "predicted", "neighbor_label"), ("id", "neighbor_id")


def predictions_frame(parts: Iterable[Table], classes: Classes | None) -> pd.DataFrame:
    tables = list(parts)
    columns = {name: np.concatenate([part[name] for part in tables]) for name in tables[0]}
    return pd.DataFrame({name: _typed(name, columns[name], classes) for name in columns})


def neighbors_frame(parts: Iterable[Any], classes: Classes | None) -> pd.DataFrame:
    """Return one frame for these Arrow tables."""
    frame: pd.DataFrame = pd.concat([part.to_pandas() for part in parts], ignore_index=True)
    for name in frame.columns.intersection([*_LABELS, *_IDS]):
        if not pd.api.types.is_numeric_dtype(frame[name]):
            frame[name] = _typed(name, frame[name].fillna("").to_numpy(object), classes)
    return frame


def _typed(name: str, column: Array, classes: Classes | None) -> Any:
    """Labels and ids are held as text. Give them back as numbers if that is what they spell."""
    if column.dtype.kind in "biuf":
        return column
    codes, texts = pd.factorize(column.astype(object))
    if name not in (*_LABELS, *_IDS):
        return texts[codes]
    known = list(classes.names) if classes and name in _LABELS else texts[texts != ""].tolist()
    values = _values(known)
    lookup = dict(zip(known, values, strict=True))
    distinct = [lookup.get(text) for text in texts]
    if None not in distinct or not values or isinstance(values[0], str):
        return pd.Series(distinct, dtype=None if distinct else object).array.take(codes)
    return pd.array(distinct, pd.array(values).dtype).take(codes)  # Its type can hold a gap.


def _values(texts: Sequence[str]) -> list[Any]:
    if set(texts) <= {"true", "false"}:
        return [text == "true" for text in texts]
    for kind in (int, float):
        with suppress(ValueError):
            numbers = [kind(text) for text in texts]
            spelled = (str(number) for number in numbers)
            if all(
                text in (own, own.removesuffix(".0"))
                for text, own in zip(texts, spelled, strict=True)
            ):
                return numbers
    return list(texts)
