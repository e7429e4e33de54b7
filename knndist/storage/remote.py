"""The file system behind a path or URL. Calls to a remote one are retried when they fail."""

import errno
import io
import logging
import time
from collections.abc import Callable
from functools import cache, partial
from typing import IO, Any, TypeVar

import fsspec

from knndist.errors import InputError, KnndistError, redacted

T = TypeVar("T")

log = logging.getLogger(__name__)

RETRY_SECONDS = 180

_PROTOCOLS_WITH_BUCKETS = ("s3", "s3a", "gs", "gcs", "az", "abfs")
_STATUS_FIELDS = ("status", "status_code", "code")
_REFUSAL_NAMES = ("Credential", "Profile", "Token", "Authentication", "RefreshError")
_PERMANENT_ERRORS = (
    *(FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError),
    *(ValueError, TypeError, NotImplementedError, MemoryError),
)


def locate(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """Return the file system that serves a path or URL, and the path within it."""
    if "://" not in url or url.startswith("file://"):
        return fsspec.filesystem("file"), fsspec.core.strip_protocol(url)
    protocol, _, rest = url.partition("://")
    bucket = rest.partition("/")[0]
    options: dict[str, Any] = {"use_listings_cache": False}  # Other processes write there too.
    if protocol.startswith("s3"):
        if "@" in bucket:
            raise credentials_in_url(url)
        options["max_concurrency"] = 1  # Otherwise every read first asks for the size.
        settings = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        options["config_kwargs"] = {"signature_version": "s3v4"} | settings  # For presigning.
    filesystem, path = _connect(url, options)
    if protocol in _PROTOCOLS_WITH_BUCKETS and _is_public(filesystem, f"{protocol}://{bucket}"):
        filesystem, path = _connect(url, options | {"anon": True})
    return RetryingFileSystem(filesystem, redacted(url)), path


def _connect(url: str, options: dict[str, Any]) -> tuple[fsspec.AbstractFileSystem, str]:
    try:
        filesystem, path = fsspec.core.url_to_fs(url, **options)
    except (ImportError, ValueError) as error:
        lacks_s3fs = url.startswith("s3") and isinstance(error, ImportError)
        cause = "s3fs is missing. Install knndist with its extra, [s3]" if lacks_s3fs else error
        raise InputError(f"{redacted(url)} cannot be opened: {cause}.") from None
    return filesystem, path


def credentials_in_url(url: str) -> InputError:
    return InputError(
        f"{redacted(url)} is given with credentials, which would travel with every task. "
        "Put them in the environment instead."
    )


@cache
def _is_public(filesystem: fsspec.AbstractFileSystem, url: str) -> bool:
    """Return whether a bucket must be tried without credentials, since s3fs has found none.

    A misspelled bucket is refused here, as it would look like a missing file, or even be created.
    """
    try:
        RetryingFileSystem(filesystem, url).info(url)
    except FileNotFoundError:
        raise InputError(f"there is no bucket {url}. Check its name, or create it.") from None
    except InputError as error:  # Credentials that are refused may reach a part of the bucket.
        return url.startswith("s3") and type(error.__context__).__name__ == "NoCredentialsError"
    return False


class RetryingFileSystem:
    """Wraps a file system, and repeats each call that fails for a reason that may pass."""

    def __init__(self, filesystem: fsspec.AbstractFileSystem, name: str) -> None:
        self._filesystem, self._name = filesystem, name

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._filesystem, name)
        return partial(self.retry, member) if callable(member) else member

    def _requester_pays_advice(self) -> str:
        if not self._name.startswith("s3") or self._filesystem.req_kw or self._filesystem.anon:
            return ""
        return " To pay for a requester-pays bucket, set FSSPEC_S3_REQUESTER_PAYS=true."

    def open(self, path: str, mode: str = "rb", **options: Any) -> IO[bytes]:
        """Open a file for reading. Its reads are retried too, unless it is a one-way stream."""
        file: IO[bytes] = self.retry(self._filesystem.open, path, mode, **options)
        if not isinstance(file, fsspec.spec.AbstractBufferedFile) or not file.size:
            return file
        return io.BufferedReader(_RetryingFile(file, self), 1 << 16)

    def retry(self, call: Callable[..., T], *arguments: Any, **options: Any) -> T:
        deadline, pause = time.monotonic() + RETRY_SECONDS, 0.25
        while True:
            try:
                return call(*arguments, **options)
            except Exception as error:  # Each library has exceptions of its own.
                cause = redacted(str(error) or type(error).__name__).splitlines()[0].rstrip(".")
                if _is_refusal(error):
                    raise InputError(
                        f"{self._name}: access is refused ({cause}). Check the credentials in the "
                        f"environment, here and on the workers.{self._requester_pays_advice()}"
                    ) from None
                is_invalid = getattr(error, "errno", 0) == errno.EINVAL
                if is_invalid or isinstance(error, _PERMANENT_ERRORS):
                    raise
                if time.monotonic() >= deadline:
                    raise KnndistError(
                        f"{self._name} has failed to answer for {RETRY_SECONDS} s ({cause})."
                    ) from None
                log.warning("%s fails to answer (%s). Trying again.", self._name, cause)
            time.sleep(pause)
            pause = min(2 * pause, 15)


class _RetryingFile(io.RawIOBase):
    """Retries the reads of an fsspec file, whose position stays as it was when a read fails."""

    def __init__(self, file: Any, filesystem: RetryingFileSystem) -> None:
        self._file, self._filesystem = file, filesystem

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return int(self._file.seek(offset, whence))

    def readinto(self, buffer: Any) -> int:
        return int(self._filesystem.retry(self._file.readinto, buffer))

    def close(self) -> None:
        self._file.close()
        super().close()


def _is_refusal(error: BaseException) -> bool:
    """Return whether an error, or its cause, says that the credentials are wrong or missing."""
    status = next((getattr(error, name) for name in _STATUS_FIELDS if hasattr(error, name)), None)
    return (
        isinstance(error, PermissionError)
        or status in (401, 403)
        or any(word in type(error).__name__ for word in _REFUSAL_NAMES)
        or str(error).startswith("Forbidden:")  # gcsfs raises a plain OSError for status 403.
        or (error.__cause__ is not None and _is_refusal(error.__cause__))
    )
