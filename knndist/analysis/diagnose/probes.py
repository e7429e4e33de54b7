"""Searches within a sample of the training rows: how distances look, and what projection costs."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.array.core import Array as DaskArray

from knndist.analysis.diagnose import curse
from knndist.analysis.study import Result, Study
from knndist.config.job import Chunks, Projection, Vote
from knndist.metrics import registry as metrics
from knndist.planning.plan import plan_search
from knndist.projection.distortion_graph import distortion
from knndist.projection.graph import project
from knndist.projection.projector import Projector
from knndist.rows.blocks import Array, LazyRows, gather, is_sparse, load
from knndist.rows.dask_arrays import task
from knndist.rows.metadata import RowMetadata
from knndist.rows.sampling import sample_numbers
from knndist.runs.inputs import Inputs
from knndist.search.graph import RowSet, neighbor_graph
from knndist.search.scan import SearchParams
from knndist.storage.artifacts import (
    Dependency,
)
from knndist.voting import votes

PAIRED_ROWS = 512
"""Every pair among so many rows gives the typical distance."""

MOST_DIMENSIONS, SIZES = 1024, 6
EPSILONS = (0.1, 0.3, 0.5)


@dataclass(frozen=True)
class Probe:
    """Each row of the sample is a query among the others."""

    inputs: Inputs
    study: Study
    numbers: Array

    def curse(self) -> Result:
        search, features = self.inputs.job.search, self.inputs.features
        few = self.numbers[sample_numbers(None, len(self.numbers), PAIRED_ROWS, search.seed)]
        whole = self._side("probe", features.held_out, self.numbers)
        paired = RowSet(
            self._rows("pairs", features.held_out, few), RowMetadata(whole.metadata.source, few)
        )
        lists, typical = self._near_and_far(whole, paired, features.metric, self.inputs.k)
        nearest, (k, error_rate) = lists["distance"][:, 0], self._k_and_error_rate(lists)
        found = curse.contrast(nearest, typical)
        cube = [self._cube(dimensions) for dimensions in curse.CUBE_DIMENSIONS]
        ratio, ratios = found["ratio"], [entry["ratio"] for entry in cube]
        return {
            "metric": search.metric,
            **found,
            "duplicates": float(np.mean(nearest == 0)),
            "like_cube": None if ratio is None else curse.like_cube(ratio, ratios),
            "cube": cube,
            "k": k,
            "error_rate": error_rate,
        }

    def dominant_column(self) -> Result | None:
        """The number column with the most variance and its share, if scaling would change that."""
        train, settings = self.inputs.train, self.inputs.features.depends_on
        if settings.get(Dependency.SCALE) != "none" or is_sparse(train.features):
            return None
        sample = np.ma.masked_invalid(load(self._rows("probe", train.features, self.numbers)))
        with np.errstate(all="ignore"):
            variances = np.nan_to_num(sample.var(axis=0, dtype=float).filled(0))
        variances[list(train.schema.categories)] = 0
        if np.count_nonzero(variances) < 2:
            return None
        at = int(variances.argmax())
        share = float(1 / (variances / variances[at]).sum())
        return {"name": train.feature_names[at], "share": share}

    def projection(self) -> Result:
        """The inputs must have a metric that a projection keeps."""
        job, features, rows = self.inputs.job, self.inputs.features, self.inputs.train.rows
        side, k = self._side("probe", features.train, self.numbers), self.inputs.k
        (true,) = self._compute(
            self._search(side, features.metric, 4 * k + 16)
        )  # reaches past ties
        k, error_rate = self._k_and_error_rate(true[:, :k])
        need, settings = 8 * math.log(rows), job.projection or Projection(dimensions=1)
        sizes = []
        for dimensions in self._sizes():
            asked = Projection(kind=settings.kind, seed=settings.seed, dimensions=dimensions)
            cost = self._cost(side, asked, true, k)
            sizes.append({"dimensions": dimensions, "epsilon": math.sqrt(need / dimensions)} | cost)
        return {
            "kind": settings.kind,
            "metric": job.search.metric,
            "k": k,
            "error_rate": error_rate,
            "majority_error_rate": None if error_rate is None else self._majority_error_rate(),
            "sizes": sizes,
            "bound": [{"epsilon": e, "dimensions": math.floor(need / e**2) + 1} for e in EPSILONS],
        }

    def _sizes(self) -> list[int]:
        """Powers of two below the width, and the job's own size."""
        asked, width = self.inputs.job.projection, self.inputs.features.train.shape[1]
        powers = [2**n for n in range(1, MOST_DIMENSIONS.bit_length()) if 2**n < width][-SIZES:]
        own = [Projector.of(asked, self.inputs.train.rows, width).dimensions] if asked else []
        return sorted({*powers, *own})

    def _cost(self, side: RowSet, settings: Projection, true: Array, k: int) -> Result:
        search, workers = self.inputs.job.search, self.study.runner.workers
        projector = Projector.of(settings, *side.rows.shape, side.rows.dtype)
        memory, source = workers.task_memory, side.metadata.source
        small = project(side.rows, projector, source=source, memory=memory, cores=workers.cores)
        lists = self._search(replace(side, rows=small), self.inputs.features.metric, k)
        bent = distortion(
            side.rows, small, k=k, seed=search.seed, memory=memory,
            metric="cosine" if search.metric == "cosine" else "euclidean",
        )  # fmt: skip
        found, measured = self._compute(lists, bent)
        as_near = np.where(true["distance"] <= true["distance"][:, k - 1 : k], true["row"], -2)
        errors = self._error_rates(found)
        return {
            "median": measured.median,
            "worst": measured.worst,
            "neighbors_kept": float(np.mean([*map(np.isin, found["row"], as_near)])),
            "error_rate": None if errors is None else float(errors[-1]),
        }

    def _k_and_error_rate(self, found: Array) -> tuple[int, float | None]:
        """The job's k or, if that is "auto", the best for the sample."""
        errors, k = self._error_rates(found), found.shape[1]
        if errors is None:
            return k, None
        if self.inputs.job.search.k == "auto":
            k = 1 + int(errors.argmin())
        return k, float(errors[k - 1])

    def _error_rates(self, found: Array) -> Array | None:
        """Of the plain majority vote, for each k."""
        labels = self.inputs.labels
        if labels.train is None or not (rule := votes.DecisionRule.of(labels.classes)):
            return None
        truth, real = gather(labels.train, self.numbers), np.isfinite(found["distance"])
        said = truth[np.searchsorted(self.numbers, np.where(real, found["row"], 0))]
        verdicts = votes.classify(said, real * 1.0, found["distance"], rule, Vote())
        return np.asarray(np.mean(verdicts.by_k != truth[:, None], axis=0))

    def _majority_error_rate(self) -> float:
        assert self.inputs.labels.train is not None
        sizes = np.bincount(gather(self.inputs.labels.train, self.numbers))
        return float(1 - sizes.max() / sizes.sum())

    def _cube(self, dimensions: int) -> Result:
        """As many points as the sample has: the more there are, the nearer the nearest."""
        shape, seed = (len(self.numbers), dimensions), self.inputs.job.search.seed
        points = task("cube", partial(_uniform, shape, seed))
        whole = RowSet.whole(da.from_delayed(points, shape, np.float32), "the unit cube")
        lists, typical = self._near_and_far(whole, whole[:PAIRED_ROWS], metrics.EUCLIDEAN, 1)
        return {"dimensions": dimensions, **curse.contrast(lists["distance"], typical)}

    def _near_and_far(
        self, whole: RowSet, paired: RowSet, metric: metrics.Metric, k: int
    ) -> tuple[Array, Array]:
        """Each row's k nearest, and the distances between all pairs."""
        searches = self._search(whole, metric, k), self._search(paired, metric, PAIRED_ROWS)
        near, far = self._compute(*searches)
        return near, far["distance"]

    def _search(self, side: RowSet, metric: metrics.Metric, k: int) -> DaskArray:
        search, k = self.inputs.job.search, min(k, len(side) - 1)
        params = SearchParams(k, metric, search.ties or "shuffled", search.seed, leave_one_out=True)
        plan = plan_search(side.rows, side.rows, k, self.study.runner.workers, Chunks())
        return neighbor_graph(side, side, params, plan)

    def _compute(self, *lazy: Any) -> Any:
        """As one graph, so that what they share is computed once."""
        return self.study.runner.compute(task("collect", lambda *results: results, *lazy))

    def _side(self, name: str, rows: LazyRows, numbers: Array) -> RowSet:
        groups = self.inputs.labels.train_groups
        own = None if groups is None else gather(groups, numbers)
        metadata = RowMetadata(self.inputs.train.name, numbers, groups=own)
        return RowSet(self._rows(name, rows, numbers), metadata)

    def _rows(self, name: str, rows: LazyRows, numbers: Array) -> LazyRows:
        return self.study.sample(name, rows, numbers, self.inputs.train.stamp)


def _uniform(shape: tuple[int, int], seed: int) -> Array:
    return np.random.default_rng(seed).random(shape, np.float32)
