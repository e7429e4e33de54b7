"""A projection costs more than a read, so it is written once into the run's folder."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

from dask.delayed import Delayed

from knndist.cluster.runner import Runner
from knndist.errors import InputError
from knndist.planning.memory import Workers
from knndist.projection.distortion_graph import distortion
from knndist.projection.graph import project
from knndist.projection.layout import Layout, layout
from knndist.projection.projector import Projector, projected_dtype
from knndist.rows.blocks import LazyRows, spans
from knndist.rows.dask_arrays import row_spans, task
from knndist.runs.inputs import Inputs
from knndist.storage import files
from knndist.storage.arrays import (
    StoredArray,
    create_array,
    create_group,
    own_metadata,
    record_metadata,
    reopen,
)
from knndist.storage.artifacts import (
    Dependencies,
    is_current,
    recorded_on,
    training_side,
)

PROJECTABLE = ("euclidean", "cosine", "inner_product")
WINDOW_CHUNKS = 8
"""For each core. A window is one graph, and the least that a rerun keeps."""


def projector_of(inputs: Inputs) -> Projector | None:
    settings, metric, features = inputs.job.projection, inputs.job.search.metric, inputs.features
    if settings is None:
        return None
    if metric not in PROJECTABLE:
        raise InputError(
            f"a projection keeps only {', '.join(PROJECTABLE)} distances, not {metric}. "
            "Use one of those, or drop [projection]."
        )
    return Projector.of(settings, inputs.train.rows, features.train.shape[1], features.train.dtype)


def layout_of(rows: LazyRows, projector: Projector, workers: Workers) -> Layout:
    projector = replace(projector, dtype=projected_dtype(rows.dtype))
    return layout(rows, projector, memory=workers.task_memory, cores=workers.cores)


def projected(
    inputs: Inputs, projector: Projector, dependencies: Dependencies, work: str, runner: Runner
) -> tuple[Inputs, dict[str, Any]]:
    """The inputs with their features projected, and what that did to distances."""

    def write(rows: LazyRows, source: str, name: str) -> StoredArray:
        own = training_side(dependencies) if name == "train" else dependencies
        return _written(rows, source, projector, own, f"{work}/projected-{name}.zarr", runner)

    features = inputs.features
    train = write(features.train, inputs.train.name, "train")
    test = None if features.test is None else write(features.test, inputs.queries.name, "test")
    measured = distortion(
        features.train,
        train,
        k=inputs.k,
        metric="cosine" if inputs.job.search.metric == "cosine" else "euclidean",
        seed=inputs.job.search.seed,
        memory=runner.workers.task_memory,
    )
    facts = {"kind": projector.kind, "from": projector.width, "dimensions": projector.dimensions}
    features = replace(features, train=train, test=test, held_out=train)
    return replace(inputs, features=features), facts | {
        "distortion": asdict(runner.compute(measured))
    }


def _written(
    rows: LazyRows,
    source: str,
    projector: Projector,
    dependencies: Dependencies,
    url: str,
    runner: Runner,
) -> StoredArray:
    found = reopen(url, "X")
    if found and is_current(recorded_on(found[0]), dependencies):
        group, (target,) = found
        if own_metadata(group).get("complete"):
            return target
    else:
        files.remove(url)
        group, shape = (
            create_group(url, dependencies=dependencies),
            (rows.shape[0], projector.dimensions),
        )
        chunks = (layout_of(rows, projector, runner.workers).row_chunk, projector.dimensions)
        target = create_array(group, "X", shape, projected_dtype(rows.dtype), chunks=chunks)
    # A store that an earlier release began may have another type, and is finished in that type.
    projector = replace(projector, dtype=target.dtype)

    workers, height = runner.workers, target.stored_chunk[0]
    windows = list(spans(rows.shape[0], height * workers.cores * WINDOW_CHUNKS))
    if target.has_chunks():
        intact = list(runner.map("check", partial(_is_intact, target), windows))
        windows = [window for window, done in zip(windows, intact, strict=True) if not done]

    def graph(window: slice) -> Delayed:
        result = project(
            rows[window], projector, source=source, first_row=window.start,
            memory=workers.task_memory, cores=workers.cores, row_chunk=height,
        )  # fmt: skip
        parts = zip(row_spans(result), result.to_delayed(optimize_graph=False).ravel(), strict=True)
        writes = [task("store", target[window][span].write, part) for span, part in parts]
        return task("stored", lambda *_: window.stop - window.start, *writes)

    left = sum(window.stop - window.start for window in windows)
    runner.observer.expect(rows.shape[0], "rows", done=rows.shape[0] - left)
    for count in runner.in_order(map(graph, windows), at_once=2):
        runner.observer.advance(count)
    record_metadata(group, complete=True)
    return target


def _is_intact(target: StoredArray, window: slice) -> bool:
    chunks = spans(window.stop, target.stored_chunk[0], window.start)
    return all(target[chunk].is_intact() for chunk in chunks)
