"""The search of a run: afresh, from its checkpoints, or only for rows that a set has gained."""

from dataclasses import replace
from typing import NamedTuple

from knndist.model import fitting
from knndist.model.fitted import Model, Queries
from knndist.model.manifest import PARTITION
from knndist.model.search import partition_of, search_for
from knndist.model.workspace import MAIN_SEARCH, Workspace
from knndist.planning.plan import Plan
from knndist.runs.reuse import Reuse
from knndist.search.extension import extend_search
from knndist.search.stage import SearchOutcome, SearchStage
from knndist.search.store import NeighborStore
from knndist.storage import files
from knndist.storage.arrays import own_metadata
from knndist.storage.artifacts import Dependencies, is_current

_EARLIER, _EARLIER_STORE = "earlier", "earlier-neighbors.zarr"
"""The key in run.json, and the place, of the neighbors from before the sets grew."""


class _Earlier(NamedTuple):
    store: NeighborStore
    train_rows: int


def set_aside(kept: Reuse, dependencies: Dependencies, workspace: Workspace) -> None:
    """Keep a finished search of fewer rows for the new one, which has these dependencies."""
    if not (kept.store and kept.growth and own_metadata(kept.store.group).get("complete")):
        return
    folder, url = workspace.folder, workspace.place(_EARLIER_STORE)
    folder.record(**{_EARLIER: None})
    files.remove_store(url)
    files.move_store(kept.store.url, url)
    earlier = {"train_rows": kept.growth.train_rows, "dependencies": dependencies}
    folder.record(**{MAIN_SEARCH.key: None, _EARLIER: earlier})


def search(
    model: Model, queries: Queries, plan: Plan, store: NeighborStore, workspace: Workspace
) -> tuple[Model, SearchOutcome]:
    """Fill the store. Return the model, with its partition if it has one now, and the work done."""
    earlier, runner = _earlier_search(store.k, workspace), workspace.runner
    if store.has_work():
        # A search goes on as it began, with a partition or without.
        if not partition_of(model):
            model = replace(model, partition_url=workspace.place(PARTITION))
    else:
        new_queries = plan.test.rows - (earlier.store.indices.shape[0] if earlier else 0)
        to_pay_for = replace(plan, test=replace(plan.test, rows=new_queries))
        model = fitting.partition(model, workspace, to_pay_for)
    with runner.observer.stage("search"):
        stage = SearchStage(*search_for(model, queries), plan, store, partition_of(model))
        outcome = extend_search(stage, *earlier, runner) if earlier else stage.run(runner)
    if workspace.folder.recorded(_EARLIER):
        files.remove_store(workspace.place(_EARLIER_STORE))
        workspace.folder.record(**{_EARLIER: None})
    return model, outcome


def _earlier_search(k: int, workspace: Workspace) -> _Earlier | None:
    """Return the search that was set aside for the folder's present one, if there is any."""
    folder, url = workspace.folder, workspace.place(_EARLIER_STORE)
    noted = folder.recorded(_EARLIER)
    if not noted or not is_current(noted["dependencies"], folder.recorded(MAIN_SEARCH.key)):
        return None
    store = NeighborStore.open(url, f"{url}/checkpoints")
    return _Earlier(store, noted["train_rows"]) if store and store.k >= k else None
