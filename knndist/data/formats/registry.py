"""The file formats: their suffixes, how their content is recognized, and their readers.

To add a format, write its module and add one entry here. Each entry imports its module only when
it is called, because libraries such as pyarrow and h5py are slow to load.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any
from zipfile import ZipFile

from knndist.data import sources
from knndist.data.archives import file_behind
from knndist.data.formats.batch import Batches, Request
from knndist.storage.trees import Node
from knndist.storage.zipped_zarr import open_zipped, zarr_folders

Reader = Callable[[Sequence[str], Request], Batches]
"""Takes the files of a source, in order."""

OpenArrays = AbstractContextManager[Node]

UNSUPPORTED_SUFFIXES = {".json", ".feather", ".mat", ".pkl", ".pickle", ".pt"}
"""Formats that users may try. They are refused by name, so that they are not parsed as CSV."""

_SAMPLE_BYTES = 1 << 16
_JSON_LINES = re.compile(rb'\s*\{\s*"(.*\}\s*[\r\n]\s*\{|[^{[\n]*\}\s*$)')
"""Two objects on two lines, or one flat one. A lone nested object may be a table by columns."""

_SVMLIGHT_LINE = re.compile(rb"\s*([^\s:]+)?(\s*\b(qid|\d+):[-+.\w]+)*+\s*")


@dataclass(frozen=True)
class RowFormat:
    """A format that is read from start to end, in batches of rows."""

    read: Reader
    suffixes: tuple[str, ...]
    matches_content: Callable[[bytes], object] | None = None
    """Tests the first bytes of a file whose suffix is unknown."""

    keys: tuple[str, ...] = ()
    """The keys of `[input]` that only some formats use, such as `separator`."""

    has_members: bool = False
    """Whether a source may name a part of the file, as `book.xlsx/Sheet2` does."""


@dataclass(frozen=True)
class ArrayFormat:
    """A format that holds one array, or groups of named arrays, which can be sliced."""

    open: Callable[[str], OpenArrays]
    suffixes: tuple[str, ...]
    is_memory_mapped: bool = False
    """Whether the array of a local, uncompressed file can still be read once `open` has ended."""


FORMATS: list[RowFormat | ArrayFormat] = []


def _row_format(*suffixes: str, **options: Any) -> Callable[[Reader], Reader]:
    """Return a decorator that registers a reader. `options` are the fields of `RowFormat`."""

    def register(read: Reader) -> Reader:
        FORMATS.append(RowFormat(read, suffixes, **options))
        return read

    return register


def _array_format(*suffixes: str, **options: Any) -> Callable[[Callable[[str], OpenArrays]], None]:
    """Return a decorator that registers an opener. `options` are the fields of `ArrayFormat`."""
    return lambda opener: FORMATS.append(ArrayFormat(opener, suffixes, **options))


def _looks_like_svmlight(start: bytes) -> bool:
    """Return whether most of the first lines that hold a space are index:value pairs."""
    *lines, unfinished = re.split(rb"\r\n?|\n", start)
    lines = [line.partition(b"#")[0] for line in lines[:20] or [unfinished.rpartition(b" ")[0]]]
    paired = [line for line in lines if b":" in line and _SVMLIGHT_LINE.fullmatch(line)]
    return 2 * len(paired) > sum(b" " in line.strip() for line in lines)


@_row_format(".csv", ".tsv", ".tab", ".psv", keys=("header", "separator"))
def read_csv(urls: Sequence[str], request: Request) -> Batches:
    from knndist.data.formats.csv import reader

    return reader.read(urls, request)


@_row_format(".parquet", ".pq", matches_content=re.compile(rb"PAR1").match)
def _read_parquet(urls: Sequence[str], request: Request) -> Batches:
    from knndist.data.formats import parquet

    return parquet.read(urls, request)


@_row_format(".arff", matches_content=re.compile(rb"(?i)(\s|%.*)*+@relation\s").match)
def _read_arff(urls: Sequence[str], request: Request) -> Batches:
    from knndist.data.formats import arff

    return arff.read(urls, request)


@_row_format(".svm", ".libsvm", ".svmlight", matches_content=_looks_like_svmlight)
def _read_svmlight(urls: Sequence[str], request: Request) -> Batches:
    from knndist.data.formats import svmlight

    return svmlight.read(urls, request)


@_row_format(".jsonl", ".ndjson", matches_content=_JSON_LINES.match)
def _read_json_lines(urls: Sequence[str], request: Request) -> Batches:
    from knndist.data.formats import jsonl

    return jsonl.read(urls, request)


@_row_format(".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", keys=("header", "sheet"), has_members=True)
def _read_workbook(urls: Sequence[str], request: Request) -> Batches:
    from knndist.data.formats import workbook

    return workbook.read(urls, request)


@_row_format(".eml", ".mbox", ".mbx")
def read_documents(urls: Sequence[str], request: Request) -> Batches:
    from knndist.data.formats.mail import reader

    return reader.read(request)  # It lists the files itself, since their folders are the labels.


@_array_format(".npy", is_memory_mapped=True)
def _open_npy(url: str) -> OpenArrays:
    from knndist.data.formats.arrays import numpy_files

    return numpy_files.open_npy(url)


@_array_format(".npz")
def _open_npz(url: str) -> OpenArrays:
    from knndist.data.formats.arrays import numpy_files

    return numpy_files.open_npz(url)


@_array_format(".h5", ".hdf5", ".h5ad")
def _open_hdf5(url: str) -> OpenArrays:
    from knndist.data.formats.arrays import hdf5

    return hdf5.open_hdf5(url)


def by_name(url: str) -> RowFormat | ArrayFormat | None:
    """Return the format that a file's suffix stands for, if any."""
    suffix = sources.suffix(url)
    return next((entry for entry in FORMATS if suffix in entry.suffixes), None)


def by_content(url: str) -> RowFormat | None:
    """Return the first format whose content test accepts the start of the file, if any."""
    with sources.opened(url) as file:
        start = file.read(_SAMPLE_BYTES)
        is_whole = not file.read(1)
    # Without NUL bytes and a byte order mark, UTF-16 looks like ASCII.
    start = start.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
    if is_whole:
        start += b"\n"
    for entry in FORMATS:
        if isinstance(entry, RowFormat) and entry.matches_content and entry.matches_content(start):
            return entry
    return None


def holds_arrays(source: str) -> bool:
    """Return whether a source is a file of arrays, or a member of one."""
    return array_format(file_behind(source)) is not None


def array_format(url: str) -> ArrayFormat | None:
    """Return the format of a file of arrays. A plain .zip counts if it holds a Zarr store."""
    entry = by_name(url)
    if entry is None and sources.compression(url) == ".zip":
        with sources.opened(url, decompress=False) as file, ZipFile(file) as archive:
            entry = by_name("store.zarr") if zarr_folders(archive) else None
    return entry if isinstance(entry, ArrayFormat) else None


@_array_format(".fvecs", ".bvecs", ".ivecs", is_memory_mapped=True)
def _open_vecs(url: str) -> OpenArrays:
    from knndist.data.formats.arrays import vectors

    return vectors.open_vecs(url)


@_array_format(".fbin", ".u8bin", ".i8bin", is_memory_mapped=True)
def _open_bin(url: str) -> OpenArrays:
    from knndist.data.formats.arrays import vectors

    return vectors.open_bin(url)


@_array_format(".zarr")
@contextmanager
def _open_zipped_zarr(url: str) -> Iterator[Node]:
    with sources.on_disk(url, decompress=False) as path, open_zipped(path, url) as node:
        yield node
