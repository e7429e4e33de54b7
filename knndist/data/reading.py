"""Reading any source: choosing its format, and calling that format's reader."""

import posixpath
import re
from collections import Counter
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from email.message import Message
from typing import Any

from knndist.data import sources
from knndist.data.archives import is_archive, member_path
from knndist.data.array_sources import read_parts
from knndist.data.datasets import ArraySelection, Dataset
from knndist.data.formats import registry
from knndist.data.formats.batch import Batch, Request, WithSchema
from knndist.data.schema import Schema
from knndist.errors import InputError, quoted_list, redacted
from knndist.storage import trees
from knndist.storage.remote import locate

Parts = Generator[Batch | Dataset, None, Schema]


def read_source(request: Request, choice: ArraySelection) -> Parts:
    """Yield the rows of a source in order, and return its schema.

    Tables and documents come in batches. A file of arrays comes as one lazy `Dataset`, which can be
    read until the next item is asked for.
    """
    reader = WithSchema(
        _read_data(request, choice) if request.data is not None else _read_files(request, choice)
    )
    row_counts: Counter[str] = Counter()
    with closing(iter(reader)) as batches:
        for batch in batches:
            row_counts[batch.name] += batch.features.shape[0]
            yield batch
    if len(row_counts) < 2 or "id" in reader.schema.roles:
        return reader.schema
    paths = [locate(redacted(url))[1] for url in row_counts]
    folder = posixpath.commonpath(paths)
    names = (posixpath.relpath(path, folder) for path in paths)
    files = tuple(zip(names, row_counts.values(), strict=True))
    return reader.schema.model_copy(update={"files": files})


def _read_data(request: Request, choice: ArraySelection) -> Parts:
    """Read `request.data`. Its kind is told by its attributes, so no library is imported for it."""
    data = request.data
    if hasattr(data, "columns"):
        from knndist.data.formats import frames

        return frames.read(request)
    if isinstance(data, Mapping):  # Otherwise its keys would be read as texts.
        raise InputError(f"{request.source} is a dictionary. Make a data frame of it.")
    if isinstance(data, bytes | Message):
        data = [data]
    elif hasattr(data, "to_pylist"):
        data = data.to_pylist()
    if not _holds_texts(data, request.like):
        return read_parts([request.source], request, choice)

    from knndist.data.formats.mail.reader import read_list

    return read_list(data, request)


def _holds_texts(data: Any, like: Schema | None) -> bool:
    """Return whether this is a sequence of texts or mails. For a model of text it may be empty."""
    if len(getattr(data, "shape", [None])) != 1 or not isinstance(data, Iterable):
        return False
    if like is not None and like.kind == "words":
        return True
    return isinstance(next(iter(data), None), str | bytes | Message)


def _read_files(request: Request, choice: ArraySelection) -> Parts:
    if request.files is not None and not request.files:
        return _no_rows()
    urls = request.files or sources.matches(request.source)
    if all(map(trees.is_zarr, urls)):
        return read_parts(urls, request, choice)
    urls = request.files or sources.parts(request.source)
    member = member_path(request.source)
    if all(map(registry.array_format, urls)):
        return read_parts([f"{url}/{member}" if member else url for url in urls], request, choice)
    if request.job.input.packed_bits:
        raise InputError(
            f"input.packed_bits is set, but {request.source} is not a file of arrays. "
            "Save the bytes as .npy, or give each bit its own column."
        )
    has_members = is_archive(urls[0]) or getattr(registry.by_name(urls[0]), "has_members", False)
    if member and not has_members:
        raise InputError(f"{urls[0]} is a file with no member {member!r}. Check the path.")
    if request.source == sources.DIGITS:
        request = request.with_input(label=request.job.input.label or "last", header=False)
    return _choose_reader(urls, request)(urls, request)


def _no_rows() -> Parts:
    yield from ()
    return Schema()


def _choose_reader(urls: Sequence[str], request: Request) -> registry.Reader:
    """Choose by the files' suffix, then by the training set's kind, then by their content."""
    entry, *others = {registry.by_name(url) for url in urls}
    if isinstance(entry, registry.RowFormat) and not others:
        return entry.read
    suffixes = {sources.suffix(url) for url in urls}
    if suffixes <= registry.UNSUPPORTED_SUFFIXES:
        if entry := registry.by_content(urls[0]):  # Spark and pandas name JSON Lines .json.
            return entry.read
        raise InputError(
            f"{request.source}: knndist does not read {min(suffixes)} files. "
            "Save the data as CSV, JSON Lines, Parquet, .npy or Zarr."
        )
    settings, like = request.job.input, request.like
    if like and like.kind == "words" and not (like.heading or settings.text):
        return registry.read_documents  # Any text with commas might pass for a table.
    if len(urls) == 1 and (entry := registry.by_content(urls[0])):
        return entry.read

    from knndist.data.formats.mail.detection import holds_documents

    if settings.separator is None and settings.text is None and holds_documents(request.source):
        return registry.read_documents
    if len({re.sub(r"\d+", "", suffix) for suffix in suffixes}) > 1:
        raise InputError(
            f"{request.source} holds files of several kinds: {quoted_list(sorted(suffixes))}. "
            "Name one file, or give a pattern such as folder/*.csv."
        )
    entry = registry.by_content(urls[0])
    return entry.read if entry else registry.read_csv
