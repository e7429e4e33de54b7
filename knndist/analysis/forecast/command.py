"""What a job will take, before it is run."""

import math
import tempfile
from contextlib import closing
from typing import Any

from knndist.analysis.forecast.calibration import measured
from knndist.analysis.forecast.label_check import check_labels
from knndist.analysis.forecast.preview import open_sets, preview
from knndist.cluster.runner import Runner
from knndist.config.job import Job
from knndist.planning.costs import Costs
from knndist.planning.plan import FAN_IN, Plan
from knndist.planning.windows import Throughput, next_window
from knndist.projection.projector import projected_dtype
from knndist.runs.inputs import Inputs
from knndist.runs.planning import layouts, plan_of
from knndist.runs.projecting import projector_of
from knndist.search.filters import backends as kernels
from knndist.storage import files
from knndist.tuning.params import MOST_QUERIES
from knndist.tuning.scaling import choose_scale

_START_SECONDS = 0.4
"""For a local cluster, and loading the kernels."""


def describe(job: Job, runner: Runner) -> dict[str, Any]:
    """The workers need not exist: all that runs does so on this process's threads."""
    workers = runner.workers
    with (
        tempfile.TemporaryDirectory(prefix="knndist-") as work,
        closing(Runner(observer=runner.observer)) as here,
    ):
        train, test = open_sets(job, work, here)
        ingested = sum(facts["size"] for facts in files.contents(work).values())
        labels, label_facts = check_labels(job, train, test, f"{work}/checked-labels.zarr")
        scale = choose_scale(job, train, labels, None).name
        inputs = preview(job, train, test, scale, work, here)
        plan = plan_of(inputs, workers)
        costs, projection_seconds = measured(inputs, plan)
    facts = {
        "k": inputs.k,
        "metric": inputs.job.search.metric,
        "scale": scale,
        "kernel": kernels.forced() or kernels.available()[0],
        "workers": workers.count,
        "threads": workers.threads,
        "memory_limit_bytes": workers.memory,
        "peak_memory_bytes": plan.peak_bytes,
        "disk_bytes": ingested + _written_bytes(inputs),
        "read_bytes": plan.test_chunks * plan.train.rows * _row_bytes(inputs, plan),
        "search_seconds": _START_SECONDS + plan.seconds(costs),
    }
    if job.command == "classify":
        facts["labels"] = label_facts
    if job.is_tuned and job.test:
        tuning = plan_of(inputs, workers, queries=inputs.features.train[:MOST_QUERIES])
        facts["tuning_seconds"] = tuning.seconds(costs)
    if projector := projector_of(inputs):
        facts["projection"] = {
            "from": projector.width,
            "dimensions": projector.dimensions,
            "tasks": sum(layout.tasks for layout in layouts(inputs, workers)),
            "seconds": projection_seconds,
        }
    return _chunks(plan.paced(costs), costs) | facts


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


def _row_bytes(inputs: Inputs, plan: Plan) -> int:
    if projector_of(inputs):
        return plan.train.width * plan.train.dtype.itemsize
    stored = inputs.train.features
    if stored.values_per_row is not None:
        return math.ceil(stored.values_per_row * (stored.dtype.itemsize + 4))
    return stored.shape[1] * stored.dtype.itemsize


def _written_bytes(inputs: Inputs) -> int:
    """The predictions are counted as if there were two classes."""
    projector = projector_of(inputs)
    dimensions = projector.dimensions if projector else 0
    copies = sum(
        rows.shape[0] * (4 + dimensions * projected_dtype(rows.dtype).itemsize)
        for rows in inputs.sets
    )
    return copies + inputs.queries.rows * (16 * inputs.k + 72)
