"""Listing, reading, copying and deleting on remote stores, where fsspec's back ends differ."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from knndist.errors import InputError, KnndistError
from knndist.storage.remote import locate

_AZURE = ("az://", "abfs://")
_KEYS_PER_DELETE = 1000
_MAX_COPY_BYTES = 4 << 30
_MAX_DIRECT_BYTES = 8 << 20

_without_direct_writes: set[str] = set()
"""The buckets on which a presigned upload has failed."""


def is_s3(url: str) -> bool:
    return url.startswith(("s3://", "s3a://"))


def list_files(url: str) -> dict[str, dict[str, Any]]:
    """Return the metadata of each file at or below `url`, by its path from there."""
    if is_s3(url):
        return dict(_list_s3(url))
    filesystem, path = locate(url)
    found = filesystem.find(path, detail=True)
    if isinstance(found, list):  # For a single file, adlfs returns a list of names.
        found = dict.fromkeys(found)
    return {
        name.removeprefix(path).lstrip("/"): info or filesystem.info(name)
        for name, info in found.items()
        if not info or info.get("type") != "directory"  # Some object stores keep empty folders.
    }


def _list_s3(url: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """List flat keys, a page at a time. The time of s3fs's `find` is quadratic in the folders."""
    filesystem, bucket, key = _s3(url)
    folder, keys = f"{key}/".lstrip("/"), dict[str, str]()

    def page(prefix: str) -> Any:
        return filesystem.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, **keys)

    def files_in(answer: Any) -> Iterator[tuple[str, dict[str, Any]]]:
        for entry in answer.get("Contents", ()):
            name = entry["Key"]
            if name == key or (name.startswith(folder) and not name.endswith("/")):
                info = {"ETag": entry["ETag"], "LastModified": entry["LastModified"]}
                yield name[len(folder) :], info | {"size": entry["Size"]}

    # Without the slash, one request serves a file or a small folder, but it lists siblings too.
    answer = None
    try:
        answer = page(key)
    except InputError:  # The credentials may allow reading one file, or listing one folder.
        with suppress(InputError, FileNotFoundError):
            if (info := filesystem.info(f"{bucket}/{key}"))["type"] == "file":
                yield "", info
                return
    if answer and (not answer.get("IsTruncated") or answer["Contents"][0]["Key"] == key):
        yield from files_in(answer)
        return
    while True:
        yield from files_in(answer := page(folder))
        if not answer.get("IsTruncated"):
            return
        keys["ContinuationToken"] = answer["NextContinuationToken"]


def exists(url: str, *, file_only: bool) -> bool:
    filesystem, path = locate(url)
    try:
        if file_only and is_s3(url):  # `info` would go on to look for a folder of that name.
            _, bucket, key = _s3(url)
            filesystem.call_s3("head_object", Bucket=bucket, Key=key)
        else:
            filesystem.info(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def read(url: str, start: int | None, end: int | None) -> bytes:
    filesystem, path = locate(url)
    if start and start < 0 and url.startswith(_AZURE):  # Azure has no suffix ranges.
        start = max(0, filesystem.info(path)["size"] + start)
    return bytes(filesystem.cat_file(path, start=start, end=end))


def copy(old: str, new: str, size: int | None = None) -> None:
    """Copy a file within a store, and return when the copy is whole."""
    (filesystem, source), target = locate(old), locate(new)[1]
    if is_s3(old) and size is not None and size <= _MAX_COPY_BYTES:
        (_, bucket, key), (_, new_bucket, new_key) = _s3(old), _s3(new)
        original = {"Bucket": bucket, "Key": key}
        filesystem.call_s3("copy_object", Bucket=new_bucket, Key=new_key, CopySource=original)
        return
    filesystem.cp_file(source, target)
    if old.startswith(_AZURE):  # Azure has only started the copy.
        while (status := filesystem.retry(_azure_copy_status, filesystem, target)) == "pending":
            time.sleep(0.2)
        if status not in ("success", None):
            raise KnndistError(f"{new} cannot be written: its copy ended as {status}. Run again.")


def _azure_copy_status(filesystem: Any, path: str) -> str | None:
    from fsspec.asyn import sync

    blob = filesystem.service_client.get_blob_client(*path.split("/", 1))
    status: str | None = sync(filesystem.loop, blob.get_blob_properties).copy.status
    return status


def delete(url: str, names: Sequence[str]) -> None:
    """Delete these files below `url`. No name is taken for a pattern, as fsspec's `rm` would."""
    if not is_s3(url):
        filesystem, path = locate(url)
        for name in names:
            with suppress(FileNotFoundError):
                filesystem.rm_file(f"{path}/{name}".rstrip("/"))
        return
    filesystem, bucket, key = _s3(url)
    for start in range(0, len(names), _KEYS_PER_DELETE):
        keys = [f"{key}/{name}".strip("/") for name in names[start : start + _KEYS_PER_DELETE]]
        wanted = {"Objects": [{"Key": name} for name in keys], "Quiet": True}
        # The request succeeds even if single keys fail. Deleting one alone raises its error.
        for failed in filesystem.call_s3("delete_objects", Bucket=bucket, Delete=wanted).get(
            "Errors", ()
        ):
            filesystem.rm_file(f"{bucket}/{failed['Key']}")


def put_before(url: str, content: bytes | memoryview, deadline: float) -> bool:
    """Upload a small file in one request, which S3 itself refuses after the deadline.

    The request is presigned with that expiry, so it cannot land late however long this process
    sleeps. Return False if that cannot be done, and the caller must write in another way.
    """
    if not is_s3(url) or memoryview(content).nbytes > _MAX_DIRECT_BYTES:
        return False
    from http.client import HTTPException
    from urllib.request import Request, urlopen

    (filesystem, bucket, key), started = _s3(url), time.time()
    # Options such as encryption need headers that the presigned request would lack.
    needs_headers = filesystem.s3_additional_kwargs or filesystem.req_kw
    if needs_headers or bucket in _without_direct_writes or deadline - started < 5:
        return False
    signed = filesystem.url(f"{bucket}/{key}", int(deadline - started) - 2, "put_object")
    if time.time() - started > 2:  # The expiry counts from the moment of signing.
        return False
    headers = {"Content-Type": "application/octet-stream"}
    try:
        urlopen(Request(signed, bytes(content), headers, method="PUT"), timeout=10).close()
    except (OSError, HTTPException):
        _without_direct_writes.add(bucket)
        return False
    return True


def _s3(url: str) -> tuple[Any, str, str]:
    filesystem, path = locate(url)
    bucket, _, key = path.partition("/")
    return filesystem, bucket, key
