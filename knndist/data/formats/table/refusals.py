"""Refusals whose messages end with the command-line flags that resolve them."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from knndist.errors import InputError, quoted_list


class FlagsNeededError(InputError):
    """The command will work once `flags` are added to it."""

    flags: tuple[str, ...] = ()

    @classmethod
    def of(cls, message: str, flags: Sequence[str]) -> Self:
        """Return the error, with the flags at the end of its message."""
        error = cls(f"{message} {shlex.join(flags)}")
        error.flags = tuple(flags)
        return error


@dataclass(frozen=True)
class SuspectColumn:
    """A column that should not be a feature unless the user says so."""

    name: str
    cause: str
    """Follows the name in a sentence, as in "only numbers the rows"."""

    could_be_id: bool
    is_prose: bool = False


def roles_needed_error(url: str, columns: Sequence[SuspectColumn], *, has_id: bool) -> InputError:
    """Return one refusal for all the columns that need a role."""
    ids = [] if has_id else [column for column in columns if column.could_be_id]
    id_column = min(ids, key=lambda column: column.is_prose, default=None)
    flags: list[str] = []
    for column in columns:
        flags += ["--id" if column is id_column else "--ignore", column.name]
    causes = "; ".join(f"column {column.name!r} {column.cause}" for column in columns)
    message = (
        f"{url}: {causes}. Name {'each' if columns[1:] else 'it'} in input.id, input.ignore or "
        "input.text, or else in input.keep or input.categorical if it is meant as a feature."
    )
    for column in [column for column in columns if column.is_prose][:1]:
        words = shlex.join(["--text", column.name, "--features", column.name])
        message += f"\nTo compare rows by the words of {column.name!r} alone, add: {words}"
    return FlagsNeededError.of(f"{message}\nTo compare rows by the other columns, add:", flags)


def vector_among_features_error(
    url: str, vectors: Sequence[str], features: Sequence[str]
) -> InputError:
    """Return the refusal for a vector column beside other features, which `features` includes."""
    others = [name for name in features if name != vectors[0]]
    every = shlex.join(word for name in features for word in ("--features", name))
    return FlagsNeededError.of(
        f"{url}: column {vectors[0]!r} holds vectors, and {quoted_list(others)} would be added to "
        f"their dimensions. Name the features in input.features.\nFor all the columns, add: {every}"
        "\nFor the vector alone, add:",
        ["--features", vectors[0]],
    )
