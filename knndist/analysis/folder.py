"""What `compare` and `diagnose` share: their part of the run's folder, and their inputs."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any, TypeVar

from knndist.analysis.results import AnalysisResult
from knndist.cluster.runner import Runner
from knndist.config.job import Job
from knndist.data.job_sources import check_paths
from knndist.data.labels.targets import check_members
from knndist.data.sample_store import stored_sample
from knndist.data.stamps import as_sources
from knndist.evaluation.label_digests import label_digests
from knndist.metrics.registry import REGISTRY
from knndist.model.fitting import learn, with_settings
from knndist.model.summary import input_summary
from knndist.model.workspace import Workspace
from knndist.rows.blocks import Array, LazyRows
from knndist.runs.inputs import Inputs
from knndist.runs.stages import read_job
from knndist.storage import files
from knndist.storage.arrays import FORMAT
from knndist.storage.artifacts import Dependency
from knndist.storage.run_folder import RunFolder

R = TypeVar("R", bound=AnalysisResult)


def inner_run(folder: RunFolder) -> RunFolder:
    """Return the nested run folder in which an analysis works, apart from the user's own run."""
    return RunFolder(f"{folder.work}/study")


@dataclass(frozen=True)
class AnalysisFolder:
    run: RunFolder
    runner: Runner
    started: float

    @property
    def inner_run(self) -> RunFolder:
        return inner_run(self.run)

    @property
    def workspace(self) -> Workspace:
        return Workspace(self.inner_run, self.runner)

    def read(self, job: Job, *, training_only: bool = False, overwrite: bool = False) -> Inputs:
        """Read the job's inputs. With `overwrite`, nothing that was read earlier is used."""
        workspace = replace(self.workspace, overwrite=overwrite)
        if overwrite and files.exists(workspace.folder.work):
            workspace.discard_derived_data()
        if not training_only:
            return Inputs(*read_job(job, workspace))
        is_whole, job = job.test is None, job.model_copy(update={"test": None})
        model = learn(job, workspace.read_train(job), workspace, leave_one_out=True)
        if model.labels.classes and is_whole:  # Otherwise a member may be in the test set alone.
            check_members(job, model.labels.classes)
        return Inputs(model, model.queries(None))

    def as_euclidean(self, inputs: Inputs, *, always: bool = False) -> Inputs:
        """Return the inputs with one-hot categories, and no transform that has seen the labels."""
        job = inputs.job
        if REGISTRY[job.search.metric or "euclidean"].allows_projection and not always:
            return inputs
        search = job.search.model_copy(update={"metric": "euclidean", "p": None})
        features = job.features.model_copy(update={"probabilities": False})
        job = job.model_copy(update={"search": search, "features": features})
        model = with_settings(inputs.model, job, self.workspace)
        return Inputs(model, model.queries(inputs.test, self.workspace))

    def sample(self, name: str, rows: LazyRows, numbers: Array, origin: object) -> LazyRows:
        """Copy the numbered rows to a store. `origin` must change whenever `rows` do."""
        if len(numbers) == rows.shape[0]:
            return rows
        url = f"{self.inner_run.work}/{name}-sample.zarr"
        return stored_sample(rows, numbers, {Dependency.TRAIN: origin}, url, self.runner)

    def save(self, kind: type[R], inputs: Inputs, **findings: Any) -> R:
        """Add to the findings where they came from, and write them to the run's folder."""
        result = kind(
            format=FORMAT,
            sources=inputs.model.dependencies(inputs.prepared, of_search=False)
            | {Dependency.METRIC: inputs.job.search.metric},
            label_digests=label_digests(inputs.job, inputs.train, inputs.test),
            label=inputs.train.schema.roles.get("label"),
            positive=inputs.job.vote.positive,
            input=input_summary(inputs.model, inputs.prepared),
            seconds=round(time.perf_counter() - self.started, 3),
            version=version("knndist"),
            **findings,
        )
        stored = json.dumps(result.as_json(), allow_nan=False)
        files.write(self.run.place(kind.file), stored.encode())
        return result


@contextmanager
def open_analysis(job: Job, kind: type[AnalysisResult], runner: Runner) -> Iterator[AnalysisFolder]:
    """Lock the run's folder, and claim the file for this kind of result."""
    started = time.perf_counter()
    job.check_unused(["output"], f"{kind.command} writes no predictions")
    check_paths(job)
    with (
        RunFolder(job.out).held() as folder,
        runner.working_in(folder, *as_sources(job.train), *as_sources(job.test)),
    ):
        folder.claim(kind.file)
        yield AnalysisFolder(folder, runner, started)
