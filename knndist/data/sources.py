"""Finding and opening the files of a source, on any file system that fsspec supports."""

import difflib
import importlib.util
import lzma
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO, Any

from knndist.data.archives import READ_ERRORS, file_behind, stored_files
from knndist.data.lakehouse import refuse_logs, refuse_tables
from knndist.errors import InputError, quoted_list
from knndist.storage.remote import locate
from knndist.storage.trees import ZARR_METADATA

DIGITS = "example:digits"

_ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_COMPRESSED = {*_ARROW_CODECS, ".xz", ".zip"}

_NOT_DATA = re.compile(
    r"(^|/)([._]|(readme|licen[cs]e|source)(\.\w+)?$)|\.(md|names|crc)$", re.IGNORECASE
)
"""Hidden files, markers such as _SUCCESS, and the documentation that lies beside data."""


class EmptySourceError(InputError):
    """The source exists, but has no rows. A prediction takes this for an empty result."""


def resolved(source: str) -> str:
    """Return the path of an `example:` source, and any other source unchanged."""
    if not source.startswith("example:"):
        return source
    if source != DIGITS:
        raise InputError(f"There is no {source}. Did you mean {DIGITS}?")
    package = importlib.util.find_spec("sklearn")  # Importing it would take over a second.
    assert package is not None
    return str(Path(package.origin or "").parent / "datasets" / "data" / "digits.csv.gz")


def matches(source: str) -> list[str]:
    """Return the file or folder that a source names, or everything that its pattern matches."""
    location = file_behind(resolved(source))
    filesystem, path = locate(location)
    # On an object store, finding a folder takes two requests, and finding a store's metadata one.
    if path.endswith(".zarr") and _is_store(filesystem, path):
        return [location]
    if filesystem.exists(path) or _is_store(filesystem, path):
        return [location]
    if found := filesystem.glob(path) if re.search(r"[*?[]", path) else []:
        return [_url(filesystem, source, name) for name in sorted(found, key=_natural_sort_key)]
    folder, _, name = path.rpartition("/")
    near = []
    with suppress(OSError):
        beside = [PurePosixPath(entry).name for entry in filesystem.ls(folder or "/", detail=False)]
        near = difflib.get_close_matches(name, beside, n=1)
    advice = f"Did you mean {source.rstrip('/').removesuffix(name)}{near[0]}?" if near else ""
    raise InputError(f"{source}: there is no such file or folder. {advice or 'Check the path.'}")


def parts(source: str) -> list[str]:
    """Return the data files of a source in natural order, with part-2 before part-10."""
    found, named = [], matches(source)
    if named != [file_behind(resolved(source))]:  # A pattern may match the files of a table.
        refuse_tables({match.rpartition("/")[0] or "/" for match in named})
    for match in named:
        filesystem, path = locate(match)
        if not filesystem.isdir(path):
            found.append(match)
            continue
        below = ["/".join(file.path) for file in stored_files(match)]
        refuse_logs(match, below)
        refuse_tables([match])
        kept = [name for name in below if not _NOT_DATA.search(name)]
        kept = kept or [name for name in below if "/" in name]  # Maildir's folders are hidden.
        found += [f"{match.rstrip('/')}/{name}" for name in sorted(kept, key=_natural_sort_key)]
    if not found:
        raise EmptySourceError(f"{source} holds no data files. Check the path.")
    return found


def _is_store(filesystem: Any, path: str) -> bool:
    """Detect a Zarr store, also on a web server that answers 404 for the folder itself."""
    return any(filesystem.exists(f"{path.rstrip('/')}/{name}") for name in ZARR_METADATA)


def _url(filesystem: Any, source: str, path: str) -> str:
    return str(filesystem.unstrip_protocol(path)) if "://" in source else path


def _natural_sort_key(name: str) -> list[str | int]:
    return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"(\d+)", name))]


def _path(url: str) -> PurePosixPath:
    """Return the path in lower case, without a URL's query."""
    return PurePosixPath((url.partition("?")[0] if "://" in url else url).lower())


def compression(url: str) -> str:
    """Return the suffix of a file's compression, such as ".gz", or "" if it has none."""
    last = _path(url).suffix
    return last if last in _COMPRESSED else ""


def suffix(url: str) -> str:
    """Return the suffix of a file's format in lower case, such as ".csv" for `A.CSV.gz`."""
    return (PurePosixPath(_path(url).stem) if compression(url) else _path(url)).suffix


@contextmanager
def opened(url: str, *, decompress: bool = True) -> Iterator[IO[bytes]]:
    """Open a file for reading bytes, which are decompressed as they are read."""
    filesystem, path = locate(url)
    if "://" not in url and Path(path).is_fifo():
        raise InputError(f"{url} is a pipe, which can be read only once. Save it as a file.")
    try:
        with ExitStack() as stack:
            file = stack.enter_context(filesystem.open(path, "rb"))
            yield stack.enter_context(_decompress(file, url)) if decompress else file
    except (*READ_ERRORS, zipfile.BadZipFile) as error:
        raise InputError(
            f"{url} cannot be read: {error}. Check that it is whole, and what its name says."
        ) from None


def _decompress(file: IO[bytes], url: str) -> Any:
    codec = compression(url)
    if codec in _ARROW_CODECS:
        import pyarrow as pa

        return pa.CompressedInputStream(file, _ARROW_CODECS[codec])
    if codec == ".zip":
        archive = zipfile.ZipFile(file)
        names = [name for name in archive.namelist() if not _NOT_DATA.search(name)]
        names = [name for name in names if not name.endswith("/")]
        if len(names) != 1:
            raise InputError(
                f"{url} holds {quoted_list(names) or 'nothing'}. Unpack it, and name one."
            )
        return archive.open(names[0])
    return lzma.open(file) if codec == ".xz" else file


@contextmanager
def on_disk(url: str, *, decompress: bool = True) -> Iterator[str]:
    """Give a local, decompressed path for a file, by way of a temporary copy if necessary."""
    if "://" not in url and not (decompress and compression(url)):
        yield str(Path(url).expanduser().absolute())
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "copy")
        with opened(url, decompress=decompress) as file, path.open("wb") as copy:
            shutil.copyfileobj(file, copy)
        yield str(path)
