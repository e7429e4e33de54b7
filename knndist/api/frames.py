"""Predictions and neighbors as pandas data frames, and summaries as a notebook shows them."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from knndist.data.datasets import Dataset
from knndist.data.schema import Role
from knndist.model.fitted import Model, Queries
from knndist.rows.blocks import Array
from knndist.voting.table import Table

_LABELS, _IDS = ("label", "predicted", "neighbor_label"), ("id", "neighbor_id")


def predictions_frame(parts: Iterable[Table], model: Model, queries: Queries) -> pd.DataFrame:
    tables = list(parts)
    columns = {name: np.concatenate([part[name] for part in tables]) for name in tables[0]}
    return pd.DataFrame({name: _typed(name, columns[name], model, queries) for name in columns})


def neighbors_frame(parts: Iterable[Any], model: Model, queries: Queries) -> pd.DataFrame:
    """Return one frame for these Arrow tables."""
    frame: pd.DataFrame = pd.concat([part.to_pandas() for part in parts], ignore_index=True)
    for name in frame.columns.intersection([*_LABELS, *_IDS]):
        if not pd.api.types.is_numeric_dtype(frame[name]):
            frame[name] = _typed(name, frame[name].fillna("").to_numpy(object), model, queries)
    return frame


def _was_text(dataset: Dataset, role: Role) -> bool:
    """Return whether the user's column held strings. A text file cannot say."""
    schema = dataset.schema
    has_types = not schema.heading and role in schema.roles and schema.kind != "indexed"
    return role in schema.text_roles or (has_types and dataset.columns[role].dtype.kind == "T")


def _typed(name: str, column: Array, model: Model, queries: Queries) -> Any:
    """Labels and ids are held as text. Give them back as the numbers or booleans that they were."""
    if column.dtype.kind in "biuf":
        return column
    codes, texts = pd.factorize(column.astype(object))
    if name not in (*_LABELS, *_IDS):
        return texts[codes]
    classes = queries.labels.classes
    known = list(classes.names) if classes and name in _LABELS else texts[texts != ""].tolist()
    dataset = queries.dataset if name == "id" else model.train
    values = known if _was_text(dataset, "id" if name in _IDS else "label") else _values(known)
    lookup = dict(zip(known, values, strict=True))
    distinct = [lookup.get(text) for text in texts]
    if None not in distinct or not values or isinstance(values[0], str):
        return pd.Series(distinct, dtype=None if distinct else object).array.take(codes)
    return pd.array(distinct, pd.array(values).dtype).take(codes)  # Its type is nullable.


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
