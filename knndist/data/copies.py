"""A run's or a model's own copy of a source. When the source grows, only what is new is parsed."""

from contextlib import suppress
from dataclasses import replace
from itertools import groupby

import numpy as np

from knndist.data import sources
from knndist.data.append import texts_of
from knndist.data.concatenation import (
    Concatenation,
    blocks_of,
    closed,
    holds_documents,
    temporary_writer,
)
from knndist.data.dataset_writer import (
    DatasetWriter,
    StoreMetadata,
    extended_dataset,
    finished_metadata,
    is_untouched,
    new_dataset,
    update_metadata,
)
from knndist.data.datasets import Dataset, open_dataset
from knndist.data.idle_keys import check_reading_keys
from knndist.data.schema import Schema
from knndist.data.source_set import SourceSet
from knndist.errors import InputError
from knndist.rows.blocks import Array, Block, gather, load, spans, stack_blocks
from knndist.rows.sampling import take_rows
from knndist.storage import format1, versions
from knndist.storage.artifacts import Dependency, changes

_BLOCK_DOCUMENTS = 1 << 14


def current_copy(given: SourceSet, url: str, *, overwrite: bool) -> Dataset:
    """Return the copy at `url`, after bringing it up to date. `overwrite` parses it all again."""
    held = _migrated(given, url)
    found = changes(held.get("dependencies", {}), given.dependencies)
    stale = {change.dependency for change in found}
    is_usable = stale <= {Dependency.SOURCE_FILES} and not overwrite and is_untouched(url)
    if is_usable and not stale:
        copy = open_copy(given, url)
        check_reading_keys(copy.schema, given.requests[0])
        return copy
    old = None
    with suppress(InputError):  # A damaged copy is only replaced.
        old = open_copy(given, url) if held else None
    if old is None or not is_usable:
        _rewrite(given, url, old, None)
    elif "content_hash" in old.details and given.holds_files_of_documents:
        _rewrite(given, url, old, texts_of(old, "content_hash"))
    elif not _add_parts(given, url, old, held):
        _rewrite(given, url, old, None)
    return open_copy(given, url)


def open_copy(given: SourceSet, url: str) -> Dataset:
    """Open a store under the name of its source, and with the digests that it recorded."""
    found, held = open_dataset(url), finished_metadata(url)
    assert found is not None
    earlier = held.get("earlier", {})
    # The same rows keep their first digest, even if they are now stored in other chunks.
    same = [digest for digest, rows in earlier.items() if rows == found.rows]
    return replace(found, name=given.name, digest=[*same, held["stamp"]][0], earlier=earlier)


def _migrated(given: SourceSet, url: str) -> StoreMetadata:
    """Return a copy's metadata. One in format 1 is kept as it was read, while its source is.

    Today's readers might find other words or columns, so reading the source again could not show
    that it is unchanged. Its checksum is recorded for that purpose.
    """
    held, request = finished_metadata(url), given.requests[0]
    if held.get("recipe") and "dependencies" not in held and len(given.requests) == 1:
        like = request.like.model_dump() if request.like else None
        matches = sources.matches(request.source)
        settings, roles = request.job.input, given.choice.roles
        if held["recipe"] != format1.copy_digest(request.source, matches, settings, roles, like):
            return held
    elif not held.get("checksum"):
        return held
    else:
        found = changes(held["dependencies"], given.dependencies)
        if [change.dependency for change in found] != [Dependency.SOURCE_FILES]:
            return held
    checksum = versions.checksum(given.listing, any_size=True)
    if held.get("checksum", checksum) == checksum:
        parts = [version for _, _, version in given.part_versions()]
        update_metadata(url, dependencies=given.dependencies, checksum=checksum, parts=parts)
    return finished_metadata(url)


def _add_parts(given: SourceSet, url: str, old: Dataset, held: StoreMetadata) -> bool:
    """If the copy's files are all unchanged and come first, add the others and return True."""
    known, parts = held.get("parts"), given.part_versions()
    listed = [version for _, _, version in parts]
    if not known or len(known) >= len(parts) or listed[: len(known)] != known:
        return False
    # Read alone, the new files may be refused where the whole source would not be.
    with suppress(InputError), extended_dataset(url, old) as writer:
        whole = Concatenation(writer, old.schema, held.get("name", given.name))
        for number, new in groupby(parts[len(known) :], lambda part: part[0]):
            request = replace(given.requests[number], files=[file for _, file, _ in new])
            whole.read(request, given.choice)
        given.check(whole)
        earlier = {**old.earlier, old.digest: old.rows}
        writer.finish(whole.schema, dependencies=given.dependencies, parts=listed, earlier=earlier)
        return True
    return False


def _rewrite(given: SourceSet, url: str, old: Dataset | None, hashes: list[str] | None) -> None:
    """Write the copy anew. Documents whose hashes are given are taken from `old`, not parsed."""
    with new_dataset(url) as writer:
        whole = given.read(writer) if not (old and hashes) else _reuse(given, writer, old, hashes)
        given.check(whole)
        is_files = not (holds_documents(whole.schema) and given.holds_files_of_documents)
        parts = [version for _, _, version in given.part_versions()] if is_files else []
        metadata = given.metadata | {"parts": parts, "name": whole.name}
        writer.finish(whole.schema, **metadata)
        if old is None:
            return
        is_same = finished_metadata(writer.url)["stamp"] == old.digest
        if is_same or _begins_with(open_copy(given, writer.url), old):
            earlier = dict(old.earlier) if is_same else {**old.earlier, old.digest: old.rows}
            update_metadata(writer.url, earlier=earlier)


def _reuse(
    given: SourceSet, writer: DatasetWriter, old: Dataset, hashes: list[str]
) -> Concatenation:
    """Write the documents in today's order, each from the old copy or else newly parsed."""
    row_of = {content: row for row, content in enumerate(hashes) if content}
    listed: list[tuple[int, str, str]] = []

    def skip(content: str, label: str, name: str) -> bool:
        listed.append((row_of.get(content, -1), label, name))
        return content in row_of

    with temporary_writer(writer) as incoming:
        parsed = Concatenation(incoming)
        for request in given.requests:
            parsed.read(replace(request, skip=skip), given.choice)
        whole = Concatenation(writer, old.schema, parsed.name)
        new = closed(incoming, parsed.schema, given.name)
        recode = (new and whole.extend_schema(new)) or load
        width = len(whole.schema.names or ())
        rows = np.array([row for row, _, _ in listed])
        rows[rows < 0] = old.rows + np.arange(incoming.rows)
        labels, ids = ([entry[at] for entry in listed] for at in (1, 2))
        columns = {"id": ids, "label": labels} if any(labels) else {"id": ids}
        for span in spans(len(rows), _BLOCK_DOCUMENTS):
            numbers, order = np.unique(rows[span], return_inverse=True)
            kept, added = numbers[numbers < old.rows], numbers[numbers >= old.rows] - old.rows
            taken = [(old, kept, load), (new, added, recode)]
            parts = [(source, at, convert) for source, at, convert in taken if source and len(at)]
            blocks = [convert(take_rows(source.features, at)) for source, at, convert in parts]
            for block in blocks:
                block.resize(block.shape[0], width)
            values = {key: np.array(texts[span], object) for key, texts in columns.items()}
            for key in {**old.details, **(new.details if new else {})}:
                texts = [_details(source, key, at) for source, at, _ in parts]
                values[key] = np.concatenate(texts)[order]
            writer.append(stack_blocks(blocks)[order], values)
    whole.schema = whole.schema.model_copy(update={"roles": parsed.schema.roles})
    return whole


def _details(source: Dataset, key: str, rows: Array) -> Array:
    return gather(source.details[key], rows) if key in source.details else np.full(len(rows), "")


def _begins_with(new: Dataset, old: Dataset) -> bool:
    """Return whether the first rows of a set have the features of another, in the same codes."""
    if new.rows < old.rows or not _extends(new.schema, old.schema):
        return False
    if new.width < old.width or (new.width > old.width and new.schema.kind == "table"):
        return False
    with suppress(InputError):  # The old copy may be damaged.
        return all(
            _are_equal(new.features[: old.rows][span].read(), old.features[span].read())
            for span in blocks_of(old.features)
        )
    return False


def _extends(new: Schema, old: Schema) -> bool:
    if (new.kind, new.text, new.categories.keys()) != (old.kind, old.text, old.categories.keys()):
        return False
    pairs = [(new.names or (), old.names or ())]
    pairs += [(new.categories[place], texts) for place, texts in old.categories.items()]
    return all(longer[: len(shorter)] == shorter for longer, shorter in pairs)


def _are_equal(one: Block, other: Block) -> bool:
    if isinstance(one, np.ndarray) != isinstance(other, np.ndarray):
        return False
    if isinstance(one, np.ndarray):
        return bool(np.array_equal(one, other, equal_nan=True))
    parts = ("indptr", "indices", "data")
    return all(np.array_equal(getattr(one, part), getattr(other, part)) for part in parts)
