"""From any source to a data set in Zarr."""

import logging
import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any

from knndist.data import sources, stamps
from knndist.data.array_sources import choice_for, refuse_column_settings
from knndist.data.dataset_writer import (
    DatasetWriter,
    finished_metadata,
    holds_other_data,
    is_untouched,
    new_dataset,
    sole_writer,
    update_metadata,
)
from knndist.data.datasets import ArraySelection, Dataset, check_length, open_dataset
from knndist.data.formats.batch import Batch, Request
from knndist.data.idle_keys import check_reading_keys
from knndist.data.labels.stored_files import stored_labels
from knndist.data.reading import read_source
from knndist.data.schema import Role, Schema
from knndist.errors import InputError, redacted
from knndist.storage import files, format1, trees, versions

log = logging.getLogger(__name__)

PROGRESS_SECONDS = 3.0

Pieces = Generator[Batch | Dataset, None, Schema]
"""Consecutive features with their other columns, and then what they all mean."""


def ingest(
    request: Request, store: str, labels: str | None = None, *, overwrite: bool = False
) -> Dataset:
    """Write any source as a store of our own. `labels` is a file with one label for each row.

    Without `overwrite`, a store that exists is refused unless it holds just this source already.
    """
    _refuse_wrong_paths(request.source, labels)
    for source in filter(None, (request.source, labels)):
        if stamps.would_read(source, store):
            raise InputError(f"{store} lies within its source, {source}. Give another place.")
    with sole_writer(store):
        choice = choice_for(request, labeled=labels is not None)
        origin = _origin(request, choice, stamps.list_source(request.source)) | {
            "source": files.digest(files.absolute(request.source)),
            "labels": labels and stamps.source_stamp(labels),
        }
        held = finished_metadata(files.absolute(store))
        if not overwrite and held.get("source", origin["source"]) != origin["source"]:
            raise holds_other_data(store)
        # A store of these very files is written again, which mends any damage to it.
        overwrite = overwrite or origin.items() <= held.items()
        _write(request, choice, store, origin, labels, overwrite=overwrite)
        return _stored(request, store)


def dataset(
    request: Request, scratch: str, labels: str | None = None, *, overwrite: bool = False
) -> Dataset:
    """A Zarr source where it lies; any other by way of `scratch`, which a rerun uses again."""
    _refuse_wrong_paths(request.source, labels)
    choice, scratch = choice_for(request, labeled=labels is not None), files.absolute(scratch)
    if is_read_in_place(request.source):
        found = open_in_place(request.source, choice, scratch, overwrite=overwrite)
        refuse_column_settings(found, request)
        _refuse_idle_label(found.schema, request)
        check_reading_keys(found.schema, request)
    else:
        found = _copied(request, choice, scratch, overwrite=overwrite)
    if labels is None:
        return found
    copy = f"{scratch.removesuffix('.zarr')}-labels.zarr"
    column = stored_labels(labels, found.rows, request.job.input.encoding, copy)
    return replace(found, columns=found.columns | {"label": column})


def is_read_in_place(source: str) -> bool:
    return trees.is_zarr(sources.resolved(source))


def open_in_place(
    source: str, choice: ArraySelection, scratch: str, *, overwrite: bool = False
) -> Dataset:
    """Open, check and stamp a Zarr store. What a run knows of it is kept beside `scratch`."""
    found = open_dataset(source, choice)
    if found is None:
        raise InputError(f"{source} is no longer a Zarr store. Restore it.")
    cache = f"{scratch.removesuffix('.zarr')}-stamp.json"
    found = stamps.checked_and_stamped(found, choice, cache, refresh=overwrite)
    return replace(
        found, stamp=format1.recorded_digest(found.features, found.stamp, source, scratch)
    )


def _copied(request: Request, choice: ArraySelection, scratch: str, *, overwrite: bool) -> Dataset:
    listing = stamps.list_source(request.source)
    origin = _origin(request, choice, listing)
    held = finished_metadata(scratch)
    if "settings" not in held and held.get("recipe"):
        like, matches = request.like and request.like.model_dump(), sources.matches(request.source)
        settings = request.job.input
        if held["recipe"] == format1.copy_digest(
            request.source, matches, settings, choice.roles, like
        ):
            update_metadata(scratch, **origin, checksum=versions.checksum(listing, any_size=True))
    if overwrite or not _is_current(scratch, origin, listing):
        _write(request, choice, scratch, origin)
        return _stored(request, scratch)
    found = _stored(request, scratch)
    check_reading_keys(found.schema, request)
    return found


def _is_current(store: str, origin: dict[str, Any], listing: versions.Listing) -> bool:
    """Whether a store was read from these files with these settings, and is still whole."""
    held = finished_metadata(store)
    if held.get("settings") != origin["settings"]:
        return False
    if held["version"] != origin["version"]:
        if "checksum" not in held or held["checksum"] != versions.checksum(listing, any_size=True):
            return False
        update_metadata(store, **origin)
    return is_untouched(store)


def _refuse_wrong_paths(*paths: str | None) -> None:
    for path in filter(None, paths):
        sources.matches(path)


def _origin(request: Request, choice: ArraySelection, listing: versions.Listing) -> dict[str, Any]:
    """Return all that decides what a store holds. Keys left at their defaults do not count."""
    unused = {"classes", "train_labels", "test_labels"}
    settings = [
        request.job.input.model_dump(exclude_defaults=True, exclude=unused),
        choice.roles,
        request.like and request.like.model_dump(exclude_defaults=True),
        stamps.part_within_archive(request.source),
    ]
    return {"settings": files.digest(settings), "version": versions.version(listing)}


def _stored(request: Request, store: str) -> Dataset:
    found = open_dataset(store)
    assert found is not None
    return replace(
        found, name=request.source, stamp=finished_metadata(files.absolute(store))["stamp"]
    )


def _write(
    request: Request,
    choice: ArraySelection,
    store: str,
    origin: dict[str, Any],
    labels: str | None = None,
    *,
    overwrite: bool = True,
) -> None:
    with (
        new_dataset(store, overwrite=overwrite) as writer,
        closing(read_source(request, choice)) as pieces,
    ):
        schema = _pour(pieces, writer, request.source, skip="label" if labels else None)
        _refuse_idle_label(schema, request)
        check_reading_keys(schema, request)
        if not writer.rows or not writer.width:
            lacking = "features" if writer.rows else "rows"
            raise InputError(f"{request.source} is empty: it has no {lacking}. Check the file.")
        if labels is not None:
            with TemporaryDirectory() as folder:
                encoding = request.job.input.encoding
                column = stored_labels(labels, writer.rows, encoding, f"{folder}/labels.zarr")
                check_length(request.source, writer.rows, "label", labels, column.shape[0])
                writer.append_columns({"label": column})
        if versions.version(stamps.list_source(request.source)) != origin["version"]:
            raise InputError(f"{request.source} changed while it was read. Run this again.")
        writer.finish(schema, features=choice.features, **origin)


def _pour(batches: Pieces, writer: DatasetWriter, name: str, skip: Role | None) -> Schema:
    told = time.monotonic()
    while True:
        try:
            batch = next(batches)
        except StopIteration as end:
            schema: Schema = end.value
            return schema
        writer.append(
            batch.features, {role: batch.columns[role] for role in batch.columns if role != skip}
        )
        if time.monotonic() - told > PROGRESS_SECONDS:
            told = time.monotonic()
            log.info("Reading %s: %s rows so far", redacted(name), f"{writer.rows:,}")


def _refuse_idle_label(schema: Schema, request: Request) -> None:
    """Documents have no columns. The other set may be a table, so the last one read decides."""
    job, like = request.job, request.like
    if job.input.label is None or (job.test and like is None):
        return
    if any(one.kind != "words" or one.heading for one in (schema, like) if one):
        return
    if job.input.label != (like or schema).roles.get("label"):
        raise InputError(
            f"--label names {job.input.label!r}, but {job.train} has no columns: the class of a "
            "mail or a text is its folder or mbox. Drop --label, or input.label from the job."
        )
