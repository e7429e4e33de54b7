"""A fitted model, and a set of queries that has been prepared for it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from knndist.config.job import Job
from knndist.data.datasets import Dataset
from knndist.data.labels.targets import Labels, digest, with_test_labels
from knndist.errors import InputError, pluralize
from knndist.features.fitting import with_fill
from knndist.features.learning import Learner, Statistics
from knndist.features.transforms import (
    TextTransform,
    Transform,
    Transformed,
    held_out_rows,
    uses_folds,
)
from knndist.metrics.registry import Metric
from knndist.projection.projector import Projector
from knndist.rows.blocks import Array, LazyRows
from knndist.rows.metadata import RowMetadata
from knndist.storage.artifacts import Dependencies, Dependency
from knndist.voting.voter import TextEvidence, Voter

if TYPE_CHECKING:
    from knndist.model.workspace import Workspace

MAX_AUTO_K = 20


@dataclass(frozen=True)
class Choices:
    """What fitting decided, and the evidence that a result shows for it."""

    most_k: int
    """How many neighbors are searched for."""

    k: int
    threshold: float
    """What the vote uses. They are final once the model has been tuned."""

    tuning: dict[str, Any] | None = None
    scaling_lines: list[str] = field(default_factory=list)
    scaling_trial: dict[str, Any] | None = None
    distortion: dict[str, Any] | None = None


@dataclass(frozen=True)
class Queries:
    """The rows to predict, in the model's feature space."""

    dataset: Dataset
    labels: Labels
    """The model's labels, with those of the queries as `test`."""

    transformed: Transformed
    wordless: Array | None
    """For text, the numbers of the rows that have no word of the vocabulary."""

    leave_one_out: bool
    """Whether these are the training rows, each of which is predicted from the others."""

    projected: LazyRows | None = None

    @property
    def rows(self) -> LazyRows:
        return self.projected or self.transformed.rows


@dataclass(frozen=True)
class Model:
    """All that was learned from a training set. Nothing in it depends on a test set."""

    job: Job
    """The settings, with those that depend on the data filled in."""

    train: Dataset
    labels: Labels
    transform: Transform
    statistics: Statistics
    """What was measured to fit the transform, which can be built again from this alone."""

    features: LazyRows
    """The training rows after the transform, and before any projection."""

    wordless: Array | None
    projector: Projector | None
    choices: Choices
    feature_dependencies: Dependencies
    search_dependencies: Dependencies
    """What the prepared rows depend on, and what else a search among them does."""

    projected: LazyRows | None = None
    partition_url: str | None = None
    """Where the rows lie in cell order, if they have been partitioned."""

    store: str | None = None
    """The user's Zarr store in which the training features lie, if they were not ingested."""

    has_raw_rows: bool = True
    """False for a loaded model that has kept only the projection of a store."""

    resource: object = None
    """Keeps the files behind the rows from being removed while the model is in use."""

    @property
    def rows(self) -> LazyRows:
        """The training rows as they are searched."""
        return self.projected or self.features

    @cached_property
    def held_out(self) -> LazyRows:
        """The training rows for a search among themselves, in which no row sees its own label."""
        return held_out_rows(self.transform, self.train, self.rows, self.job.search.seed)

    @property
    def metric(self) -> Metric:
        return self.transform.metric

    @property
    def k(self) -> int:
        """How many neighbors are searched for."""
        return self.choices.most_k

    def metadata(self, *, with_groups: bool) -> RowMetadata:
        groups = self.labels.train_groups if with_groups else None
        return RowMetadata(self.train.name, range(self.train.rows), self.labels.labeled, groups)

    def with_choices(self, **choices: Any) -> Self:
        return replace(self, choices=replace(self.choices, **choices))

    def with_fill(self, workspace: "Workspace | None" = None) -> Self:
        """Return the model, made able to fill the empty cells of any queries."""
        learner = self._learner(self.statistics, workspace)
        return replace(self, transform=with_fill(self.transform, learner, self.labels))

    def queries(self, test: Dataset | None, workspace: "Workspace | None" = None) -> Queries:
        """Prepare a test set or, if there is none, the training rows for leave-one-out.

        Without a workspace, what is computed about the queries is held in memory.
        """
        if test and not test.rows:
            return Queries(test, self.labels, Transformed(self.features[:0]), None, False)
        url = workspace.place("query-labels.zarr") if workspace else None
        labels = with_test_labels(self.labels, self.job, self.train, test, url)
        if self.job.search.k != "auto":
            neighbors_needed(self.job, self.train, labels, among_themselves=test is None)
        if test is None:
            transformed = Transformed(self.features)
            return Queries(self.train, labels, transformed, self.wordless, True, self.projected)
        transform = (
            self.with_fill(workspace).transform if test.schema.missing_values else self.transform
        )
        transformed, wordless = transform.apply(test), None
        if isinstance(transform, TextTransform):
            wordless = self._learner({}, workspace).empty_rows(
                "test",
                transformed.rows,
                lambda: transform.depends_on | {Dependency.TEST: test.digest},
            )
        return Queries(test, labels, transformed, wordless, False)

    def dependencies(self, queries: Queries, *, of_search: bool = True) -> Dependencies:
        """Return what the neighbors of these queries depend on, or just their prepared rows."""
        found = self.feature_dependencies | queries.transformed.depends_on
        if not queries.leave_one_out:
            found[Dependency.TEST] = queries.dataset.digest
        elif uses_folds(self.transform):
            found[Dependency.FOLD_SEED] = self.job.search.seed
        if not of_search:
            return found
        found |= self.search_dependencies
        found[Dependency.TEST_GROUPS] = digest(queries.labels.test_groups)
        if not self.uses_groups(queries):
            found[Dependency.TRAIN_GROUPS] = None
        return found

    def uses_groups(self, queries: Queries) -> bool:
        """Whether groups exclude any neighbors, in the search for these queries or in tuning."""
        has_groups = self.labels.train_groups is not None
        return has_groups and (self.job.is_tuned or queries.labels.test_groups is not None)

    def voter(self, queries: Queries) -> Voter:
        text = TextEvidence.of(self.job, self.wordless, queries.wordless)
        return Voter(queries.labels, self.job.vote, self.choices.k, self.choices.threshold, text)

    def _learner(self, statistics: Statistics, workspace: "Workspace | None") -> Learner:
        if workspace is None:
            return Learner(self.job, self.train, statistics=statistics)
        return replace(workspace.learner(self.job, self.train), statistics=statistics)


def neighbors_needed(job: Job, train: Dataset, labels: Labels, *, among_themselves: bool) -> int:
    """Return how many neighbors to search for, and refuse a k that the training set cannot give.

    `among_themselves` says that the queries are training rows, whose own groups are left out.
    """
    k, left_out = job.search.k, 0
    if among_themselves or labels.test_groups is not None:
        left_out = max(labels.largest_group, int(among_themselves))
    most = labels.usable - left_out
    if job.search.radius is not None:  # A list may then have any length.
        return max(1, min(job.search.limit or 1, labels.usable))
    if k == "auto" and job.command == "search":
        raise InputError(
            'k = "auto" is chosen by the votes. Give search a number, or use classify.'
        )
    if most >= (1 if k == "auto" else k):
        return min(MAX_AUTO_K, most) if k == "auto" else k
    rows = pluralize(labels.usable, "row" if job.command == "search" else "labeled row")
    if left_out:
        rows += f", of which {left_out:,} {'are' if left_out > 1 else 'is'} left out for a query"
    way = f"Use -k {most} or less." if most > 0 else "Give more rows."
    raise InputError(f"k = {k}, but {train.name} has only {rows}. {way}")
