"""Whether the neighbors in a run's folder still answer a job, wholly or in part."""

import hashlib
import logging
from typing import NamedTuple

from knndist.data.labels.columns import blocks
from knndist.data.labels.targets import digest
from knndist.errors import InputError, pluralize
from knndist.features.transforms import TableTransform
from knndist.model.fitted import Model, Queries
from knndist.model.workspace import MAIN_SEARCH
from knndist.rows.blocks import LazyRows
from knndist.search.store import NeighborStore
from knndist.storage.artifacts import Change, Dependencies, Dependency, changes
from knndist.storage.run_folder import RunFolder

log = logging.getLogger(__name__)

_FOLLOW_FROM_TRAINING_ROWS = {
    *(Dependency.TRAIN, Dependency.FEATURE_COLUMNS, Dependency.VOCABULARY),
    *(Dependency.METRIC_LABELS, Dependency.SAMPLE_SEED, Dependency.LABELED_ROWS),
    *(Dependency.TRAIN_GROUPS, Dependency.TEST_GROUPS),
}
_FOLLOW_FROM_TEST_ROWS = {Dependency.TEST, Dependency.TEST_GROUPS}
"""What can change merely because that set has gained rows."""

_LEARNED = "learned"
"""The key in run.json for the training set's digest, and a digest of what was learned from it."""


class Growth(NamedTuple):
    """The sizes of the sets when the stored neighbors were found. Both have only gained rows."""

    train_rows: int
    test_rows: int


class Reuse(NamedTuple):
    """What a run can keep. With `growth`, the store answers only the rows that it counts."""

    store: NeighborStore | None = None
    growth: Growth | None = None


def reusable_neighbors(
    folder: RunFolder,
    model: Model,
    queries: Queries,
    dependencies: Dependencies,
    *,
    overwrite: bool,
) -> Reuse:
    """Return what of the folder's neighbors answers this job. Losing others needs `overwrite`."""
    store, recorded = MAIN_SEARCH.open(folder), folder.recorded(MAIN_SEARCH.key)
    if store is None or not store.has_work():
        return Reuse()
    changed = changes(recorded, dependencies)
    reasons = [str(change) for change in unexplained(changed, model, queries)]
    grew = bool(changed) and not reasons
    # A tuned k can rise with the number of rows.
    if model.k != store.k if overwrite else model.k > store.k and not grew:
        reasons.append(f"this job needs k = {model.k}, but it has only {store.k} for each row")
    if reasons and not overwrite:
        raise InputError(
            f"{folder.name} holds the neighbors of another search: {reasons[0]}. "
            "Give another --out, or add --overwrite to search again."
        )
    if not changed or overwrite:
        return Reuse(None if changed or reasons else store)
    train_rows = model.train.earlier.get(recorded[Dependency.TRAIN], model.train.rows)
    growth = Growth(train_rows, store.indices.shape[0])
    new_rows = model.train.rows - train_rows or queries.dataset.rows - growth.test_rows
    if obstacle := _obstacle_to_merging(folder, model, queries, store, growth):
        log.info("With %s, %s, so all is searched again.", pluralize(new_rows, "new row"), obstacle)
        return Reuse()
    return Reuse(store, growth)


def unexplained(
    changed: list[Change], model: Model, queries: Queries | None = None
) -> list[Change]:
    """Return the changes that do not follow from rows that a set has gained at its end."""
    was, expected = {change.dependency: change.was for change in changed}, set[Dependency]()
    if was.get(Dependency.TRAIN) in model.train.earlier:
        expected |= _FOLLOW_FROM_TRAINING_ROWS
        if model.choices.scaling_trial:
            expected.add(Dependency.SCALE)
    if (
        queries
        and not queries.leave_one_out
        and was.get(Dependency.TEST) in queries.dataset.earlier
    ):
        expected |= _FOLLOW_FROM_TEST_ROWS
    return [change for change in changed if change.dependency not in expected]


def record_learned(folder: RunFolder, model: Model, queries: Queries) -> None:
    """Note what the folder's search was transformed with, for a later run on more rows."""
    learned = [model.train.digest, _learned_digest(model, queries)]
    if folder.recorded(_LEARNED) != learned:
        folder.record(**{_LEARNED: learned})


def _obstacle_to_merging(
    folder: RunFolder, model: Model, queries: Queries, store: NeighborStore, growth: Growth
) -> str | None:
    """Return why the distances and exclusions among the earlier rows no longer hold, if so."""
    recorded, labels = folder.recorded(MAIN_SEARCH.key), queries.labels
    if model.k > store.k:
        return "more neighbors are needed"
    learned = [recorded[Dependency.TRAIN], _learned_digest(model, queries)]
    has_new_training_rows = growth.train_rows < model.train.rows
    if has_new_training_rows and folder.recorded(_LEARNED) != learned:
        if isinstance(model.transform, TableTransform):
            return "the scales or encodings of the columns have changed"
        return "the words or their weights have changed"
    labeled = _first(labels.labeled, growth.train_rows)
    if labeled and all(block.all() for _, block in blocks(labeled)):
        labeled = None
    train_groups = labels.train_groups if model.uses_groups(queries) else None
    earlier_rows = {
        Dependency.LABELED_ROWS: labeled,
        Dependency.TRAIN_GROUPS: _first(train_groups, growth.train_rows),
        Dependency.TEST_GROUPS: _first(labels.test_groups, growth.test_rows),
    }
    for dependency, column in earlier_rows.items():
        if digest(column) != recorded.get(dependency):
            return f"{dependency.description} has changed"
    return None


def _first(column: LazyRows | None, rows: int) -> LazyRows | None:
    return None if column is None else column[:rows]


def _learned_digest(model: Model, queries: Queries) -> str:
    """Digest all that the training set contributes to the prepared rows of either set."""
    transform, rows = model.transform, model.features
    hashed = hashlib.sha256(repr([transform.depends_on, model.projector, rows.shape[1]]).encode())
    if isinstance(transform, TableTransform):
        hashed.update(repr(model.train.schema.categories).encode())
        is_used = bool(transform.embedding.steps or queries.dataset.schema.missing_values)
    else:
        is_used = transform.vocabulary.weighting != "binary"
    for name in sorted(model.statistics) if is_used else ():
        for _, values in sorted(model.statistics[name].items()):
            if values.dtype.kind != "T":
                hashed.update(values.tobytes())
    return hashed.hexdigest()
