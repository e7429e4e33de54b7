"""What `compare` and `diagnose` share: a corner of the run's folder, samples, and a result file."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

from knndist.cluster.runner import Runner
from knndist.config.job import Job
from knndist.data.job_sources import check_paths
from knndist.data.sample_store import stored_sample
from knndist.evaluation.label_digests import label_digests
from knndist.features.prepare import prepare_features
from knndist.rows.blocks import Array, LazyRows
from knndist.runs import reuse
from knndist.runs.inputs import Inputs, read_inputs
from knndist.runs.projecting import PROJECTABLE
from knndist.storage import files
from knndist.storage.arrays import FORMAT
from knndist.storage.artifacts import (
    Dependency,
)
from knndist.storage.run_folder import RunFolder

COMPARISON, DIAGNOSIS = "compare.json", "diagnose.json"

Result = dict[str, Any]


def inner_run(folder: RunFolder) -> str:
    """A run's folder of its own, so that a search in the outer one is left as it is."""
    return f"{folder.work}/study"


@dataclass(frozen=True)
class Study:
    folder: RunFolder
    name: str
    """Of the result's file."""

    runner: Runner
    started: float

    @property
    def inner_run(self) -> str:
        return inner_run(self.folder)

    @property
    def work(self) -> str:
        """That of the inner run, which thus finds the files ingested already."""
        return RunFolder(self.inner_run).work

    def read(self, job: Job, *, training_only: bool = False, overwrite: bool = False) -> Inputs:
        """The inputs as the inner run reads them. `overwrite` relies on nothing read earlier."""
        inner = RunFolder(self.inner_run)
        if overwrite and files.exists(inner.work):
            reuse.discard_derived_data(inner)
        return read_inputs(
            job,
            inner.work,
            self.runner,
            training_only=training_only,
            overwrite=overwrite,
            recorded=None if training_only else inner.recall("search"),
        )

    def as_numbers(self, inputs: Inputs) -> Inputs:
        """With plain features: categories one-hot, and nothing that has seen the labels."""
        job = inputs.job
        if job.search.metric in PROJECTABLE:
            return inputs
        search = job.search.model_copy(update={"metric": "euclidean", "p": None})
        features = job.features.model_copy(update={"probabilities": False})
        job = job.model_copy(update={"search": search, "features": features})
        plain = prepare_features(job, inputs.train, inputs.test, inputs.labels, *self.learning)
        return replace(inputs, job=job, features=plain)

    @property
    def learning(self) -> tuple[str, Runner]:
        return f"{self.work}/learnt.zarr", self.runner

    def sample(self, name: str, rows: LazyRows, numbers: Array, origin: object) -> LazyRows:
        """These rows, in a store of their own. `origin` changes when the stored rows do."""
        if len(numbers) == rows.shape[0]:
            return rows
        url = f"{self.work}/{name}-sample.zarr"
        return stored_sample(rows, numbers, {Dependency.TRAIN: origin}, url, self.runner)

    def publish(self, inputs: Inputs, findings: Result) -> Result:
        result = {
            "format": FORMAT,
            **findings,
            "sources": reuse.of_features(inputs) | {Dependency.METRIC: inputs.job.search.metric},
            "label_digests": label_digests(inputs.job, inputs.train, inputs.test),
            "label": inputs.train.schema.roles.get("label"),
            "positive": inputs.job.vote.positive,
            "input": inputs.summary(),
            "seconds": round(time.perf_counter() - self.started, 3),
            "version": version("knndist"),
        }
        files.write(self.folder.place(self.name), json.dumps(result, allow_nan=False).encode())
        return result


@contextmanager
def studying(job: Job, name: str, runner: Runner) -> Iterator[Study]:
    started = time.perf_counter()
    check_paths(job)
    with RunFolder(job.out).held() as folder, runner.working_in(folder, job.train, job.test):
        folder.claim(name)
        yield Study(folder, name, runner, started)
