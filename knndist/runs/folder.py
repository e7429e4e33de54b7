"""Runs a command's stages in its folder: holds the folder, checks the inputs, and mends damage."""

import logging
from collections.abc import Callable
from typing import TypeVar

from knndist.cluster.runner import Runner
from knndist.config.job import Job
from knndist.data.job_sources import check_paths
from knndist.data.stamps import as_sources, input_versions
from knndist.errors import DamageError, InputError
from knndist.model.workspace import Workspace
from knndist.search.filters import backends
from knndist.storage import files
from knndist.storage.run_folder import NEIGHBORS, PREDICTIONS, RunFolder

T = TypeVar("T")

log = logging.getLogger(__name__)


def in_folder(
    job: Job,
    runner: Runner,
    stages: Callable[[Job, Workspace, Callable[[], None]], T],
    *,
    overwrite: bool,
) -> T:
    """Call `stages` while holding `job.out`, and again if it finds its own work damaged.

    Its last argument refuses inputs that have changed meanwhile. It calls that before it publishes.
    """
    backends.forced()  # This refuses a wrong KNNDIST_KERNEL before any work.
    reading = _without_model(job)
    check_paths(reading)
    if job.model and files.is_within(job.out, job.model):
        raise InputError(f"{job.out} lies within the model {job.model}. Give another --out.")
    before, mended = input_versions(reading), set[str]()

    def refuse_changed_inputs() -> None:
        for source, stamp in input_versions(reading).items():
            if stamp != before.get(source):
                raise InputError(
                    f"the input changed during the run ({source}). Run it again, with --overwrite."
                )

    sources = *as_sources(job.model or job.train), *as_sources(job.test)
    with RunFolder(job.out).held() as folder, runner.working_in(folder, *sources):
        while True:
            try:
                return stages(job, Workspace(folder, runner, overwrite), refuse_changed_inputs)
            except DamageError as error:
                store = _own_store(folder, error.url)
                if store is None or store in mended:
                    raise
                log.warning("%s is damaged, so that work is done again.", store)
                mended.add(store)
                # Every run checks or rewrites the stores outside the work folder.
                if store.endswith(".zarr") and store.startswith(folder.work):
                    files.remove(store)


def _without_model(job: Job) -> Job:
    """Return a job that names just the files that are read. A model stands for its own."""
    if job.model is None:
        return job
    reading = job.input.model_copy(update={"train_labels": job.input.test_labels})
    text = job.text.model_copy(update={"vocabulary": None})
    return job.model_copy(update={"train": job.test, "test": None, "input": reading, "text": text})


def _own_store(folder: RunFolder, url: str) -> str | None:
    """Return the store that contains `url`, if the run wrote that store."""
    if url.startswith(f"{folder.work}/"):
        name = url.removeprefix(f"{folder.work}/").partition("/")[0]
        return f"{folder.work}/{name}"
    stores = map(folder.place, (NEIGHBORS, PREDICTIONS))
    return next((store for store in stores if files.is_within(url, store)), None)
