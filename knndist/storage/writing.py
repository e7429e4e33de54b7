"""Our own store of a data set. It is complete or refused, and replaces only its own kind."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from knndist.errors import InputError, listing
from knndist.job import is_local
from knndist.rows import Rows, is_sparse
from knndist.schema import Role, Schema
from knndist.storage import files
from knndist.storage.appending import SPARE, GrowingArray, GrowingSparse
from knndist.storage.arrays import create_group, open_node, own_facts, record_facts
from knndist.storage.datasets import ROLE_ARRAYS, SCHEMA_ARRAY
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
        meaning = schema.model_dump(include={"kind", "names", "categories", "text"})
        stamp = files.digest([meaning, self.rows, self.width, _checksums(f"{self._url}/X")])
        record_facts(self._group, complete=True, seal=_seal(self._url), stamp=stamp, **facts)


@contextmanager
def new_dataset(store: str) -> Iterator[DatasetWriter]:
    """An earlier store stays whole until the new one is, which meanwhile lies beside it."""
    url = files.absolute(store)
    _refuse_foreign(url, store)
    draft = url + files.PARTIAL if finished_facts(url) else url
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
    if draft != url:
        _remove(url)
        if not is_local(url):  # a kill would leave a part of the files, which must pass for ours
            create_group(url, complete=False)
        files.move_store(draft, url)


@contextmanager
def sole_writer(store: str) -> Iterator[None]:
    """For a store that no run's folder guards. The lease lies beside it, since it is replaced."""
    leases = f"{files.absolute(store)}.lease"
    try:
        files.make_folder(leases)
    except OSError as error:
        raise _unwritable(store, error) from None
    try:
        with lease(leases, store):
            yield
    finally:
        if is_local(leases):
            with suppress(OSError):  # it stays if another's lease is in it
                Path(leases).rmdir()


def _unwritable(store: str, error: OSError) -> InputError:
    return InputError(f"{store} cannot be written: {error}. Give another place.")


def finished_facts(url: str) -> dict[str, Any]:
    """What was recorded on a complete store of ours; nothing for anything else."""
    facts = _facts(url)
    return facts if facts.get("complete") else {}


def is_untouched(url: str) -> bool:
    """Whether a complete store still has the very files that were written."""
    return finished_facts(url).get("seal") == _seal(url)


def _checksums(url: str) -> dict[str, bytes | None]:
    """Each chunk ends in its own. They stay as they are if only labels were edited in a file."""
    return {
        name: files.read(f"{url}/{name}", None if name.endswith("zarr.json") else -4)
        for name in files.contents(url)
    }


def _seal(url: str) -> str:
    return files.stamp(*(f"{url}/{member}" for member in _MEMBERS))


def _facts(url: str) -> dict[str, Any]:
    node = open_node(url) if is_zarr(url) else None
    return {} if node is None else own_facts(node)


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
            f"{name} holds {listing(foreign)}, which knndist ingest did not write. "
            "Give a new place for the store."
        )


def _is_our_member(url: str, entry: str) -> bool:
    if entry.removesuffix(SPARE) not in _MEMBERS:
        return entry == "zarr.json"
    return not is_zarr(f"{url}/{entry}") or bool(_facts(f"{url}/{entry}"))


def _remove(url: str) -> None:
    """The group's own mark goes last, so that what a kill leaves is still known as ours."""
    if is_zarr(url) and (group := open_node(url, writable=True)) is not None:
        record_facts(group, complete=False)
        for member in _MEMBERS:
            files.remove(f"{url}/{member}")
            files.remove(f"{url}/{member}{SPARE}")
    files.remove(url)
