"""The files behind a job's sources, and the stamps by which a change to them is noticed."""

from dataclasses import replace
from fnmatch import fnmatchcase

from knndist.config.job import Job, is_local
from knndist.data import sources
from knndist.data.archives import file_behind
from knndist.data.array_sources import choice_for, open_arrays
from knndist.data.dataset_writer import features_checksum, finished_metadata
from knndist.data.datasets import ArraySelection, Dataset, as_dataset
from knndist.data.formats.batch import Request
from knndist.data.labels.stored_files import label_array
from knndist.rows.blocks import LazyRows
from knndist.storage import files, trees, versions
from knndist.storage.chunks import list_array, refuse_missing_rows, stored_arrays


def list_source(source: str) -> versions.Listing:
    """List every file of a source, by names that do not depend on where the source lies."""
    return _merged([versions.list_files(match) for match in sources.matches(source)])


def source_stamp(source: str) -> str:
    """Return a digest that changes when any file of the source does. A wrong path is refused."""
    return versions.version(list_source(source))


def part_within_archive(source: str) -> str:
    """Return `/train` for `mail.tar.xz/train`, and an empty text for any other kind of source."""
    return source.removeprefix(file_behind(source))


def input_versions(job: Job) -> dict[str, str]:
    """Return a stamp for each source that a job reads, to compare before and after a run."""
    sets = (job.train, job.input.train_labels), (job.test, job.input.test_labels)
    stamps = {}
    for source, labels in sets:
        if source and trees.is_zarr(source):
            choice = choice_for(Request(source, job), labeled=labels is not None)
            with open_arrays(source) as node:
                found = as_dataset(node, source, replace(choice, optional=True))
            stamps[source] = versions.version(_list_arrays(found.features, *found.columns.values()))
        elif source:
            stamps[source] = source_stamp(source)
        if source and labels and trees.is_zarr(labels):
            with open_arrays(labels) as node:
                column = label_array(node, labels)
            stamps[f"the labels in {labels}"] = versions.version(_list_arrays(column))
        elif source and labels:
            stamps[labels] = source_stamp(labels)
    if job.text.vocabulary:
        stamps[job.text.vocabulary] = source_stamp(job.text.vocabulary)
    return stamps


def checked_and_stamped(
    found: Dataset, choice: ArraySelection, cache: str, *, refresh: bool
) -> Dataset:
    """Refuse a Zarr store that lacks rows, and stamp its features. One listing serves for both."""
    listings = {stored.url: list_array(stored) for stored in stored_arrays(found.features)}
    if not choice.fill_missing:
        refuse_missing_rows(found.features, found.name, lambda stored: listings[stored.url])
    listing, url = _merged(list(listings.values())), files.absolute(found.name)
    is_ours = bool(finished_metadata(url))

    def checksum() -> str | None:
        if is_ours and is_local(url):  # Its chunks end in their checksums, so any size will do.
            return features_checksum(url, found.schema, found.features.shape)
        return versions.checksum(listing)

    content = versions.content_stamp(listing, cache, checksum, refresh=refresh)
    meaning = found.schema.model_dump(include={"names", "categories"}) if is_ours else None
    return replace(found, stamp=files.digest([found.features.shape, meaning, content]))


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
