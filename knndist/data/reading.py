"""Reading any source: choosing its format, and calling that format's reader."""

import re
from collections.abc import Generator, Sequence

from knndist.data import sources
from knndist.data.array_sources import read_parts
from knndist.data.datasets import ArraySelection, Dataset
from knndist.data.formats import registry
from knndist.data.formats.batch import Batch, Request
from knndist.data.schema import Schema
from knndist.errors import InputError, quoted_list
from knndist.storage import trees


def read_source(
    request: Request, choice: ArraySelection
) -> Generator[Batch | Dataset, None, Schema]:
    """Yield the rows of a source in order, and return its schema.

    Tables and documents come in batches. A file of arrays comes as one lazy `Dataset`, which can be
    read until the next item is asked for.
    """
    urls = sources.matches(request.source)
    if all(map(trees.is_zarr, urls)):
        return read_parts(urls, request, choice)
    urls = sources.parts(request.source)
    if all(map(registry.holds_arrays, urls)):
        return read_parts(urls, request, choice)
    if request.source == sources.DIGITS:
        request = request.with_input(label=request.job.input.label or "last", header=False)
    return _choose_reader(urls, request)(urls, request)


def _choose_reader(urls: Sequence[str], request: Request) -> registry.Reader:
    """Choose by the files' suffix, then by the training set's kind, then by their content."""
    entry, *others = {registry.by_name(url) for url in urls}
    if isinstance(entry, registry.RowFormat) and not others:
        return entry.read
    suffixes = {sources.suffix(url) for url in urls}
    if suffixes <= registry.UNSUPPORTED_SUFFIXES:
        raise InputError(
            f"{request.source}: knndist does not read {min(suffixes)} files. "
            "Save the data as CSV, Parquet, .npy or Zarr."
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
