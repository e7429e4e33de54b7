"""The stages of `knndist fit`. A refit uses what the last fit ingested and searched."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from knndist.cluster.runner import Runner
from knndist.config.job import Job
from knndist.data.labels.targets import check_members
from knndist.errors import InputError
from knndist.model import fitting
from knndist.model.building import held_in_memory
from knndist.model.fitted import Model
from knndist.model.from_run import TemporaryFolder
from knndist.model.loading import read_manifest
from knndist.model.manifest import MODEL_FORMAT, POINTER, read_pointer
from knndist.model.saving import claim_for_model, save_model
from knndist.model.summary import model_summary
from knndist.model.workspace import TUNING_SEARCH, GivenSet, Workspace
from knndist.runs.folder import in_folder
from knndist.runs.results import timings
from knndist.runs.reuse import unexplained
from knndist.runs.warm_up import compile_kernels
from knndist.storage import files
from knndist.storage.artifacts import Dependency, changes
from knndist.storage.run_folder import RunFolder

_MAX_HELD_BYTES = 1 << 30


def fit_job(
    job: Job,
    runner: Runner,
    *,
    overwrite: bool = False,
    given: Mapping[str, GivenSet] | None = None,
) -> dict[str, Any]:
    """Fit a model on the job's training set, save it in `job.out`, and describe it."""
    without_test = {"test": None, "input": job.input.model_copy(update={"test_labels": None})}
    job = job.model_copy(update=without_test | {"command": "classify"})
    return in_folder(job, runner, _fit_stages, overwrite=overwrite, given=given or {})


def fit_without_folder(job: Job, runner: Runner, given: Mapping[str, GivenSet]) -> Model:
    """Return a model that is held in memory, apart from a user's Zarr store and very large rows.

    Those rows lie in a temporary folder for as long as the model exists.
    """
    temporary = TemporaryFolder()
    workspace = Workspace(RunFolder(temporary.path), runner, given=given, is_kept=False)
    with runner.observer.stage("read"):
        model = _learn(job, workspace)
    model = fitting.tune(fitting.project(model, workspace), workspace)
    if sum(file["size"] for file in files.contents(temporary.path).values()) > _MAX_HELD_BYTES:
        return replace(model, resource=temporary)
    model = held_in_memory(model)
    temporary.remove()
    return model


def _learn(job: Job, workspace: Workspace) -> Model:
    model = fitting.learn(job, workspace.read_train(job), workspace)
    if model.labels.classes:
        check_members(job, model.labels.classes)
    return model


def _fit_stages(
    job: Job, workspace: Workspace, before_result: Callable[[], None]
) -> dict[str, Any]:
    started, folder, stage = time.perf_counter(), workspace.folder, workspace.runner.observer.stage
    claim_for_model(folder)
    if workspace.overwrite and files.exists(folder.place(POINTER)):
        workspace.discard_derived_data()
        folder.record(**{TUNING_SEARCH.key: None})
    with stage("read"):
        model = _learn(job, workspace)
    if not workspace.overwrite:
        _refuse_another_model(model, workspace)
    with stage("compile"):
        compile_kernels()
    model = fitting.finish(model, workspace)
    before_result()
    with stage("save"):
        save_model(model, folder)
    work = {"timings": timings(workspace.runner, started), "version": version("knndist")}
    return {"format": MODEL_FORMAT} | model_summary(model) | work


def _refuse_another_model(model: Model, workspace: Workspace) -> None:
    folder, saved = workspace.folder, None
    with suppress(InputError):  # A damaged model is simply replaced.
        if pointer := read_pointer(folder.url):
            saved = read_manifest(folder.url, pointer)
    if saved is None:
        return
    changed = changes(saved.feature_dependencies, model.feature_dependencies)
    for change in unexplained(changed, model):
        if change.dependency == Dependency.METRIC_LABELS:  # A refit may correct labels.
            continue
        raise InputError(
            f"{folder.name} holds another model: {change}. "
            "Give another --out, or add --overwrite to replace it."
        )
