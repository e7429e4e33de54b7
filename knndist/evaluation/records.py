"""Typed results as JSON."""

from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

INLINE = {"inline": True}
"""Field metadata: the JSON of the value is merged into that of its record, unless it is None."""

OPTIONAL = {"optional": True}
"""Field metadata: the field is left out of the JSON if it is None."""


def to_json(value: Any) -> Any:
    """Return the value as plain dictionaries, lists and numbers. `class_` is written `class`."""
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, list) and value and is_dataclass(value[0]):
        return list(map(to_json, value))
    if not is_dataclass(value):
        return value
    record: dict[str, Any] = {}
    for field in fields(value):
        item = to_json(getattr(value, field.name))
        if field.metadata == INLINE:
            record |= item or {}
        elif item is not None or field.metadata != OPTIONAL:
            record[field.name.removesuffix("_")] = item
    return record
