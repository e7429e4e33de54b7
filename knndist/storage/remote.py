"""The file system behind a path or URL. A remote one is waited for when it fails to answer."""

import errno
import logging
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

import fsspec
from fsspec.implementations.local import LocalFileSystem

from knndist.errors import InputError, KnndistError, redacted

T = TypeVar("T")

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 180

_WITH_BUCKETS = ("s3", "s3a", "gs", "gcs", "az", "abfs")
_ANSWERS = (
    *(FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError),
    *(ValueError, TypeError, NotImplementedError, MemoryError),
)
"""Asking again would change nothing."""


def locate(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    if "://" not in url or url.startswith("file://"):
        return LocalFileSystem(), LocalFileSystem._strip_protocol(url)
    protocol, _, rest = url.partition("://")
    bucket = rest.partition("/")[0]
    options: dict[str, Any] = {"use_listings_cache": False}  # other processes write there too
    if protocol.startswith("s3"):
        if "@" in bucket:
            raise secret_in(url)
        options["max_concurrency"] = 1  # or every read first asks for the size
    try:
        filesystem, path = fsspec.core.url_to_fs(url, **options)
    except (ImportError, ValueError) as error:
        lacks_s3fs = protocol.startswith("s3") and isinstance(error, ImportError)
        cause = "s3fs is missing. Install knndist with its extra, [s3]" if lacks_s3fs else error
        raise InputError(f"{redacted(url)} cannot be opened: {cause}.") from None
    if protocol in _WITH_BUCKETS:
        _find_bucket(filesystem, f"{protocol}://{bucket}")
    return _Patient(filesystem, redacted(url)), path


def secret_in(url: str) -> InputError:
    return InputError(
        f"{redacted(url)} is given with credentials, which would travel with every task. "
        "Put them in the environment instead."
    )


@cache
def _find_bucket(filesystem: fsspec.AbstractFileSystem, url: str) -> None:
    """Otherwise a misspelled one would pass for a missing file, or be created."""
    try:
        _Patient(filesystem, url).info(url)
    except FileNotFoundError:
        raise InputError(f"there is no bucket {url}. Check its name, or create it.") from None
    except InputError:
        pass  # credentials may reach only a part of it


class _Patient:
    """Stands for a file system, and repeats each call that fails in passing."""

    def __init__(self, filesystem: fsspec.AbstractFileSystem, name: str) -> None:
        self._filesystem, self._name = filesystem, name

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._filesystem, name)
        return partial(self._insist, member) if callable(member) else member

    def open(self, *arguments: Any, **options: Any) -> Any:
        file = self._insist(self._filesystem.open, *arguments, **options)
        if blocks := getattr(file, "cache", None):
            blocks.fetcher = partial(self._insist, blocks.fetcher)
        return file

    def _insist(self, call: Callable[..., T], *arguments: Any, **options: Any) -> T:
        deadline, pause = time.monotonic() + PATIENCE_SECONDS, 0.25
        while True:
            try:
                return call(*arguments, **options)
            except Exception as error:  # each library has its own kinds
                if isinstance(error, _ANSWERS) or getattr(error, "errno", 0) == errno.EINVAL:
                    raise
                cause = redacted(str(error) or type(error).__name__).rstrip(".")
                if _is_refusal(error):
                    raise InputError(
                        f"{self._name}: access is refused ({cause}). Check the credentials in the "
                        "environment, here and on the workers."
                    ) from None
                if time.monotonic() >= deadline:
                    raise KnndistError(
                        f"{self._name} has failed to answer for {PATIENCE_SECONDS} s ({cause})."
                    ) from None
                log.warning("%s fails to answer (%s). Trying again.", self._name, cause)
            time.sleep(pause)
            pause = min(2 * pause, 15)


def _is_refusal(error: Exception) -> bool:
    return (
        isinstance(error, PermissionError)
        or getattr(error, "status", None) in (401, 403)
        or any(word in type(error).__name__ for word in ("Credential", "Profile", "Token"))
    )
