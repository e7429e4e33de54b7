"""The schema: what the columns of a data set mean. Readers infer it, and stores keep it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal
from unicodedata import normalize

import numpy as np
from pydantic import BaseModel, Field, SerializerFunctionWrapHandler, model_serializer

from knndist.errors import InputError, quoted_list
from knndist.rows.blocks import Array

if TYPE_CHECKING:
    from knndist.config.job import Job

Role = Literal["label", "id", "weight", "group"]
"""The purpose of a column that is not a feature."""

ROLE_KEYS: dict[Role, str] = {
    "label": "input.label",
    "id": "input.id",
    "weight": "input.weight",
    "group": "search.exclude",
}
"""The job key that names each role's column."""

_USUAL_HEADINGS: dict[Role, tuple[set[str], ...]] = {
    "label": ({"label", "class", "target"}, {"y"}),
    "id": ({"id"}, {"index"}),
}
"""The names that give a column its role by default, in order of preference."""

DecimalMark = Literal[".", ","] | None
"""The decimal mark. With None, it is a point, and 1,234 is not a number."""

DateOrder = Literal["dmy", "mdy", "ymd"]
"""The order of day, month and year in a date such as 01/02/03."""

_OMITTED_WHEN_EMPTY = (
    *("times", "has_vector", "has_mail", "files"),
    *("unpacked_bits", "missing_texts", "text_roles"),
)
"""Stores of format 1 lack these fields, and the digest of their schema must not change."""


class Schema(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """Describes the features X as they were read.

    Nothing here is learned from the data, so training and test sets can be ingested separately.
    """

    kind: Literal["table", "words", "indexed"] = "table"
    """What the columns of X are.

    With `words`, X counts the words in `names` for each document. With `indexed`, X ends at the
    highest column that its file mentions, as in svmlight, so two sets may differ in width.
    """

    names: tuple[str, ...] | None = None
    """One name for each column of X. None for a bare array."""

    headed: bool = False
    """Whether the names came from a header. Otherwise they are "1", "2", …"""

    categories: dict[int, tuple[str, ...]] = {}
    """For each categorical column of X, the values that its codes 0, 1, … stand for."""

    times: dict[int, DateOrder | None] = {}
    """The columns of X that hold times, in seconds, each with its date order if it needed one."""

    missing_texts: dict[int, tuple[str, ...]] = {}
    """For each categorical column, the texts such as `NA` that it held and that meant missing."""

    has_vector: bool = False
    """Whether features came from a table's column of lists, such as an embedding."""

    has_mail: bool = False
    """Whether the documents are mail, whose headers are shown beside the predictions."""

    text_roles: tuple[Role, ...] = ()
    """The roles that a Python caller gave as strings, which stay so even if they spell numbers."""

    unpacked_bits: bool = False
    """Whether the columns are the bits of packed bytes, as `input.packed_bits` asks."""

    files: tuple[tuple[str, int], ...] = ()
    """For a set of several files without ids: each file's name and row count, in row order."""

    missing_values: int = Field(default=0, validation_alias="gaps", serialization_alias="gaps")
    """The number of missing values. X holds NaN for them. Stores keep it under the key `gaps`."""

    roles: dict[Role, str] = {}
    """The name of the column that played each role."""

    ignored: tuple[str, ...] = ()

    text: str | None = None
    """The name of the table column whose words were counted."""

    heading: tuple[str, ...] = ()
    """The names of all columns of a table, features or not, in the file's order."""

    blank_columns: int = 0
    """The number of columns that were dropped for having no name and no value."""

    decimal: DecimalMark = None
    """The table's decimal mark, if it showed one. Labels stay text, but may be read as numbers."""

    notes: tuple[str, ...] = ()
    """What the user should know about the reading, such as a mail that was unreadable."""

    @model_serializer(mode="wrap")
    def _without_empty_fields(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields = dump(self).items()
        return {name: value for name, value in fields if value or name not in _OMITTED_WHEN_EMPTY}


def locate_rows(files: Sequence[tuple[str, int]], rows: Array) -> tuple[Array, Array]:
    """Return each row's file name and its number in that file, from 0, given `Schema.files`."""
    starts = np.cumsum([0, *(count for _, count in files)])
    numbers = np.searchsorted(starts, rows, side="right") - 1
    return np.array([name for name, _ in files], object)[numbers], rows - starts[numbers]


def asked_roles(job: "Job") -> dict[Role, str]:
    """Return the column that the job names for each role, as the user wrote it."""
    asked = {}
    for role, key in ROLE_KEYS.items():
        section, name = key.split(".")
        if (column := getattr(getattr(job, section), name, None)) is not None:
            asked[role] = column
    return asked


def normalize_name(name: str) -> str:
    """Return a column's name without regard to letter case, spacing or Unicode form."""
    return " ".join(normalize("NFC", name).casefold().split())


def match_spellings(names: Sequence[str], known: Sequence[str]) -> list[str]:
    """Return each name as `known` spells it.

    Exact matches go first, and no known name is used twice.
    """
    same = set(names).intersection(known)
    spellings = {normalize_name(name): name for name in known if name not in same}
    return [name if name in same else spellings.pop(normalize_name(name), name) for name in names]


def find_column(asked: str, names: Sequence[str]) -> int | None:
    """Return the position of a column given by its name, its number from 1, "first" or "last"."""
    if asked in names:
        return names.index(asked)
    asked, names = normalize_name(asked), [normalize_name(name) for name in names]
    if asked in names:
        return names.index(asked)
    number = int(asked) if asked.isdecimal() else {"first": 1, "last": len(names)}.get(asked, 0)
    return number - 1 if 1 <= number <= len(names) else None


def usual_column(role: Role, names: Sequence[str], source: str) -> str | None:
    """Return the column whose name gives it `role` by default, such as `label` or `id`."""
    for headings in _USUAL_HEADINGS.get(role, ()):
        found = [name for name in names if normalize_name(name) in headings]
        if len(found) > 1:
            raise InputError(
                f"{source}: each of {quoted_list(found)} could be the {role}. "
                f"Name one in {ROLE_KEYS[role]}."
            )
        if found:
            return found[0]
    return None


def is_usual_heading(name: str) -> bool:
    """Return whether this name gives a column a role by default."""
    return any(
        normalize_name(name) in names for ranks in _USUAL_HEADINGS.values() for names in ranks
    )
