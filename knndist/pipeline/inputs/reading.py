"""A job's inputs, read and checked, with the settings that depend on them filled in."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from knndist.cluster.runner import Runner
from knndist.errors import InputError, redacted
from knndist.graphs.neighbours import Side
from knndist.job import Input, Job
from knndist.methods.neighbours.search import Question
from knndist.pipeline.inputs import ingest
from knndist.pipeline.inputs.features import Features, default_metric, prepare_features
from knndist.pipeline.inputs.labels import Labels, check_members, read_labels
from knndist.readers import sources
from knndist.readers.batch import Request
from knndist.rows import LazyRows
from knndist.storage import files
from knndist.storage.datasets import Dataset
from knndist.storage.run_folder import OUTPUTS

MOST_AUTO_K = 20

_FOR_INGEST = {
    "input": set(Input.model_fields) - {"classes"},
    "search": {"exclude"},
}


@dataclass(frozen=True)
class Inputs:
    job: Job
    train: Dataset
    test: Dataset | None
    labels: Labels
    features: Features
    k: int
    """How many neighbours to search for."""

    @property
    def queries(self) -> Dataset:
        return self.test or self.train

    @property
    def sets(self) -> list[LazyRows]:
        """The training features, and the test features if there are any."""
        return [rows for rows in (self.features.train, self.features.test) if rows is not None]

    def among_training_rows(self) -> tuple[Side, Question]:
        search, labels, features = self.job.search, self.labels, self.features
        train = Side.whole(
            features.held_out, self.train.name, labelled=labels.labelled, groups=labels.train_groups
        )
        return train, Question(self.k, features.metric, search.ties or "first", search.seed, True)

    def search(self) -> tuple[Side, Side, Question]:
        """The job's own: its queries, its training rows, and what is asked of them."""
        train, question = self.among_training_rows()
        if self.features.test is None:
            return train, train, question
        test = Side.whole(self.features.test, self.queries.name, groups=self.labels.test_groups)
        return (
            test,
            replace(train, rows=self.features.train),
            replace(question, leave_one_out=False),
        )

    def summary(self) -> dict[str, Any]:
        """How the input was understood."""
        sets = {"train": self.train, "test": self.test}
        return {name: _described(dataset) for name, dataset in sets.items() if dataset} | {
            "unlabelled_training_rows": self.train.rows - self.labels.usable,
            **self.features.summary,
        }


def check_paths(job: Job) -> None:
    """Before the run's folder is made: refuses a missing input, or one that the run would spoil."""
    for source in filter(None, (job.train, job.test)):
        sources.matches(source)
        if files.is_within(job.out, source):
            raise InputError(f"{job.out} lies within the input {source}. Give another --out.")
        if any(files.is_within(source, f"{job.out}/{name}") for name in OUTPUTS):
            raise InputError(f"the run would replace its own input, {source}. Give another --out.")


def read_inputs(job: Job, work: str, runner: Runner, *, training_only: bool = False) -> Inputs:
    """What is not Zarr yet is ingested into `work`, and kept there for a rerun."""
    with runner.observer.stage("read"):
        train = ingest.dataset(
            request_for(job.train, job, runner), f"{work}/train.zarr", job.input.train_labels
        )
        test, is_partial = None, training_only and job.test is not None
        if is_partial:
            job = job.model_copy(update={"test": None})
        if job.test:
            asked = request_for(job.test, job, runner, like=train)
            test = ingest.dataset(asked, f"{work}/test.zarr", job.input.test_labels)
        job = _with_stored_groups(job, train, test)
        files.remove(f"{work}/labels.zarr")
        labels = read_labels(job, train, test, f"{work}/labels.zarr")
        if labels.classes and not is_partial:  # a member may be in the test set alone
            check_members(job, labels.classes)
        job = filled_in(job, train, labels)
        k = neighbours_needed(job, train, labels)
        features = prepare_features(job, train, test, labels, f"{work}/learnt.zarr", runner)
    return Inputs(job, train, test, labels, features, k)


def _with_stored_groups(job: Job, train: Dataset, test: Dataset | None) -> Job:
    """Groups that were named at ingest are left out unasked, or the scores would leak."""
    group = train.schema.roles.get("group")
    applies = test is None or job.is_tuned or "group" in test.columns
    if job.search.exclude is not None or group is None or not applies:
        return job
    return job.model_copy(update={"search": job.search.model_copy(update={"exclude": group})})


def ingest_source(job: Job, runner: Runner) -> dict[str, Any]:
    """Write `job.train` to the store `job.out`, and say how it was understood."""
    for section, keys in job.model_dump(exclude_defaults=True, exclude=_FOR_INGEST).items():
        if isinstance(keys, dict) and keys:
            raise InputError(
                f"{section}.{next(iter(keys))} is no part of a store, which holds rows as they "
                "were read. Give it to classify or search instead."
            )
    with runner.observer.stage("read"):
        written = ingest.ingest(
            request_for(job.train, job, runner), job.out, job.input.train_labels
        )
    return _described(written)


def request_for(source: str, job: Job, runner: Runner, like: Dataset | None = None) -> Request:
    return Request(
        source, job, like.schema if like else None, partial(runner.map_in_processes, "parse")
    )


def filled_in(job: Job, train: Dataset, labels: Labels) -> Job:
    """Files are often sorted by class, so whatever votes does not let the first row win a tie."""
    search = {
        "metric": job.search.metric or default_metric(job, train),
        "ties": job.search.ties or ("first" if job.command == "search" else "shuffled"),
    }
    filled: dict[str, Any] = {"search": job.search.model_copy(update=search)}
    if labels.classes and labels.classes.positive is not None:
        positive = labels.classes.names[labels.classes.positive]
        filled["vote"] = job.vote.model_copy(update={"positive": positive})
    return job.model_copy(update=filled)


def neighbours_needed(job: Job, train: Dataset, labels: Labels) -> int:
    k, among_themselves = job.search.k, job.test is None or job.is_tuned
    left_out = max(labels.largest_group, among_themselves)
    most = labels.usable - left_out
    if k == "auto" and job.command == "search":
        raise InputError(
            'k = "auto" is chosen by the votes. Give search a number, or use classify.'
        )
    if most >= (1 if k == "auto" else k):
        return min(MOST_AUTO_K, most) if k == "auto" else k
    rows = (
        f"{labels.usable:,} {'labelled ' * (job.command != 'search')}row{'s' * (labels.usable > 1)}"
    )
    if left_out:
        rows += f", of which {left_out:,} {'are' if left_out > 1 else 'is'} left out for a query"
    way = f"Use -k {most} or less." if most > 0 else "Give more rows."
    raise InputError(f"k = {k}, but {train.name} has only {rows}. {way}")


def _described(dataset: Dataset) -> dict[str, Any]:
    schema = dataset.schema
    kinds = {"word" if schema.kind == "words" else "number": dataset.width - len(schema.categories)}
    kinds["category"] = len(schema.categories)
    return {
        "source": redacted(dataset.name),
        "rows": dataset.rows,
        "columns": {kind: count for kind, count in kinds.items() if count},
        "roles": schema.roles,
        "ignored": list(schema.ignored),
        "cells_filled": schema.gaps,
        "notes": list(schema.notes),
    }
