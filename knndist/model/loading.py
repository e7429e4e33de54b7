"""Opens a saved model, or the model behind a finished run. Nothing is written to either."""

import io
import json
import os
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
from pydantic import ValidationError

from knndist.data import ingest
from knndist.data.datasets import ArraySelection, Dataset, open_dataset
from knndist.data.labels.targets import restore_labels
from knndist.errors import InputError
from knndist.features.learning import Learner, Statistics
from knndist.model import manifest
from knndist.model.building import build_model
from knndist.model.fitted import Model
from knndist.model.from_run import model_of_run
from knndist.model.manifest import Manifest, Pointer, VersionLock
from knndist.rows.blocks import LazyRows, MappedRows
from knndist.storage import files
from knndist.storage.arrays import StoredArray, open_node
from knndist.storage.views import TEXT


def load_model(name: str, train: str | None = None, scratch: str | None = None) -> Model:
    """Open the folder of a fit or of a finished run.

    `train` is the new place of a Zarr store that the model refers to, if that has moved. `scratch`
    is a folder that workers can read, for what has to be computed again for a run's model.
    """
    folder = files.absolute(name)
    pointer = manifest.read_pointer(folder)
    if pointer is None:
        return model_of_run(name, train, scratch)
    while True:
        try:
            return _load_version(name, pointer, train)
        except (InputError, OSError):
            # Two fits may have finished, and removed this version, before it was locked.
            current = manifest.read_pointer(folder)
            if current is None or current == pointer:
                raise
            pointer = current


def read_manifest(folder: str, pointer: Pointer) -> Manifest:
    url = f"{folder}/{manifest.VERSIONS}/{pointer.version}/{manifest.MANIFEST}"
    try:
        return Manifest.model_validate_json(manifest.read_checked(url, pointer.sha256))
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(
            f"{folder} was written by another release of knndist, and its {key} is not known to "
            "this one. Upgrade knndist, or fit the model again."
        ) from None


def _load_version(name: str, pointer: Pointer, moved_to: str | None) -> Model:
    folder = files.absolute(name)
    url = f"{folder}/{manifest.VERSIONS}/{pointer.version}"
    lock = VersionLock(url)
    saved = read_manifest(folder, pointer)
    contents = {
        member: manifest.read_checked(f"{url}/{member}", checksum)
        for member, checksum in saved.checksums.items()
    }
    columns: dict[str, dict[Any, LazyRows]] = {"role": {}, "detail": {}, "encoded": {}}
    for member in saved.columns:
        kind, _, key = member.partition("-")
        columns[kind][key] = open_rows(f"{url}/{manifest.COLUMNS}/{member}")

    described, store = saved.train, None
    schema = described.description
    if schema is None:
        copy = open_dataset(f"{url}/{manifest.FEATURES}")
        assert copy is not None
        features, schema = copy.features, copy.schema.model_copy(update={"roles": described.roles})
    elif described.reference:
        store, features = _open_reference(name, saved, url, moved_to)
    else:
        count, width = described.shape
        features = MappedRows(
            np.broadcast_to(False, count), partial(_refuse_raw_rows, name),
            np.dtype(described.dtype), (width,), described.values_per_row,
        )  # fmt: skip
    train = Dataset(
        described.name,
        features,
        described.stamp,
        schema,
        columns["role"],
        details=columns["detail"],
        earlier=described.earlier,
    )
    job = saved.job.model_copy(update={"train": store or saved.job.train})
    weighted = open_dataset(f"{url}/{manifest.WEIGHTED}")
    model = build_model(
        Learner(job, train, statistics=_unpacked(contents[manifest.STATISTICS])),
        restore_labels(job, train, saved.labels, columns["encoded"]),
        saved.choices,
        (saved.feature_dependencies, saved.search_dependencies),
        weighted.features if weighted else None,
    )
    return replace(
        model,
        projected=open_rows(f"{url}/{manifest.PROJECTED}/X") if model.projector else None,
        partition_url=f"{url}/{manifest.PARTITION}",
        store=store,
        has_raw_rows=not isinstance(features, MappedRows),
        resource=lock,
    )


def open_rows(url: str) -> StoredArray:
    array: Any = open_node(url)
    return StoredArray.of(array)


def _open_reference(
    name: str, saved: Manifest, version: str, moved_to: str | None
) -> tuple[str, LazyRows]:
    """Find the store that the model refers to, and check that it still has the model's rows."""
    described, settings = saved.train, saved.job.input
    assert described.reference is not None
    assert described.description is not None
    places = [described.reference.path]
    if relative := described.reference.relative_path:
        places.append(os.path.normpath(f"{files.absolute(name)}/{relative}"))
    if moved_to:
        places = [files.absolute(moved_to)]
    stores = [place for place in dict.fromkeys(places) if open_node(place) is not None]
    if not stores:
        raise InputError(
            f"{name} takes its training rows from the Zarr store {places[0]}, which is not there. "
            "If it has moved, give its new place with --train, or train= in Python."
        )
    choice = ArraySelection(settings.feature_array, fill_missing=settings.missing_chunks == "fill")
    for store in stores:
        found = ingest.open_in_place(store, choice, f"{version}/{manifest.FEATURES}")
        has_rows = described.stamp == found.digest or described.stamp in found.earlier
        names = described.description.names or ()
        if has_rows and (found.schema.names or ())[: len(names)] == names:
            rows, width = described.shape
            features = found.features[:rows]
            return store, features if found.width == width else features[:, :width]
    raise InputError(
        f"{stores[0]} has changed since {name} was fitted on it. "
        "Restore the store, or fit the model again with --overwrite."
    )


def _refuse_raw_rows(name: str, _: object) -> NoReturn:
    raise InputError(f"{name} keeps only the projection of its training rows.")


def _unpacked(content: bytes) -> Statistics:
    statistics: Statistics = {}
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        for path, values in arrays.items():
            name, _, key = path.partition("/")
            if key.endswith(".json"):
                key, values = key.removesuffix(".json"), np.array(json.loads(bytes(values)), TEXT)
            statistics.setdefault(name, {})[key] = values
    return statistics
