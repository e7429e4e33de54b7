"""Estimates the chunks, memory, disk and time of a job before it is run."""

import math
import tempfile
from contextlib import closing
from typing import Any

from knndist.analysis.forecast.calibration import calibrate
from knndist.analysis.forecast.label_check import check_labels
from knndist.analysis.forecast.preview import open_sets, preview
from knndist.cluster.runner import Runner
from knndist.config.job import Job
from knndist.model.fitted import Model, Queries
from knndist.model.search import plan_for
from knndist.planning.costs import Costs
from knndist.planning.plan import FAN_IN, Plan
from knndist.planning.windows import Throughput, next_window
from knndist.projection.projector import projected_dtype
from knndist.projection.stage import layout_for
from knndist.rows.blocks import LazyRows
from knndist.search.filters import backends
from knndist.search.partition import cell_count
from knndist.storage import files
from knndist.tuning.params import MAX_QUERIES
from knndist.tuning.scaling import choose_scale

_START_SECONDS = 0.4
"""The time to start a local cluster and to load the kernels."""


def describe(job: Job, runner: Runner) -> dict[str, Any]:
    """Return what `knndist plan` prints. It runs in this process, so the workers need not exist."""
    job = job.without_radius("plan estimates only searches for the k nearest")
    workers = runner.workers
    with (
        tempfile.TemporaryDirectory(prefix="knndist-") as work,
        closing(Runner(observer=runner.observer)) as here,
    ):
        train, test = open_sets(job, work, here)
        ingested = sum(file["size"] for file in files.contents(work).values())
        labels, label_summary = check_labels(job, train, test, f"{work}/checked-labels.zarr")
        scale = choose_scale(job, train, labels, None).name
        model, queries = preview(job, train, test, scale, here)
        plan = plan_for(model, queries.rows, workers)
        costs, projection_seconds, is_partitioned, read_share = calibrate(model, queries, plan)
    peak_bytes, partition_bytes, scratch_bytes = plan.peak_bytes, 0, 0
    if is_partitioned:
        partition_bytes, scratch_bytes = _partition_bytes(plan, queries)
        plan = plan.for_cells(cell_count(plan.train.rows))
    rows_read = math.ceil(plan.test_chunks * plan.train.rows * read_share)
    forecast = {
        "k": model.k,
        "metric": model.job.search.metric,
        "scale": scale,
        "kernel": backends.forced() or backends.available()[0],
        "workers": workers.count,
        "threads": workers.threads,
        "memory_limit_bytes": workers.memory,
        "peak_memory_bytes": peak_bytes,
        "disk_bytes": ingested + _written_bytes(model, queries) + partition_bytes + scratch_bytes,
        "read_bytes": rows_read * _row_bytes(model, plan),
        "search_seconds": _START_SECONDS + plan.seconds(costs),
    }
    if is_partitioned:
        forecast["partition"] = {"cells": cell_count(plan.train.rows), "bytes": partition_bytes}
    if job.command == "classify":
        forecast["labels"] = label_summary
    if job.is_tuned and job.test:
        tuning = plan_for(model, model.rows[:MAX_QUERIES], workers)
        forecast["tuning_seconds"] = tuning.seconds(costs)
    if projector := model.projector:
        forecast["projection"] = {
            "from": projector.width,
            "dimensions": projector.dimensions,
            "tasks": sum(
                layout_for(rows, projector, workers).tasks for rows in _sets(model, queries)
            ),
            "seconds": projection_seconds,
        }
    return _chunks(plan.paced(costs), costs) | forecast


def _chunks(plan: Plan, costs: Costs) -> dict[str, Any]:
    """Return the chunks and tasks of a search that keeps the measured speed."""
    splits = plan.train_splits
    rows = plan.train.rows / splits
    rate = Throughput(plan.test_chunk * rows / costs.seconds(plan.test_chunk, rows, plan.k))
    window, _ = next_window(plan, plan.test_chunk, plan.train.rows, splits, rate, bounded=True)
    windows = math.ceil(plan.train.rows / window)
    merged = math.ceil(plan.train_chunks / windows)
    return {
        "test_rows": plan.test.rows,
        "train_rows": plan.train.rows,
        "columns": plan.train.width,
        "test_chunk": plan.test_chunk,
        "test_chunks": plan.test_chunks,
        "train_chunk": plan.train_chunk,
        "train_chunks": plan.train_chunks,
        "block_rows": min(plan.block_rows, plan.train_chunk),
        "pair_tasks": plan.test_chunks * plan.train_chunks,
        "merge_tasks": plan.test_chunks * windows * math.ceil((merged - 1) / (FAN_IN - 1)),
        "merge_levels": math.ceil(round(math.log(merged, FAN_IN), 9)),
        "windows": windows,
    }


def _row_bytes(model: Model, plan: Plan) -> int:
    if model.projector:
        return plan.train.width * plan.train.dtype.itemsize
    stored = model.train.features
    if stored.values_per_row is not None:
        return math.ceil(stored.values_per_row * (stored.dtype.itemsize + 4))
    return stored.shape[1] * stored.dtype.itemsize


def _partition_bytes(plan: Plan, queries: Queries) -> tuple[int, int]:
    """Return the size of the ordered training rows, and of what is stored only during the run."""
    train, test = (
        shape.rows * (shape.width * shape.dtype.itemsize + 8) for shape in (plan.train, plan.test)
    )
    results = plan.test.rows * (16 * plan.k + 8)
    return train, max(train, results + (0 if queries.leave_one_out else test))


def _sets(model: Model, queries: Queries) -> list[LazyRows]:
    return [model.rows] if queries.leave_one_out else [model.rows, queries.rows]


def _written_bytes(model: Model, queries: Queries) -> int:
    """Return the size of what a run writes, with predictions as for two classes."""
    projector = model.projector
    dimensions = projector.dimensions if projector else 0
    copies = sum(
        rows.shape[0] * (4 + dimensions * projected_dtype(rows.dtype).itemsize)
        for rows in _sets(model, queries)
    )
    return copies + queries.dataset.rows * (16 * model.k + 72)
