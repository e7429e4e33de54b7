"""Deciding which columns of a table are features, and which are labels, ids, weights or groups."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import count, takewhile

from knndist.data.formats.batch import Request
from knndist.data.formats.table.refusals import vector_among_features_error
from knndist.data.formats.table.table_file import TableFile
from knndist.data.schema import (
    ROLE_KEYS,
    Role,
    Schema,
    asked_roles,
    find_column,
    match_spellings,
    normalize_name,
    usual_column,
)
from knndist.errors import InputError, quoted_list

_UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)?")
_INDEX_LEVEL = re.compile(r"__index_level_\d+__")


def assign_columns(file: TableFile, request: Request) -> Schema:
    """Return the schema of one file, without the kinds of its features.

    Its `heading` names the file's columns in order, in the training set's spelling if there is one.
    """
    names = [
        name or _default_name(position, file.names) for position, name in enumerate(file.names)
    ]
    if twice := [name for name, times in Counter(names).items() if times > 1]:
        raise InputError(f"{file.url} has two columns named {twice[0]!r}. Rename one.")
    if request.like is None or not request.like.heading:
        return _assign_from_job(file, names, request)
    return _assign_like_training(request.like, file, names, request)


def _default_name(position: int, taken: Sequence[str]) -> str:
    """Name an unnamed column as pandas does.

    A file that pandas saved twice has that name already, so a number is added.
    """
    names = (f"Unnamed: {position}.{n}" if n else f"Unnamed: {position}" for n in count())
    return next(name for name in names if name not in taken)


def columns_named(asked: Iterable[str], names: Sequence[str]) -> set[str]:
    """Return the columns that the user's names or numbers refer to, skipping unknown ones."""
    return {names[position] for one in asked if (position := find_column(one, names)) is not None}


def _assign_from_job(file: TableFile, names: list[str], request: Request) -> Schema:
    """Assign the columns by the job's keys, and then by their usual names."""
    settings, testing = request.job.input, request.like is not None

    def find(key: str, asked: str) -> str | None:
        if (position := find_column(asked, names)) is not None:
            return names[position]
        if testing:
            return None
        held = f"Its columns are {quoted_list(names)}."
        if not file.headed:
            held = f'It has no header, so give "first", "last" or a number up to {len(names)}.'
        if "," in asked:
            held += ' Write several as ["a", "b"].'
        raise InputError(f"{key} = {asked!r}, but {file.url} has no such column. {held}")

    def find_all(key: str, asked: Iterable[str]) -> list[str]:
        return [name for one in asked if (name := find(key, one)) is not None]

    asked = asked_roles(request.job)
    roles = {role: name for role in asked if (name := find(ROLE_KEYS[role], asked[role]))}
    text = find("input.text", settings.text) if settings.text else None
    ignored = find_all("input.ignore", settings.ignore)
    kept = find_all("input.keep", settings.keep)
    kept += find_all("input.categorical", settings.categorical)
    vectors = {normalize_name(name): columns for name, columns in file.vectors.items()}
    chosen: list[str] = []
    for one in settings.features:
        chosen += vectors.get(normalize_name(one)) or find_all("input.features", [one])
    keys = dict.fromkeys(ignored, "input.ignore") | {roles[role]: ROLE_KEYS[role] for role in roles}
    for name in keys.keys() & chosen:
        raise InputError(f"{keys[name]} and input.features both name {name!r}. Change one.")
    for role, name in roles.items():
        if name == text:
            raise InputError(f"{ROLE_KEYS[role]} and input.text both name {name!r}. Change one.")

    taken = {*roles.values(), text, *ignored, *kept, *chosen}
    if (
        "label" not in asked
        and file.default_label
        and file.default_label not in {text, *ignored, *chosen}
    ):
        roles["label"] = file.default_label
    free = [name for name in names if name not in taken and name not in roles.values()]
    if file.headed:
        index = [name for name in file.index if name in free and not _INDEX_LEVEL.fullmatch(name)]
        for role in ROLE_KEYS:
            if role == "id" and set(index).difference(roles.values()):
                continue
            if role not in roles and (name := usual_column(role, free, file.url)):
                roles[role] = name
        for name in index + _row_numbers(names, free):
            if name not in roles.values() and roles.setdefault("id", name) != name:
                ignored.append(name)
    if chosen:
        used = {*chosen, text}
        ignored += [name for name in names if name not in used]
    others = {*roles.values(), text, *ignored}
    features = tuple(name for name in names if name not in others)
    return Schema(
        names=features,
        has_vector=_has_vector(file, features, is_chosen=bool(chosen)),
        headed=file.headed,
        roles=roles,
        ignored=tuple(name for name in dict.fromkeys(ignored) if name not in roles.values()),
        text=text,
        heading=tuple(names),
        blank_columns=file.blank_columns,
    )


def _has_vector(file: TableFile, features: Sequence[str], *, is_chosen: bool) -> bool:
    """Return whether features come from a vector column. Refuse others beside it, unless chosen."""
    vector_of = {name: vector for vector, names in file.vectors.items() for name in names}
    vectors = list(dict.fromkeys(vector_of[name] for name in features if name in vector_of))
    if vectors and not is_chosen:
        columns = list(dict.fromkeys(vector_of.get(name, name) for name in features))
        if len(columns) > 1:
            raise vector_among_features_error(file.url, vectors, columns)
    return bool(vectors)


def _row_numbers(names: list[str], free: list[str]) -> list[str]:
    """Return the columns whose names say that they number the rows, as pandas' index does."""
    leading = set(takewhile(_UNNAMED.fullmatch, names))
    return [
        name
        for name in free
        if name in leading
        or _INDEX_LEVEL.fullmatch(name)
        or normalize_name(name) in ("id", "index")
    ]


def _assign_like_training(
    like: Schema, file: TableFile, names: list[str], request: Request
) -> Schema:
    """Give a test set or a later part the training set's features and roles."""
    features = () if like.text else like.names or ()
    needed = (like.text,) if like.text else features
    by_name = file.headed and like.headed and not all(map(str.isdecimal, like.heading))
    heading = (
        match_spellings(names, like.heading) if by_name else _names_by_position(like, file, needed)
    )
    present = set(heading)
    if missing := [name for name in needed if name not in present]:
        raise InputError(
            f"{file.url} lacks the training set's {'columns' if missing[1:] else 'column'} "
            f"{quoted_list(missing)}. Its own are {quoted_list(names)}. Add or rename them, "
            "or leave them out of the training set with input.ignore."
        )
    roles: dict[Role, str] = {role: name for role, name in like.roles.items() if name in present}
    known = set(like.heading)
    extra = [name for name in heading if name not in known]
    asked = asked_roles(request.job)
    for role in ROLE_KEYS.keys() - roles.keys():
        found = columns_named([asked[role]], heading).intersection(extra) if role in asked else ()
        if name := next(iter(found), None) or usual_column(role, extra, file.url):
            roles[role] = name
    for name in file.index:
        if name in extra and name not in roles.values():
            roles.setdefault("id", name)
    unused = [name for name in extra if name not in roles.values()]
    note = f"Left out {quoted_list(unused)}, which the training set does not have."
    return Schema(
        names=features,
        has_vector=like.has_vector,
        headed=like.headed,
        roles=roles,
        ignored=(*(name for name in like.ignored if name in present), *unused),
        text=like.text,
        heading=tuple(heading),
        blank_columns=file.blank_columns,
        notes=(note,) if unused else (),
    )


def _names_by_position(like: Schema, file: TableFile, needed: Sequence[str]) -> list[str]:
    """Name the columns of a file without a header after those of the training set."""
    unlabeled = [name for name in like.heading if name != like.roles.get("label")]
    for names in (like.heading, unlabeled, needed):
        if len(names) == len(file.names):
            return list(names)
    raise InputError(
        f"{file.url} has {len(file.names):,} columns, but the training set has "
        f"{len(like.heading):,}. Give it the same columns; only the label may be left out."
    )
