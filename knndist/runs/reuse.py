"""Search once: what shaped a run's neighbors, and whether they still serve."""

from typing import NamedTuple

from knndist.data.labels.targets import digest
from knndist.errors import InputError
from knndist.planning.plan import Plan
from knndist.runs.inputs import Inputs
from knndist.search.store import NeighborStore
from knndist.storage import files
from knndist.storage.artifacts import (
    Dependencies,
    Dependency,
    changes,
)
from knndist.storage.run_folder import NEIGHBORS, WORK, RunFolder
from knndist.storage.trees import entries


def of_features(inputs: Inputs) -> Dependencies:
    projection, schema = inputs.job.projection, inputs.train.schema
    return {
        Dependency.FEATURE_COLUMNS: files.digest(
            schema.heading and schema.kind == "table" and schema.names
        ),
        Dependency.TRAIN: inputs.train.stamp,
        Dependency.TEST: inputs.test.stamp if inputs.test else None,
        **inputs.features.depends_on,
        Dependency.PROJECTION: projection and projection.model_dump(exclude_none=True),
    }


def of_search(inputs: Inputs, features: Dependencies) -> Dependencies:
    search, labels = inputs.job.search, inputs.labels
    return features | {
        Dependency.METRIC: search.metric,
        Dependency.P: search.p,
        Dependency.TIES: search.ties,
        Dependency.SEED: None if search.ties == "first" else search.seed,
        Dependency.LABELED_ROWS: digest(labels.labeled),
        Dependency.TRAIN_GROUPS: digest(labels.train_groups),
        Dependency.TEST_GROUPS: digest(labels.test_groups),
    }


class Place(NamedTuple):
    """Where in a run's folder a search is kept, and its key in the ledger."""

    key: str
    store: str
    checkpoints: str

    def open(self, folder: RunFolder) -> NeighborStore | None:
        if not folder.recall(self.key):
            return None
        return NeighborStore.open(folder.place(self.store), folder.place(self.checkpoints))

    def begin(self, folder: RunFolder, dependencies: Dependencies, plan: Plan) -> NeighborStore:
        """The ledger vouches for neither search while the one makes way for the other."""
        folder.note(**{self.key: None})
        places = folder.place(self.store), folder.place(self.checkpoints)
        store = NeighborStore.create(*places, plan.test.rows, plan.k - 1, plan.test_chunk)
        folder.note(**{self.key: dependencies})
        return store


MAIN = Place("search", NEIGHBORS, f"{WORK}/checkpoints")
TUNING = Place("tuning", f"{WORK}/tuning.zarr", f"{WORK}/tuning-checkpoints")


def discard_derived_data(folder: RunFolder) -> None:
    """Remove what was computed from the features and filed under their stamps, searches aside."""
    kept = ("train.zarr", "test.zarr", "tuning.zarr")
    for name in entries(folder.work):
        if name == "study" or (name.endswith(".zarr") and name not in kept):
            files.remove(f"{folder.work}/{name}")


def stored_neighbors(folder: RunFolder) -> NeighborStore | None:
    return MAIN.open(folder)


def reusable(
    folder: RunFolder, dependencies: Dependencies, k: int, *, overwrite: bool
) -> NeighborStore | None:
    """The folder's neighbors if they answer this job. Others are given up only on request."""
    store = stored_neighbors(folder)
    if store is None or not store.has_work():
        return None
    changed = [str(change) for change in changes(folder.recall(MAIN.key), dependencies)]
    if k != store.k if overwrite else k > store.k:
        changed.append(f"this job needs k = {k}, but it has only {store.k} for each row")
    if changed and not overwrite:
        raise InputError(
            f"{folder.name} holds the neighbors of another search: {changed[0]}. "
            "Give another --out, or add --overwrite to search again."
        )
    return None if changed else store
