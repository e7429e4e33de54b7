"""What a job will take, before it is run."""

import math
import tempfile
from dataclasses import replace
from typing import Any

from knndist.graphs.plan import FAN_IN, PROCESS_BYTES, Plan, Shape, plan_shapes
from knndist.job import Job
from knndist.methods import kernels
from knndist.pipeline import reuse
from knndist.pipeline.inputs import Inputs, read_inputs
from knndist.pipeline.projecting import layout_of, projector_of
from knndist.pipeline.runner import Runner
from knndist.rows import LazyRows
from knndist.storage import files
from knndist.storage.neighbours import NeighbourStore


def plan_of(inputs: Inputs, runner: Runner, begun: NeighbourStore | None = None) -> Plan:
    """One neighbour more than k is searched for, to tell whether the k-th is tied."""
    features, projector = inputs.features, projector_of(inputs)

    def shape(rows: LazyRows) -> Shape:
        if projector is None:
            return Shape.of(rows)
        stored = layout_of(rows, projector, runner).row_chunk, projector.dimensions
        return Shape(rows.shape[0], projector.dimensions, projector.dtype, stored)

    test = shape(features.train if features.test is None else features.test)
    if begun:
        test = replace(test, kept_chunk=begun.indices.stored_chunk[0])
    k = begun.k if begun else inputs.k
    return plan_shapes(test, shape(features.train), k + 1, runner.workers, inputs.job.chunks)


def describe(job: Job, runner: Runner) -> dict[str, Any]:
    """Files that are not Zarr have no known shape, so they are read into a temporary folder."""
    reuse.of_sources(job)
    with tempfile.TemporaryDirectory(prefix="knndist-") as work:
        inputs = read_inputs(job, work, runner)
        plan, workers = plan_of(inputs, runner), runner.workers
        disk = sum(facts["size"] for facts in files.contents(work).values())
        peak, facts = plan.peak_bytes, {}
        if projector := projector_of(inputs):
            sets = [
                rows for rows in (inputs.features.train, inputs.features.test) if rows is not None
            ]
            layouts = [layout_of(rows, projector, runner) for rows in sets]
            task_bytes = max(layout.peak_bytes for layout in layouts)
            peak = max(peak, PROCESS_BYTES + workers.threads * task_bytes)
            disk += (
                sum(rows.shape[0] for rows in sets)
                * projector.dimensions
                * projector.dtype.itemsize
            )
            facts["projection"] = {
                "from": projector.width,
                "dimensions": projector.dimensions,
                "tasks": sum(layout.tasks for layout in layouts),
            }
    classes = len(inputs.labels.classes.names) if inputs.labels.classes else 0
    pair_tasks = plan.test_chunks * plan.train_chunks
    windows = math.ceil(plan.train_chunks / plan.window_chunks)
    return facts | {
        "test_rows": plan.test.rows,
        "train_rows": plan.train.rows,
        "columns": plan.train.width,
        "k": inputs.k,
        "metric": inputs.job.search.metric,
        "kernel": kernels.forced() or kernels.available()[0],
        "workers": workers.count,
        "threads": workers.threads,
        "memory_limit_bytes": workers.memory,
        "test_chunk": plan.test_chunk,
        "test_chunks": plan.test_chunks,
        "train_chunk": plan.train_chunk,
        "train_chunks": plan.train_chunks,
        "block_rows": min(plan.block_rows, plan.train_chunk),
        "pair_tasks": pair_tasks,
        "merge_tasks": math.ceil((pair_tasks - plan.test_chunks * windows) / (FAN_IN - 1)),
        "merge_levels": plan.merge_levels,
        "windows": windows,
        "peak_memory_bytes": peak,
        "disk_bytes": disk + plan.test.rows * (16 * inputs.k + 8 * classes + 56),
        "search_seconds": plan.seconds,
    }
