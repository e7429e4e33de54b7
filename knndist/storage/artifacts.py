"""Stored results, the inputs that each was computed from, and the rule for when one is stale.

An artifact is anything that knndist stores in order not to compute it again: an ingested copy of
a source, a fitted transform, projected rows, a sample, or the neighbors. Each records its
dependencies when it is written. It is stale exactly when `changes` finds a difference between
those and the dependencies of the job at hand.
"""

from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import Any, NamedTuple, Self, TypeAlias

from knndist.rows.blocks import Array
from knndist.storage import files
from knndist.storage.arrays import (
    Group,
    create_array,
    create_group,
    own_metadata,
    record_metadata,
    reopen,
)


class Dependency(StrEnum):
    """An input that an artifact can depend on: its stored key, and what messages call it.

    A member without a description is a job key, and a message shows its old and new values.
    Changes are reported in the order of the members, so a cause comes before its effects.
    """

    description: str | None

    def __new__(cls, key: str, description: str | None = None) -> Self:
        member = str.__new__(cls, key)
        member._value_, member.description = key, description
        return member

    SOURCE = "source", "the path of the source"
    SOURCE_FILES = "source_files", "a file of the source"
    READ_SETTINGS = "read_settings", "how the source is read"
    LABEL_FILE = "label_file", "the label file"
    FEATURE_COLUMNS = "feature_columns", "the choice of feature columns"
    TRAIN = "train", "the training set"
    TEST = "test", "the test set"
    METRIC = "search.metric"
    P = "search.p"
    SCALE = "features.scale"
    PROBABILITIES = "features.probabilities"
    WEIGHTING = "text.weighting"
    MIN_COUNT = "text.min_count"
    WORD_LIST = "word_list", "the file that text.vocabulary names"
    VOCABULARY = "vocabulary", "the vocabulary"
    TEST_COLUMN_ORDER = "test_column_order", "the order of the test columns"
    METRIC_LABELS = "metric_labels", "the labeling that the metric learned from"
    PROJECTION = "projection", "[projection]"
    TIES = "search.ties"
    SEED = "search.seed"
    FOLD_SEED = "fold_seed", "the seed of the folds"
    SAMPLE_SEED = "sample_seed", "the sample that search.seed draws"
    TUNING_SEED = "tuning_seed", "the seed of the rows that tuning tries"
    SAMPLED_ROWS = "sampled_rows", "the choice of rows"
    LABELED_ROWS = "labeled_rows", "which training rows are labeled"
    TRAIN_GROUPS = "train_groups", "which rows are excluded"
    TEST_GROUPS = "test_groups", "which rows are excluded"


Dependencies: TypeAlias = dict[Dependency, Any]
"""The value of each input: a setting, or a digest of data. None is the same as no entry."""

_OF_TEST_SET = (Dependency.TEST, Dependency.TEST_COLUMN_ORDER, Dependency.TEST_GROUPS)


class Change(NamedTuple):
    """One reason why an artifact is stale. As a string, it is a clause for a message."""

    dependency: Dependency
    was: Any
    now: Any

    def __str__(self) -> str:
        key = self.dependency
        if key.description:
            return f"{key.description} has changed"
        if self.was is None:
            return f"{key} was not set, and is now {self.now}"
        return f"{key} was {self.was}, and is now {self.now} (--set {key}={self.was} goes back)"


def changes(recorded: Mapping[Any, Any], current: Dependencies) -> list[Change]:
    """Return why an artifact that recorded these dependencies is stale, the likeliest cause first.

    The list is empty if the artifact can be used.
    """
    pairs = (Change(key, recorded.get(key), current.get(key)) for key in Dependency)
    found = [pair for pair in pairs if files.digest(pair.was) != files.digest(pair.now)]
    # An input that only one side has usually follows from another change, so it comes last.
    return sorted(found, key=lambda c: c.dependency not in recorded or c.dependency not in current)


def is_current(recorded: Mapping[Any, Any] | None, current: Dependencies) -> bool:
    """Return whether an artifact can be used. One that recorded nothing, None, cannot."""
    return recorded is not None and not changes(recorded, current)


def training_side(dependencies: Dependencies) -> Dependencies:
    """Return the dependencies without those on the test set."""
    return {key: value for key, value in dependencies.items() if key not in _OF_TEST_SET}


def recorded_on(group: Group) -> dict[str, Any] | None:
    """Return the dependencies that a Zarr group has recorded, or None if it has none."""
    return own_metadata(group).get("dependencies")


def record_on(group: Group, dependencies: Dependencies) -> None:
    """Record on a Zarr group what its arrays are computed from."""
    record_metadata(group, dependencies=dependencies)


def cached_arrays(
    url: str,
    name: str,
    dependencies: Dependencies,
    compute: Callable[[], Mapping[str, Array]],
    *,
    may_write: bool = True,
) -> dict[str, Array]:
    """Return the arrays in the group `name` of a store, computing them first if they are stale."""
    place = f"{url}/{name}"
    if (found := reopen(place)) and is_current(recorded_on(found[0]), dependencies):
        keys = own_metadata(found[0])["arrays"]
        if found := reopen(place, *keys):
            return {key: array.read() for key, array in zip(keys, found[1], strict=True)}
    computed = dict(compute())
    if not may_write:
        return computed
    if reopen(url) is None:
        files.remove(url)
        create_group(url)
    files.remove(place)
    group = create_group(place, arrays=list(computed))
    for key, values in computed.items():
        dtype = str if values.dtype.kind == "T" else values.dtype
        create_array(group, key, values.shape, dtype).write(values)
    record_on(group, dependencies)  # This comes last, so that a half-written group is stale.
    return computed
