"""Runs a command's stages in its folder: holds the folder, checks the inputs, and mends damage."""

import logging
from collections.abc import Callable, Mapping
from typing import TypeVar

from knndist.cluster.runner import Runner
from knndist.config.job import Job, Sources
from knndist.data.job_sources import check_paths
from knndist.data.source_versions import as_sources, input_versions
from knndist.errors import DamageError, InputError
from knndist.model.workspace import GivenSet, Workspace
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
    given: Mapping[str, GivenSet],
) -> T:
    """Call `stages` while holding `job.out`, and again if it finds its own work damaged.

    Its last argument refuses inputs that have changed meanwhile. It calls that before it publishes.
    """
    backends.forced()  # This refuses a wrong KNNDIST_KERNEL before any work.
    reading = _jobs_that_read(job, given)
    for part in reading:
        check_paths(part)
    if job.model and files.is_within(job.out, job.model):
        raise InputError(f"{job.out} lies within the model {job.model}. Give another --out.")

    def versions() -> dict[str, str]:
        return {name: version for part in reading for name, version in input_versions(part).items()}

    before, mended = versions(), set[str]()

    def refuse_changed_inputs() -> None:
        for source, version in versions().items():
            if version != before.get(source):
                raise InputError(
                    f"the input changed during the run ({source}). Run it again, with --overwrite."
                )

    on_disk = sources_on_disk(job, given).values()
    sources = [job.model, *(source for each in on_disk for source in as_sources(each))]
    with RunFolder(job.out).held() as folder, runner.run_context(folder, *sources):
        while True:
            try:
                return stages(
                    job, Workspace(folder, runner, overwrite, given), refuse_changed_inputs
                )
            except DamageError as error:
                store = _own_store(folder, error.url)
                if store is None or store in mended:
                    raise
                log.warning("%s is damaged, so that work is done again.", store)
                mended.add(store)
                # Every run checks or rewrites the stores outside the work folder.
                if store.endswith(".zarr") and store.startswith(folder.work):
                    files.remove(store)


def sources_on_disk(job: Job, given: Mapping[str, GivenSet]) -> dict[str, Sources]:
    """Return the job's sets that are read from files, and not from memory or from a model."""
    sets = {"train": None if job.model else job.train, "test": job.test}
    return {name: source for name, source in sets.items() if source and name not in given}


def _jobs_that_read(job: Job, given: Mapping[str, GivenSet]) -> list[Job]:
    """Return a job, or none, that names just the files that are read."""
    sets = sources_on_disk(job, given)
    if "train" in sets:
        return [job.model_copy(update={"test": sets.get("test")})]
    reading = job.input.model_copy(update={"train_labels": job.input.test_labels})
    text = job.text.model_copy(update={"vocabulary": None})
    changes = {"test": None, "input": reading, "text": text}
    return [job.model_copy(update=changes | {"train": source}) for source in sets.values()]


def _own_store(folder: RunFolder, url: str) -> str | None:
    """Return the store that contains `url`, if the run wrote that store."""
    if url.startswith(f"{folder.work}/"):
        name = url.removeprefix(f"{folder.work}/").partition("/")[0]
        return f"{folder.work}/{name}"
    stores = map(folder.place, (NEIGHBORS, PREDICTIONS))
    return next((store for store in stores if files.is_within(url, store)), None)
