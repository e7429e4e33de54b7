"""The partition stage: decides from a sample whether cells pay, and orders the training rows.

A partition is only ever a shortcut. A search gives the same result with it or without.
"""

import math
import shutil
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from knndist.cluster.runner import Runner
from knndist.config.job import is_local
from knndist.features.folds import FoldedRows
from knndist.kernels import blas
from knndist.metrics.points import Points
from knndist.planning.plan import Plan
from knndist.rows.blocks import Array, LazyRows, is_sparse
from knndist.rows.metadata import RowMetadata
from knndist.rows.sampling import sample_runs, take_rows
from knndist.search.cells import Cells
from knndist.search.chunk_pair import points_of, search
from knndist.search.graph import RowSet
from knndist.search.ordering import (
    OrderedRows,
    begin_ordering,
    finish_ordering,
    is_begun,
    record_type,
)
from knndist.search.scan import SearchParams
from knndist.storage import files
from knndist.storage.arrays import reopen
from knndist.storage.artifacts import Dependencies, is_current, record_on, recorded_on

FEWEST_ROWS = 1 << 19
"""A task can index a smaller training set by itself, at little cost."""

_MOST_CELLS, _MOST_WIDTH = 2048, 4096
_SAMPLE_ROWS, _SAMPLE_VALUES = 1 << 15, 1 << 22
_PROBES, _PROBE_CELLS = 128, 32

_MOST_SHARE = 0.25
"""If the probe's cells leave more of the pairs, large blocks in any order are searched faster."""


class Partitioning(NamedTuple):
    """A partition that is worth building."""

    cells: Cells
    disk_bytes: int
    """The size of the ordered copy. Twice as much is needed while it is built."""


def open_partition(url: str, dependencies: Dependencies, source: str) -> OrderedRows | None:
    """Return the partition at `url`, or None unless it is finished and current."""
    return OrderedRows.open(url, source) if _is_current(url, dependencies) else None


def partition_rows(
    train: RowSet,
    params: SearchParams,
    url: str,
    dependencies: Dependencies,
    runner: Runner,
    plan: Plan | None = None,
) -> OrderedRows | None:
    """Return the partition at `url`, after building it if that pays and the disk has room.

    `plan` is the search that it has to pay for. Without one, any number of searches may follow.
    """
    if found := open_partition(url, dependencies, train.metadata.source):
        return found
    if not (is_resumed := _is_current(url, dependencies) and is_begun(url)):
        files.remove(url)
    if not _may_pay(train, params, plan):
        return None
    with runner.observer.stage("partition"):
        if not is_resumed:
            chosen = choose_partitioning(train, params, plan)
            # The neighbors must fit too.
            results = plan.test.rows * plan.k * 16 if plan else 0
            if not chosen or not has_room(url, 2 * chosen.disk_bytes + results):
                return None
            record_on(begin_ordering(train, chosen.cells, url, runner), dependencies)
        return finish_ordering(train, params.metric, url, runner)


def choose_partitioning(
    train: RowSet, params: SearchParams, plan: Plan | None = None
) -> Partitioning | None:
    """Return cells for the training rows, or None if a sample shows that they would not pay."""
    if not _may_pay(train, params, plan):
        return None
    assert isinstance(train.rows, LazyRows)
    size = min(_SAMPLE_ROWS, _SAMPLE_VALUES // train.rows.shape[1])
    numbers = sample_runs(None, len(train), size, seed=0)
    order = np.random.default_rng(0).permutation(len(numbers))
    rows = take_rows(train.rows, numbers)[order]
    metadata = RowMetadata(train.metadata.source, numbers[order])
    with blas.one_thread():
        points = points_of(params.metric, rows, metadata)
        rank = max(1, params.k * len(numbers) // len(train))
        if _share_left(points, RowSet(rows, metadata), replace(params, k=rank)) > _MOST_SHARE:
            return None
        cells = Cells.fit(points, cell_count(len(train)))
    cells = cells._replace(centers=cells.centers[_chained(cells.centers)])
    return Partitioning(cells, len(train) * record_type(train).itemsize)


def cell_count(rows: int) -> int:
    """Return how many cells a set gets. More skip more, but every row meets every center."""
    return min(math.ceil(math.sqrt(rows) / 16), _MOST_CELLS)


def has_room(url: str, size: int) -> bool:
    """Return whether a tenth of the free disk would remain. An object store always has room."""
    if not is_local(url):
        return True
    folder = url.rpartition("/")[0]
    files.make_folder(folder)
    return size < 0.9 * shutil.disk_usage(folder).free


def _is_current(url: str, dependencies: Dependencies) -> bool:
    found = reopen(url)
    return found is not None and is_current(recorded_on(found[0]), dependencies)


def _may_pay(train: RowSet, params: SearchParams, plan: Plan | None) -> bool:
    """Return whether cells apply, and would save enough work on rows that can be skipped."""
    rows = train.rows
    if not isinstance(rows, LazyRows) or isinstance(rows, FoldedRows) or is_sparse(rows):
        return False
    if not params.metric.bounds_euclidean or rows.shape[1] > _MOST_WIDTH:
        return False
    if len(train) < FEWEST_ROWS or plan is None:
        return len(train) >= FEWEST_ROWS
    # Without a partition, every test chunk indexes every block, and every query walks every index.
    # The unit is the time to index one row.
    blocks = math.ceil(len(train) / plan.block_rows)
    repeated = (plan.test_chunks - 1) * len(train) + 3 * (blocks - 1) * plan.test.rows
    return not plan.asked.train and repeated > 3 * (len(train) + plan.test.rows)


def _share_left(points: Points, sample: RowSet, params: SearchParams) -> float:
    """Return the share of the sample's pairs that a few cells cannot rule out."""
    count = min(_PROBES, len(sample) // 2)
    probes, others = sample[:count], sample[count:]
    found = search(
        probes.rows, probes.metadata, others.rows, others.metadata, None,
        params=params, block_rows=len(others),
    )  # fmt: skip
    radii = params.metric.pruning_radius(points.rows.shape[1], found["distance"][:, -1])
    chosen = np.arange(count, len(sample))
    cells = Cells.fit(points, _PROBE_CELLS, chosen)
    labels, margins = cells.assign(points, chosen)
    bounds = cells.bounds(margins).lower_bounds(points, np.arange(count))[1]
    return float((bounds <= radii[:, None]).mean(axis=0)[labels].mean())


def _chained(centers: Array) -> list[int]:
    """Order the centers so that each is near the one before, which keeps a test chunk compact."""
    norms = np.einsum("ij,ij->i", centers, centers)
    scores = norms - 2 * centers @ centers.T
    order = [int(norms.argmax())]
    for _ in range(len(centers) - 1):
        scores[:, order[-1]] = np.inf
        order.append(int(scores[order[-1]].argmin()))
    return order
