"""Dates and times written as text, converted to seconds.

A date counts from 1970-01-01 in UTC, and a time without a zone is taken to be in UTC. A time of day
counts from midnight, as a duration does from zero.
Digits beyond the microsecond are dropped.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import get_args

from knndist.data.schema import DateOrder
from knndist.errors import InputError

Readings = dict[DateOrder | None, float]
"""The value of a text in each order that fits it. The only key is None if it needs no order."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAY_MICROSECONDS = 86_400 * 10**6
_MONTHS = (
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
)  # fmt: skip

_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:|$)|\d{8}T\d{4}")
_CLOCK = re.compile(
    r"(?:(?<=\d)t|\bat )?(?<!\d)(?P<hour>\d\d?):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d+))?)?(?!\d)\s*(?:(?P<half>[ap])\.?m\.?)?"
    r"\s*(?:z|utc|gmt)?\s*(?:(?P<sign>[-+])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?)?"
)
_ZONE_NAME = re.compile(r" [A-Z]{2,4}T\b")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_DAYS = re.compile(r"(-?\d{1,6}) days?")
_DAY = r"(?P<d>\d\d?)(?:st|nd|rd|th)?"
_MONTH_NAME = r"(?P<m>[a-z]{3,9})\.?"
_PLAIN_DATES = [
    re.compile(pattern)
    for pattern in (
        r"(?P<y>\d{4})([-/.]) ?(?P<m>\d\d?)\2 ?(?P<d>\d\d?)\.?",
        r"(?P<y>\d{4})[年년] ?(?P<m>\d\d?)[月월] ?(?P<d>\d\d?)[日일]",
        r"(?P<y>(?:1[6-9]|2[01])\d\d)[-/](?P<m>\d\d)",
        r"(?P<m>\d\d?)/(?P<y>(?:19|20)\d\d)",
        rf"{_DAY}\.?[-/ ]?{_MONTH_NAME},?[-/ ]?(?P<y>\d{{4}}|\d\d)",
        rf"{_MONTH_NAME}[-/ ]+{_DAY}(?:, ?|[-/ ]+)(?P<y>\d{{4}}|\d\d)",
        rf"(?P<y>\d{{4}})[-/ ]{_MONTH_NAME}[-/ ]{_DAY}",
        rf"{_MONTH_NAME},?[-/ ](?P<y>\d{{4}})",
    )
]
"""The forms that show which part is the day, and which the month."""

_ORDERED_DATE = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)")
_VERSION = re.compile(r"(\d\.\d+|\d+\.\d)\.\d\d")


def seconds(text: str, order: DateOrder | None = None) -> float | None:
    """Return the time that the text stands for, or None if it is no time or is ambiguous."""
    found = _readings(text)
    if None in found:
        return found[None]
    if order is not None:
        return found.get(order)
    values = {found[order] for order in _usual_orders(text, found)}
    return values.pop() if len(values) == 1 else None


def is_time(text: str) -> bool:
    """Return whether the text is a time in some order, even one with a zone such as EST."""
    return bool(_readings(_ZONE_NAME.sub("", text)))


def since_epoch(moment: datetime) -> float:
    """Return the seconds since 1970, taking a time without a zone to be in UTC."""
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH).total_seconds()


@dataclass
class OrderEvidence:
    """What the dates of one column show about the order of day, month and year."""

    possible: frozenset[DateOrder] = frozenset(get_args(DateOrder))
    ambiguous: str | None = None
    """A date whose value depends on the order."""

    def add(self, texts: Iterable[str]) -> None:
        """Rule out the orders that do not fit these dates."""
        for text in texts:
            if _ISO.match(text) or not (found := _readings(text)) or None in found:
                continue
            self.possible = self.possible & _usual_orders(text, found) or self.possible
            if self.order:
                return
            if self.ambiguous is None and len({found.get(order) for order in self.possible}) > 1:
                self.ambiguous = text

    @property
    def order(self) -> DateOrder | None:
        """The one order that fits every date, if there is just one."""
        return next(iter(self.possible)) if len(self.possible) == 1 else None

    @property
    def is_undecided(self) -> bool:
        return self.ambiguous is not None and self.order is None

    def error(self, where: str) -> InputError:
        names = {"dmy": "day", "mdy": "month", "ymd": "year"}
        choices = [
            f"--set input.date_order={order} if the {names[order]} comes first"
            for order in sorted(self.possible)
        ]
        return InputError(
            f"{where}: no date shows the order of day and month in {self.ambiguous!r}. "
            f"Add {', or '.join(choices)}."
        )


def _usual_orders(text: str, found: Readings) -> set[DateOrder]:
    """Return the orders to consider unasked. A short year is put first mostly with hyphens."""
    return {order for order in found if order and (order != "ymd" or text[2:3] == "-")}


def _readings(text: str) -> Readings:
    """Return the seconds that a text stands for in each date order that fits it."""
    if _ISO.match(text):
        with suppress(ValueError):
            return {None: since_epoch(datetime.fromisoformat(text))}
    if len(text) > 64:
        return {}
    text, microseconds = text.lower(), 0
    if clock := _CLOCK.search(text):
        text = f"{text[: clock.start()]} {text[clock.end() :]}".strip(" ,:_+")
        microseconds = _microseconds(clock)
        if duration := _DAYS.fullmatch(text or "0 days"):
            return {None: (int(duration[1]) * _DAY_MICROSECONDS + microseconds) / 10**6}
        if int(clock["hour"]) > 24:
            return {}
    return {order: (days * _DAY_MICROSECONDS + microseconds) / 10**6 for order, days in _days(text)}


def _microseconds(clock: re.Match[str]) -> int:
    """Return the microseconds from midnight in UTC."""
    hour = int(clock["hour"])
    if clock["half"]:
        hour = hour % 12 + (12 if clock["half"] == "p" else 0)
    zone = 60 * int(clock["zone_hour"] or 0) + int(clock["zone_minute"] or 0)
    minutes = 60 * hour + int(clock["minute"]) + (zone if clock["sign"] == "-" else -zone)
    fraction = int((clock["fraction"] or "")[:6].ljust(6, "0"))
    return (60 * minutes + int(clock["second"] or 0)) * 10**6 + fraction


@lru_cache(maxsize=4096)
def _days(text: str) -> list[tuple[DateOrder | None, int]]:
    """Return each order in which the text is a date, with its days since 1970."""
    text = _WEEKDAY.sub("", " ".join(text.split()))
    parts: dict[DateOrder | None, dict[str, str]] = {}
    if (found := _ORDERED_DATE.fullmatch(text)) and not _VERSION.fullmatch(text):
        for order in get_args(DateOrder):
            parts[order] = dict(zip(order, found.group(1, 3, 4), strict=True))
    elif found := next(filter(None, (form.fullmatch(text) for form in _PLAIN_DATES)), None):
        parts[None] = found.groupdict()
    days = []
    for order, part in parts.items():
        with suppress(ValueError):
            day = date(_year(part["y"]), _month(part["m"]), int(part.get("d", 1)))
            days.append((order, (day - _EPOCH.date()).days))
    return days


def _year(digits: str) -> int:
    """Return the full year. Two digits stand for 1969 to 2068, as in `strptime`."""
    if len(digits) == 1:
        raise ValueError(digits)
    year = int(digits)
    return year if len(digits) == 4 else year + (1900 if year >= 69 else 2000)


def _month(text: str) -> int:
    if text.isdecimal():
        return int(text)
    return [name.startswith(text) for name in _MONTHS].index(True) + 1
