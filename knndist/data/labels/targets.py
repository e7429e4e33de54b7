"""What the rows say, apart from their features: labels or targets, weights and groups."""

import hashlib
import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from knndist.config.job import Job
from knndist.data.datasets import Dataset
from knndist.data.labels.classes import MOST_CLASSES, Classes, as_number, match_label
from knndist.data.labels.columns import (
    NONE,
    TooManyValuesError,
    blocks,
    store_codes,
    store_numbers,
)
from knndist.data.labels.groups import GroupColumn, learn_groups, match_groups
from knndist.data.matching import DecimalMark, Matcher
from knndist.data.schema import ROLE_KEYS, Role
from knndist.errors import InputError, quoted_list, redacted
from knndist.rows.blocks import Array, LazyRows, MappedRows
from knndist.storage.arrays import Group, create_group

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Labels:
    usable: int
    """The training rows that can be neighbors."""

    train: LazyRows | None = None
    test: LazyRows | None = None
    """Places in `classes.names`, or −1 for none. In a regression, numbers or NaN."""

    classes: Classes | None = None
    train_all_classes: LazyRows | None = None
    """As `train`, but without joining the other classes into one against the positive class."""

    weights: LazyRows | None = None
    train_groups: LazyRows | None = None
    test_groups: LazyRows | None = None
    largest_group: int = 0

    @property
    def labeled(self) -> LazyRows | None:
        """Flags for the training rows, unless all are usable."""
        if self.train is None or self.usable == self.train.shape[0]:
            return None
        return MappedRows(self.train, has_label, np.dtype(bool))


def has_label(labels: Array) -> Array:
    return labels != NONE if labels.dtype.kind == "i" else ~np.isnan(labels)


def read_labels(job: Job, train: Dataset, test: Dataset | None, url: str) -> Labels:
    """Without a test set, the training rows stand for it."""
    group = create_group(url)
    if job.command == "search":
        labels = Labels(train.rows)
    else:
        read = _targets if job.vote.task == "regression" else _classes
        labels = replace(read(job, train, test, group), weights=_weights(job, train, group))
    if job.search.exclude is not None:
        labels = _with_groups(job, train, test, labels, group)
    return labels if test else replace(labels, test=labels.train, test_groups=labels.train_groups)


def check_members(job: Job, classes: Classes) -> None:
    """Refuses a member of `input.classes` that no row has, if it may be a label misspelled.

    It cannot be if the key names every label already. Then the sets just lack it.
    """
    labels, given = classes.of_label, job.input.classes
    known, decimal = Matcher(labels, classes.decimal), classes.decimal
    members = {
        match_label(member, known, decimal): name for name in given for member in given[name]
    }
    idle = next((member for member in members if member not in labels), None)
    if idle is None:
        return
    sets = " or ".join(filter(None, (job.train, job.test)))
    fault = f"input.classes puts {idle!r} in {members[idle]!r}, but no row of {sets} has that label"
    named = Matcher([*members, *given], decimal)
    if others := [label for label in labels if named.find(label, decimal) is None]:
        raise InputError(
            f"{fault}. Drop it, or write the one that is meant: {quoted_list(others)}."
        )
    log.warning("%s.", redacted(fault))


def digest(column: LazyRows | None) -> str | None:
    if column is None:
        return None
    hashed = hashlib.sha256()
    for _, block in blocks(column):
        hashed.update(block.tobytes())
    return hashed.hexdigest()[:32]


def _column(dataset: Dataset, role: Role) -> LazyRows:
    if role in dataset.columns:
        return dataset.columns[role]
    if role != "label":
        raise InputError(
            f"{dataset.name} lacks the {role} column of {ROLE_KEYS[role]}. Add it, or drop the key."
        )
    if dataset.schema.kind == "words":
        way = "Give one folder or mbox for each class, or for a table name the column with --label"
    elif dataset.schema.heading:
        way = 'Say which column holds them with --label: a name, a number, "first" or "last"'
    else:
        way = "Name their array or obs column with --label, or give --set input.train_labels=FILE"
    raise InputError(f"{dataset.name} has no labels. {way}. For neighbors alone, use search.")


def _refuse_unlabeled(usable: int, train: Dataset) -> None:
    if not usable:
        raise InputError(f"every label in {train.name} is empty. Name another column with --label.")


def _decimal(job: Job, dataset: Dataset) -> DecimalMark:
    return job.input.decimal or dataset.schema.decimal


def _classes(job: Job, train: Dataset, test: Dataset | None, group: Group) -> Labels:
    train_codes, sizes = _label_codes(train, group, "train")
    _refuse_unlabeled(len(sizes), train)
    if _are_quantities(sizes, _decimal(job, train), alone=test is None):
        raise _not_classes(train, f"{len(sizes):,}", sizes, "most are numbers that occur once")
    test_codes, test_sizes = train_codes, dict[str, int]()
    if test and "label" in test.columns:
        test_codes, test_sizes = _label_codes(test, group, "test")
        if len(test_sizes | sizes) > MOST_CLASSES:
            cause = f"the limit is {MOST_CLASSES:,}, with those of {train.name}"
            raise _not_classes(test, f"{len(test_sizes):,}", test_sizes, cause)
    decimals = _decimal(job, train), _decimal(job, test or train)
    classes = Classes.learn(sizes, test_sizes, job, decimals)
    classes.weights(job.vote.class_weight)  # refuses a wrong name before the search

    def as_classes(codes: LazyRows, labels: Iterable[str], class_of: dict[str, int]) -> LazyRows:
        places = np.array([*map(class_of.__getitem__, labels), NONE], np.int32)
        return MappedRows(codes, places.take, places.dtype)

    return Labels(
        usable=sum(sizes.values()),
        train=as_classes(train_codes, sizes, classes.of_label),
        train_all_classes=as_classes(train_codes, sizes, classes.unfolded),
        test=as_classes(test_codes, test_sizes, classes.of_label) if test_sizes else None,
        classes=classes,
    )


def _label_codes(dataset: Dataset, group: Group, name: str) -> tuple[LazyRows, dict[str, int]]:
    try:
        return store_codes(_column(dataset, "label"), group, name, MOST_CLASSES)
    except TooManyValuesError as error:
        cause = f"the limit is {MOST_CLASSES:,}"
        raise _not_classes(
            dataset, f"at least {len(error.values):,}", error.values, cause
        ) from None


def _not_classes(dataset: Dataset, count: str, labels: Iterable[str], cause: str) -> InputError:
    return InputError(
        f"{dataset.name} has {count} different labels ({quoted_list(labels, 4)}), too many for "
        f"classes: {cause}. Check --label; if they are quantities, set vote.task=regression."
    )


def _are_quantities(sizes: dict[str, int], decimal: DecimalMark, *, alone: bool) -> bool:
    """Whole numbers with one row each can be classes, but only with a test set to classify."""
    numbers = [as_number(label, decimal) for label, size in sizes.items() if size == 1]
    once = [number for number in numbers if number is not None]
    mostly = len(once) >= 20 and 2 * len(once) > len(sizes)
    return mostly and (alone or not all(number.is_integer() for number in once))


def _targets(job: Job, train: Dataset, test: Dataset | None, group: Group) -> Labels:
    def stored(dataset: Dataset, name: str) -> LazyRows:
        place = f"{dataset.name}: the target"
        return store_numbers(_column(dataset, "label"), group, name, place, _decimal(job, dataset))

    known = stored(train, "train")
    asked = stored(test, "test") if test and "label" in test.columns else None
    usable = _count_labeled(known)
    _refuse_unlabeled(usable, train)
    return Labels(usable, known, asked if asked and _count_labeled(asked) else None)


def _count_labeled(column: LazyRows) -> int:
    return sum(int(has_label(block).sum()) for _, block in blocks(column))


def _weights(job: Job, train: Dataset, group: Group) -> LazyRows | None:
    if job.input.weight is None and "weight" not in train.columns:
        return None
    place = f"{train.name}: the weight"
    weights = store_numbers(_column(train, "weight"), group, "weights", place, job.input.decimal)
    for span, block in blocks(weights):
        for row in np.flatnonzero(~(block >= 0))[:1]:
            raise InputError(
                f"{place} of row {span.start + row} (counting from 0) is {block[row]}. "
                "Give every row a weight of 0 or more."
            )
    return weights


def _with_groups(
    job: Job, train: Dataset, test: Dataset | None, labels: Labels, group: Group
) -> Labels:
    def column(dataset: Dataset) -> GroupColumn:
        return GroupColumn(dataset.name, _column(dataset, "group"), _decimal(job, dataset))

    known = learn_groups(column(train), labels.labeled, group)
    labels = replace(labels, train_groups=known.codes, largest_group=known.largest)
    if test is None or (job.is_tuned and "group" not in test.columns):  # they only serve tuning
        return labels
    codes, largest = match_groups(column(test), known, group)
    return replace(
        labels, test_groups=codes, largest_group=known.largest if job.is_tuned else largest
    )
