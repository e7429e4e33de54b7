"""Noticing that an input has changed, by its files' metadata and by their content."""

import math
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import xxhash

from knndist.config.job import is_local
from knndist.errors import redacted
from knndist.storage import files

T = TypeVar("T")
R = TypeVar("R")

LOCAL_CHECKSUM_BYTES, REMOTE_CHECKSUM_BYTES = 16 << 20, 64 << 20
"""The most that is read only to compute a checksum. Larger inputs are judged by their metadata."""

_READ_BYTES = 1 << 20
_TIME_KEYS = ("mtime", "Last-Modified", "LastModified", "last_modified", "updated", "created")


class FileVersion(NamedTuple):
    """What can be known of a file without reading it."""

    url: str
    size: int | None
    etag: str | None = None
    times: object = None
    """For a local file this includes the ctime, which `cp -p` cannot set."""


Listing = dict[str, FileVersion]
"""Files by their paths below an input."""


def is_http(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def list_files(url: str) -> Listing:
    """List the files at or below `url`. Symbolic links are followed, as the readers do."""
    url = files.absolute(url)
    if is_local(url):
        return dict(sorted(_local_files(url)))
    found = {name: (f"{url}/{name}".rstrip("/"), info) for name, info in _remote_files(url).items()}
    return {name: _remote_version(*place) for name, place in found.items()}


def probe_files(url: str, names: Iterable[str]) -> Listing:
    """Ask for each of these files by name. This is for HTTP, which cannot list a folder."""
    names = list(names)
    answers = in_threads(_info, (f"{url}/{name}" for name in names))
    return {
        name: _remote_version(f"{url}/{name}", info)
        for name, info in zip(names, answers, strict=True)
        if info is not None
    }


def linked_folders(url: str) -> list[str]:
    """Return the symbolic links to folders that lie below a local folder."""
    if not Path(url).is_dir():
        return []
    return [entry.path for entry in _walk(url) if entry.is_symlink() and entry.is_dir()]


def version(listing: Listing) -> str:
    """Return a digest that changes when any of the files does, and also on a copy or a chmod."""
    # Last-Modified counts whole seconds, and a copy can preserve it.
    untagged = {name: file for name, file in listing.items() if is_http(file.url) and not file.etag}
    undated = not all(file.times for file in untagged.values())
    content = checksum(untagged, any_size=undated) if untagged else None
    return files.digest([[(redacted(file.url), *file[1:]) for file in listing.values()], content])


def checksum(listing: Listing, *, any_size: bool = False) -> str | None:
    """Return a digest of the files' names and content, or None if that would take too long."""
    to_read = [file for file in listing.values() if not file.etag]
    local = all(is_local(file.url) for file in to_read)
    size = sum(math.inf if file.size is None else file.size for file in to_read)
    if not any_size and size > (LOCAL_CHECKSUM_BYTES if local else REMOTE_CHECKSUM_BYTES):
        return None
    sums = dict(zip(to_read, in_threads(content_hash, to_read), strict=True))
    return files.digest(
        [(name, file.size, file.etag or sums[file]) for name, file in listing.items()]
    )


def in_threads(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map a function that waits for files, in order and with few calls pending at once."""
    items, threads = list(items), 8
    step = max(1, math.ceil(len(items) / threads))
    shares = [items[start : start + step] for start in range(0, len(items), step)]
    with ThreadPoolExecutor(threads) as pool:
        results = pool.map(lambda share: [function(item) for item in share], shares)
        return [result for share in results for result in share]


def content_hash(file: FileVersion, size: int | None = None) -> str:
    """Hash a file's bytes, or only the first `size` of them."""
    filesystem, path = files.locate(file.url)
    hashed, left = xxhash.xxh3_128(), sys.maxsize if size is None else size
    # With no block size, a web server's file is streamed, and it need not support ranges.
    with filesystem.open(path, "rb", **({"block_size": 0} if is_http(file.url) else {})) as content:
        while left > 0 and (block := content.read(min(_READ_BYTES, left))):
            hashed.update(block)
            left -= len(block)
    return hashed.hexdigest()


def _local_files(root: str) -> Iterator[tuple[str, FileVersion]]:
    entries: Iterable[Path | os.DirEntry[str]] = (
        _walk(root) if Path(root).is_dir() else [Path(root)]
    )
    for entry in entries:
        with suppress(OSError):  # A link may be broken. The reader reports that if it matters.
            status, path = entry.stat(), os.fspath(entry)
            if stat.S_ISREG(status.st_mode):
                times = status.st_mtime_ns, status.st_ctime_ns
                yield path[len(root) + 1 :], FileVersion(path, status.st_size, times=times)


def _walk(folder: str, above: frozenset[Path] = frozenset()) -> Iterator[os.DirEntry[str]]:
    """Yield every entry below a folder. A link back to a folder above it is not entered."""
    if (real := Path(folder).resolve()) in above:
        return
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in list(entries):
            yield entry
            with suppress(OSError):
                if entry.is_dir():
                    yield from _walk(entry.path, above | {real})


def _remote_files(url: str) -> dict[str, dict[str, Any]]:
    listed = files.contents(url)
    if not is_http(url):
        return listed
    # A web server's index page gives names alone, and a plain file has no index.
    names = list(listed) or [""]
    answers = in_threads(_info, (f"{url}/{name}".rstrip("/") for name in names))
    return {name: info for name, info in zip(names, answers, strict=True) if info}


def _info(url: str) -> dict[str, Any] | None:
    filesystem, path = files.locate(url)
    try:
        return dict(filesystem.info(path))
    except FileNotFoundError:
        return None


def _remote_version(url: str, info: dict[str, Any]) -> FileVersion:
    etag = info.get("ETag") or info.get("etag")
    times = None if etag else next(filter(None, map(info.get, _TIME_KEYS)), None)
    return FileVersion(url, info.get("size"), etag, times)
