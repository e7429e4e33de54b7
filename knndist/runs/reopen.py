"""Opens a finished run for reading: its model, its queries and their neighbors."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from knndist.cluster.runner import Runner
from knndist.errors import InputError
from knndist.model.building import on_shared_features
from knndist.model.fitted import Model, Queries
from knndist.model.from_run import model_of_run, read_run, reopen_projected, reopen_set
from knndist.model.loading import load_model
from knndist.model.settings import with_prediction_settings
from knndist.model.workspace import MAIN_SEARCH, temporary_workspace
from knndist.runs.radius import open_neighbors
from knndist.search.lists import StoredLists
from knndist.storage.artifacts import changes
from knndist.storage.run_folder import RunFolder


class FinishedRun(NamedTuple):
    model: Model
    queries: Queries
    neighbors: StoredLists


@contextmanager
def open_run(name: str) -> Iterator[FinishedRun]:
    """Yield the run in this folder. It is refused if its model or its inputs have changed."""
    folder = RunFolder(name)
    job, _ = read_run(folder)
    with temporary_workspace(Runner()) as workspace:
        scratch = workspace.folder.work
        if job.model:
            model = with_prediction_settings(load_model(job.model, job.moved_store, scratch), job)
        else:
            model = model_of_run(name, scratch=scratch)
        test = reopen_set(model.job, folder, scratch, model.train) if job.test else None
        if test and (narrowed := on_shared_features(model, test)) is not model:
            projected = reopen_projected(folder, "train") if model.projector else None
            model = replace(narrowed, projected=projected)
        queries = model.queries(test, workspace)
        if model.projector and test:
            queries = replace(queries, projected=reopen_projected(folder, "test"))
        for change in changes(folder.recorded(MAIN_SEARCH.key), model.dependencies(queries)):
            raise InputError(f"{name} no longer matches its inputs: {change}. Run its job again.")
        neighbors = open_neighbors(folder, model.job.search)
        if neighbors is None:
            raise InputError(f"{name} has lost its neighbors. Run its job again.")
        try:
            yield FinishedRun(model, queries, neighbors)
        finally:
            workspace.runner.close()
