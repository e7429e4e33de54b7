"""Check a job's labels for its plan: all of them, or a sample if there are very many."""

from dataclasses import replace
from typing import Any

from knndist.analysis.forecast.preview import sample_of, spread, without_class_names
from knndist.config.job import Job
from knndist.data.datasets import Dataset
from knndist.data.labels.targets import Labels, check_members, read_labels
from knndist.data.schema import Role
from knndist.errors import InputError
from knndist.model.fitted import neighbors_needed
from knndist.rows.blocks import LazyRows

MAX_ROWS = 1 << 21
"""The most labels that are read from one set. More would take over a second or so."""


def check_labels(
    job: Job, train: Dataset, test: Dataset | None, url: str
) -> tuple[Labels, dict[str, Any]]:
    """Refuse labels that the run would refuse.

    Returns the labels, which are empty unless all were read, and what the plan says of the check.
    """
    sets = [train, test] if test else [train]
    rows, unread = sum(dataset.rows for dataset in sets), Labels(train.rows)
    is_short = all(dataset.rows <= MAX_ROWS for dataset in sets)
    if job.command == "search" and not is_short:
        return unread, _summary(rows, 0, unread)
    if is_short or "label" not in train.columns:
        labels = read_labels(job, train, test, url)
        if labels.classes:
            check_members(job, labels.classes)
        neighbors_needed(job, train, labels, among_themselves=test is None or job.is_tuned)
        return labels, _summary(rows, rows, labels)
    columns = (column for dataset in sets for column in dataset.columns.values())
    if any(min(column.stored_chunk[0], column.shape[0]) > 8 * MAX_ROWS for column in columns):
        return unread, _summary(rows, 0, unread)
    samples = [_sampled(dataset) for dataset in sets]
    try:
        labels = read_labels(without_class_names(job), samples[0], test and samples[1], url)
    except InputError as error:
        raise InputError(f"in a sample of the rows, {error}") from None
    return unread, _summary(rows, sum(sample.rows for sample in samples), labels)


def _summary(rows: int, checked: int, labels: Labels) -> dict[str, Any]:
    classes = len(labels.classes.names) if labels.classes else None
    return {"rows": rows, "checked": checked, "classes": classes}


def _sampled(dataset: Dataset) -> Dataset:
    """Return a sample of the labels, weights and groups, beside features that are never read."""
    runs = spread(dataset.columns.get("label", dataset.features), MAX_ROWS)
    columns: dict[Role, LazyRows] = {
        role: sample_of(column, runs) for role, column in dataset.columns.items() if role != "id"
    }
    rows = sum(run.stop - run.start for run in runs)
    return replace(dataset, features=dataset.features[:rows], columns=columns)
