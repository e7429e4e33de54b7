"""The result of a run, as a typed record and as metrics.json."""

import json
import time
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

from knndist.cluster.runner import Runner
from knndist.evaluation.label_digests import label_digests
from knndist.evaluation.records import INLINE, OPTIONAL, to_json
from knndist.evaluation.stage import Evaluation
from knndist.model.fitted import Model, Queries
from knndist.model.summary import input_summary, projection_summary
from knndist.model.workspace import Workspace
from knndist.search.lists import StoredLists
from knndist.search.radius_store import RadiusNeighbors
from knndist.search.stage import SearchOutcome
from knndist.storage import files
from knndist.storage.arrays import FORMAT
from knndist.storage.run_folder import METRICS


@dataclass(frozen=True)
class RunResult:
    """The fields of metrics.json, which docs/reference/results.md defines."""

    format: int
    rows: int
    k: int | None
    metric: str | None
    ties: str | None
    leave_one_out: bool
    radius: float | None = field(metadata=OPTIONAL)
    pairs: int | None = field(metadata=OPTIONAL)
    evaluation: Evaluation | None = field(metadata=INLINE)
    tuning: dict[str, Any] | None = field(metadata=OPTIONAL)
    input: dict[str, Any]
    label_digests: dict[str, str | None]
    projection: dict[str, Any] | None = field(metadata=OPTIONAL)
    kernel: str | None
    chunks_searched: int
    chunks_reused: int
    pairs_compared: int
    timings: dict[str, float]
    version: str


def write_result(
    model: Model,
    queries: Queries,
    store: StoredLists | None,
    searched: SearchOutcome,
    evaluation: Evaluation | None,
    workspace: Workspace,
    started: float,
) -> dict[str, Any]:
    """Write metrics.json, which marks the run as finished, and return its content."""
    folder, search = workspace.folder, model.job.search
    if searched.pairs_by_kernel:
        folder.record(kernel=searched.pairs_by_kernel.most_common(1)[0][0])
    within = store if isinstance(store, RadiusNeighbors) else None
    test = None if queries.leave_one_out else queries.dataset
    result = RunResult(
        format=FORMAT,
        rows=queries.dataset.rows,
        k=within.limit if within else model.choices.k,
        metric=search.metric,
        ties=search.ties,
        leave_one_out=queries.leave_one_out,
        radius=within.radius if within else None,
        pairs=within.count_pairs() if within else None,
        evaluation=evaluation,
        tuning=model.choices.tuning,
        input=input_summary(model, queries),
        label_digests=label_digests(model.job, model.train, test),
        projection=projection_summary(model),
        kernel=folder.recorded("kernel"),
        chunks_searched=searched.chunks_searched,
        chunks_reused=searched.chunks_reused,
        pairs_compared=searched.pairs_compared,
        timings=timings(workspace.runner, started),
        version=version("knndist"),
    )
    metrics: dict[str, Any] = to_json(result)
    files.write(folder.place(METRICS), json.dumps(metrics, allow_nan=False).encode() + b"\n")
    return metrics


def timings(runner: Runner, started: float) -> dict[str, float]:
    """Return the seconds of each stage, and in total."""
    seconds = {**runner.observer.seconds, "total": time.perf_counter() - started}
    return {name: round(value, 3) for name, value in seconds.items()}
