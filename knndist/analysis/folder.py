"""What `compare` and `diagnose` share: their part of the run's folder, and their samples."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, TypeVar

from knndist.analysis.results import AnalysisResult
from knndist.cluster.runner import Runner
from knndist.config.job import Job
from knndist.data.job_sources import check_paths
from knndist.data.sample_store import stored_sample
from knndist.data.source_versions import as_sources
from knndist.evaluation.label_digests import label_digests
from knndist.metrics.registry import REGISTRY
from knndist.model.fitted import Model, Queries
from knndist.model.fitting import with_settings
from knndist.model.summary import input_summary
from knndist.model.workspace import Workspace
from knndist.rows.blocks import Array, LazyRows
from knndist.storage import files
from knndist.storage.arrays import FORMAT
from knndist.storage.artifacts import Dependency
from knndist.storage.links import link_store
from knndist.storage.run_folder import RunFolder

R = TypeVar("R", bound=AnalysisResult)


def inner_run(folder: RunFolder) -> RunFolder:
    """Return the nested run folder in which an analysis works, apart from the user's own run."""
    return RunFolder(f"{folder.work}/study")


@dataclass(frozen=True)
class AnalysisFolder:
    run: RunFolder
    workspace: Workspace
    """The workspace of the inner run."""

    started: float

    def with_euclidean(self, model: Model) -> Model:
        """Return the model with one-hot categories, and no transform that has seen the labels."""
        job = model.job
        search = job.search.model_copy(update={"metric": "euclidean", "p": None})
        features = job.features.model_copy(update={"probabilities": False})
        job = job.model_copy(update={"search": search, "features": features})
        return with_settings(model, job, self.workspace)

    def projectable(self, model: Model) -> Model:
        """Return the model, with Euclidean distance if its own metric allows no projection."""
        is_allowed = REGISTRY[str(model.job.search.metric)].allows_projection
        return model if is_allowed else self.with_euclidean(model)

    def sample(self, name: str, rows: LazyRows, numbers: Array, model: Model) -> LazyRows:
        """Copy the numbered rows to a store. They must be training rows of this model."""
        if len(numbers) == rows.shape[0]:
            return rows
        # Transforms are applied as the sample is read, but projected rows are stored.
        stored = {Dependency.TRAIN: model.train.digest}
        dependencies = model.feature_dependencies if model.projected else stored
        url = self.workspace.place(f"{name}-sample.zarr")
        return stored_sample(rows, numbers, dependencies, url, self.workspace.runner)

    def save(self, kind: type[R], model: Model, queries: Queries, **findings: Any) -> R:
        """Add to the findings where they came from, and write them to the run's folder."""
        test = None if queries.leave_one_out else queries.dataset
        result = kind(
            format=FORMAT,
            sources=model.dependencies(queries, of_search=False)
            | {Dependency.METRIC: model.job.search.metric},
            label_digests=label_digests(model.job, model.train, test),
            label=model.train.schema.roles.get("label"),
            positive=model.job.vote.positive,
            input=input_summary(model, queries),
            seconds=round(time.perf_counter() - self.started, 3),
            version=version("knndist"),
            **findings,
        )
        stored = json.dumps(result.as_json(), allow_nan=False)
        files.write(self.run.place(kind.file), stored.encode())
        return result


@contextmanager
def open_analysis(
    job: Job, kind: type[AnalysisResult], runner: Runner, *, overwrite: bool
) -> Iterator[AnalysisFolder]:
    """Lock the run's folder, and claim the file for this kind of result."""
    started = time.perf_counter()
    job.check_unused(["output"], f"{kind.command} writes no predictions")
    check_paths(job)
    with (
        RunFolder(job.out).held() as folder,
        runner.run_context(folder, *as_sources(job.train), *as_sources(job.test)),
    ):
        folder.claim(kind.file)
        workspace = Workspace(inner_run(folder), runner, overwrite)
        if overwrite and files.exists(workspace.folder.work):
            workspace.discard_derived_data()
        elif not overwrite:
            _share_ingested_sets(folder, workspace)
        yield AnalysisFolder(folder, workspace, started)


def _share_ingested_sets(run: RunFolder, workspace: Workspace) -> None:
    """Start from the run's copies of its inputs. Reading replaces one that does not fit the job."""
    for name in ("train.zarr", "test.zarr"):
        if files.exists(f"{run.work}/{name}") and not files.exists(workspace.place(name)):
            link_store(f"{run.work}/{name}", workspace.place(name))
