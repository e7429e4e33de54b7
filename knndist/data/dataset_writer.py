"""Our own store of a data set. It is complete or refused, and replaces only its own kind."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from knndist.config.job import is_local
from knndist.data.datasets import ROLE_ARRAYS, SCHEMA_ARRAY, open_dataset
from knndist.data.schema import Role, Schema
from knndist.errors import InputError, quoted_list
from knndist.rows.blocks import Rows, is_sparse, spans
from knndist.storage import files
from knndist.storage.appending import SPARE, GrowingArray, GrowingSparse
from knndist.storage.arrays import create_group, open_node, own_metadata, record_metadata
from knndist.storage.lease import lease
from knndist.storage.trees import entries, is_zarr

_MEMBERS = ("X", SCHEMA_ARRAY, *ROLE_ARRAYS.values())


class DatasetWriter:
    def __init__(self, url: str) -> None:
        self._url = url
        self._group = create_group(url, complete=False)
        self._features: GrowingArray | GrowingSparse | None = None
        self._columns: dict[Role, GrowingArray] = {}
        self.rows = self.width = 0

    def append(self, features: Rows, columns: Mapping[Role, Rows]) -> None:
        if self._features is None:
            kind = GrowingSparse if is_sparse(features) else GrowingArray
            self._features = kind(self._group, "X")
        self._features.append(features)
        self.append_columns(columns)
        self.rows += features.shape[0]
        self.width = max(self.width, features.shape[1])

    def append_columns(self, columns: Mapping[Role, Rows]) -> None:
        for role, values in columns.items():
            if role not in self._columns:
                self._columns[role] = GrowingArray(self._group, ROLE_ARRAYS[role])
            self._columns[role].append(values)

    def finish(self, schema: Schema, **facts: Any) -> None:
        assert self._features is not None
        described = GrowingArray(self._group, SCHEMA_ARRAY)
        described.append(np.frombuffer(json.dumps(schema.model_dump()).encode(), np.uint8))
        for array in (self._features, described, *self._columns.values()):
            array.close()
        stamp = features_checksum(self._url, schema, (self.rows, self.width))
        record_metadata(self._group, complete=True, seal=_seal(self._url), stamp=stamp, **facts)


@contextmanager
def new_dataset(store: str, *, overwrite: bool = True) -> Iterator[DatasetWriter]:
    """Write a store. An earlier one stays whole until the new one, which lies beside it, is whole.

    Without `overwrite`, an earlier store is kept, and it is an error if the new one differs.
    """
    url = files.absolute(store)
    _refuse_foreign(url, store)
    draft = url + files.PARTIAL if finished_metadata(url) else url
    _refuse_foreign(draft, draft)
    _remove(draft)
    try:
        writer = DatasetWriter(draft)
    except OSError as error:
        raise _unwritable(store, error) from None
    try:
        yield writer
    except BaseException:
        _remove(draft)
        raise
    if draft == url:
        return
    if not overwrite:
        is_same = all(
            _checksums(f"{draft}/{name}") == _checksums(f"{url}/{name}") for name in _MEMBERS
        )
        _remove(draft)
        if not is_same:
            raise holds_other_data(store)
        return
    _remove(url)
    if not is_local(url):  # a kill would leave a part of the files, which must pass for ours
        create_group(url, complete=False)
    files.move_store(draft, url)


def holds_other_data(store: str) -> InputError:
    return InputError(
        f"{store} already holds other data. Give another place, or add --overwrite to replace it."
    )


@contextmanager
def sole_writer(store: str) -> Iterator[None]:
    """Hold the lease and the fencing token for a store, which both lie beside it."""
    url = files.absolute(store)
    records = f"{url}.lease"
    try:
        files.make_folder(records)
    except OSError as error:
        raise _unwritable(store, error) from None
    try:
        with lease(records, store) as holder, files.fenced(url, records, holder.nonce):
            try:
                yield
            finally:
                files.remove(f"{records}/tokens/{holder.nonce}")
    finally:
        for folder in (f"{records}/tokens", f"{records}/staging", records):
            if is_local(folder):
                with suppress(OSError):  # It stays if another process has a file in it.
                    Path(folder).rmdir()


def _unwritable(store: str, error: OSError) -> InputError:
    return InputError(f"{store} cannot be written: {error}. Give another place.")


def finished_metadata(url: str) -> dict[str, Any]:
    """What was recorded on a complete store of ours; nothing for anything else."""
    facts = _facts(url)
    return facts if facts.get("complete") else {}


def update_metadata(url: str, **facts: Any) -> None:
    group = open_node(url, writable=True)
    assert group is not None
    record_metadata(group, **facts)


def is_untouched(url: str) -> bool:
    """Whether a complete store still has the files that were written, or a whole copy of them."""
    facts, seal = finished_metadata(url), _seal(url)
    if facts.get("seal") == seal:
        return True
    try:
        found = open_dataset(url)
        if found is None or facts.get("stamp") != features_checksum(
            url, found.schema, found.features.shape
        ):
            return False
        for column in found.columns.values():
            for span in spans(found.rows, column.stored_chunk[0]):
                column[span].read()  # This verifies the chunk's checksum.
    except InputError:
        return False
    update_metadata(url, seal=seal)
    return True


def features_checksum(url: str, schema: Schema, shape: tuple[int, ...]) -> str:
    """Digest the features in a store of ours, and their meaning, from its chunks' checksums."""
    meaning = schema.model_dump(include={"kind", "names", "categories", "text"})
    return files.digest([meaning, *shape, _checksums(f"{url}/X")])


def _checksums(url: str) -> dict[str, bytes | None]:
    """Each chunk ends in its own. They stay as they are if only labels were edited in a file."""
    return {
        name: files.read(f"{url}/{name}", None if name.endswith("zarr.json") else -4)
        for name in files.contents(url)
    }


def _seal(url: str) -> str:
    return files.listing_digest(*(f"{url}/{member}" for member in _MEMBERS))


def _facts(url: str) -> dict[str, Any]:
    node = open_node(url) if is_zarr(url) else None
    return {} if node is None else own_metadata(node)


def _refuse_foreign(url: str, name: str) -> None:
    if not files.exists(url):
        return
    ours = "complete" in _facts(url)
    foreign = [
        entry
        for entry in entries(url)
        if not (entry.startswith("zarr.") and entry.endswith(files.PARTIAL))
        and not (ours and _is_our_member(url, entry))
    ]
    if foreign:
        raise InputError(
            f"{name} holds {quoted_list(foreign)}, which knndist ingest did not write. "
            "Give a new place for the store."
        )


def _is_our_member(url: str, entry: str) -> bool:
    if entry.removesuffix(SPARE) not in _MEMBERS:
        return entry == "zarr.json"
    return not is_zarr(f"{url}/{entry}") or bool(_facts(f"{url}/{entry}"))


def _remove(url: str) -> None:
    """The group's own mark goes last, so that what a kill leaves is still known as ours."""
    if is_zarr(url) and (group := open_node(url, writable=True)) is not None:
        record_metadata(group, complete=False)
        for member in _MEMBERS:
            files.remove(f"{url}/{member}")
            files.remove(f"{url}/{member}{SPARE}")
    files.remove(url)
