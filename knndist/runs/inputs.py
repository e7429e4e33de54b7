"""A job's inputs, read and checked, with the settings that depend on them filled in."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from knndist.cluster.runner import Runner
from knndist.config.job import Job
from knndist.data import ingest
from knndist.data.datasets import Dataset
from knndist.data.job_sources import describe_dataset, request_for
from knndist.data.labels.targets import Labels, check_members, read_labels
from knndist.errors import InputError
from knndist.features.prepare import Features, default_metric, prepare_features
from knndist.rows.blocks import LazyRows
from knndist.search.graph import RowSet
from knndist.search.scan import SearchParams
from knndist.storage import files
from knndist.tuning.scaling import choose_scale

MOST_AUTO_K = 20


@dataclass(frozen=True)
class Inputs:
    job: Job
    train: Dataset
    test: Dataset | None
    labels: Labels
    features: Features
    k: int
    """How many neighbors to search for."""

    @property
    def queries(self) -> Dataset:
        return self.test or self.train

    @property
    def sets(self) -> list[LazyRows]:
        """The training features, and the test features if there are any."""
        return [rows for rows in (self.features.train, self.features.test) if rows is not None]

    def among_training_rows(self) -> tuple[RowSet, SearchParams]:
        search, labels, features = self.job.search, self.labels, self.features
        train = RowSet.whole(
            features.held_out, self.train.name, labeled=labels.labeled, groups=labels.train_groups
        )
        return train, SearchParams(
            self.k, features.metric, search.ties or "first", search.seed, True
        )

    def search(self) -> tuple[RowSet, RowSet, SearchParams]:
        """The job's own: its queries, its training rows, and what is asked of them."""
        train, params = self.among_training_rows()
        if self.features.test is None:
            return train, train, params
        test = RowSet.whole(self.features.test, self.queries.name, groups=self.labels.test_groups)
        return (
            test,
            replace(train, rows=self.features.train),
            replace(params, leave_one_out=False),
        )

    def summary(self) -> dict[str, Any]:
        """How the input was understood."""
        sets = {"train": self.train, "test": self.test}
        return {name: describe_dataset(dataset) for name, dataset in sets.items() if dataset} | {
            "unlabelled_training_rows": self.train.rows - self.labels.usable,
            **self.features.summary,
        }


def read_inputs(
    job: Job,
    work: str,
    runner: Runner,
    *,
    training_only: bool = False,
    overwrite: bool = False,
    recorded: Mapping[str, Any] | None = None,
) -> Inputs:
    """What is not Zarr yet is ingested into `work`, and kept there for a rerun."""
    with runner.observer.stage("read"):
        train = ingest.dataset(
            request_for(job.train, job, runner),
            f"{work}/train.zarr",
            job.input.train_labels,
            overwrite=overwrite,
        )
        test, is_partial = None, training_only and job.test is not None
        if is_partial:
            job = job.model_copy(update={"test": None})
        if job.test:
            asked = request_for(job.test, job, runner, like=train)
            test = ingest.dataset(
                asked, f"{work}/test.zarr", job.input.test_labels, overwrite=overwrite
            )
        job = _with_stored_groups(job, train, test)
        files.remove(f"{work}/labels.zarr")
        labels = read_labels(job, train, test, f"{work}/labels.zarr")
        if labels.classes and not is_partial:  # a member may be in the test set alone
            check_members(job, labels.classes)
        k = neighbors_needed(job, train, labels)
        scale = choose_scale(job, train, labels, None if overwrite else recorded)
        job = filled_in(job, train, labels, scale.name)
        features = prepare_features(job, train, test, labels, f"{work}/learnt.zarr", runner)
        features.summary["features"] += scale.lines
        if scale.trial:
            features.summary["scaling_trial"] = asdict(scale.trial)
    return Inputs(job, train, test, labels, features, k)


def _with_stored_groups(job: Job, train: Dataset, test: Dataset | None) -> Job:
    """Groups that were named at ingest are left out unasked, or the scores would leak."""
    group = train.schema.roles.get("group")
    applies = test is None or job.is_tuned or "group" in test.columns
    if job.search.exclude is not None or group is None or not applies:
        return job
    return job.model_copy(update={"search": job.search.model_copy(update={"exclude": group})})


def filled_in(job: Job, train: Dataset, labels: Labels, scale: str = "none") -> Job:
    """Files are often sorted by class, so whatever votes does not let the first row win a tie."""
    search = {
        "metric": job.search.metric or default_metric(job, train),
        "ties": job.search.ties or ("first" if job.command == "search" else "shuffled"),
    }
    filled: dict[str, Any] = {"search": job.search.model_copy(update=search)}
    if job.features.scale == "auto":
        filled["features"] = job.features.model_copy(update={"scale": scale})
    if labels.classes and labels.classes.positive is not None:
        positive = labels.classes.names[labels.classes.positive]
        filled["vote"] = job.vote.model_copy(update={"positive": positive})
    return job.model_copy(update=filled)


def neighbors_needed(job: Job, train: Dataset, labels: Labels) -> int:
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
        f"{labels.usable:,} {'labeled ' * (job.command != 'search')}row{'s' * (labels.usable > 1)}"
    )
    if left_out:
        rows += f", of which {left_out:,} {'are' if left_out > 1 else 'is'} left out for a query"
    way = f"Use -k {most} or less." if most > 0 else "Give more rows."
    raise InputError(f"k = {k}, but {train.name} has only {rows}. {way}")
