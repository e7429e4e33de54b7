"""Leave-one-out searches and majority votes within a sample of the training rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.array.core import Array as DaskArray

from knndist.analysis.folder import AnalysisFolder
from knndist.config.job import Chunks, Projection, Vote
from knndist.metrics.registry import Metric
from knndist.model.fitted import Model
from knndist.model.search import assemble_search, lazy_neighbors
from knndist.rows.blocks import Array, LazyRows, gather
from knndist.rows.dask_arrays import task
from knndist.rows.metadata import RowMetadata
from knndist.search.graph import RowSet
from knndist.voting import votes
from knndist.voting.voter import TextEvidence


@dataclass(frozen=True)
class SampleSearch:
    model: Model
    folder: AnalysisFolder
    numbers: Array
    """The sorted row numbers of the sample."""

    def stored(self, name: str, rows: LazyRows, numbers: Array) -> LazyRows:
        return self.folder.sample(name, rows, numbers, self.model)

    def row_set(self, rows: LazyRows) -> RowSet:
        """Return the sample of these features, with its row numbers and groups."""
        groups = self.model.labels.train_groups
        own_groups = None if groups is None else gather(groups, self.numbers)
        metadata = RowMetadata(self.model.train.name, self.numbers, groups=own_groups)
        return RowSet(self.stored("probe", rows, self.numbers), metadata)

    def neighbors(self, rows: RowSet, metric: Metric, k: int) -> DaskArray:
        """Return each row's k nearest among the others, or all the others if they are fewer."""
        problem = assemble_search(rows, None, self.model.job.search, metric, min(k, len(rows) - 1))
        return lazy_neighbors(problem, None, Chunks(), self.folder.workspace.runner.workers)

    def compute(self, *lazy: Any) -> Any:
        """Compute several results in one graph, so that they share their common tasks."""
        return self.folder.workspace.runner.compute(
            task("collect", lambda *results: results, *lazy)
        )

    def k_and_error_rate(self, found: Array) -> tuple[int, float | None]:
        """Return the job's k or, if that is "auto", the best for the sample, and its error rate."""
        errors, k = self.error_rates(found), found.shape[1]
        if errors is None:
            return k, None
        if self.model.job.search.k == "auto":
            k = 1 + int(errors.argmin())
        return k, float(errors[k - 1])

    def error_rates(self, found: Array, *, projection: Projection | None = None) -> Array | None:
        """Return the majority vote's error rate for each k, or None if there are no classes.

        A row that gets no vote, such as a text with no known word, is given the largest class.
        """
        labels, distances = self.model.labels, found["distance"]
        if labels.train is None or not (rule := votes.DecisionRule.of(labels.classes)):
            return None
        truth, has_vote = gather(labels.train, self.numbers), np.isfinite(distances)
        places = np.searchsorted(self.numbers, np.where(has_vote, found["row"], 0))
        if (wordless := self.model.wordless) is not None:
            wordless = np.flatnonzero(np.isin(self.numbers, wordless))
        job = self.model.job.model_copy(update={"projection": projection})
        if text := TextEvidence.of(job, wordless, wordless):
            has_vote &= text.may_vote(distances, places, 0)
        by_k = votes.classify(truth[places], has_vote * 1.0, distances, rule, Vote()).by_k
        by_k = np.where(by_k == votes.ABSTAINED, np.bincount(truth).argmax(), by_k)
        return np.asarray(np.mean(by_k != truth[:, None], axis=0))

    def majority_error_rate(self) -> float | None:
        """Return the error rate of always answering the largest class."""
        labels = self.model.labels
        if labels.train is None or labels.classes is None:
            return None
        sizes = np.bincount(gather(labels.train, self.numbers))
        return float(1 - sizes.max() / sizes.sum())
