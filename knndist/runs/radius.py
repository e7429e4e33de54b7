"""The search of a run that has a radius: what it can reuse, and whether its result will fit."""

from collections.abc import Callable

from knndist.config.job import Search
from knndist.errors import InputError
from knndist.model import fitting
from knndist.model.fitted import Model, Queries
from knndist.model.search import plan_for, search_for
from knndist.model.workspace import MAIN_SEARCH, Workspace
from knndist.runs.warm_up import compile_kernels
from knndist.search.lists import StoredLists
from knndist.search.partition import has_room
from knndist.search.radius_stage import RadiusStage, estimate_pairs
from knndist.search.radius_store import RadiusStore
from knndist.search.stage import SearchOutcome
from knndist.storage.artifacts import changes
from knndist.storage.run_folder import RunFolder

_PAIR_BYTES = 32
"""A row number and a distance, which are on disk twice while the pieces are joined."""


def open_radius_store(folder: RunFolder) -> RadiusStore | None:
    """Return the store of the radius search that the folder holds, if it holds one."""
    if not folder.recorded(MAIN_SEARCH.key):
        return None
    return RadiusStore.open(folder.place(MAIN_SEARCH.store), folder.place(MAIN_SEARCH.checkpoints))


def open_neighbors(folder: RunFolder, settings: Search) -> StoredLists | None:
    """Return the neighbors that a finished run with these settings used."""
    if settings.radius is None:
        return MAIN_SEARCH.open(folder)
    store = open_radius_store(folder)
    return store.within(settings.radius, settings.limit) if store else None


def refuse_other_kind(model: Model, workspace: Workspace) -> None:
    """Keep k-NN from replacing a radius search unasked, and the other way around."""
    folder = workspace.folder
    if model.job.search.radius is None:
        held = "a radius search" if open_radius_store(folder) else None
    else:
        nearest = MAIN_SEARCH.open(folder)
        held = "a search without a radius" if nearest and nearest.has_work() else None
    if held and not workspace.overwrite:
        raise _another_search(folder, f"it was {held}")


def search_within_radius(
    model: Model,
    queries: Queries,
    workspace: Workspace,
    replace_results: Callable[[], None],
    *,
    starts_over: bool,
) -> tuple[Model, Queries, StoredLists, SearchOutcome]:
    """Project and search. `replace_results` is called after the last refusal."""
    folder, runner, settings = workspace.folder, workspace.runner, model.job.search
    radius, limit, stage = settings.radius, settings.limit, runner.observer.stage
    assert radius is not None
    store = _reusable(model, queries, workspace)
    store = None if starts_over else store
    plan, pairs = plan_for(model, queries.rows, runner.workers), 0.0
    neighbors = store.within(radius, limit) if store else None
    with stage("compile"):
        compile_kernels()
    if neighbors is None:
        with stage("estimate"):
            pairs = _expected_pairs(model, queries, folder, store)

    replace_results()
    if store is None:
        # Clear the dependencies first, so that a crash cannot pair them with the wrong store.
        folder.record(**{MAIN_SEARCH.key: None})
        places = folder.place(MAIN_SEARCH.store), folder.place(MAIN_SEARCH.checkpoints)
        store = RadiusStore.create(*places, radius, limit)
        folder.record(**{MAIN_SEARCH.key: model.dependencies(queries)})
    model = fitting.project(model, workspace)
    queries = fitting.project_queries(model, queries, workspace)
    with stage("search"):
        if neighbors and neighbors.is_intact():
            return model, queries, neighbors, SearchOutcome(chunks_reused=store.piece_count)
        outcome = RadiusStage(*search_for(model, queries), plan, store, pairs).run(runner)
    neighbors = store.within(radius, limit)
    assert neighbors is not None
    return model, queries, neighbors, outcome


def _reusable(model: Model, queries: Queries, workspace: Workspace) -> RadiusStore | None:
    folder, settings = workspace.folder, model.job.search
    store = open_radius_store(folder)
    if store is None or settings.radius is None or not store.has_work():
        return None
    changed = list(map(str, changes(folder.recorded(MAIN_SEARCH.key), model.dependencies(queries))))
    is_same = (store.radius, store.limit) == (settings.radius, settings.limit)
    if not (is_same if workspace.overwrite else store.serves(settings.radius, settings.limit)):
        limit = f", and at most {store.limit} for each row" if store.limit else ""
        changed.append(f"it has only those within {store.radius:g}{limit}")
    if changed and not workspace.overwrite:
        raise _another_search(folder, changed[0])
    return None if changed else store


def _expected_pairs(
    model: Model, queries: Queries, folder: RunFolder, begun: RadiusStore | None
) -> float:
    """Estimate the pairs, and refuse a new search whose result the disk cannot hold.

    The rows are not projected yet, but a projection roughly keeps their distances.
    """
    settings = model.job.search
    radius, limit = (begun.radius, begun.limit) if begun else (settings.radius, settings.limit)
    estimate = estimate_pairs(*search_for(model, queries), radius or 0)
    most = queries.dataset.rows * (limit or model.train.rows)
    pairs = min(estimate.likely, most)
    if not begun and not has_room(folder.work, int(min(estimate.at_least, most)) * _PAIR_BYTES):
        raise InputError(
            f"a radius of {radius:g} gives about {pairs / queries.dataset.rows:,.0f} neighbors for "
            f"each row. They need {pairs * _PAIR_BYTES / 1e9:,.1f} GB, which the disk of "
            f"{folder.name} does not have free. Use a smaller --radius, or limit them with -k."
        )
    return pairs


def _another_search(folder: RunFolder, cause: str) -> InputError:
    return InputError(
        f"{folder.name} holds the neighbors of another search: {cause}. "
        "Give another --out, or add --overwrite to search again."
    )
