"""Fits a model in steps: learn the transform, project and partition the rows, and tune the vote."""

from dataclasses import asdict, replace
from typing import Any

from knndist.config.job import Job
from knndist.data.array_sources import with_note_on_packed_bytes
from knndist.data.datasets import Dataset
from knndist.data.labels.targets import Labels, fit_labels
from knndist.features.embeddings import MAX_MEASURED_COLUMNS
from knndist.features.fitting import default_metric
from knndist.metrics.registry import REGISTRY
from knndist.model.building import build_model, store_behind
from knndist.model.fitted import Choices, Model, Queries, neighbors_needed
from knndist.model.manifest import PARTITION
from knndist.model.search import partition_dependencies, partition_of, plan_for, search_for
from knndist.model.workspace import MAIN_SEARCH, TUNING_SEARCH, Workspace
from knndist.planning.plan import Plan
from knndist.projection.distortion_graph import distortion
from knndist.projection.stage import store_projected
from knndist.rows.blocks import Array, Rows
from knndist.search.graph import RowSet
from knndist.search.partition import partition_rows
from knndist.search.stage import SearchStage
from knndist.search.store import NeighborStore
from knndist.storage.artifacts import Dependency, changes
from knndist.tuning import params
from knndist.tuning.scaling import choose_scale


def fit(job: Job, train: Dataset, workspace: Workspace) -> Model:
    """Return the model that `classify` would use on any test set."""
    with workspace.runner.observer.stage("read"):
        model = learn(job, train, workspace)
    return finish(model, workspace)


def finish(model: Model, workspace: Workspace) -> Model:
    """Do all that is left after `learn`, so that a prediction has nothing to measure."""
    if model.train.width <= MAX_MEASURED_COLUMNS:
        with workspace.runner.observer.stage("read"):
            model = model.with_fill(workspace)
    return tune(partition(project(model, workspace), workspace), workspace)


def learn(job: Job, train: Dataset, workspace: Workspace, *, leave_one_out: bool = False) -> Model:
    """Encode the labels, settle the settings that depend on the data, and fit the transform.

    `leave_one_out` says that the training rows will be scored, which needs more of them.
    """
    labels = fit_labels(job, train, workspace.cache("labels.zarr"), leave_one_out=leave_one_out)
    k = neighbors_needed(job, train, labels, among_themselves=leave_one_out or job.is_tuned)
    recorded = None if workspace.overwrite else workspace.folder.recorded(MAIN_SEARCH.key)
    scale = choose_scale(job, train, labels, recorded)
    choices = replace(
        untuned(job, k),
        scaling_lines=scale.lines,
        scaling_trial=asdict(scale.trial) if scale.trial else None,
    )
    job = filled_in(job, train, labels, scale.name)
    if REGISTRY[str(job.search.metric)].compares_sets:
        train = with_note_on_packed_bytes(train)
    model = build_model(workspace.learner(job, train), labels, choices)
    return replace(model, store=store_behind(train))


def with_settings(model: Model, job: Job, workspace: Workspace) -> Model:
    """Return a model of the same rows and labels, with the transform that `job` asks for."""
    return build_model(workspace.learner(job, model.train), model.labels, model.choices)


def untuned(job: Job, k: int) -> Choices:
    threshold = job.vote.threshold
    return Choices(k, k, threshold if isinstance(threshold, float) else 0.5)


def filled_in(job: Job, train: Dataset, labels: Labels, scale: str = "none") -> Job:
    """Return the job with a value for each setting whose default depends on the data."""
    search = {
        "metric": job.search.metric or default_metric(job, train),
        # Files are often sorted by class, so in a vote the first row must not win every tie.
        "ties": job.search.ties or ("first" if job.command == "search" else "shuffled"),
    }
    filled: dict[str, Any] = {"search": job.search.model_copy(update=search)}
    if job.features.scale == "auto":
        filled["features"] = job.features.model_copy(update={"scale": scale})
    if labels.classes and labels.classes.positive is not None:
        positive = labels.classes.names[labels.classes.positive]
        filled["vote"] = job.vote.model_copy(update={"positive": positive})
    return job.model_copy(update=filled)


def project(model: Model, workspace: Workspace) -> Model:
    """Store the projected training rows, if the job has a projection, and measure its effect."""
    if model.projector is None or model.projected:
        return model
    runner, search = workspace.runner, model.job.search
    with runner.observer.stage("project"):
        url = workspace.place("projected-train.zarr")
        projected = store_projected(
            model.features,
            model.train.name,
            model.projector,
            model.feature_dependencies,
            url,
            runner,
        )
        measured = distortion(
            model.features,
            projected,
            k=model.k,
            metric="cosine" if search.metric == "cosine" else "euclidean",
            seed=search.seed,
            memory=runner.workers.task_memory,
        )
        model = model.with_choices(distortion=asdict(runner.compute(measured)))
    return replace(model, projected=projected)


def project_queries(model: Model, queries: Queries, workspace: Workspace) -> Queries:
    """Project the queries with the matrix of a model that has been through `project`."""
    if model.projector is None or queries.leave_one_out:
        return replace(queries, projected=model.projected)
    with workspace.runner.observer.stage("project"):
        projected = store_projected(
            queries.transformed.rows,
            queries.dataset.name,
            model.projector,
            model.dependencies(queries, of_search=False),
            workspace.place("projected-test.zarr"),
            workspace.runner,
        )
    return replace(queries, projected=projected)


def partition(model: Model, workspace: Workspace, plan: Plan | None = None) -> Model:
    """Store the training rows in cell order, if that pays for `plan` or else for later searches."""
    if partition_of(model):
        return model
    train, url = RowSet(model.rows, model.metadata(with_groups=True)), workspace.place(PARTITION)
    settings, dependencies = search_for(model).params, partition_dependencies(model)
    found = partition_rows(train, settings, url, dependencies, workspace.runner, plan)
    return replace(model, partition_url=url if found else None)


def tune(model: Model, workspace: Workspace, searched: NeighborStore | None = None) -> Model:
    """Choose k or the threshold by leave-one-out, if the job asks for that.

    `searched` holds the neighbors of all training rows among themselves, if they are at hand.
    """
    job, labels, runner = model.job, model.labels, workspace.runner
    if not job.is_tuned or labels.train is None or model.choices.tuning:
        return model
    with runner.observer.stage("tune"):
        tried: tuple[NeighborStore, Array | range, Rows]
        if searched:
            tried = searched, range(model.train.rows), labels.train
        else:
            tried = _search_training_rows(model, workspace)
        tuned = params.tune(job, labels, model.k, *tried, model.wordless, runner)
    return model.with_choices(k=tuned.k, threshold=tuned.threshold, tuning=tuned.evidence)


def _search_training_rows(
    model: Model, workspace: Workspace
) -> tuple[NeighborStore, Array | range, Rows]:
    """Return the neighbors of the rows that tuning tries, their numbers and their labels."""
    folder, runner, seed = workspace.folder, workspace.runner, model.job.search.seed
    dependencies = model.feature_dependencies | model.search_dependencies
    dependencies[Dependency.TUNING_SEED] = seed
    _, train, settings = search_for(model)
    queries, truth = params.tuning_queries(
        train, model.labels, seed, dependencies, workspace.place("sample.zarr"), runner
    )
    store = TUNING_SEARCH.open(folder)
    if store and (store.k < model.k or changes(folder.recorded(TUNING_SEARCH.key), dependencies)):
        store = None
    plan = plan_for(model, queries.rows, runner.workers, store)
    store = store or TUNING_SEARCH.begin(folder, dependencies, plan)
    SearchStage(queries, train, settings, plan, store, partition_of(model)).run(runner)
    return store, queries.metadata.numbers, truth
