"""What the rows say, apart from their features: labels or targets, weights and groups."""

import hashlib
import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from knndist.errors import InputError, listing, redacted
from knndist.job import Job
from knndist.methods.voting.classes import MOST_CLASSES, Classes, as_number, spelt_as
from knndist.pipeline.inputs.columns import NONE, Dictionary, blocks, store_codes, store_numbers
from knndist.rows import Array, LazyRows, Mapped
from knndist.schema import ROLE_KEYS, Role
from knndist.storage.arrays import Group, create_group
from knndist.storage.datasets import Dataset

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Labels:
    usable: int
    """The training rows that can be neighbours."""

    train: LazyRows | None = None
    test: LazyRows | None = None
    """Places in `classes.names`, or −1 for none. In a regression, numbers or NaN."""

    classes: Classes | None = None
    weights: LazyRows | None = None
    train_groups: LazyRows | None = None
    test_groups: LazyRows | None = None
    largest_group: int = 0

    @property
    def labelled(self) -> LazyRows | None:
        """Flags for the training rows, unless all are usable."""
        if self.train is None or self.usable == self.train.shape[0]:
            return None
        return Mapped(self.train, has_label, np.dtype(bool))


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
        labels = replace(labels, **_groups(job, train, test, labels, group))
    return labels if test else replace(labels, test=labels.train, test_groups=labels.train_groups)


def check_members(job: Job, classes: Classes) -> None:
    """Refuses a member of `input.classes` that no row has, if it may be a label misspelt.

    It cannot be if the key names every label already. Then the sets just lack it.
    """
    labels, given = classes.of_label, job.input.classes
    members = {spelt_as(member, labels): name for name in given for member in given[name]}
    idle = next((member for member in members if member not in labels), None)
    if idle is None:
        return
    sets = " or ".join(filter(None, (job.train, job.test)))
    fault = f"input.classes puts {idle!r} in {members[idle]!r}, but no row of {sets} has that label"
    named = members.keys() | given.keys()
    if others := [label for label in labels if spelt_as(label, named) not in named]:
        raise InputError(f"{fault}. Drop it, or write the one that is meant: {listing(others)}.")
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
    raise InputError(f"{dataset.name} has no labels. {way}. For neighbours alone, use search.")


def _refuse_unlabelled(usable: int, train: Dataset) -> None:
    if not usable:
        raise InputError(f"every label in {train.name} is empty. Name another column with --label.")


def _classes(job: Job, train: Dataset, test: Dataset | None, group: Group) -> Labels:
    dictionary = Dictionary()
    train_codes, sizes = store_codes(_column(train, "label"), dictionary, group, "train")
    test_codes, test_sizes = None, dict[str, int]()
    if test and "label" in test.columns:
        test_codes, test_sizes = store_codes(test.columns["label"], dictionary, group, "test")
    _refuse_unlabelled(len(sizes), train)
    too_many = len(dictionary.codes) > MOST_CLASSES
    if too_many or _are_quantities(sizes, alone=test is None):
        cause = f"the limit is {MOST_CLASSES:,}" if too_many else "most are numbers that occur once"
        raise InputError(
            f"{train.name} has {len(dictionary.codes):,} different labels ({listing(sizes, 4)}), "
            f"too many for classes: {cause}. Check --label; if they are quantities, "
            "set vote.task=regression."
        )
    classes = Classes.learn(sizes, test_sizes, job)
    classes.weights(job.vote.class_weight)  # refuses a wrong name before the search
    places = np.array([*map(classes.of_label.__getitem__, dictionary.codes), NONE], np.int32)
    return Labels(
        usable=sum(sizes.values()),
        train=Mapped(train_codes, places.take, places.dtype),
        test=Mapped(test_codes, places.take, places.dtype) if test_sizes else None,
        classes=classes,
    )


def _are_quantities(sizes: dict[str, int], *, alone: bool) -> bool:
    """Whole numbers with one row each can be classes, but only with a test set to classify."""
    numbers = [as_number(label) for label, size in sizes.items() if size == 1]
    once = [number for number in numbers if number is not None]
    mostly = len(once) >= 20 and 2 * len(once) > len(sizes)
    return mostly and (alone or not all(number.is_integer() for number in once))


def _targets(job: Job, train: Dataset, test: Dataset | None, group: Group) -> Labels:
    def stored(dataset: Dataset, name: str) -> LazyRows:
        place = f"{dataset.name}: the target"
        decimal = job.input.decimal or dataset.schema.decimal
        return store_numbers(_column(dataset, "label"), group, name, place, decimal)

    known = stored(train, "train")
    asked = stored(test, "test") if test and "label" in test.columns else None
    usable = _count_labelled(known)
    _refuse_unlabelled(usable, train)
    return Labels(usable, known, asked if asked and _count_labelled(asked) else None)


def _count_labelled(column: LazyRows) -> int:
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


def _groups(
    job: Job, train: Dataset, test: Dataset | None, labels: Labels, group: Group
) -> dict[str, Any]:
    dictionary = Dictionary()
    train_groups, asked = store_codes(_column(train, "group"), dictionary, group, "train_groups")
    test_groups = None if test else train_groups
    if test and ("group" in test.columns or not job.is_tuned):  # choosing k alone needs none
        test_groups, held = store_codes(_column(test, "group"), dictionary, group, "test_groups")
        asked = asked | held if job.is_tuned else held
    sizes, labelled = np.zeros(len(dictionary.codes) + 1, int), labels.labelled  # the last for NONE
    for span, codes in blocks(train_groups):
        np.add.at(sizes, codes if labelled is None else codes[labelled[span].read()], 1)
    largest = max((int(sizes[dictionary.codes[name]]) for name in asked), default=0)
    return {"train_groups": train_groups, "test_groups": test_groups, "largest_group": largest}
