"""The k and the threshold to vote with: as given, or tuned on a search among the training rows."""

from dataclasses import replace

from knndist.cluster.runner import Runner
from knndist.rows.blocks import Array, Rows
from knndist.runs import reuse
from knndist.runs.inputs import Inputs
from knndist.runs.planning import plan_of
from knndist.search.stage import SearchStage
from knndist.search.store import NeighborStore
from knndist.storage.artifacts import (
    Dependencies,
    Dependency,
    changes,
    training_side,
)
from knndist.storage.run_folder import RunFolder
from knndist.tuning.params import TunedParams, tune, tuning_queries


def choice_of(
    inputs: Inputs,
    searched: NeighborStore,
    dependencies: Dependencies,
    folder: RunFolder,
    runner: Runner,
) -> TunedParams:
    job, threshold = inputs.job, inputs.job.vote.threshold
    if not job.is_tuned or inputs.labels.train is None:
        return TunedParams(inputs.k, threshold if isinstance(threshold, float) else 0.5)
    wordless = inputs.features.wordless.get("train")
    with runner.observer.stage("tune"):
        if job.test is None:
            found = searched, range(inputs.train.rows), inputs.labels.train
            return tune(job, inputs.labels, inputs.k, *found, wordless, runner)
        tuning = training_side(dependencies) | {Dependency.TUNING_SEED: job.search.seed}
        sampled = _search_training_rows(inputs, tuning, folder, runner)
        return tune(job, inputs.labels, inputs.k, *sampled, wordless, runner)


def _search_training_rows(
    inputs: Inputs, dependencies: Dependencies, folder: RunFolder, runner: Runner
) -> tuple[NeighborStore, Array | range, Rows]:
    """Return the neighbors of the rows that are tried, their numbers and their own labels."""
    train, params = inputs.among_training_rows()
    queries, truth = tuning_queries(
        train,
        inputs.labels,
        inputs.job.search.seed,
        dependencies,
        f"{folder.work}/sample.zarr",
        runner,
    )
    store = reuse.TUNING.open(folder)
    if store and (store.k < inputs.k or changes(folder.recall(reuse.TUNING.key), dependencies)):
        store = None
    job = inputs.job.model_copy(update={"projection": None})  # the rows are projected already
    plan = plan_of(replace(inputs, job=job), runner.workers, store, queries.rows)
    store = store or reuse.TUNING.begin(folder, dependencies, plan)
    SearchStage(queries, train, params, plan, store).run(runner)
    return store, queries.metadata.numbers, truth
