"""The model behind a finished run, put together again from the run's folder and its inputs."""

import json
import shutil
import tempfile
import tomllib
import weakref
from dataclasses import replace
from typing import Any

from knndist.config.job import Job, source_name
from knndist.data import ingest
from knndist.data.alignment import shared_features
from knndist.data.array_sources import choice_for
from knndist.data.dataset_writer import finished_metadata
from knndist.data.datasets import Dataset, open_dataset
from knndist.data.formats.batch import Request
from knndist.data.labels.stored_files import stored_labels
from knndist.data.labels.targets import fit_labels
from knndist.errors import InputError
from knndist.evaluation.label_digests import label_digests
from knndist.features.learning import Learner
from knndist.model.building import build_model, store_behind
from knndist.model.fitted import Choices, Model, neighbors_needed
from knndist.model.manifest import POINTER
from knndist.rows.blocks import LazyRows
from knndist.storage import files
from knndist.storage.arrays import own_metadata, reopen
from knndist.storage.artifacts import Dependency, changes
from knndist.storage.run_folder import JOB, METRICS, RunFolder

_MAX_LABELS_IN_MEMORY = 1 << 20


class TemporaryFolder:
    """A folder that is removed when nothing refers to this object any more."""

    def __init__(self) -> None:
        self.path = tempfile.mkdtemp(prefix="knndist-")
        self.remove = weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


def read_run(folder: RunFolder) -> tuple[Job, dict[str, Any]]:
    """Return a finished run's job and metrics."""
    metrics, settings = (files.read(folder.place(name)) for name in (METRICS, JOB))
    if settings is None and files.exists(folder.place(POINTER)):
        raise InputError(
            f"{folder.name} holds a model, and not a run. "
            f"Make a run with: knndist predict {folder.name} NEW --out RUN"
        )
    if metrics is None or settings is None:
        raise InputError(
            f"{folder.name} holds neither a model nor a finished run. "
            "Make one with knndist fit or knndist classify."
        )
    try:
        job = Job.checked(tomllib.loads(settings.decode()) | {"out": folder.url}, folder.place(JOB))
        return job, json.loads(metrics)
    except InputError:
        raise
    except ValueError:
        raise InputError(f"{folder.name} is damaged. Run its job again.") from None


def model_of_run(name: str, moved_to: str | None = None, scratch: str | None = None) -> Model:
    """Return the model that a run voted with. It is refused if the training set has changed."""
    folder, temporary = RunFolder(name), None
    job, metrics = read_run(folder)
    if job.model:
        raise InputError(f"{name} holds predictions from {job.model}. Use that as the model.")
    if scratch is None:
        scratch = (temporary := TemporaryFolder()).path
    job = job.model_copy(update={"train": moved_to or job.train})
    train = reopen_set(job, folder, scratch)
    if job.test and job.input.shared_features:
        train = shared_features(train, reopen_set(job, folder, scratch, train))
    url = f"{scratch}/labels.zarr" if train.rows > _MAX_LABELS_IN_MEMORY else None
    labels = fit_labels(job, train, url)
    choices = Choices(
        neighbors_needed(job, train, labels, among_themselves=job.is_tuned),
        metrics["k"] or 1,
        0.5 if metrics.get("threshold") is None else metrics["threshold"],
        metrics.get("tuning"),
        scaling_trial=metrics["input"].get("scaling_trial"),
        distortion=metrics.get("projection", {}).get("distortion"),
    )
    learner = Learner(job, train, f"{folder.work}/learnt.zarr", may_write=False)
    model = build_model(learner, labels, choices)
    current = model.feature_dependencies | model.search_dependencies
    changed = [
        str(change)
        for change in changes(folder.recorded("search"), current)
        if change.dependency in current and change.dependency != Dependency.TRAIN_GROUPS
    ]
    recorded = metrics.get("label_digests", {}).get("train")
    if recorded and recorded != label_digests(job, train, None)["train"]:
        changed.append("the training labels have changed")
    if changed:
        raise InputError(
            f"{name} no longer matches its inputs: {changed[0]}. Run its job again, or use "
            "knndist fit for a model that does not depend on its inputs."
        )
    return replace(
        model,
        projected=reopen_projected(folder, "train") if model.projector else None,
        partition_url=f"{folder.work}/partition.zarr",
        store=store_behind(train),
        resource=temporary,
    )


def reopen_set(job: Job, folder: RunFolder, scratch: str, train: Dataset | None = None) -> Dataset:
    """Open a run's training set or, given that, its test set, from its copy or its store."""
    source, labels, name = job.train, job.input.train_labels, "train"
    if train:
        assert job.test is not None
        source, labels, name = job.test, job.input.test_labels, "test"
    url = f"{folder.work}/{name}.zarr"
    digest = finished_metadata(url).get("stamp")
    # The digest of a training set that was cut to shared features is checked by the caller.
    is_cut = bool(digest) and job.input.shared_features and not train
    is_current = is_cut or digest == folder.recorded("search").get(Dependency(name))
    if is_current and (copy := open_dataset(url)):
        found = replace(copy, name=source_name(source), digest=str(digest))
    elif isinstance(source, str) and files.exists(source) and ingest.is_read_in_place(source):
        request = Request(source, job, train.schema if train else None)
        found = ingest.open_in_place(source, choice_for(request, labeled=bool(labels)), url)
    else:
        way = "Put it back" if train else "If it has moved, give its new place with --train"
        raise InputError(f"{folder.name} needs {source}, which is not there. {way}.")
    if labels is None:
        return found
    column = stored_labels(labels, found.rows, job.input.encoding, f"{scratch}/{name}-labels.zarr")
    return replace(found, columns=found.columns | {"label": column})


def reopen_projected(folder: RunFolder, name: str) -> LazyRows:
    found = reopen(f"{folder.work}/projected-{name}.zarr", "X")
    if found is None or not own_metadata(found[0]).get("complete"):
        raise InputError(f"{folder.name} has lost its projected rows. Run its job again.")
    return found[1][0]
