"""The failures that users are told about. Each names the place, the cause and the way out."""

import re
from collections.abc import Iterable
from itertools import islice


class KnndistError(Exception):
    """The job failed while it ran. The command line exits with status 1."""


class InputError(KnndistError, ValueError):
    """The input or the job is wrong. The command line exits with status 2."""


class DamageError(InputError):
    """A stored file is missing or fails its checksum. `url` is the file or the store."""

    def __init__(self, message: str, url: str = "") -> None:
        super().__init__(message)
        self.url = url


def quoted_list(names: Iterable[object], most: int = 8) -> str:
    """Return the first few names, quoted, for a message."""
    shown = [repr(name) for name in islice(names, most + 1)]
    if len(shown) > most:
        shown[most] = "…"
    return ", ".join(shown)


def redacted(text: str) -> str:
    """Return the text without the passwords and signed queries that URLs can carry."""
    if "@" not in text and "?" not in text:  # A listing may have a million URLs.
        return text
    return re.sub(r"(?<=://)[^/@\s]+@", "", re.sub(r"(://[^\s?]+)\?[^\s'\"]+", r"\1", text))


def pluralize(count: int, noun: str, plural: str | None = None) -> str:
    """Return a count with its noun, such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
