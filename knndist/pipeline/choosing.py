"""The k and the threshold to vote with: as given, or tuned on a search among the training rows."""

from dataclasses import replace

from knndist.cluster.runner import Runner
from knndist.pipeline import reuse
from knndist.pipeline.inputs.reading import Inputs
from knndist.pipeline.plans.planning import plan_of
from knndist.pipeline.searching import Search
from knndist.pipeline.tuning import Choice, choose, tuning_queries
from knndist.rows import Array, Rows
from knndist.storage import files
from knndist.storage.neighbours import NeighbourStore
from knndist.storage.run_folder import RunFolder


def choice_of(
    inputs: Inputs,
    searched: NeighbourStore,
    fingerprint: reuse.Fingerprint,
    folder: RunFolder,
    runner: Runner,
) -> Choice:
    job, threshold = inputs.job, inputs.job.vote.threshold
    if not job.is_tuned or inputs.labels.train is None:
        return Choice(inputs.k, threshold if isinstance(threshold, float) else 0.5)
    with runner.observer.stage("tune"):
        if job.test is None:
            return choose(inputs, searched, range(inputs.train.rows), inputs.labels.train, runner)
        recipe = files.digest([fingerprint, job.search.seed])
        return choose(inputs, *_search_training_rows(inputs, recipe, folder, runner), runner)


def _search_training_rows(
    inputs: Inputs, recipe: str, folder: RunFolder, runner: Runner
) -> tuple[NeighbourStore, Array | range, Rows]:
    """Return the neighbors of the rows that are tried, their numbers and their own labels."""
    train, question = inputs.among_training_rows()
    queries, truth = tuning_queries(inputs, train, recipe, f"{folder.work}/sample.zarr", runner)
    store = reuse.TUNING.open(folder) if folder.recall(reuse.TUNING.key) == recipe else None
    if store and store.k < inputs.k:
        store = None
    job = inputs.job.model_copy(update={"projection": None})  # the rows are projected already
    plan = plan_of(replace(inputs, job=job), runner.workers, store, queries.rows)
    store = store or reuse.TUNING.begin(folder, recipe, plan)
    Search(queries, train, question, plan, store).run(runner)
    return store, queries.roster.numbers, truth
