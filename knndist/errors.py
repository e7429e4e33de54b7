"""The failures that users are told about. Each names the place, the cause and the way out."""

import re
from collections.abc import Iterable
from itertools import islice


class KnndistError(Exception):
    """The job failed while running."""


class InputError(KnndistError, ValueError):
    """The input or the job is wrong."""


class DamageError(InputError):
    """A stored file is missing or fails its checksum. `url` is the file or the store."""

    def __init__(self, message: str, url: str = "") -> None:
        super().__init__(message)
        self.url = url


def quoted_list(names: Iterable[object], most: int = 8) -> str:
    """The first few names, quoted, for a message."""
    shown = [repr(name) for name in islice(names, most + 1)]
    return ", ".join(shown[:most] + ["…"] * (len(shown) > most))


def redacted(text: str) -> str:
    """Without the passwords and signed queries that URLs can carry."""
    return re.sub(r"(?<=://)[^/@\s]+@", "", re.sub(r"(://[^\s?]+)\?[^\s'\"]+", r"\1", text))


def pluralize(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
