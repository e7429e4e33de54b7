"""Whether the neighbors in a run's folder still answer a job."""

from knndist.errors import InputError
from knndist.model.fitted import Model
from knndist.model.workspace import MAIN_SEARCH
from knndist.search.store import NeighborStore
from knndist.storage.artifacts import Change, Dependencies, Dependency, changes
from knndist.storage.run_folder import RunFolder


def reusable_neighbors(
    folder: RunFolder, dependencies: Dependencies, k: int, *, overwrite: bool
) -> NeighborStore | None:
    """Return the folder's neighbors if they answer this job. Others need `overwrite`."""
    store = MAIN_SEARCH.open(folder)
    if store is None or not store.has_work():
        return None
    changed = [str(change) for change in changes(folder.recall(MAIN_SEARCH.key), dependencies)]
    if k != store.k if overwrite else k > store.k:
        changed.append(f"this job needs k = {k}, but it has only {store.k} for each row")
    if changed and not overwrite:
        raise InputError(
            f"{folder.name} holds the neighbors of another search: {changed[0]}. "
            "Give another --out, or add --overwrite to search again."
        )
    return None if changed else store


_LEARNED = {
    *(Dependency.FEATURE_COLUMNS, Dependency.VOCABULARY, Dependency.METRIC_LABELS),
    *(Dependency.SAMPLE_SEED, Dependency.LABELED_ROWS, Dependency.TRAIN_GROUPS),
}
"""What can change merely because the training set has gained rows."""


def unexplained_changes(
    recorded: Dependencies, current: Dependencies, model: Model
) -> list[Change]:
    """Return the changes that do not follow from new training rows or corrected labels."""
    expected = {Dependency.METRIC_LABELS}
    if recorded.get(Dependency.TRAIN) in model.train.earlier:
        expected |= {Dependency.TRAIN, *_LEARNED}
    return [change for change in changes(recorded, current) if change.dependency not in expected]
