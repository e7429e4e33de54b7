"""Small files and listings, wherever fsspec reaches."""

import hashlib
import json
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import fsspec

from knndist.job import is_local

PARTIAL = ".partial"
"""Ends the name of a file that is still being written, as in Zarr."""

_ZARR_FILE = re.compile(r"(\w+/)?(zarr\.json|c(/\d+)+|.*\.partial)")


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


def make_folder(url: str) -> None:
    filesystem, path = locate(url)
    filesystem.makedirs(path, exist_ok=True)


@contextmanager
def writing(url: str) -> Iterator[BinaryIO]:
    """Readers see the old content or the new, never a part."""
    make_folder(url.rpartition("/")[0])
    filesystem, path = locate(url)
    draft = f"{path}.{uuid.uuid4().hex}{PARTIAL}"
    try:
        with filesystem.open(draft, "wb") as file:
            yield file
        filesystem.mv(draft, path)
    except BaseException:
        with suppress(OSError):
            filesystem.rm_file(draft)
        raise


def write(url: str, content: bytes) -> None:
    with writing(url) as file:
        file.write(content)


def touch(url: str) -> None:
    filesystem, path = locate(url)
    filesystem.pipe_file(path, b"")


def remove(url: str) -> None:
    """Remove a file, or a folder with all that is in it."""
    filesystem, path = locate(url)
    with suppress(FileNotFoundError):
        filesystem.rm(path, recursive=True)


def remove_store(url: str) -> None:
    """Remove a file, or the files that Zarr wrote in a folder. What a user put there stays."""
    found = contents(url)
    ours = [name for name in found if not name or _ZARR_FILE.fullmatch(name)]
    if len(ours) == len(found):
        return remove(url)
    for name in ours:
        remove(f"{url}/{name}")
    return None


def remove_partials(url: str) -> None:
    for name in contents(url):
        if name.endswith(PARTIAL):
            remove(f"{url}/{name}")


def contents(url: str, depth: int | None = None) -> dict[str, dict[str, Any]]:
    """Every file at or below `url`, by its path from there."""
    filesystem, path = locate(url)
    filesystem.invalidate_cache()
    found = filesystem.find(path, maxdepth=depth, detail=True)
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
