"""Whole files and listings, wherever fsspec reaches."""

import errno
import glob
import hashlib
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any, NamedTuple

from knndist.config.job import is_local
from knndist.errors import KnndistError
from knndist.storage.remote import locate as locate

PARTIAL = ".partial"
"""Ends the name of a file that is still being written, as in Zarr."""

_ZARR_FILE = re.compile(r"(\w+/)?(zarr\.json|c(/\d+)+|.*\.partial)")
_VERSION_KEYS = ("ETag", "etag", "mtime", "Last-Modified")


class FencingToken(NamedTuple):
    """The right to change a run's folder or a store, which lasts while the file at `url` does.

    A writer makes a temporary file, checks its token, and renames the file. A process that takes
    over removes the old token, and then the temporary files. So a late write can never land.
    """

    folder: str
    url: str
    staging: str

    def check(self) -> None:
        if not exists(self.url):
            raise KnndistError(f"{self.folder} was taken over by another run, so this one stops.")


_held_token: ContextVar[FencingToken | None] = ContextVar("_held_token", default=None)


@contextmanager
def fenced(folder: str, records: str, holder: str) -> Iterator[None]:
    """Revoke every earlier token for `folder`, and hold a new one, which is kept in `records`."""
    tokens, staging = f"{records}/tokens", f"{records}/staging"
    touch(f"{tokens}/{holder}")
    for earlier in contents(tokens).keys() - {holder}:
        remove(f"{tokens}/{earlier}")
    remove(staging)
    token = _held_token.set(FencingToken(folder, f"{tokens}/{holder}", staging))
    try:
        yield
    finally:
        _held_token.reset(token)


def fencing_token_for(url: str) -> FencingToken | None:
    """Return the held token if it covers `url`. A handle carries it to write from a task."""
    token = _held_token.get()
    covered = (f"{token.folder}/", f"{token.folder}{PARTIAL}/") if token else ()
    return token if f"{url}/".startswith(covered) else None


def absolute(url: str) -> str:
    """The same place, for a worker with another current folder."""
    return locate(url)[1] if is_local(url) or url.startswith("file://") else url.rstrip("/")


def is_within(url: str, folder: str) -> bool:
    """Whether `url` is `folder` or lies below it, as written or once links are resolved."""
    paths = absolute(url), absolute(folder)
    resolved = tuple(os.path.realpath(path) if is_local(path) else path for path in paths)
    return any(
        f"{inner}/".startswith(f"{outer.rstrip('/')}/") for inner, outer in (paths, resolved)
    )


def exists(url: str) -> bool:
    """Unlike fsspec's own, it does not take a failure to answer for a no."""
    filesystem, path = locate(url)
    try:
        filesystem.info(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def read(url: str, start: int | None = None, end: int | None = None) -> bytes | None:
    filesystem, path = locate(url)
    try:
        return bytes(filesystem.cat_file(path, start=start, end=end))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def make_folder(url: str) -> None:
    filesystem, path = locate(url)
    if not filesystem.async_impl:  # an object store has no folders
        filesystem.makedirs(path, exist_ok=True)


@contextmanager
def writing(
    url: str, token: FencingToken | None = None, *, flush: bool = True
) -> Iterator[IO[bytes]]:
    """Readers see the old content or the new, never a part; with `flush`, even after a crash."""
    url, name = absolute(url), f"{uuid.uuid4().hex}{PARTIAL}"
    token = token or fencing_token_for(url)
    temporary = f"{token.staging}/{name}" if token else f"{url}.{name}"
    try:
        with _new_file(temporary, flush=flush) as file:
            yield file
        if token:
            token.check()
        move(temporary, url)
    except BaseException as error:
        if is_local(temporary):  # elsewhere it is left to the next run, as the store may be down
            with suppress(OSError):
                Path(temporary).unlink()
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise KnndistError(f"{url} cannot be written: {error.strerror}. Make room.") from None
        raise


@contextmanager
def _new_file(url: str, *, flush: bool) -> Iterator[IO[bytes]]:
    make_folder(url.rpartition("/")[0])
    if is_local(url):
        with Path(url).open("wb") as file:
            yield file
            if flush:
                file.flush()
                os.fsync(file.fileno())
        return
    with tempfile.NamedTemporaryFile() as copy:  # unlike a stream, its upload can be repeated
        yield copy
        copy.flush()
        filesystem, path = locate(url)
        filesystem.put_file(copy.name, path)


def move(old: str, new: str) -> None:
    make_folder(new.rpartition("/")[0])
    (filesystem, source), target = locate(old), locate(new)[1]
    # Each of two steps can be repeated, and neither takes a path for a pattern, as mv may.
    if filesystem.async_impl or (not is_local(old) and glob.has_magic(source + target)):
        filesystem.cp_file(source, target)
        filesystem.rm_file(source)
    else:
        filesystem.mv(source, target)


def write(
    url: str, content: bytes | memoryview, token: FencingToken | None = None, *, flush: bool = True
) -> None:
    with writing(url, token, flush=flush) as file:
        file.write(content)


def touch(url: str) -> None:
    make_folder(url.rpartition("/")[0])
    filesystem, path = locate(url)
    filesystem.pipe_file(path, b"")


def remove(url: str, token: FencingToken | None = None) -> None:
    """Remove a file, or a folder with all that is in it. The path is never taken for a pattern."""
    token = token or fencing_token_for(url)
    filesystem, path = locate(url)
    with suppress(FileNotFoundError):
        if token and is_local(url) and os.path.lexists(path):
            _move_with_token(path, None, token)
            return
        if token:
            token.check()
        if is_local(url) or not glob.has_magic(path):
            filesystem.rm(path, recursive=True)
            return
        for name in contents(url):  # fsspec's rm would expand the brackets in run[1].
            filesystem.rm_file(f"{path}/{name}".rstrip("/"))


def _move_with_token(old: str, new: str | None, token: FencingToken) -> None:
    """Move or remove a local path by way of the staging, so that a takeover makes the move fail."""
    temporary = Path(token.staging, uuid.uuid4().hex)
    temporary.mkdir(parents=True)
    try:
        token.check()
        Path(old).rename(temporary / "moved")
        if new:
            (temporary / "moved").rename(new)
    except OSError as error:
        token.check()
        if error.errno not in (errno.EXDEV, errno.EBUSY):
            raise
        # A mount point lies in between, so no rename is possible.
        if new:
            shutil.move(old, new)
        else:
            locate(old)[0].rm(old, recursive=True)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def remove_store(url: str) -> None:
    """Remove a file, or the files that Zarr wrote in a folder. What a user put there stays."""
    found = contents(url)
    ours = [name for name in found if not name or _ZARR_FILE.fullmatch(name)]
    if "zarr.json" in ours:  # first, so that what a kill leaves is not taken for a store
        remove(f"{url}/zarr.json")
    for place in [url] if len(ours) == len(found) else [f"{url}/{name}" for name in ours]:
        remove(place)


def move_store(old: str, new: str) -> None:
    """Where there is no renaming a folder, the group's own metadata is copied last."""
    (filesystem, source), target = locate(old), locate(new)[1]
    token = fencing_token_for(new)
    if is_local(old):
        if token:
            _move_with_token(source, target, token)
        else:
            filesystem.mv(source, target)
        return
    for name in sorted(contents(old), key=lambda name: name == "zarr.json"):
        if token:
            token.check()
        filesystem.cp_file(f"{source}/{name}", f"{target}/{name}")
    remove(old)


def contents(url: str) -> dict[str, dict[str, Any]]:
    """Every file at or below `url`, by its path from there."""
    filesystem, path = locate(url)
    found = filesystem.find(path, detail=True)
    return {
        name.removeprefix(path).lstrip("/"): found[name] or filesystem.info(name)
        for name in sorted(found)
        if found[name].get("type") != "directory"  # some object stores keep empty ones
    }


def listing_digest(*urls: str) -> str:
    """Digest the names, sizes and times of files. For a user's inputs, see `versions` instead."""
    return digest([entry for url in urls for entry in versions_of(contents(url))])


def versions_of(listed: Mapping[str, Mapping[str, Any]]) -> list[tuple[str, object, object]]:
    """Return the name, the size and the ETag or time of each listed file."""
    return [
        (name, info.get("size"), next(filter(None, map(info.get, _VERSION_KEYS)), None))
        for name, info in listed.items()
    ]


def flush(url: str) -> None:
    """Make the files below a local folder survive a crash of the machine."""
    for name in contents(url) if is_local(url) else ():
        with Path(url, name).open("r+b") as file:
            os.fsync(file.fileno())


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]
