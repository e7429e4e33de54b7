"""Search once: what shaped a run's neighbors, and whether they still serve."""

from typing import Any, NamedTuple

from knndist.data.labels.targets import digest
from knndist.errors import InputError
from knndist.planning.plan import Plan
from knndist.runs.inputs import Inputs
from knndist.search.store import NeighborStore
from knndist.storage import files
from knndist.storage.run_folder import NEIGHBORS, WORK, RunFolder
from knndist.storage.trees import entries

Fingerprint = dict[str, Any]
"""Its keys are what a refusal names. A dotted one is a setting, whose values are worth showing."""


def of_features(inputs: Inputs) -> Fingerprint:
    projection, schema = inputs.job.projection, inputs.train.schema
    return {
        "the choice of feature columns": files.digest(
            schema.heading and schema.kind == "table" and schema.names
        ),
        "the training set": inputs.train.stamp,
        "the test set": inputs.test.stamp if inputs.test else None,
        **inputs.features.depends_on,
        "[projection]": projection and projection.model_dump(exclude_none=True),
    }


def of_search(inputs: Inputs, features: Fingerprint) -> Fingerprint:
    search, labels = inputs.job.search, inputs.labels
    groups = [digest(labels.train_groups), digest(labels.test_groups)]
    return features | {
        "search.metric": search.metric,
        "search.p": search.p,
        "search.ties": search.ties,
        "search.seed": None if search.ties == "first" else search.seed,
        "which training rows are labelled": digest(labels.labeled),
        "which rows are excluded": groups,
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

    def begin(self, folder: RunFolder, fingerprint: object, plan: Plan) -> NeighborStore:
        """The ledger vouches for neither search while the one makes way for the other."""
        folder.note(**{self.key: None})
        places = folder.place(self.store), folder.place(self.checkpoints)
        store = NeighborStore.create(*places, plan.test.rows, plan.k - 1, plan.test_chunk)
        folder.note(**{self.key: fingerprint})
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
    folder: RunFolder, fingerprint: Fingerprint, k: int, *, overwrite: bool
) -> NeighborStore | None:
    """The folder's neighbors if they answer this job. Others are given up only on request."""
    store = stored_neighbors(folder)
    if store is None or not store.has_work():
        return None
    was = folder.recall(MAIN.key)
    # A key that only one of them has comes last, as it usually follows from another change.
    keys = sorted(fingerprint | was, key=lambda key: key not in was or key not in fingerprint)
    changes = [_change(key, was.get(key), fingerprint.get(key)) for key in keys]
    if k != store.k if overwrite else k > store.k:
        changes.append(f"this job needs k = {k}, but it has only {store.k} for each row")
    changed = [change for change in changes if change]
    if changed and not overwrite:
        raise InputError(
            f"{folder.name} holds the neighbors of another search: {changed[0]}. "
            "Give another --out, or add --overwrite to search again."
        )
    return None if changed else store


def _change(key: str, was: Any, now: Any) -> str | None:
    if files.digest(was) == files.digest(now):
        return None
    if " " in key or not key.count("."):
        return f"{key} has changed"
    return f"{key} was {was}, and is now {now}" + f" (--set {key}={was} goes back)" * (
        was is not None
    )
