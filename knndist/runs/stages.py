"""The stages of `classify`, `search` and `predict --out`. A rerun does only what is left."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from knndist.cluster.runner import Runner
from knndist.config.job import Job, source_name
from knndist.data.alignment import shared_features
from knndist.data.in_memory import empty_dataset
from knndist.data.ingest import is_read_in_place
from knndist.data.labels.targets import check_members
from knndist.data.sources import EmptySourceError
from knndist.errors import InputError, redacted
from knndist.evaluation.extremes import store_extremes
from knndist.evaluation.region_sample import RegionSample
from knndist.evaluation.stage import Evaluation, predict_and_score
from knndist.model import fitting
from knndist.model.building import on_shared_features
from knndist.model.fitted import Model, Queries
from knndist.model.loading import load_model
from knndist.model.manifest import POINTER
from knndist.model.predictor import Predictor
from knndist.model.search import plan_for
from knndist.model.settings import with_prediction_settings
from knndist.model.workspace import MAIN_SEARCH, TUNING_SEARCH, GivenSet, Workspace
from knndist.runs import searching
from knndist.runs.folder import in_folder, sources_on_disk
from knndist.runs.radius import refuse_other_kind, search_within_radius
from knndist.runs.results import write_result
from knndist.runs.reuse import record_learned, reusable_neighbors
from knndist.runs.warm_up import compile_kernels
from knndist.search.lists import StoredLists
from knndist.search.stage import SearchOutcome
from knndist.storage import files
from knndist.storage.run_folder import JOB, METRICS, NEIGHBORS, PREDICTIONS, TABLES
from knndist.voting.table import WRITERS


def run_job(
    job: Job,
    runner: Runner,
    *,
    overwrite: bool = False,
    given: Mapping[str, GivenSet] | None = None,
) -> dict[str, Any]:
    """Fit a model or load one, and predict the test set with it. Return metrics.json's content."""
    return in_folder(job, runner, run_stages, overwrite=overwrite, given=given or {})


def run_stages(job: Job, workspace: Workspace, before_result: Callable[[], None]) -> dict[str, Any]:
    started, folder, runner = time.perf_counter(), workspace.folder, workspace.runner
    stage = runner.observer.stage
    if POINTER in folder.recorded("owned"):
        raise InputError(f"{folder.name} holds a model. Give the run a folder of its own.")
    # A large Zarr store is known by its files' metadata alone, so --overwrite redoes a finished
    # run on one. An unfinished run goes on, or a requeued batch script would never end.
    in_place = map(is_read_in_place, sources_on_disk(job, workspace.given).values())
    starts_over = workspace.overwrite and any(in_place) and files.exists(folder.place(METRICS))
    if starts_over:
        workspace.discard_derived_data()
    with stage("read"):
        model, queries = read_job(job, workspace)
    if not queries.dataset.rows:
        _write_empty_table(model, queries, workspace)
        return write_result(model, queries, None, SearchOutcome(), None, workspace, started)
    refuse_other_kind(model, workspace)
    search = _search_nearest if model.job.search.radius is None else search_within_radius
    replace_results = partial(_replace_results, _recorded_job(model, queries), workspace)
    model, queries, store, searched = search(
        model, queries, workspace, replace_results, starts_over=starts_over
    )
    evaluation = None
    if job.command == "classify":
        with stage("vote"):
            evaluation = _vote(model, queries, store, workspace)
    else:
        store_extremes(
            store, model.train, None if queries.leave_one_out else queries.dataset, folder
        )

    before_result()
    return write_result(model, queries, store, searched, evaluation, workspace, started)


def _search_nearest(
    model: Model,
    queries: Queries,
    workspace: Workspace,
    replace_results: Callable[[], None],
    *,
    starts_over: bool,
) -> tuple[Model, Queries, StoredLists, SearchOutcome]:
    """Project, search and tune. `replace_results` is called after the last refusal."""
    folder, runner = workspace.folder, workspace.runner
    dependencies = model.dependencies(queries)
    kept = reusable_neighbors(folder, model, queries, dependencies, overwrite=workspace.overwrite)
    store = None if starts_over or kept.growth else kept.store
    plan = plan_for(model, queries.rows, runner.workers, store)

    replace_results()
    if starts_over:
        folder.record(**{TUNING_SEARCH.key: None})
    else:
        searching.set_aside(kept, dependencies, workspace)
    store = store or MAIN_SEARCH.begin(folder, dependencies, plan)
    record_learned(folder, model, queries)
    with runner.observer.stage("compile"):
        compile_kernels()
    model = fitting.project(model, workspace)
    queries = fitting.project_queries(model, queries, workspace)
    model, searched = searching.search(model, queries, plan, store, workspace)
    model = fitting.tune(model, workspace, store if queries.leave_one_out else None)
    return model, queries, store, searched


def read_job(job: Job, workspace: Workspace) -> tuple[Model, Queries]:
    """Read a job's sets, and return its model, which may not be projected or tuned yet."""
    if job.model:
        model = load_model(job.model, job.moved_store, workspace.folder.work)
        model = with_prediction_settings(model, job)
        try:
            test = workspace.read_test(model.job, model.train)
        except EmptySourceError:
            return model, model.queries(empty_dataset(source_name(job.test), model.train.schema))
        assert test is not None
        model = on_shared_features(model, test)
        return model, model.queries(test, workspace)
    train = workspace.read_train(job)
    test = workspace.read_test(job, train)
    if test and job.input.shared_features:
        train = shared_features(train, test)
    model = fitting.learn(job, train, workspace, leave_one_out=test is None)
    queries = model.queries(test, workspace)
    if queries.labels.classes:
        check_members(job, queries.labels.classes)
    return model, queries


def _write_empty_table(model: Model, queries: Queries, workspace: Workspace) -> None:
    """Write the predictions for an empty mailbox or table, which are just a header."""
    folder, kind = workspace.folder, model.job.output.predictions
    if folder.recorded(MAIN_SEARCH.key) and not workspace.overwrite:
        raise InputError(
            f"{folder.name} holds the neighbors of another search: the test set is now empty. "
            "Give another --out, or add --overwrite."
        )
    _replace_results(model.job, workspace)
    folder.record(**{MAIN_SEARCH.key: None})
    files.remove_store(folder.place(NEIGHBORS))
    if kind in TABLES:
        with files.writing(folder.place(TABLES[kind])) as file:
            WRITERS[kind](file, Predictor(model).predict(queries.dataset)[1])


def _recorded_job(model: Model, queries: Queries) -> Job:
    """Return the job for job.toml, which also names the groups that a store brought with it."""
    job = model.job
    if job.search.exclude is not None or job.model or not model.uses_groups(queries):
        return job
    search = job.search.model_copy(update={"exclude": model.train.schema.roles["group"]})
    return job.model_copy(update={"search": search})


def _replace_results(job: Job, workspace: Workspace) -> None:
    """Delete stale outputs, and write job.toml. Call this only after validation."""
    folder, outputs = workspace.folder, [JOB, NEIGHBORS, METRICS]
    if job.command == "classify":
        outputs += filter(None, [PREDICTIONS, TABLES.get(job.output.predictions)])
    elif PREDICTIONS in folder.recorded("owned") and not workspace.overwrite:
        raise InputError(
            f"{job.out} holds predictions, which a search would remove. "
            "Give another --out, or add --overwrite."
        )
    folder.claim(*outputs)
    folder.remove_results(claims=outputs)
    files.write(folder.place(JOB), redacted(job.to_toml(in_out=True)).encode())


def _vote(
    model: Model, queries: Queries, neighbors: StoredLists, workspace: Workspace
) -> Evaluation:
    job, folder, labels = model.job, workspace.folder, queries.labels
    RegionSample.of(job, model.train, labels).store(folder)
    return predict_and_score(
        job, model.transform, model.train, queries.dataset, labels, model.voter(queries),
        neighbors, folder, workspace.runner,
    )  # fmt: skip
