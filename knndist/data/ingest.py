"""From any source to a data set in Zarr: a user's store, or the inputs of a job."""

from dataclasses import replace
from tempfile import TemporaryDirectory

from knndist.data import source_versions, sources
from knndist.data.append import Appended, add_new, describe_parts
from knndist.data.array_sources import refuse_column_settings
from knndist.data.concatenation import Concatenation, holds_documents
from knndist.data.copies import current_copy, open_copy
from knndist.data.dataset_writer import (
    DatasetWriter,
    extended_dataset,
    features_checksum,
    finished_metadata,
    has_same_files,
    holds_other_data,
    new_dataset,
)
from knndist.data.datasets import ArraySelection, Dataset, check_length, open_dataset
from knndist.data.formats.batch import Request
from knndist.data.labels.stored_files import stored_labels
from knndist.data.source_set import SourceSet
from knndist.errors import InputError
from knndist.storage import files, format1, trees, updates
from knndist.storage.artifacts import Dependency, is_current


def ingest(
    request: Request, store: str, labels: str | None = None, *, overwrite: bool = False
) -> Dataset:
    """Write any source as a store. `labels` is a file with one label for each row.

    Without `overwrite`, a store that exists is refused unless it holds just this source already.
    """
    given = _checked_sources(request, store, labels)
    with updates.sole_writer(store):
        return _write_store(given, store, overwrite=overwrite)


def append(request: Request, store: str, labels: str | None = None) -> tuple[Dataset, Appended]:
    """Add to a store the files or mails that it does not hold yet. A missing store is created."""
    given, url = _checked_sources(request, store, labels), files.absolute(store)
    with updates.sole_writer(store):
        if not (held := finished_metadata(url)):
            written = _write_store(given, store, overwrite=False)
            return written, Appended(written.rows, 0, 0)
        base = open_in_place(store, ArraySelection(fill_missing=True), None)
        if not has_same_files(url, held) and features_checksum(url, base) != held["stamp"]:
            raise InputError(f"{store} is damaged, or was edited. Ingest its sources again.")
        earlier = {**base.earlier, base.digest: base.rows}
        if "recipe" in held and not held.get("earlier"):
            earlier[format1.features_digest(base.features)] = base.rows
        roles = {
            role: name for role, name in base.schema.roles.items() if not labels or role != "label"
        }
        choice = replace(
            given.choice,
            features=given.choice.features or held.get("features"),
            roles={**roles, **given.choice.roles},
            optional=True,
        )
        given.check_keys(base.schema)
        _ = given.dependencies  # The files are listed first, so that a later change is noticed.
        with extended_dataset(url, base) as writer:
            name = held.get("name", store.rstrip("/").rpartition("/")[2])
            whole = Concatenation(writer, base.schema, name, ignore_labels=labels is not None)
            appended, metadata = add_new(whole, base, held, given.requests, choice)
            if appended.rows:
                _add_labels(given, writer, base.rows)
            if not holds_documents(base.schema):  # Mail may be delivered while it is read.
                given.check(whole)
            if writer.has_changes:
                metadata |= {"earlier": earlier if appended.rows else dict(base.earlier)}
                writer.finish(whole.schema, **metadata | {"dependencies": {}})
        return open_copy(given, url), appended


def dataset(
    request: Request, scratch: str, labels: str | None = None, *, overwrite: bool = False
) -> Dataset:
    """Open a job's input: a Zarr store where it lies, and any other as a copy at `scratch`."""
    given, scratch = SourceSet(request, labels), files.absolute(scratch)
    if len(given.sources) == 1 and is_read_in_place(request.source):
        found = open_in_place(request.source, given.choice, scratch, overwrite=overwrite)
        refuse_column_settings(found, request)
        given.check_keys(found.schema)
    else:
        found = current_copy(given, scratch, overwrite=overwrite)
    if labels is None:
        return found
    copy = f"{scratch.removesuffix('.zarr')}-labels.zarr"
    column = stored_labels(labels, found.rows, request.job.input.encoding, copy)
    return replace(found, columns=found.columns | {"label": column})


def is_read_in_place(source: str | tuple[str, ...]) -> bool:
    """Return whether a job's input is one Zarr store, of which a run makes no copy."""
    first, *others = source_versions.as_sources(source)
    return not others and trees.is_zarr(sources.resolved(first))


def open_in_place(
    source: str, choice: ArraySelection, scratch: str | None, *, overwrite: bool = False
) -> Dataset:
    """Open, check and digest a Zarr store. What a run knows of it is kept beside `scratch`."""
    cache = scratch and f"{scratch.removesuffix('.zarr')}-stamp.json"

    def read() -> Dataset:
        if (found := open_dataset(source, choice)) is None:
            raise InputError(f"{source} is no longer a Zarr store. Restore it.")
        return source_versions.checked_with_digest(found, choice, cache, refresh=overwrite)

    found = updates.between_updates(files.absolute(source), read)
    return found if scratch is None else _with_format1_digests(found, source, scratch)


def _with_format1_digests(found: Dataset, source: str, scratch: str) -> Dataset:
    aliases = format1.digest_aliases(found.features, found.digest, source, scratch)
    renamed = {aliases[digest]: rows for digest, rows in found.earlier.items() if digest in aliases}
    digest = aliases.get(found.digest, found.digest)
    return replace(found, digest=digest, earlier={**found.earlier, **renamed})


def _checked_sources(request: Request, store: str, labels: str | None) -> SourceSet:
    given = SourceSet(request, labels)
    for source in filter(None, (*given.sources, labels)):
        if source_versions.would_read(source, store):
            raise InputError(f"{store} lies within its source, {source}. Give another place.")
    return given


def _write_store(given: SourceSet, store: str, *, overwrite: bool) -> Dataset:
    url, path = files.absolute(store), files.digest(list(map(files.absolute, given.sources)))
    dependencies = given.dependencies | {
        Dependency.SOURCE: path,
        Dependency.LABEL_FILE: given.labels and source_versions.source_version(given.labels),
    }
    recorded = finished_metadata(url).get("dependencies")
    if not overwrite and recorded is not None and recorded.get(Dependency.SOURCE) != path:
        raise holds_other_data(store)
    # A store of these very files is written again, which mends any damage to it.
    with new_dataset(store, overwrite=overwrite or is_current(recorded, dependencies)) as writer:
        whole = given.read(writer, ignore_labels=given.labels is not None)
        parts = []
        if not holds_documents(whole.schema):
            parts = [part for one in given.requests for _, part in describe_parts(one)]
        given.check(whole)
        _add_labels(given, writer, 0)
        metadata = given.metadata | {"dependencies": dependencies, "name": whole.name}
        writer.finish(whole.schema, **metadata | {"parts": parts})
    return open_copy(given, url)


def _add_labels(given: SourceSet, writer: DatasetWriter, first_row: int) -> None:
    if given.labels is None:
        return
    rows, encoding = writer.rows - first_row, given.requests[0].job.input.encoding
    with TemporaryDirectory() as folder:
        column = stored_labels(given.labels, rows, encoding, f"{folder}/labels.zarr")
        check_length(given.name, rows, "label", given.labels, column.shape[0])
        writer.append_column("label", column, first_row)
