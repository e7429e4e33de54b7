"""The labels or targets, weights and groups of a job's rows, checked and encoded as numbers."""

import hashlib
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from knndist.config.job import Job, source_name
from knndist.data.datasets import Dataset
from knndist.data.labels.classes import (
    MAX_CLASSES,
    Classes,
    NoCommonClassError,
    as_number,
    match_label,
)
from knndist.data.labels.columns import (
    NONE,
    NewArray,
    TooManyValuesError,
    blocks,
    new_arrays,
    store_codes,
    store_numbers,
)
from knndist.data.labels.groups import GroupColumn, GroupSummary, learn_groups, match_groups
from knndist.data.matching import Matcher
from knndist.data.schema import ROLE_KEYS, DecimalMark, Role
from knndist.errors import InputError, quoted_list, redacted
from knndist.rows.blocks import Array, LazyRows, MappedRows

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelSummary:
    """What is known about a training set's labels, apart from their arrays."""

    usable: int
    sizes: dict[str, int] = field(default_factory=dict)
    """How many rows have each label, as it was written, in the order of the labels' codes."""

    groups: GroupSummary | None = None


@dataclass(frozen=True)
class Labels:
    """The training set's labels and, after `with_test_labels`, those of the rows to be scored."""

    usable: int
    """How many training rows can be neighbors."""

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
    """The most training rows that the group of one query excludes."""

    summary: LabelSummary = field(default_factory=lambda: LabelSummary(0))
    arrays: Mapping[str, LazyRows] = field(default_factory=dict)
    """With `summary`, all that has to be saved. `restore_labels` builds the rest from them."""

    @property
    def labeled(self) -> LazyRows | None:
        """A flag for each training row, or None if all are usable."""
        return _labeled_flags(self.train, self.usable)


def has_label(labels: Array) -> Array:
    return labels != NONE if labels.dtype.kind == "i" else ~np.isnan(labels)


def fit_labels(job: Job, train: Dataset, url: str | None, *, leave_one_out: bool = False) -> Labels:
    """Encode the training set's labels, weights and groups, in a group at `url` or in memory."""
    new_array, arrays = new_arrays(url), dict[str, LazyRows]()
    summary = LabelSummary(train.rows)
    if job.command != "search":
        if job.vote.task == "regression":
            arrays["labels"] = _targets(job, train, new_array, "train")
            summary = LabelSummary(_count_labeled(arrays["labels"]))
        else:
            arrays["labels"], sizes = _label_codes(train, new_array, "train")
            summary = LabelSummary(sum(sizes.values()), sizes)
            if _are_quantities(sizes, _decimal(job, train), leave_one_out=leave_one_out):
                cause = "most are numbers that occur once"
                raise _not_classes(train, f"{len(sizes):,}", sizes, cause)
            if leave_one_out and _are_ids(sizes):
                raise _not_classes(train, f"{len(sizes):,}", sizes, "most rows are alone in theirs")
        if not summary.usable:
            raise InputError(
                f"every label in {train.name} is empty. Name another column with --label."
            )
        if job.input.weight is not None or "weight" in train.columns:
            arrays["weights"] = _weights(job, train, new_array)
    # Groups that were named at ingest are excluded unasked, or the scores would leak.
    if job.search.exclude is not None or "group" in train.schema.roles:
        labeled = _labeled_flags(arrays.get("labels"), summary.usable)
        group_arrays, groups = learn_groups(_group_column(job, train), labeled, new_array)
        arrays, summary = arrays | group_arrays, replace(summary, groups=groups)
    return restore_labels(job, train, summary, arrays)


def restore_labels(
    job: Job, train: Dataset, summary: LabelSummary, arrays: Mapping[str, LazyRows]
) -> Labels:
    """Return the training labels with this summary and these arrays. It reads no row."""
    labels = Labels(
        summary.usable,
        arrays.get("labels"),
        weights=arrays.get("weights"),
        train_groups=arrays.get("groups"),
        largest_group=summary.groups.largest if summary.groups else 0,
        summary=summary,
        arrays=arrays,
    )
    if not summary.sizes:
        return labels
    decimal = _decimal(job, train)
    return _with_classes(labels, Classes.learn(summary.sizes, (), job, (decimal, decimal)), job)


def with_test_labels(
    labels: Labels, job: Job, train: Dataset, test: Dataset | None, url: str | None
) -> Labels:
    """Add the labels and groups of a test set or, without one, those of the training rows.

    A class that only test rows have joins the classes, so that it can be scored.
    """
    if test is None:
        return replace(labels, test=labels.train, test_groups=labels.train_groups)
    new_array = new_arrays(url)
    if "label" in test.columns and labels.classes:
        labels = _with_test_classes(labels, job, train, test, new_array)
    elif "label" in test.columns and labels.train is not None:
        targets = _targets(job, test, new_array, "test")
        labels = replace(labels, test=targets if _count_labeled(targets) else None)
    if labels.summary.groups is None:
        return labels
    # New rows may lack groups, and so may a test set if the groups are there for tuning.
    is_optional = job.search.exclude is None or job.is_tuned or job.model is not None
    if is_optional and "group" not in test.columns:
        return replace(labels, largest_group=0)
    column = _group_column(job, test)
    codes, largest = match_groups(column, labels.arrays, labels.summary.groups, new_array)
    return replace(labels, test_groups=codes, largest_group=largest)


def read_labels(job: Job, train: Dataset, test: Dataset | None, url: str) -> Labels:
    """Return the labels of both sets, encoded in two groups below `url`."""
    labels = fit_labels(job, train, f"{url}/train", leave_one_out=test is None)
    return with_test_labels(labels, job, train, test, f"{url}/test")


def check_members(job: Job, classes: Classes) -> None:
    """Refuse a member of `input.classes` that no row has, if it may be a misspelled label.

    If the key names every label already, the sets just lack that member, which gets a warning.
    """
    labels, given = classes.of_label, job.input.classes
    known, decimal = Matcher(labels, classes.decimal), classes.decimal
    members = {
        match_label(member, known, decimal): name for name in given for member in given[name]
    }
    idle = next((member for member in members if member not in labels), None)
    if idle is None:
        return
    sets = " or ".join(map(source_name, filter(None, (job.train, job.test))))
    fault = f"input.classes puts {idle!r} in {members[idle]!r}, but no row of {sets} has that label"
    named = Matcher([*members, *given], decimal)
    if others := [label for label in labels if named.find(label, decimal) is None]:
        raise InputError(
            f"{fault}. Drop it, or write the one that is meant: {quoted_list(others)}."
        )
    log.warning("%s.", redacted(fault))


def digest(column: LazyRows | None) -> str | None:
    """Return a hash of a column of numbers, which is the same for any chunking."""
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
    raise InputError(
        f"{dataset.name} has no labels. {way}. For neighbors alone, use search, or with plan or "
        "diagnose add --set command=search."
    )


def _labeled_flags(labels: LazyRows | None, usable: int) -> LazyRows | None:
    if labels is None or usable == labels.shape[0]:
        return None
    return MappedRows(labels, has_label, np.dtype(bool))


def _decimal(job: Job, dataset: Dataset) -> DecimalMark:
    return job.input.decimal or dataset.schema.decimal


def _with_classes(labels: Labels, classes: Classes, job: Job) -> Labels:
    classes.weights(job.vote.class_weight)  # This refuses a wrong name before the search.
    codes, names = labels.arrays["labels"], labels.summary.sizes
    return replace(
        labels,
        train=_as_classes(codes, names, classes.of_label),
        train_all_classes=_as_classes(codes, names, classes.unfolded),
        classes=classes,
    )


def _with_test_classes(
    labels: Labels, job: Job, train: Dataset, test: Dataset, new_array: NewArray
) -> Labels:
    codes, test_sizes = _label_codes(test, new_array, "test")
    if not test_sizes:
        return labels
    if len(test_sizes | labels.summary.sizes) > MAX_CLASSES:
        cause = f"the limit is {MAX_CLASSES:,}, with those of {train.name}"
        raise _not_classes(test, f"{len(test_sizes):,}", test_sizes, cause)
    classes, decimals = labels.classes, (_decimal(job, train), _decimal(job, test))
    try:
        if classes is None or not test_sizes.keys() <= labels.summary.sizes.keys():
            classes = Classes.learn(labels.summary.sizes, test_sizes, job, decimals)
    except NoCommonClassError:
        if job.model is None:
            raise
        # The folders of a mailbox to be judged, for example, are not classes.
        log.warning("Note: no label in %s is a class, so they are ignored.", redacted(test.name))
        return labels
    truth = _as_classes(codes, test_sizes, classes.of_label)
    return replace(_with_classes(labels, classes, job), test=truth)


def _as_classes(codes: LazyRows, labels: Iterable[str], class_of: dict[str, int]) -> LazyRows:
    places = np.array([*map(class_of.__getitem__, labels), NONE], np.int32)
    return MappedRows(codes, places.take, places.dtype)


def _label_codes(
    dataset: Dataset, new_array: NewArray, name: str
) -> tuple[LazyRows, dict[str, int]]:
    try:
        return store_codes(_column(dataset, "label"), new_array, name, MAX_CLASSES)
    except TooManyValuesError as error:
        cause = f"the limit is {MAX_CLASSES:,}"
        raise _not_classes(
            dataset, f"at least {len(error.values):,}", error.values, cause
        ) from None


def _not_classes(dataset: Dataset, count: str, labels: Iterable[str], cause: str) -> InputError:
    return InputError(
        f"{dataset.name} has {count} different labels ({quoted_list(labels, 4)}), too many for "
        f"classes: {cause}. Check --label; if they are quantities, set vote.task=regression."
    )


def _are_quantities(sizes: dict[str, int], decimal: DecimalMark, *, leave_one_out: bool) -> bool:
    """Return whether most labels are numbers that occur once, like the targets of a regression.

    Whole numbers with one row each can be classes, but only with a test set to classify.
    """
    numbers = [as_number(label, decimal) for label, size in sizes.items() if size == 1]
    once = [number for number in numbers if number is not None]
    mostly = len(once) >= 20 and 2 * len(once) > len(sizes)
    return mostly and (leave_one_out or not all(number.is_integer() for number in once))


def _are_ids(sizes: dict[str, int]) -> bool:
    """Whether there are thousands of labels, and most rows share theirs with no other row."""
    return len(sizes) > 5000 and 2 * sum(size == 1 for size in sizes.values()) > sum(sizes.values())


def _targets(job: Job, dataset: Dataset, new_array: NewArray, name: str) -> LazyRows:
    place = f"{dataset.name}: the target"
    return store_numbers(_column(dataset, "label"), new_array, name, place, _decimal(job, dataset))


def _count_labeled(column: LazyRows) -> int:
    return sum(int(has_label(block).sum()) for _, block in blocks(column))


def _weights(job: Job, train: Dataset, new_array: NewArray) -> LazyRows:
    place = f"{train.name}: the weight"
    weights = store_numbers(
        _column(train, "weight"), new_array, "weights", place, job.input.decimal
    )
    for span, block in blocks(weights):
        for row in np.flatnonzero(~(block >= 0))[:1]:
            raise InputError(
                f"{place} of row {span.start + row} (counting from 0) is {block[row]}. "
                "Give every row a weight of 0 or more."
            )
    return weights


def _group_column(job: Job, dataset: Dataset) -> GroupColumn:
    return GroupColumn(dataset.name, _column(dataset, "group"), _decimal(job, dataset))
