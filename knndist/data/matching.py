"""Match labels, groups, ids and categories that different files spell differently.

One program writes the patient 7 as `7`, another as `7.0`, and a third stores the integer. All code
that compares such values goes through `match_key` or `Matcher`, so that one rule holds everywhere.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import cached_property
from unicodedata import normalize

import numpy as np

from knndist.data.schema import DecimalMark, normalize_name

# Leading zeros (007) and a bare exponent (12e34) are usual in codes, so they make no number.
_NUMBER = re.compile(
    r"[+-]?(?=\.?\d)(0|[1-9]\d*)?(\.\d*([eE][+-]?\d{1,3})?|(?<=\d)[eE][+-]\d{1,3})?", re.ASCII
)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}", re.ASCII)


def as_text(value: object) -> str:
    """Return the text of a typed value: "1" for 1.0, "true" for True, and "" for None or NaN."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else str(int(value) if value.is_integer() else value)
    return "" if value is None else str(value)


def match_key(value: object, decimal: DecimalMark = None) -> str:
    """Return a text that is equal for all spellings of one value, and empty for a missing one.

    `7`, `7.0`, `+7` and `7e+00` share a key, and so does `7,0` if `decimal` is a comma. `007` has
    its own. No digit of a long number is rounded away. Surrounding spaces, the Unicode normal form
    and the letter case of `true` and `false` do not count; other letter case does.
    """
    text = as_text(value).strip()
    if text.isdecimal():
        return text
    number = text
    if decimal == "," and isinstance(value, str | bytes):
        if _THOUSANDS.fullmatch(text):  # Here 1.000 may mean 1000, so it must not match 1.
            return text
        number = text.replace(",", ".").replace("−", "-")
    if _NUMBER.fullmatch(number):
        return _plain(Decimal(number))
    return text.lower() if text.lower() in ("true", "false") else normalize("NFC", text)


def loose_key(value: object, decimal: DecimalMark = None) -> str:
    """Return `match_key` without regard to letter case or to the spacing between words."""
    return normalize_name(match_key(value, decimal))


def _plain(number: Decimal) -> str:
    """Write the number without an exponent, a plus sign or trailing zeros after the point."""
    digits = f"{number:f}" if number else "0"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


class Matcher:
    """Finds values among known names, such as the classes or categories of a training set.

    `decimal` is the decimal mark of the file that the names came from.
    """

    def __init__(self, names: Iterable[str], decimal: DecimalMark = None) -> None:
        self._names, self._decimal = dict.fromkeys(names), decimal

    # Exact matches need no keys, which take seconds for a million names.
    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        return self._grouped(match_key)

    @cached_property
    def _by_loose_key(self) -> dict[str, list[str]]:
        return self._grouped(loose_key)

    def _grouped(self, key: Callable[[str, DecimalMark], str]) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for name in self._names:
            groups[key(name, self._decimal)].append(name)
        return groups

    def candidates(self, value: object, decimal: DecimalMark = None) -> list[str]:
        """Return the names that match best: exactly, else by `match_key`, else by `loose_key`.

        `decimal` is the decimal mark of the value's own file. Several names mean that the value is
        ambiguous. A typed number has no spelling, so it never matches a name exactly.
        """
        if isinstance(value, str) and value in self._names:
            return [value]
        alike = self._by_key.get(match_key(value, decimal))
        return alike or self._by_loose_key.get(loose_key(value, decimal), [])

    def find(self, value: object, decimal: DecimalMark = None) -> str | None:
        """Return the one name that the value matches, or None if there is none or several."""
        names = self.candidates(value, decimal)
        return names[0] if len(names) == 1 else None

    def lookalikes(self) -> list[list[str]]:
        """Return each set of known names that may be spellings of one value.

        Single letters are exempt, because `a` and `A` are often two codes.
        """
        if len({loose_key(name, self._decimal) for name in self._names}) == len(self._names):
            return []  # This spares a list for each name.
        return [
            names
            for names in self._by_loose_key.values()
            if len(names) > 1 and not all(len(name) == 1 and name.isalpha() for name in names)
        ]
