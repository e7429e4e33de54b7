"""Small files and listings, wherever fsspec reaches."""

import hashlib
import json
import re
import uuid
from contextlib import suppress
from typing import Any

import fsspec

from knndist.job import is_local

PARTIAL = ".partial"
"""Ends the name of a file that is still being written, as in Zarr."""


def locate(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    filesystem, path = fsspec.core.url_to_fs(url)
    return filesystem, path


def absolute(url: str) -> str:
    """The same place, for a worker with another current folder."""
    return locate(url)[1] if is_local(url) else url.rstrip("/")


def exists(url: str) -> bool:
    filesystem, path = locate(url)
    return bool(filesystem.exists(path))


def read(url: str) -> bytes | None:
    filesystem, path = locate(url)
    try:
        return bytes(filesystem.cat_file(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


def write(url: str, content: bytes) -> None:
    """Readers see the old content or the new, never a part."""
    filesystem, path = locate(url)
    filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
    draft = f"{path}.{uuid.uuid4().hex}{PARTIAL}"
    filesystem.pipe_file(draft, content)
    filesystem.mv(draft, path)


def remove(url: str) -> None:
    """Remove a file, or a folder with all that is in it."""
    filesystem, path = locate(url)
    with suppress(FileNotFoundError):
        filesystem.rm(path, recursive=True)


def contents(url: str) -> dict[str, dict[str, Any]]:
    """Every file at or below `url`, by its path from there."""
    filesystem, path = locate(url)
    filesystem.invalidate_cache()
    found = filesystem.find(path, detail=True)
    return {name.removeprefix(path).lstrip("/"): found[name] for name in sorted(found)}


def stamp(*urls: str) -> str:
    """Changes whenever a file at or below these places does, without reading any."""
    return digest(
        [
            (name, facts["size"], facts.get("ETag") or facts.get("mtime"))
            for url in urls
            for name, facts in contents(url).items()
        ]
    )


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]


def redacted(text: str) -> str:
    """Without the passwords and signed queries that URLs can carry."""
    return re.sub(r"(?<=://)[^/@\s]+@", "", re.sub(r"(://[^\s?]+)\?[^\s'\"]+", r"\1", text))
