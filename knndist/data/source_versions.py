"""The files behind a job's sources, and the digests by which a change to them is noticed."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from knndist.config.job import Job, is_local
from knndist.data import sources
from knndist.data.archives import file_behind
from knndist.data.array_sources import choice_for, open_arrays
from knndist.data.dataset_writer import (
    StoreMetadata,
    features_checksum,
    finished_metadata,
    has_same_files,
)
from knndist.data.datasets import ArraySelection, Dataset, as_dataset
from knndist.data.formats.batch import Request
from knndist.data.labels.stored_files import label_array
from knndist.rows.blocks import LazyRows
from knndist.storage import files, trees, versions
from knndist.storage.chunks import list_array, refuse_missing_rows, stored_arrays
from knndist.storage.growth import Extent


def as_sources(given: str | Sequence[str] | None) -> tuple[str, ...]:
    """Return the sources of a job's `train` or `test`, which may be one, a list or absent."""
    return (given,) if isinstance(given, str) else tuple(given or ())


def list_source(*given: str) -> versions.Listing:
    """List every file of these sources, by names that do not depend on where they lie."""
    return _merged([versions.list_files(url) for one in given for url in sources.matches(one)])


def part_urls(source: str) -> list[str]:
    """Return the files or Zarr stores that a source consists of, in row order."""
    matches = sources.matches(source)
    return matches if all(map(trees.is_zarr, matches)) else sources.parts(source)


def source_version(source: str) -> str:
    """Return a digest that changes when any file of the source does. A wrong path is refused."""
    return versions.version(list_source(source))


def part_within_archive(source: str) -> str:
    """Return `/train` for `mail.tar.xz/train`, and an empty text for any other kind of source."""
    return source.removeprefix(file_behind(source))


def input_versions(job: Job) -> dict[str, str]:
    """Return a version for each source that a job reads, to compare before and after a run."""
    sets = [(source, job.input.train_labels) for source in as_sources(job.train)]
    sets += [(source, job.input.test_labels) for source in as_sources(job.test)]
    by_source = {}
    for source, labels in sets:
        if trees.is_zarr(source):
            choice = choice_for(Request(source, job), labeled=labels is not None)
            with open_arrays(source) as node:
                found = as_dataset(node, source, replace(choice, optional=True))
            by_source[source] = versions.version(
                _list_arrays(found.features, *found.columns.values())
            )
        else:
            by_source[source] = source_version(source)
        if labels and trees.is_zarr(labels):
            with open_arrays(labels) as node:
                column = label_array(node, labels)
            by_source[f"the labels in {labels}"] = versions.version(_list_arrays(column))
        elif labels:
            by_source[labels] = source_version(labels)
    if job.text.vocabulary:
        by_source[job.text.vocabulary] = source_version(job.text.vocabulary)
    return by_source


class _KnownStore(NamedTuple):
    """What a run keeps about a Zarr store that it reads in place."""

    version: str = ""
    """A digest of its files' metadata. While that is the same, so is all that follows."""

    stamp: str = ""
    rows: int = 0
    earlier: dict[str, int] = {}  # noqa: RUF012
    extents: Sequence[Any] = ()


def checked_with_digest(
    found: Dataset, choice: ArraySelection, cache: str | None, *, refresh: bool
) -> Dataset:
    """Refuse a Zarr store that lacks rows, and digest its features. One listing serves for both.

    Within a run, the answer is kept in the file `cache`, which also shows whether the store has
    only gained rows since. `refresh` reads the store again, even if its files look the same.
    """
    listings = {stored.url: list_array(stored) for stored in stored_arrays(found.features)}
    if not choice.fill_missing:
        refuse_missing_rows(found.features, found.name, lambda stored: listings[stored.url])
    known = _KnownStore()
    with suppress(ValueError, TypeError):
        known = _KnownStore(**json.loads((cache and files.read(cache)) or "{}"))
    listing, url = _merged(list(listings.values())), files.absolute(found.name)
    held = finished_metadata(url)
    meaning = found.schema.model_dump(include={"names", "categories"}) if held else None
    version = versions.version(listing)
    current = files.digest([found.features.shape, meaning, version])
    if known.version == current and not refresh:
        return replace(found, digest=known.stamp, earlier=known.earlier)

    # Each chunk of a knndist store ends in its checksum, so a local one may have any size.
    content = (
        features_checksum(url, found) if held and is_local(url) else versions.checksum(listing)
    )
    digest = files.digest([found.features.shape, meaning, content or version])
    arrays = [(stored, listings[stored.url]) for stored in stored_arrays(found.features)]
    earlier: dict[str, int] = {}
    if held:
        if held.get("earlier") and _is_as_recorded(url, found, held, content):
            earlier = held["earlier"]
    elif digest == known.stamp:
        earlier = known.earlier
    elif found.rows > known.rows and len(known.extents) == len(arrays):
        pairs = zip(known.extents, arrays, strict=True)
        if all(Extent(*extent).is_start_of(*array) for extent, array in pairs):
            earlier = known.earlier | {known.stamp: known.rows}
    if cache and files.fencing_token_for(cache):
        extents = [] if held else [Extent.of(*array) for array in arrays]
        known = _KnownStore(current, digest, found.rows, earlier, extents)
        files.write(cache, json.dumps(known._asdict()).encode())
    return replace(found, digest=digest, earlier=earlier)


def _is_as_recorded(url: str, found: Dataset, held: StoreMetadata, content: str | None) -> bool:
    """Return whether a knndist store is unedited, so that what it says of its past holds."""
    if is_local(url):
        return content == held["stamp"]
    return has_same_files(url, held) or features_checksum(url, found) == held["stamp"]


def would_read(source: str, place: str) -> bool:
    """Whether files written at `place` would become part of the source, perhaps through a link."""
    matches = sources.matches(source)
    local = (path for path in map(files.absolute, matches) if is_local(path))
    links = [link for path in local for link in versions.linked_folders(path)]
    if any(files.is_within(place, folder) for folder in (source, *matches, *links)):
        return True
    if matches == [file_behind(sources.resolved(source))]:
        return False
    pattern, names = files.absolute(source).split("/"), files.absolute(place).split("/")
    return len(names) >= len(pattern) and all(map(fnmatchcase, names, pattern))


def _list_arrays(*rows: LazyRows) -> versions.Listing:
    return _merged([list_array(stored) for part in rows for stored in stored_arrays(part)])


def _merged(listings: list[versions.Listing]) -> versions.Listing:
    return {
        f"{number}/{name}": file
        for number, listing in enumerate(listings)
        for name, file in listing.items()
    }
