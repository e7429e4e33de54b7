"""The migration of run folders that recorded their inputs by size and modification time alone.

The first release wrote such folders, in format 1. They are recognized by computing its digests
again, so the two functions that do that must never change. `tests/format1` holds examples.
"""

import json
from typing import Any

from knndist.data import sources
from knndist.data.dataset_writer import finished_metadata, update_metadata
from knndist.data.datasets import ArraySelection, Dataset
from knndist.data.formats.batch import Request
from knndist.errors import redacted
from knndist.storage import files, trees, versions
from knndist.storage.chunks import stored_arrays
from knndist.storage.packing import Unpacked
from knndist.storage.run_folder import WORK

_INPUT_KEYS = {
    *("label", "id", "weight", "ignore", "keep", "categorical"),
    *("text", "features", "header", "separator", "decimal"),
}
_SCHEMA_KEYS = {
    *("kind", "names", "headed", "categories", "gaps", "roles", "ignored"),
    *("text", "heading", "blank_columns", "decimal", "notes"),
}
_FILES_WITH_STAMPS = (f"{WORK}/run.json", "compare.json", "diagnose.json")
_ALIASES = f"{WORK}/format1-stamps.json"


def migrate_copy(
    scratch: str,
    request: Request,
    choice: ArraySelection,
    listing: versions.Listing,
    origin: dict[str, Any],
) -> None:
    """Record `origin` on a run's ingested copy of a source, if the source has not changed since.

    The copy is then kept, although today's readers might find other words or columns. Reading
    the source again could not show that it is unchanged, so its checksum is recorded too.
    """
    facts = finished_metadata(scratch)
    if "settings" in facts or not facts.get("recipe") or versions.is_http(request.source):
        return
    given = request.job.input.model_dump(exclude_defaults=True, exclude={"classes"}).keys()
    later_keys = given - _INPUT_KEYS - {"train_labels", "test_labels", "missing_chunks"}
    if not later_keys and facts["recipe"] == _recipe(request, choice):
        update_metadata(scratch, **origin, checksum=versions.checksum(listing, any_size=True))


def recorded_stamp(dataset: Dataset, source: str, scratch: str) -> str:
    """Return the stamp under which the run's folder knows the features of a Zarr store.

    Searches, projections and studies are all filed under that stamp. So rather than rewrite
    them, the folder keeps a table from today's stamps to those of format 1.
    """
    folder = files.absolute(scratch).partition(f"/{WORK}/")[0]  # A study's run lies within another.
    aliases: dict[str, str] = json.loads(files.read(f"{folder}/{_ALIASES}") or "{}")
    if dataset.stamp in aliases:
        return aliases[dataset.stamp]
    was_read_alike = not _is_unpacked(dataset) and not versions.is_http(source)
    recorded = b"".join(files.read(f"{folder}/{name}") or b"" for name in _FILES_WITH_STAMPS)
    if not was_read_alike or dataset.stamp.encode() in recorded or b"training set" not in recorded:
        return dataset.stamp
    stamp = _features_stamp(dataset)
    if stamp.encode() not in recorded or stamp in aliases.values():
        return dataset.stamp
    if files.held_permit.get():
        files.write(f"{folder}/{_ALIASES}", json.dumps(aliases | {dataset.stamp: stamp}).encode())
    return stamp


def _is_unpacked(dataset: Dataset) -> bool:
    """Format 1 searched packed values as they were stored, so those distances do not hold."""
    rows = getattr(dataset.features, "whole", dataset.features)
    return isinstance(rows, Unpacked) and (rows.is_scaled or rows.number_type != rows.stored.dtype)


def _features_stamp(dataset: Dataset) -> str:
    first, *others = stored_arrays(dataset.features)
    url = first.url.rpartition("/")[0] if others else first.url  # Sparse rows are a group.
    return files.digest([redacted(url), files.stamp(url)])


def _recipe(request: Request, choice: ArraySelection) -> str:
    matches, stamps = sources.matches(request.source), []
    for url in map(files.absolute, matches):
        members = [f"{url}/X", f"{url}/obsm"] if trees.is_zarr(url) else []
        stamps.append(files.stamp(*list(filter(files.exists, members)) or [url]))
    settings = request.job.input.model_dump(include=_INPUT_KEYS)
    if len(settings["features"]) < 2:
        settings["features"] = next(iter(settings["features"]), None)
    return files.digest(
        [
            files.digest([redacted(files.absolute(request.source)), stamps]),
            files.stamp(*filter(trees.is_zarr, matches)),
            settings,
            choice.roles,
            request.like and request.like.model_dump(include=_SCHEMA_KEYS),
        ]
    )
