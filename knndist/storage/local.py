"""Files on a local or network file system.

An NFS client remembers for up to a minute that a name was missing, even if another machine has
created it since (see `lookupcache` in nfs(5)). So a missing name is checked against a listing of
its folder before it is believed.
"""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

_MAX_LISTED = 2048
"""Opening a folder is enough for most clients to revalidate it, so a long listing is cut short."""


def revalidated(operation: Callable[[], T], *paths: str | Path) -> T:
    """Call `operation`, and call it again if it failed on a stale answer about these paths."""
    try:
        return operation()
    except (FileNotFoundError, FileExistsError):
        for path in paths:
            _revalidate(Path(path))
    return operation()


def _revalidate(path: Path) -> None:
    """Make the client forget that any part of this path was missing."""
    if path.parent == path:
        return
    if not os.path.lexists(path.parent):
        _revalidate(path.parent)
    with suppress(OSError):
        with os.scandir(path.parent) as entries:
            is_listed = any(entry.name == path.name for entry in islice(entries, _MAX_LISTED))
        if is_listed and not os.path.lexists(path):
            create_and_remove(path.parent)  # A client drops its cache for a folder that it changes.


def create_and_remove(folder: Path) -> None:
    """Create a file in a folder and remove it. No cache can answer for the server in this."""
    probe = folder / f".{uuid.uuid4().hex}.partial"
    probe.touch()
    probe.unlink()


def exists(path: str) -> bool:
    try:
        revalidated(Path(path).stat, path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def read(path: str, start: int | None, end: int | None) -> bytes:
    with revalidated(lambda: Path(path).open("rb"), path) as file:
        if start:
            start = file.seek(start if start > 0 else max(0, file.seek(0, os.SEEK_END) + start))
        return file.read(-1 if end is None else end - (start or 0))


def make_folder(path: str | Path) -> None:
    revalidated(lambda: Path(path).mkdir(parents=True, exist_ok=True), path)


def move(old: str | Path, new: str | Path) -> None:
    """Rename a file, replacing any that is there. Across a mount point it is copied."""
    make_folder(Path(new).parent)
    try:
        revalidated(lambda: Path(old).replace(new), old, new)
    except FileNotFoundError:
        raise
    except OSError:
        shutil.move(old, new)


def remove(path: str | Path) -> None:
    with suppress(FileNotFoundError):
        if Path(path).is_dir() and not Path(path).is_symlink():
            shutil.rmtree(path)
        else:
            Path(path).unlink()


def list_files(path: str) -> dict[str, dict[str, Any]]:
    """Return the size and time of each file at or below `path`. Links are not entered."""
    if not exists(path):
        return {}
    if Path(path).is_dir():
        return dict(_walk(path, ""))
    status = Path(path).stat()
    return {"": {"size": status.st_size, "mtime": status.st_mtime}}


def _walk(folder: str, prefix: str) -> Iterator[tuple[str, dict[str, Any]]]:
    entries = []
    with suppress(FileNotFoundError, PermissionError):
        entries = revalidated(lambda: list(os.scandir(folder)), folder)
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _walk(entry.path, f"{prefix}{entry.name}/")
            continue
        with suppress(FileNotFoundError):  # Another process may have removed it.
            size, own = entry.stat().st_size, entry.stat(follow_symlinks=False)
            yield prefix + entry.name, {"size": size, "mtime": own.st_mtime}
