"""Parsing the text of one cell as a number, and choosing the smallest type for the numbers."""

import re

import numpy as np

from knndist.data.schema import DecimalMark
from knndist.rows.blocks import Array

MISSING_TEXTS = frozenset([
    "", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "-nan", "NAN", "null", "NULL",
    "\\N",
])  # fmt: skip
"""The texts that mean a missing value."""

EXACT_INTEGERS = 2.0**53
"""Float64 holds every integer below this, and only some above it."""

_BOOLEANS = {"true": 1.0, "false": 0.0}
_PLAIN = re.compile(
    r"[-+]?((\d++\.?\d*+|\.\d+)(e[-+]?\d+)?|inf|infinity)", re.ASCII | re.IGNORECASE
)
_WITH_THOUSANDS_MARKS = re.compile(r"[-+]?[1-9]\d{0,2}([, '’\xa0\u202f]\d{3})+(\.\d*)?", re.ASCII)
_SWAP_MARKS = str.maketrans(".,", ",.")
_FORMATTED_NUMBER = re.compile(r"(?!\d\d?\.\d\d?\.\d)[-+($€£ ]*\d[\dO.,'’\s]*[%$€£)]?")


def number(text: str, decimal: DecimalMark = None) -> float | None:
    """Parse a number, which may have thousands marks or be `true` or `false`, or return None."""
    text = (text.translate(_SWAP_MARKS) if decimal == "," else text).replace("−", "-")
    if _PLAIN.fullmatch(text):
        return float(text)
    if _WITH_THOUSANDS_MARKS.fullmatch(text) and (decimal or "," not in text):
        return float(re.sub(r"[^-\d.]", "", text))
    return _BOOLEANS.get(text.lower())


def is_rounded(text: str, value: float) -> bool:
    """Return whether a large number that was written digit by digit differs from its float64.

    With an exponent, as in 1e23, a text claims only the digits that it shows.
    """
    if not abs(value) >= EXACT_INTEGERS or "e" in text.lower():
        return False
    digits, whole = re.sub(r"\D", "", text).lstrip("0"), f"{abs(value):.0f}"
    return digits.rstrip("0") != whole.rstrip("0")


def is_number(text: str) -> bool:
    """Return whether the text is a number under either decimal mark."""
    return number(text, ".") is not None or number(text, ",") is not None


def resembles_number(text: str) -> bool:
    """Return whether the text is a formatted or mistyped number, such as 12 %, $5 or 4O."""
    return bool(_FORMATTED_NUMBER.fullmatch(text))


def downcast(values: Array) -> Array:
    """Return float64 values as uint8 or float32, if that type holds every one exactly."""
    with np.errstate(invalid="ignore", over="ignore"):
        for dtype in (np.uint8, np.float32):
            if _cast_exactly(values.flat[:4096], dtype) is not None:  # Most failures show early.
                narrow = _cast_exactly(values, dtype)
                if narrow is not None:
                    return narrow
    return values


def _cast_exactly(values: Array, dtype: type) -> Array | None:
    narrow: Array = values.astype(dtype)
    changed = narrow != values
    exact = not changed.any() or (dtype is np.float32 and np.isnan(values[changed]).all())
    return narrow if exact else None
