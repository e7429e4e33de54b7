"""The partition stage: decides from a sample whether cells pay, and orders the training rows.

A partition is only ever a shortcut. A search gives the same result with it or without.
"""

import math
import shutil

import numpy as np

from knndist.cluster.runner import Runner
from knndist.config.job import is_local
from knndist.features.folds import FoldedRows
from knndist.kernels import blas
from knndist.planning.memory import Shape
from knndist.planning.plan import Plan
from knndist.rows.blocks import Array, LazyRows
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

MIN_ROWS = 1 << 19
"""A task can index a smaller training set by itself, at little cost."""

_MAX_CELLS, _MAX_WIDTH = 2048, 4096
SAMPLE_ROWS, _SAMPLE_VALUES = 1 << 15, 1 << 22
_PROBES, _PROBE_CELLS = 128, 32

_MAX_SHARE = 0.25
"""If the probe's cells leave more of the pairs, large blocks in any order are searched faster."""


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
    if len(train) < MIN_ROWS:  # A small job on an object store is spared the two reads below.
        files.remove(url)
        return None
    if found := open_partition(url, dependencies, train.metadata.source):
        return found
    if not (is_resumed := _is_current(url, dependencies) and is_begun(url)):
        files.remove(url)
    rows = train.rows
    if not isinstance(rows, LazyRows) or isinstance(rows, FoldedRows):
        return None
    if not may_pay(Shape.of(rows), params, plan):
        return None
    with runner.observer.stage("partition"):
        if not is_resumed:
            # The rows are stored twice while they are ordered, and the neighbors must fit too.
            size = 2 * len(train) * record_type(train).itemsize
            size += plan.test.rows * plan.k * 16 if plan else 0
            if not has_room(url, size) or (cells := _fit_cells(train, params)) is None:
                return None
            record_on(begin_ordering(train, cells, url, runner), dependencies)
        return finish_ordering(train, params.metric, url, runner)


def may_pay(train: Shape, params: SearchParams, plan: Plan | None) -> bool:
    """Return whether a partition would save work, if most pairs of these rows can be skipped."""
    if not _has_cells(train, params) or train.rows < MIN_ROWS:
        return False
    if plan is None:
        return True
    # Without a partition, every test chunk indexes every block, and every query walks every index.
    # The unit is the time to index one row.
    blocks = math.ceil(train.rows / plan.block_rows)
    repeated = (plan.test_chunks - 1) * train.rows + 3 * (blocks - 1) * plan.test.rows
    return not plan.asked.train and repeated > 3 * (train.rows + plan.test.rows)


def can_skip_most(sample: RowSet, train: Shape, params: SearchParams) -> bool:
    """Return whether a few cells rule out most pairs of a shuffled sample of the training rows."""
    if not _has_cells(train, params) or len(sample) < 2 * _PROBES:
        return False
    probes, others = sample[:_PROBES], sample[_PROBES:]
    # This neighbor in the sample is about as far as the k-th in the whole set, or farther.
    rank = max(1, params.k * len(sample) // train.rows)
    found = search(
        probes.rows, probes.metadata, others.rows, others.metadata, None,
        params=SearchParams(rank, params.metric), block_rows=len(others),
    )  # fmt: skip
    radii = params.metric.pruning_radius(train.width, found["distance"][:, -1])
    with blas.one_thread():
        points = points_of(params.metric, others.rows, others.metadata)
        cells = Cells.fit(points, _PROBE_CELLS)
        labels, margins = cells.assign(points)
        queries = points_of(params.metric, probes.rows, probes.metadata)
        bounds = cells.bounds(margins).lower_bounds(queries)[1]
    return bool((bounds <= radii[:, None]).mean(axis=0)[labels].mean() <= _MAX_SHARE)


def cell_count(rows: int) -> int:
    """Return how many cells a set gets. More skip more, but every row meets every center."""
    return min(math.ceil(math.sqrt(rows) / 16), _MAX_CELLS)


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


def _has_cells(train: Shape, params: SearchParams) -> bool:
    return params.metric.bounds_euclidean and not train.is_sparse and train.width <= _MAX_WIDTH


def _fit_cells(train: RowSet, params: SearchParams) -> Cells | None:
    """Return cells for the training rows, or None if a sample shows that they skip too little."""
    assert isinstance(train.rows, LazyRows)
    size = min(SAMPLE_ROWS, _SAMPLE_VALUES // train.rows.shape[1])
    numbers = sample_runs(None, len(train), size, seed=0)
    order = np.random.default_rng(0).permutation(len(numbers))
    metadata = RowMetadata(train.metadata.source, numbers[order])
    sample = RowSet(take_rows(train.rows, numbers)[order], metadata)
    if not can_skip_most(sample, Shape.of(train.rows), params):
        return None
    with blas.one_thread():
        cells = Cells.fit(points_of(params.metric, sample.rows, metadata), cell_count(len(train)))
    return cells._replace(centers=cells.centers[_chained(cells.centers)])


def _chained(centers: Array) -> list[int]:
    """Order the centers so that each is near the one before, which keeps a test chunk compact."""
    norms = np.einsum("ij,ij->i", centers, centers)
    scores = norms - 2 * centers @ centers.T
    order = [int(norms.argmax())]
    for _ in range(len(centers) - 1):
        scores[:, order[-1]] = np.inf
        order.append(int(scores[order[-1]].argmin()))
    return order
