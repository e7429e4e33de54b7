"""The folder and the workers that fitting and predicting use, and the searches kept there."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from knndist.cluster.runner import Runner
from knndist.config.job import Job
from knndist.data import ingest
from knndist.data.dataset_writer import finished_metadata, new_dataset
from knndist.data.datasets import Dataset, open_dataset
from knndist.data.formats.batch import Request
from knndist.data.in_memory import content_digest, read_in_memory
from knndist.data.job_sources import request_for
from knndist.data.sources import EmptySourceError
from knndist.features.learning import Learner
from knndist.planning.plan import Plan
from knndist.search.store import NeighborStore
from knndist.storage import files
from knndist.storage.artifacts import Dependencies
from knndist.storage.run_folder import NEIGHBORS, WORK, RunFolder
from knndist.storage.trees import entries


class GivenSet(NamedTuple):
    """What a Python caller has handed over for a set. Either may be None."""

    data: Any
    labels: Any


@dataclass(frozen=True)
class Workspace:
    """Where a job keeps what it has ingested and computed, so that a rerun can use it again."""

    folder: RunFolder
    runner: Runner
    overwrite: bool = False
    """Whether the inputs are read again, and earlier choices are made again."""

    given: Mapping[str, GivenSet] = field(default_factory=dict)
    """The sets, "train" or "test", that are read into memory instead of being ingested."""

    is_kept: bool = True
    """Whether the folder outlives the job. If not, only what cannot stay in memory is stored."""

    def place(self, name: str) -> str:
        return f"{self.folder.work}/{name}"

    def read_train(self, job: Job) -> Dataset:
        """Open the training set. What is not a Zarr store is ingested first."""
        request, labels = request_for(job.train, job, self.runner), job.input.train_labels
        return self._read("train", request, labels)

    def read_test(self, job: Job, train: Dataset) -> Dataset | None:
        """Open the job's test set, if it has one, and read it the way the training set was read."""
        if job.test is None:
            return None
        request, labels = request_for(job.test, job, self.runner, train), job.input.test_labels
        return self._read("test", request, labels)

    def _read(self, name: str, request: Request, label_file: str | None) -> Dataset:
        url = self.place(f"{name}.zarr")
        if name not in self.given:
            return ingest.dataset(request, url, label_file, overwrite=self.overwrite)
        data, labels = self.given[name]
        found = read_in_memory(
            replace(request, data=data), label_file if labels is None else labels
        )
        if not found.rows:
            raise EmptySourceError(f"{found.name} is empty: it has no rows.")
        if not self.is_kept:
            return replace(found, digest=content_digest(found))
        with new_dataset(url) as writer:
            writer.append(found.features, found.all_columns)
            writer.finish(found.schema)
        stored = open_dataset(url)
        assert stored is not None
        return replace(stored, name=found.name, digest=finished_metadata(url)["stamp"])

    def cache(self, name: str) -> str | None:
        """Return where to store something small for a rerun, or None if there will be none."""
        return self.place(name) if self.is_kept else None

    def learner(self, job: Job, train: Dataset) -> Learner:
        return Learner(job, train, self.cache("learnt.zarr"), self.runner)

    def discard_derived_data(self) -> None:
        """Remove what was computed from the features, apart from searches."""
        kept = ("train.zarr", "test.zarr", "tuning.zarr")
        for name in entries(self.folder.work):
            if name == "study" or (name.endswith(".zarr") and name not in kept):
                files.remove(self.place(name))


@contextmanager
def temporary_workspace(runner: Runner) -> Iterator[Workspace]:
    """Yield a workspace in a temporary folder, which is removed afterward."""
    with TemporaryDirectory(prefix="knndist-") as folder:
        yield Workspace(RunFolder(folder), runner)


class StoredSearch(NamedTuple):
    """Where in a run's folder a search is kept, and the key in run.json for its dependencies."""

    key: str
    store: str
    checkpoints: str

    def open(self, folder: RunFolder) -> NeighborStore | None:
        if not folder.recorded(self.key):
            return None
        return NeighborStore.open(folder.place(self.store), folder.place(self.checkpoints))

    def begin(self, folder: RunFolder, dependencies: Dependencies, plan: Plan) -> NeighborStore:
        # Clear the dependencies first, so that a crash cannot pair them with the wrong store.
        folder.record(**{self.key: None})
        places = folder.place(self.store), folder.place(self.checkpoints)
        store = NeighborStore.create(*places, plan.test.rows, plan.k - 1, plan.test_chunk)
        folder.record(**{self.key: dependencies})
        return store


MAIN_SEARCH = StoredSearch("search", NEIGHBORS, f"{WORK}/checkpoints")
TUNING_SEARCH = StoredSearch("tuning", f"{WORK}/tuning.zarr", f"{WORK}/tuning-checkpoints")
