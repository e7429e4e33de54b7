"""Listing the files of folders and tar archives. No member is ever extracted under its name."""

import bz2
import gzip
import io
import lzma
import os
import posixpath
import re
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any, BinaryIO, cast

import fsspec
from fsspec.implementations.local import LocalFileSystem

from knndist.errors import InputError
from knndist.storage.remote import locate

MAX_COMPRESSION_RATIO = 200
ALWAYS_ALLOWED = 256 * 2**20
MAX_UNPACKED_BYTES = 32 * 2**30
"""A file may unpack to MAX_COMPRESSION_RATIO × its size + ALWAYS_ALLOWED, but never past this."""

MAX_TAR_HEADER_BYTES = 2**14

READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)
"""The errors that reading a file, perhaps a compressed one, can raise."""

_TAR = re.compile(r"\.(?:tar(?:\.(?:gz|bz2|xz))?|tgz|tbz2?|txz)(?=/|$)", re.IGNORECASE)
_SUFFIX_AND_SLASH = re.compile(r"\.[a-z]\w{1,6}(?=/)", re.IGNORECASE)
_COMPRESSIONS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
}
_SIGNATURES = tuple(_COMPRESSIONS)


@dataclass(frozen=True)
class File:
    """A file in a folder, or a member of an archive."""

    path: tuple[str, ...]
    """The folders and the name, relative to the folder or archive that was listed."""

    open: Callable[[], BinaryIO]


def file_behind(source: str) -> str:
    """Return the file whose member a source names, as in `mail.tar.xz/train`, or else `source`."""
    for found in _SUFFIX_AND_SLASH.finditer(
        source.partition("?")[0] if "://" in source else source
    ):
        outer = source[: found.end()]
        if "://" in outer and "/" not in outer.partition("://")[2]:
            continue  # This is the name of a host or a bucket.
        filesystem, path = locate(outer)
        # A web server's index page makes a folder, such as a Zarr store, look like a file.
        if filesystem.isfile(path) and not (outer.startswith("http") and filesystem.exists(source)):
            return outer
    return source


def member_path(source: str) -> str:
    """Return `train` for `ann.hdf5/train`, and "" for a source that is not within a file."""
    return source.removeprefix(file_behind(source)).strip("/")


def is_archive(name: str) -> bool:
    """Return whether a file's name is that of a tar archive."""
    return bool(_TAR.search(name.rpartition("/")[2]))


def stored_files(source: str) -> Iterator[File]:
    """Yield a file, or the files below a folder or below the matches of a pattern."""
    filesystem, root = locate(source)
    if filesystem.isdir(root):
        base, found = root.rstrip("/"), [filesystem.info(root)]
    elif filesystem.exists(root):
        base, found = root.rpartition("/")[0], [filesystem.info(root)]
    else:
        base = re.split(r"[*?\[]", root)[0].rpartition("/")[0]
        found = list(filesystem.glob(root, detail=True).values())
    for location in _walk(filesystem, found, seen=set()):
        yield File(_split_path(location.removeprefix(base)), partial(_open, filesystem, location))


@contextmanager
def all_files(source: str) -> Iterator[list[File]]:
    """List a source's files in path order, with each tar archive replaced by its members."""
    real = file_behind(source)
    files: list[File] = []
    # Compressed data can only be read forwards, so it is copied to one nameless scratch file.
    with tempfile.SpooledTemporaryFile(2**24) as scratch:
        for file in stored_files(real):
            name = file.path[-1]
            if not is_archive(name) or name.startswith("."):
                files.append(file)
            elif real.endswith(name):
                files += _below(_split_path(source.removeprefix(real)), _members(file, scratch))
            else:
                members = _members(file, scratch)
                is_wrapped = len({member.path[0] for member in members if member.path[1:]}) == 1
                location = file.path[:-1] + (() if is_wrapped else (_TAR.sub("", name),))
                files += (replace(member, path=location + member.path) for member in members)
        yield sorted(files, key=lambda file: file.path)


@contextmanager
def unpacked(file: File) -> Iterator[BinaryIO]:
    """Open a file, decompressing it if its content is compressed, up to the size limits."""
    with file.open() as raw:
        start = raw.read(8)
        raw.seek(0)
        if not start.startswith(_SIGNATURES):
            yield raw
            return
        allowed = min(
            raw.seek(0, io.SEEK_END) * MAX_COMPRESSION_RATIO + ALWAYS_ALLOWED, MAX_UNPACKED_BYTES
        )
        raw.seek(0)
        with _COMPRESSIONS[next(filter(start.startswith, _SIGNATURES))](raw) as content:
            yield cast(BinaryIO, _SizeLimitedFile(content, allowed))


def _open(filesystem: fsspec.AbstractFileSystem, path: str) -> BinaryIO:
    # fsspec's wrapper around a local file costs more than reading a mail does.
    return cast(BinaryIO, (open if _is_local(filesystem) else filesystem.open)(path, "rb"))


def _is_local(filesystem: fsspec.AbstractFileSystem) -> bool:
    return isinstance(filesystem, LocalFileSystem)


def _walk(
    filesystem: fsspec.AbstractFileSystem, found: list[dict[str, Any]], seen: set[object]
) -> Iterator[str]:
    """Yield the files below these entries.

    Unlike fsspec's walk, it is lazy and follows links, visiting each folder once.
    """
    for info in sorted(found, key=lambda info: info["name"]):
        location = info["name"].rstrip("/")
        if info["type"] == "file":
            if location not in seen:  # S3 may list a folder as a file within itself.
                yield location
        elif filesystem.isdir(location):
            real = os.path.realpath(location) if _is_local(filesystem) else location
            if real not in seen:
                seen.add(real)
                try:
                    inside = filesystem.ls(location, detail=True)
                except OSError as error:
                    raise InputError(f"{location}: {error.strerror}. Make it readable.") from None
                yield from _walk(filesystem, inside, seen)
        elif filesystem.isfile(location) or not filesystem.exists(location):  # It is a link.
            yield location


def _members(archive: File, scratch: IO[bytes]) -> list[File]:
    """Decompress an archive to the end of `scratch`, and return its files."""
    name, start = "/".join(archive.path), scratch.seek(0, io.SEEK_END)
    try:
        with unpacked(archive) as content:
            shutil.copyfileobj(content, scratch, 2**20)
        scratch.seek(start)
        with tarfile.open(fileobj=cast(BinaryIO, _HeaderLimitedFile(scratch)), mode="r:") as tar:
            members = tar.getmembers()
            scratch.seek(tar.offset)
        if scratch.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it ends early or has a damaged header")  # tarfile ignores this.
    except (*READ_ERRORS, tarfile.TarError, ValueError, RecursionError) as error:
        raise InputError(
            f"{name} cannot be read as a tar archive: {error}. "
            "Get it again, or unpack it and give the folder."
        ) from None
    stored = _by_path(members)
    if sum(member.size for member in stored.values()) > scratch.tell() - start + ALWAYS_ALLOWED:
        raise InputError(f"{name} unpacks to far more than it holds. Give it as a folder.")
    return [File(path, partial(_open_member, scratch, member)) for path, member in stored.items()]


def _by_path(members: list[tarfile.TarInfo]) -> dict[tuple[str, ...], tarfile.TarInfo]:
    """Return an archive's files by path. A link stands for its target, if that is a member."""
    files = {_split_path(member.name): member for member in members if member.isfile()}
    for link in members:
        if link.islnk() or link.issym():
            folder = posixpath.dirname(link.name) if link.issym() else ""
            target = posixpath.normpath(posixpath.join(folder, link.linkname))
            files[_split_path(link.name)] = files.get(_split_path(target), link)
    return {path: member for path, member in files.items() if path}


def _below(folder: tuple[str, ...], files: list[File]) -> Iterator[File]:
    """Return the files in a folder, with paths relative to it."""
    inside = [file for file in files if file.path[: len(folder)] == folder]
    return (replace(file, path=file.path[len(folder) :] or folder[-1:]) for file in inside)


def _split_path(name: str) -> tuple[str, ...]:
    return tuple(part for part in name.split("/") if part not in ("", ".", ".."))


def _open_member(file: IO[bytes], member: tarfile.TarInfo) -> BinaryIO:
    if not member.isfile():
        raise OSError("it is a link to something outside the archive")
    return cast(BinaryIO, _FileSlice(file, member.offset_data, member.size))


class _FileSlice(io.RawIOBase):
    """A read-only view of a byte range of another file."""

    def __init__(self, file: IO[bytes], start: int, size: int) -> None:
        self.file, self.start, self.size, self.at = file, start, size, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.at = offset + (0, self.at, self.size)[whence]
        return self.at

    def read(self, size: int = -1) -> bytes:
        left = self.size - self.at
        self.file.seek(self.start + self.at)
        data = self.file.read(left if size < 0 else min(size, left))
        self.at += len(data)
        return data


@dataclass
class _SizeLimitedFile:
    """A file whose reads fail once they pass `allowed` bytes."""

    file: IO[bytes]
    allowed: int

    def read(self, size: int) -> bytes:
        data = self.file.read(size)
        if self.file.tell() > self.allowed:
            raise OSError(f"it unpacks to more than {self.allowed >> 20:,} MiB")
        return data


class _HeaderLimitedFile:
    """A file that refuses long reads, since tarfile reads a header of any claimed size."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.seek, self.tell = file, file.seek, file.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= MAX_TAR_HEADER_BYTES:
            raise OSError(f"a member's header is longer than {MAX_TAR_HEADER_BYTES:,} bytes")
        return self.file.read(size)
