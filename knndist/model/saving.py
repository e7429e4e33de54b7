"""Writes a model as a new version in its folder."""

import io
import json
import os
import time
import uuid
from contextlib import suppress
from importlib.metadata import version as package_version
from pathlib import Path

import numpy as np

from knndist.config.job import Chunks, is_local
from knndist.data.dataset_writer import finished_metadata, new_dataset
from knndist.data.schema import Schema
from knndist.errors import InputError, redacted
from knndist.features.learning import Statistics
from knndist.features.transforms import TextTransform
from knndist.model import manifest
from knndist.model.fitted import Model
from knndist.model.manifest import Manifest, Pointer, StoreReference, TrainingSet, sha256
from knndist.rows.blocks import LazyRows
from knndist.storage import files
from knndist.storage.appending import GrowingArray
from knndist.storage.arrays import create_group
from knndist.storage.chunks import stored_arrays
from knndist.storage.links import link_or_copy, link_store
from knndist.storage.run_folder import JOB, RunFolder


def claim_for_model(folder: RunFolder) -> None:
    """Refuse a folder that a model cannot be saved in."""
    if JOB in folder.recorded("owned"):
        raise InputError(f"{folder.name} holds a run. Give the model a folder of its own.")
    folder.claim(manifest.POINTER, manifest.VERSIONS)


def save_model(model: Model, folder: RunFolder) -> None:
    """Make this the model of a folder that is held. The model must be projected and tuned."""
    claim_for_model(folder)
    name = f"{int(time.time())}-{uuid.uuid4().hex[:8]}"
    url = f"{folder.url}/{manifest.VERSIONS}/{name}"
    try:
        content = _write_version(model, folder, url).model_dump_json().encode()
        files.write(f"{url}/{manifest.MANIFEST}", content)
        _flush(url)
    except BaseException:
        with suppress(Exception):
            files.remove(url)
        raise
    kept = {name}
    with suppress(InputError):  # A damaged pointer is replaced like any other.
        if previous := manifest.read_pointer(folder.url):
            kept.add(previous.version)
    pointer = Pointer(format=manifest.MODEL_FORMAT, version=name, sha256=sha256(content))
    files.write(folder.place(manifest.POINTER), pointer.model_dump_json().encode() + b"\n")
    manifest.remove_old_versions(folder.url, kept)


def _write_version(model: Model, folder: RunFolder, url: str) -> Manifest:
    train, rows = model.train, model.train.features
    is_referred = model.store is not None and model.rows is rows
    # A projection is for rows that are too wide to copy, and a prediction does not need them.
    is_copied = not is_referred and not (model.store and model.projected) and model.has_raw_rows
    if is_copied and not _link_store(rows, folder, manifest.FEATURES, url, train.digest):
        with new_dataset(f"{url}/{manifest.FEATURES}") as writer:
            writer.append(rows, {})
            writer.finish(train.schema)
    if model.projected and not _link_store(model.projected, folder, manifest.PROJECTED, url):
        _write_arrays(f"{url}/{manifest.PROJECTED}", {"X": model.projected})
    if model.partition_url:
        for member in files.contents(model.partition_url):
            link_or_copy(f"{model.partition_url}/{member}", f"{url}/{manifest.PARTITION}/{member}")
    if isinstance(model.transform, TextTransform) and not model.projected:
        with new_dataset(f"{url}/{manifest.WEIGHTED}") as writer:
            writer.append(model.features, {})
            writer.finish(Schema())
    columns = {
        f"{kind}-{name}": column
        for kind, group in (
            ("role", train.columns),
            ("detail", train.details),
            ("encoded", model.labels.arrays),
        )
        for name, column in group.items()
    }
    _write_arrays(f"{url}/{manifest.COLUMNS}", columns)
    files.write(f"{url}/{manifest.STATISTICS}", _packed(model.statistics))

    reference = None
    if model.store and is_referred:
        link_or_copy(f"{folder.work}/train-stamp.json", f"{url}/train-stamp.json")
        relative = None
        if is_local(model.store) and is_local(folder.url):
            with suppress(ValueError):  # On Windows they may be on different drives.
                relative = os.path.relpath(model.store, folder.url)
        reference = StoreReference(path=redacted(model.store), relative_path=relative)
    job = model.job.model_copy(
        update={
            "test": None,
            "model": None,
            "chunks": Chunks(),
            "input": model.job.input.model_copy(update={"test_labels": None}),
        }
    )
    return Manifest(
        written_by=package_version("knndist"),
        job=job.model_validate_json(redacted(job.model_dump_json(indent=1))),
        train=TrainingSet(
            name=redacted(train.name),
            stamp=train.digest,
            earlier=dict(train.earlier),
            shape=(train.rows, train.width),
            dtype=rows.dtype.name,
            values_per_row=rows.values_per_row,
            description=None if is_copied else train.schema,
            roles=train.schema.roles,
            reference=reference,
        ),
        labels=model.labels.summary,
        choices=model.choices,
        feature_dependencies=model.feature_dependencies,
        search_dependencies=model.search_dependencies,
        columns=list(columns),
        checksums={
            name: sha256(files.read(f"{url}/{name}") or b"")
            for name in files.contents(url)
            if name.endswith(("zarr.json", ".npz"))
        },
    )


def _link_store(
    rows: LazyRows, folder: RunFolder, name: str, version: str, digest: str | None = None
) -> bool:
    """Give the version the work folder's store of this name, if that is where the rows lie."""
    store, arrays = f"{folder.work}/{name}", list(stored_arrays(rows))
    if not arrays or not all(files.is_within(array.url, store) for array in arrays):
        return False
    if digest is not None and finished_metadata(store).get("stamp") != digest:
        return False
    link_store(store, f"{version}/{name}")
    return True


def _write_arrays(url: str, arrays: dict[str, LazyRows]) -> None:
    group = create_group(url)
    for name, rows in arrays.items():
        array = GrowingArray(group, name)
        array.append(rows)
        array.close()


def _packed(statistics: Statistics) -> bytes:
    """Return an .npz without pickles. Arrays of text, which would need one, are stored as JSON."""
    arrays = {}
    for name, group in statistics.items():
        for key, values in group.items():
            if values.dtype.kind == "T":
                text = json.dumps(values.tolist()).encode()
                arrays[f"{name}/{key}.json"] = np.frombuffer(text, np.uint8)
            else:
                arrays[f"{name}/{key}"] = values
    content = io.BytesIO()
    np.savez(content, allow_pickle=False, **arrays)
    return content.getvalue()


def _flush(url: str) -> None:
    """Put the version on the disk before the pointer names it, in case the machine crashes."""
    if is_local(url):
        for name in files.contents(url):
            with Path(url, name).open("rb+") as file:
                os.fsync(file.fileno())
