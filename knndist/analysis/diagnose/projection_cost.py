"""Measures what projections of several sizes would do to the sample's distances and votes."""

import math
from dataclasses import replace

import numpy as np

from knndist.analysis.diagnose.sample_search import SampleSearch
from knndist.analysis.results import JohnsonLindenstraussBound, ProjectionCost, ProjectionTrial
from knndist.config.job import Projection
from knndist.projection.distortion_graph import distortion
from knndist.projection.graph import project
from knndist.projection.projector import Projector
from knndist.rows.blocks import Array
from knndist.search.graph import RowSet

MAX_DIMENSIONS, SIZES = 1024, 6
EPSILONS = (0.1, 0.3, 0.5)


def measure_projections(sample: SampleSearch) -> ProjectionCost:
    """Try the job's own size and some powers of two. The metric must allow a projection."""
    model, job, k = sample.model, sample.model.job, sample.model.k
    count, width = model.features.shape
    rows = sample.row_set(model.features)
    # The extra neighbors show which rows tie with the k-th.
    (exact,) = sample.compute(sample.neighbors(rows, model.metric, 4 * k + 16))
    k, error_rate = sample.k_and_error_rate(exact[:, :k])
    sizes = [2**n for n in range(1, MAX_DIMENSIONS.bit_length()) if 2**n < width][-SIZES:]
    if job.projection:
        sizes.append(Projector.of(job.projection, count, width).dimensions)
    given, factor = job.projection or Projection(dimensions=1), 8 * math.log(count)
    trials = [
        Projection(kind=given.kind, seed=given.seed, dimensions=size) for size in sorted(set(sizes))
    ]
    return ProjectionCost(
        kind=given.kind,
        metric=str(job.search.metric),
        k=k,
        error_rate=error_rate,
        majority_error_rate=sample.majority_error_rate(),
        sizes=[_try_projection(sample, rows, trial, exact, k, factor) for trial in trials],
        bound=[
            JohnsonLindenstraussBound(epsilon=epsilon, dimensions=int(factor / epsilon**2) + 1)
            for epsilon in EPSILONS
        ],
    )


def _try_projection(
    sample: SampleSearch, rows: RowSet, settings: Projection, exact: Array, k: int, factor: float
) -> ProjectionTrial:
    """Project the sample to one size, and measure what that does to its neighbors.

    `factor` is dimensions × ε² in the Johnson–Lindenstrauss bound.
    """
    search, workers = sample.model.job.search, sample.folder.workspace.runner.workers
    projector = Projector.of(settings, *rows.rows.shape, rows.rows.dtype)
    memory, source = workers.task_memory, rows.metadata.source
    small = project(rows.rows, projector, source=source, memory=memory, cores=workers.cores)
    found, distorted = sample.compute(
        sample.neighbors(replace(rows, rows=small), sample.model.metric, k),
        distortion(
            rows.rows, small, k=k, seed=search.seed, memory=memory,
            metric="cosine" if search.metric == "cosine" else "euclidean",
        ),
    )  # fmt: skip
    within_kth = np.where(exact["distance"] <= exact["distance"][:, k - 1 : k], exact["row"], -2)
    errors = sample.error_rates(found, projection=settings)
    return ProjectionTrial(
        dimensions=projector.dimensions,
        epsilon=math.sqrt(factor / projector.dimensions),
        median=distorted.median,
        worst=distorted.worst,
        neighbors_kept=float(np.mean([*map(np.isin, found["row"], within_kth)])),
        error_rate=None if errors is None else errors[-1],
    )
