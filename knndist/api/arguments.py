"""From a Python call's arguments to a job, and to the data that it was given in memory."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from knndist.config.flags import JOB_KEYS
from knndist.config.job import Job
from knndist.config.overrides import Override
from knndist.data.in_memory import is_path
from knndist.errors import InputError, quoted_list
from knndist.model.workspace import GivenSet

_KEYWORDS = {flag.lstrip("-").replace("-", "_"): key for flag, key in JOB_KEYS.items()}
_SECTIONS = ("input", "text", "features", "projection", "search", "vote", "output", "chunks")


def job_and_data(
    sets: Mapping[str, tuple[Any, Any]], out: str, settings: Mapping[str, Any]
) -> tuple[Job, dict[str, GivenSet]]:
    """Return the job that a call describes, and the sets that it gave in memory.

    `sets` has the rows and the labels that were given as "train", and perhaps as "test".
    """
    sources: dict[str, Any] = {"out": out}
    given = {}
    for name, (rows, labels) in sets.items():
        if rows is None and labels is not None:
            raise InputError(f"there are labels for a {name} set, but no rows. Give both.")
        if rows is not None:
            sources[name], data = source_of(rows, name)
            if data is not None or labels is not None:
                given[name] = GivenSet(data, labels)
    return Job.from_overrides(overrides_from(settings), sources), given


def source_of(rows: Any, name: str) -> tuple[Any, Any]:
    """Return what a job calls the rows, and the rows themselves unless they are in files."""
    if is_path(rows):
        return os.fspath(rows), None
    # A list of strings is a list of texts, so a list of sources must hold Path objects.
    if isinstance(rows, list | tuple) and rows and all(isinstance(at, os.PathLike) for at in rows):
        return tuple(map(os.fspath, rows)), None
    return f"<{name}>", rows


def overrides_from(settings: Mapping[str, Any]) -> Iterator[Override]:
    """Yield the job keys that flags given as keywords, and sections given as dictionaries, set."""
    for keyword, value in settings.items():
        if value is None:
            continue
        if keyword in _SECTIONS and isinstance(value, Mapping):
            for key, inner in value.items():
                yield Override(f"{keyword}.{key}", _plain(inner), f"{keyword}={{{key!r}: …}}")
        elif keyword == "max_false_alarm":
            yield Override(_KEYWORDS[keyword], {keyword: value}, f"{keyword}={value!r}")
        elif keyword in _KEYWORDS:
            yield Override(_KEYWORDS[keyword], _plain(value), f"{keyword}={value!r}")
        else:
            raise InputError(
                f"there is no setting {keyword}={value!r}. Give a flag "
                f"({quoted_list(_KEYWORDS, 20)}), or a section as a dictionary, as in "
                'vote={"weights": "distance"}.'
            )


def _plain(value: Any) -> Any:
    """Return the value as a job file would hold it, without NumPy's or pandas' types."""
    if isinstance(value, Mapping):
        return {_key(key): _plain(inner) for key, inner in value.items()}
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _key(key: Any) -> str:
    return str(key).lower() if isinstance(_plain(key), bool) else str(key)
