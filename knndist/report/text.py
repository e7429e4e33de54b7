"""Formats numbers, and names from users' files, for display."""

import math
import re
import unicodedata
from itertools import accumulate

from knndist.errors import redacted

NOTHING = "–"
_SPACE = "\N{NARROW NO-BREAK SPACE}"
_UNSHOWABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
"""Control characters, characters that change the text's direction, and invalid code points."""


def shown(text: str) -> str:
    """Remove secrets from URLs, and escape the characters that cannot be shown."""
    return _UNSHOWABLE.sub(lambda found: ascii(found[0])[1:-1], redacted(text))


def short(text: str, columns: int = 40) -> str:
    """Shorten text by cutting out its middle, since names tend to differ at their ends."""
    # Secrets are removed first, because a cut one would no longer be recognized.
    text = shown(text).replace("\n", " ")
    if fitting(text, columns) == len(text):
        return text
    head, tail = fitting(text, columns // 2), fitting(text[::-1], (columns - 1) // 2)
    return f"{text[:head]}…{text[-tail:]}"


def width(text: str) -> int:
    """Return how many columns the text takes. An East Asian letter takes two."""
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def fitting(text: str, columns: int) -> int:
    """Return how many of the text's first letters fit in this many columns."""
    return sum(end <= columns for end in accumulate(map(width, text[:columns])))


def has_long_word(text: str) -> bool:
    """Whether a word is so long that a narrow table cell may have to break it."""
    return any(width(word) > 12 for word in text.split())


def percent(share: float | None, digits: int = 2) -> str:
    """Format a share, with more digits if it would otherwise round to 0 or 100 %."""
    if share is None:
        return NOTHING
    margin = 100 * min(abs(share), abs(1 - share))
    if margin > 1e-8:
        digits = max(digits, -math.floor(math.log10(margin)))
    return f"{100 * share:,.{digits}f}{_SPACE}%"


def number(value: float | None) -> str:
    if value is None:
        return NOTHING
    whole = isinstance(value, int) or value == 0 or 999.95 <= abs(value) < 1e12
    return (f"{value:z,.0f}" if whole else f"{value:#.4g}").replace("-", "−")


def fixed(value: float | None, digits: int = 3) -> str:
    return NOTHING if value is None else f"{value:z,.{digits}f}".replace("-", "−")
