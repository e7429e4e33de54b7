"""Whole files and listings, on a local disk or any fsspec store, with atomic and fenced writes."""

import errno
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
from knndist.storage import local, object_stores
from knndist.storage.remote import locate as locate

PARTIAL = ".partial"
"""Ends the name of a file that is still being written, as in Zarr."""

_ZARR_FILE = re.compile(r"(\w+/)?(zarr\.json|c(/\d+)+|.*\.partial)")
_ZARR_METADATA = ("/zarr.json", "/.zgroup", "/.zarray", "/.zattrs")
_VERSION_KEYS = ("ETag", "etag", "mtime", "Last-Modified")
_HELD = "held"

lease_deadlines: dict[tuple[int, str], float] = {}
"""By process and holder, the time until which no other process can take over a lease held here."""


class FencingToken(NamedTuple):
    """The right to change `folder`, which lasts while the token's own folder at `url` does.

    A writer creates a temporary file in the token's folder, and then renames it into place. A
    process that takes over removes that folder, so a late write has nothing to rename. An object
    store has no folders, so there the writer checks for the file `held` between the two steps.
    """

    folder: str
    url: str

    def check(self) -> None:
        if is_local(self.url):
            with suppress(OSError):
                return local.revalidated(lambda: local.create_and_remove(Path(self.url)), self.url)
            is_held = local.exists(self.url)
        else:
            is_held = object_stores.exists(f"{self.url}/{_HELD}", file_only=True)
        if not is_held:
            raise KnndistError(f"{self.folder} was taken over by another run, so this one stops.")
        return None

    @property
    def deadline(self) -> float:
        """The time until which the token cannot be revoked, if this process holds its lease."""
        return lease_deadlines.get((os.getpid(), self.url.rpartition("/")[2]), 0)


_held_token: ContextVar[FencingToken | None] = ContextVar("held_token", default=None)


@contextmanager
def fenced(folder: str, records: str, holder: str) -> Iterator[None]:
    """Revoke every earlier token for `folder`, and hold a new one, which is kept in `records`."""
    tokens = f"{records}/tokens"
    token = FencingToken(folder, f"{tokens}/{holder}")
    _revoke(tokens)
    touch(f"{token.url}/{_HELD}")
    before = _held_token.set(token)
    try:
        yield
    finally:
        _held_token.reset(before)
        if is_local(tokens):
            shutil.rmtree(token.url, ignore_errors=True)
    if not is_local(tokens):  # After a failure the store may be down, so the next run does this.
        object_stores.delete(token.url, [_HELD])


def _revoke(tokens: str) -> None:
    if is_local(tokens):
        for token in list(Path(tokens).iterdir()) if local.exists(tokens) else ():
            with suppress(FileNotFoundError):  # The rename stops new files from appearing in it.
                shutil.rmtree(token.rename(token.with_name(uuid.uuid4().hex)), ignore_errors=True)
    elif found := contents(tokens):
        object_stores.delete(tokens, [name for name in found if name.endswith(_HELD)])
        object_stores.delete(tokens, list(contents(tokens)))


def fencing_token_for(url: str) -> FencingToken | None:
    """Return the held token if it covers `url`. A task must be given it in order to write."""
    token = _held_token.get()
    covered = (f"{token.folder}/", f"{token.folder}{PARTIAL}/") if token else ()
    return token if f"{url}/".startswith(covered) else None


def absolute(url: str) -> str:
    """Return a name for the same place that holds on a worker with another current folder."""
    return locate(url)[1] if is_local(url) or url.startswith("file://") else url.rstrip("/")


def is_within(url: str, folder: str) -> bool:
    """Return whether `url` is `folder` or lies below it, as written or once links are resolved."""
    paths = absolute(url), absolute(folder)
    resolved = tuple(os.path.realpath(path) if is_local(path) else path for path in paths)
    return any(
        f"{inner}/".startswith(f"{outer.rstrip('/')}/") for inner, outer in (paths, resolved)
    )


def exists(url: str) -> bool:
    """Return whether a file or folder exists. Unlike in fsspec, a failure to answer is an error."""
    if is_local(url := absolute(url)):
        return local.exists(url)
    return object_stores.exists(url, file_only=url.endswith(_ZARR_METADATA))


def is_file(url: str) -> bool:
    """Return whether there is a file at a URL on S3, in one request."""
    return object_stores.exists(url, file_only=True)


def read(url: str, start: int | None = None, end: int | None = None) -> bytes | None:
    """Return a file's bytes, or None if it is missing. A negative `start` counts from its end."""
    url = absolute(url)
    try:
        return (local.read if is_local(url) else object_stores.read)(url, start, end)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def contents(url: str) -> dict[str, dict[str, Any]]:
    """Return the metadata of every file at or below `url`, sorted by its path from there."""
    url = absolute(url)
    found = local.list_files(url) if is_local(url) else object_stores.list_files(url)
    return dict(sorted(found.items()))


def make_folder(url: str) -> None:
    if is_local(url := absolute(url)):
        local.make_folder(url)
        return
    filesystem, path = locate(url)
    if not filesystem.async_impl:  # An object store has no folders.
        filesystem.makedirs(path, exist_ok=True)


def touch(url: str) -> None:
    """Write an empty file, without fencing."""
    make_folder(url.rpartition("/")[0])
    if is_local(url):
        local.revalidated(lambda: Path(url).write_bytes(b""), url)
        return
    filesystem, path = locate(url)
    filesystem.pipe_file(path, b"")


def write(
    url: str, content: bytes | memoryview, token: FencingToken | None = None, *, flush: bool = True
) -> None:
    """Write a whole file, as `writing` does."""
    url = absolute(url)
    token = token or fencing_token_for(url)
    if not (token and object_stores.put_before(url, content, token.deadline)):
        with writing(url, token, flush=flush) as file:
            file.write(content)


@contextmanager
def writing(
    url: str, token: FencingToken | None = None, *, flush: bool = True
) -> Iterator[IO[bytes]]:
    """Open a file whose readers see its old content or its new, and never a part.

    With `flush`, that holds even after a crash of the machine.
    """
    url, name = absolute(url), f"{uuid.uuid4().hex}{PARTIAL}"
    token = token or fencing_token_for(url)
    temporary = f"{token.url}/{name}" if token else f"{url}.{name}"
    if not is_local(url):
        with _uploading(url, temporary, token) as file:
            yield file
        return
    try:
        if not token:
            local.make_folder(Path(url).parent)
        with local.revalidated(lambda: Path(temporary).open("wb"), temporary) as file:
            yield file
            if flush:
                file.flush()
                os.fsync(file.fileno())
        local.move(temporary, url)
    except BaseException as error:
        with suppress(OSError):
            Path(temporary).unlink()
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise KnndistError(f"{url} cannot be written: {error.strerror}. Make room.") from None
        if isinstance(error, OSError) and token:
            token.check()
        raise


@contextmanager
def _uploading(url: str, temporary: str, token: FencingToken | None) -> Iterator[IO[bytes]]:
    """Collect a file on the local disk first, since the upload of a stream cannot be repeated."""
    filesystem, path = locate(temporary)
    with tempfile.TemporaryDirectory() as folder:
        with (copy := Path(folder, "upload")).open("wb") as file:
            yield file
        size = copy.stat().st_size
        if (
            token
            and size < 1 << 20
            and object_stores.put_before(url, copy.read_bytes(), token.deadline)
        ):
            return
        make_folder(temporary.rpartition("/")[0])
        filesystem.put_file(str(copy), path)
    if token:
        token.check()
    move(temporary, url, size)


def move(old: str, new: str, size: int | None = None) -> None:
    """Move a file, replacing any that is there. Knowing its size saves a request on S3."""
    if is_local(old):
        local.move(old, new)
        return
    make_folder(new.rpartition("/")[0])
    object_stores.copy(old, new, size)  # Unlike fsspec's `mv`, each step can be repeated.
    remove_file(old)


def remove(url: str, token: FencingToken | None = None) -> None:
    """Remove a file, or a folder with all that is in it. The path is never taken for a pattern."""
    url = absolute(url)
    token = token or fencing_token_for(url)
    if not is_local(url):
        _delete(url, list(contents(url)), token)
    elif local.exists(url) or os.path.lexists(url):
        if token:
            _move_fenced(url, None, token)
        else:
            local.remove(url)


def remove_file(url: str) -> None:
    """Remove one file, without fencing or a listing."""
    if is_local(url):
        local.remove(url)
    else:
        object_stores.delete(url, [""])


def _delete(url: str, names: list[str], token: FencingToken | None) -> None:
    if names and token:
        token.check()
    object_stores.delete(url, names)
    filesystem, path = locate(url)
    if names and not filesystem.async_impl:  # Such a store, SFTP for one, has real folders.
        with suppress(OSError):
            for folder in sorted(filesystem.find(path, withdirs=True), reverse=True):
                filesystem.rmdir(folder)


def _move_fenced(old: str, new: str | None, token: FencingToken) -> None:
    """Move or remove a local path by way of the token's folder, so that a takeover stops it."""
    passing = Path(token.url, uuid.uuid4().hex)
    try:
        local.revalidated(lambda: Path(old).rename(passing), old, passing)
        if new:
            passing.rename(new)
    except OSError as error:
        token.check()
        if error.errno == errno.ENOENT and not new:
            return
        if error.errno not in (errno.EXDEV, errno.EBUSY):
            raise
        if new:  # A mount point lies in between, so no rename is possible.
            shutil.move(old, new)
        else:
            local.remove(old)
    finally:
        with suppress(OSError):
            local.remove(passing)


def remove_store(url: str) -> None:
    """Remove a file, or the files that Zarr wrote in a folder. What a user put there stays."""
    found = contents(url)
    ours = [name for name in found if not name or _ZARR_FILE.fullmatch(name)]
    if not is_local(url):
        for names in ({"zarr.json"} & set(ours), set(ours) - {"zarr.json"}):
            _delete(url, list(names), fencing_token_for(url))
        return
    if "zarr.json" in ours:  # It goes first, so that what a kill leaves is not taken for a store.
        remove(f"{url}/zarr.json")
    for place in [url] if len(ours) == len(found) else [f"{url}/{name}" for name in ours]:
        remove(place)


def move_store(old: str, new: str) -> None:
    """Move a Zarr group. Where a folder cannot be renamed, its own metadata is copied last."""
    token = fencing_token_for(new)
    if is_local(old):
        if token:
            _move_fenced(old, new, token)
        else:
            local.move(old, new)
        return
    for name, info in sorted(contents(old).items(), key=lambda item: item[0] == "zarr.json"):
        if token:
            token.check()
        make_folder(f"{new}/{name}".rpartition("/")[0])
        object_stores.copy(f"{old}/{name}", f"{new}/{name}", info["size"])
    remove(old)


def flush(url: str) -> None:
    """Make the files below a local folder survive a crash of the machine."""
    for name in contents(url) if is_local(url) else ():
        with Path(url, name).open("r+b") as file:
            os.fsync(file.fileno())


def listing_digest(*urls: str) -> str:
    """Digest the names, sizes and times of files. For a user's inputs, see `versions` instead."""
    return digest([entry for url in urls for entry in versions_of(contents(url))])


def versions_of(listed: Mapping[str, Mapping[str, Any]]) -> list[tuple[str, object, object]]:
    """Return the name, the size and the ETag or time of each listed file."""
    return [
        (name, info.get("size"), next(filter(None, map(info.get, _VERSION_KEYS)), None))
        for name, info in listed.items()
    ]


def digest(value: object) -> str:
    """Return a short hash of any value that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]
