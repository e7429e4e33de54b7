"""The layout of a model's folder: immutable versions, and a pointer to the current one.

    model.json                 names the current version, and holds its manifest's checksum
    versions/NAME/             is written whole before the pointer names it, and never changed
        manifest.json          the settings, what was chosen, and the other files' checksums
        statistics.npz         what the transform was fitted from
        columns.zarr           the training rows' labels, ids, weights and groups
        train.zarr             their features as they were read, unless a store is referred to
        weighted.zarr          for text, their weighted words, which a prediction searches
        projected-train.zarr   their projection, if there is one

A fit replaces the pointer in one step, so a reader sees the old model or the new one.
"""

import hashlib
import os
import sys
import time
import weakref
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ValidationError

from knndist.config.job import Job, is_local
from knndist.data.labels.targets import LabelSummary
from knndist.data.schema import Role, Schema
from knndist.errors import InputError
from knndist.model.fitted import Choices
from knndist.storage import files
from knndist.storage.artifacts import Dependency
from knndist.storage.trees import entries

MODEL_FORMAT = 1
POINTER, VERSIONS, MANIFEST = "model.json", "versions", "manifest.json"
STATISTICS, COLUMNS = "statistics.npz", "columns.zarr"
FEATURES, PROJECTED, PARTITION = "train.zarr", "projected-train.zarr", "partition.zarr"

WEIGHTED = "weighted.zarr"

GRACE_SECONDS = 24 * 3600
"""How long a replaced version stays where readers cannot lock it, as on an object store."""


class Pointer(BaseModel, frozen=True):
    format: int
    version: str = ""
    sha256: str = ""


class StoreReference(BaseModel, frozen=True):
    """A user's Zarr store, whose rows the model uses as they are."""

    path: str
    relative_path: str | None
    """From the model's folder, which finds a store that was moved together with it."""


class TrainingSet(BaseModel, frozen=True):
    name: str
    stamp: str
    earlier: dict[str, int] = {}
    shape: tuple[int, int]
    dtype: str
    values_per_row: float | None
    description: Schema | None
    """The schema, unless train.zarr holds it."""

    roles: dict[Role, str]
    reference: StoreReference | None


class Manifest(BaseModel, frozen=True):
    written_by: str
    job: Job
    train: TrainingSet
    labels: LabelSummary
    choices: Choices
    feature_dependencies: dict[Dependency, Any]
    search_dependencies: dict[Dependency, Any]
    columns: list[str]
    checksums: dict[str, str]
    """The SHA-256 of each file that is not a Zarr chunk. Chunks carry their own checksums."""


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def damaged(url: str) -> InputError:
    return InputError(f"{url} is damaged or missing. Restore the model, or fit it again.")


def read_pointer(folder: str) -> Pointer | None:
    """Return None if the folder holds no fitted model."""
    url = f"{folder}/{POINTER}"
    if (content := files.read(url)) is None:
        return None
    try:
        pointer = Pointer.model_validate_json(content)
    except ValidationError:
        raise damaged(url) from None
    if pointer.format > MODEL_FORMAT:
        raise InputError(f"{folder} was written by a later knndist. Upgrade knndist.")
    return pointer


def read_checked(url: str, checksum: str) -> bytes:
    content = files.read(url)
    if content is None or sha256(content) != checksum:
        raise damaged(url)
    return content


class VersionLock:
    """While it exists, no fit removes the version. It writes nothing, and needs no permission."""

    def __init__(self, version: str, *, exclusive: bool = False) -> None:
        self.is_held = False
        if sys.platform == "win32" or not is_local(version):
            return
        import fcntl

        with suppress(OSError):
            descriptor = os.open(version, os.O_RDONLY)
            weakref.finalize(self, os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if exclusive else fcntl.LOCK_SH)
            self.is_held = True


def remove_old_versions(folder: str, kept: set[str]) -> None:
    """Remove the versions that no prediction can be reading, apart from those in `kept`."""
    names = sorted(entries(f"{folder}/{VERSIONS}"))
    can_lock = VersionLock(f"{folder}/{VERSIONS}").is_held
    for name, successor in zip(names, [*names[1:], names[-1]], strict=True):
        started = successor.partition("-")[0]
        if name in kept or not (started.isdecimal() and name.partition("-")[0].isdecimal()):
            continue
        url = f"{folder}/{VERSIONS}/{name}"
        lock = VersionLock(url, exclusive=True)
        if lock.is_held if can_lock else time.time() - int(started) > GRACE_SECONDS:
            files.remove(url)
