"""Writing a data set as a knndist store, which is never left half written or half extended."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypedDict, Unpack, cast

import numpy as np

from knndist.config.job import is_local
from knndist.data.datasets import COLUMN_ARRAYS, SCHEMA_ARRAY, Dataset, open_dataset
from knndist.data.schema import Schema
from knndist.errors import InputError, quoted_list
from knndist.rows.blocks import Rows, is_sparse, spans
from knndist.storage import files, updates
from knndist.storage.appending import SPARE, GrowingArray, GrowingSparse
from knndist.storage.arrays import (
    FORMAT,
    MARK,
    create_group,
    open_node,
    own_metadata,
    record_metadata,
)
from knndist.storage.artifacts import Dependencies
from knndist.storage.chunks import stored_arrays
from knndist.storage.trees import entries, is_zarr
from knndist.storage.versions import in_threads
from knndist.storage.views import TEXT

_FORMAT_1_MEMBERS = ("X", SCHEMA_ARRAY, "y", "id", "weight", "group")
_MEMBERS = ("X", SCHEMA_ARRAY, *COLUMN_ARRAYS.values())


class StoreMetadata(TypedDict, total=False):
    """What a store records about itself, in its `knndist` attribute."""

    complete: bool
    stamp: str
    """The checksum of the features and their meaning."""

    seal: str
    """A digest of the names, sizes and times of its files, which saves checking them."""

    earlier: dict[str, int]
    """Each digest that the features had before rows were added, with the rows at that time."""

    dependencies: Dependencies
    features: str | None
    """The array of the source that became X."""

    name: str
    """The file name of the first source."""

    parts: list[Any]
    """What identifies each file that was read, in row order."""

    unlisted_rows: int
    """How many rows at the start are from the first release, which recorded no `parts`."""

    former_labels: dict[str, list[str]]
    """For the content hash of each relabeled document, the labels that it had before."""

    recipe: str | None
    """In format 1, a digest of the source and of how it was read."""

    checksum: str | None
    """For a copy that was migrated from format 1, the checksum of its source."""


class DatasetWriter:
    """Writes rows to a new group at `url`. With `base`, only the chunks that extend that set."""

    def __init__(self, url: str, base: Dataset | None = None) -> None:
        self.url, self._base = url, base
        self._group = create_group(url, complete=False)
        self._features: GrowingArray | GrowingSparse | None = None
        self._columns: dict[str, GrowingArray] = {}
        self._replaced: dict[str, Mapping[int, str]] = {}
        self.rows, self.width = (0, 0) if base is None else base.features.shape
        if base is not None:
            for name, column in base.all_columns.items():
                (array,) = stored_arrays(column)
                self._columns[name] = GrowingArray(self._group, COLUMN_ARRAYS[name], array)

    @property
    def column_names(self) -> set[str]:
        return set(self._columns)

    @property
    def has_changes(self) -> bool:
        return self._base is None or self.rows > self._base.rows or bool(self._replaced)

    @property
    def is_sparse(self) -> bool:
        if self._base is not None:
            return is_sparse(self._base.features)
        return isinstance(self._features, GrowingSparse)

    def append(self, features: Rows, columns: Mapping[Any, Rows]) -> None:
        """Add rows. A column that only some rows have is empty for the others."""
        if self._features is None:
            held = stored_arrays(self._base.features) if self._base else []
            if is_sparse(features):
                self._features = GrowingSparse(self._group, "X", held, self.width)
            else:
                self._features = GrowingArray(self._group, "X", *held)
        self._features.append(features)
        for name, values in columns.items():
            self.append_column(name, values, self.rows)
        self.rows += features.shape[0]
        self.width = max(self.width, features.shape[1])

    def append_column(self, name: str, values: Rows, first_row: int) -> None:
        self._padded(name, first_row).append(values)

    def replace_texts(self, name: str, texts: Mapping[int, str]) -> None:
        """Give these rows other texts in a column."""
        if texts:
            self._padded(name, 0)
            self._replaced[name] = texts

    def _close(self, schema: Schema) -> None:
        """Write the last rows and the schema."""
        described = GrowingArray(self._group, SCHEMA_ARRAY)
        described.append(np.frombuffer(json.dumps(schema.model_dump()).encode(), np.uint8))
        for array in filter(None, (self._features, described)):
            array.close()
        for name in self._columns:
            self._padded(name, self.rows).close()
            self._columns[name].replace(self._replaced.get(name, {}))

    def finish(self, schema: Schema, **metadata: Unpack[StoreMetadata]) -> None:
        """Close the store and mark it complete. For an extension, commit it to its base."""
        self._close(schema)
        shape = self.rows, self.width
        if self._base is None:
            listed = files.contents(self.url)
            chunks = _chunk_checksums(f"{self.url}/X", listed)
            checksum = _features_checksum(schema, shape, chunks)
            metadata |= {"complete": True, "stamp": checksum, "seal": _files_digest(listed)}
            record_metadata(self._group, **metadata)
            return
        url = self.url.rsplit("/", 2)[0]
        chunks = _chunk_checksums(f"{url}/X") | _chunk_checksums(f"{self.url}/X")
        metadata = finished_metadata(url) | metadata
        metadata["stamp"] = _features_checksum(schema, shape, chunks)
        updates.commit(url, self.url, {MARK: {"format": FORMAT, **metadata}})
        update_metadata(url, seal=_files_digest(files.contents(url)))

    def _padded(self, name: str, rows: int) -> GrowingArray:
        """Return a column, with empty texts added until it has at least so many rows."""
        if name not in self._columns:
            self._columns[name] = GrowingArray(self._group, COLUMN_ARRAYS[name])
        column = self._columns[name]
        for span in spans(rows, 1 << 16, column.rows):
            column.append(np.full(span.stop - span.start, "", TEXT))
        return column


@contextmanager
def new_dataset(store: str, *, overwrite: bool = True) -> Iterator[DatasetWriter]:
    """Write a store. An earlier one stays whole until the new one, which lies beside it, is whole.

    Without `overwrite`, an earlier store is kept, and it is an error if the new one differs.
    """
    url = files.absolute(store)
    exists = _check_replaceable(url, store)
    target = url + files.PARTIAL if exists and finished_metadata(url) else url
    if exists if target == url else _check_replaceable(target, target):
        _remove(target)
    try:
        writer = DatasetWriter(target)
    except OSError as error:
        raise updates.unwritable(store, error) from None
    try:
        yield writer
    except BaseException:
        _remove(target)
        raise
    if target == url:
        return
    if not overwrite:
        is_same = all(
            _chunk_checksums(f"{target}/{name}") == _chunk_checksums(f"{url}/{name}")
            for name in _FORMAT_1_MEMBERS
        )
        _remove(target)
        if not is_same:
            raise holds_other_data(store)
        return
    _remove(url)
    if not is_local(url):  # After a kill, the files that were copied must be known as knndist's.
        create_group(url, complete=False)
    files.move_store(target, url)


@contextmanager
def extended_dataset(url: str, base: Dataset) -> Iterator[DatasetWriter]:
    """Add to the store at `url`, which holds `base`. Nothing changes until the writer finishes."""
    files.remove(f"{url}/{updates.PENDING}")
    try:
        yield DatasetWriter(updates.staging_folder(url), base)
    finally:
        updates.finish(url)
        files.remove(f"{url}/{updates.PENDING}")


def holds_other_data(store: str) -> InputError:
    return InputError(
        f"{store} already holds other data. Give another place, add --append to add to it, "
        "or add --overwrite to replace it."
    )


def finished_metadata(url: str) -> StoreMetadata:
    """Return what a complete knndist store records. For anything else it is empty."""
    metadata = _metadata(url)
    return cast(StoreMetadata, metadata if metadata.get("complete") else {})


def update_metadata(url: str, **metadata: Unpack[StoreMetadata]) -> None:
    group = open_node(url, writable=True, zarr_format=3)
    assert group is not None
    record_metadata(group, **metadata)


def has_same_files(url: str, metadata: StoreMetadata) -> bool:
    """Return whether a store's files have the names, sizes and times that it recorded."""
    return metadata.get("seal") == _files_digest(files.contents(url))


def is_untouched(url: str) -> bool:
    """Return whether a complete store still has the files that were written, or a copy of them."""
    metadata, listed = finished_metadata(url), _files_digest(files.contents(url))
    if metadata.get("seal") == listed:
        return True
    try:
        found = open_dataset(url)
        if found is None or metadata.get("stamp") != features_checksum(url, found):
            return False
        for column in found.all_columns.values():
            for span in spans(found.rows, column.stored_chunk[0]):
                column[span].read()  # This verifies the chunk's checksum.
    except InputError:
        return False
    update_metadata(url, seal=listed)
    return True


def features_checksum(url: str, found: Dataset) -> str:
    """Digest the features in a knndist store, and their meaning, from its chunks' checksums."""
    return _features_checksum(found.schema, found.features.shape, _chunk_checksums(f"{url}/X"))


def _features_checksum(schema: Schema, shape: tuple[int, ...], chunks: Mapping[str, Any]) -> str:
    meaning = schema.model_dump(include={"kind", "names", "categories", "text"})
    return files.digest([meaning, *shape, chunks])


def _chunk_checksums(url: str, store: Mapping[str, Any] | None = None) -> dict[str, bytes | None]:
    """Read an array's metadata, and the checksum that ends each of its chunks.

    `store` is a listing of the store whose X the array is, if the caller has one.
    """
    if store is None:
        listed = files.contents(url)
    else:
        listed = {name[2:]: info for name, info in store.items() if name.startswith("X/")}

    def read(name: str) -> bytes | None:
        return files.read(f"{url}/{name}", None if name.endswith("zarr.json") else -4)

    found = map(read, listed) if is_local(url) else in_threads(read, listed)
    return dict(zip(listed, found, strict=True))


def _files_digest(listed: Mapping[str, Mapping[str, Any]]) -> str:
    members = {name: info for name, info in listed.items() if name.partition("/")[0] in _MEMBERS}
    return files.digest(files.versions_of(members))


def _metadata(url: str) -> dict[str, Any]:
    node = open_node(url, zarr_format=3)
    return {} if node is None else own_metadata(node)


def _check_replaceable(url: str, name: str) -> bool:
    """Refuse a place that holds anything but a knndist store. Return whether it exists."""
    if not files.exists(url):
        return False
    is_ours = "complete" in _metadata(url)
    foreign = [
        entry
        for entry in entries(url)
        if not (entry.startswith("zarr.") and entry.endswith(files.PARTIAL))
        and not (is_ours and _is_our_member(url, entry))
    ]
    if foreign:
        raise InputError(
            f"{name} holds {quoted_list(foreign)}, which knndist ingest did not write. "
            "Give a new place for the store."
        )
    return True


def _is_our_member(url: str, entry: str) -> bool:
    if entry.removesuffix(SPARE) not in (*_MEMBERS, updates.PENDING):
        return entry == "zarr.json"
    return not is_zarr(f"{url}/{entry}") or bool(_metadata(f"{url}/{entry}"))


def _remove(url: str) -> None:
    """Remove a store. Its mark goes last, so that what a kill leaves is known as knndist's."""
    if (group := open_node(url, writable=True, zarr_format=3)) is not None:
        record_metadata(group, complete=False)
        for entry in set(entries(url)) - {"zarr.json"}:
            files.remove(f"{url}/{entry}")
    files.remove(url)
