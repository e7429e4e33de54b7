"""The projection stage. Projecting costs more than reading, so the result is stored."""

from dataclasses import replace
from functools import partial

from dask.delayed import Delayed

from knndist.cluster.runner import Runner
from knndist.planning.memory import Workers
from knndist.projection.graph import project
from knndist.projection.layout import Layout, layout
from knndist.projection.projector import Projector, projected_dtype
from knndist.rows.blocks import LazyRows, spans
from knndist.rows.dask_arrays import row_spans, task
from knndist.storage import files
from knndist.storage.arrays import (
    StoredArray,
    create_array,
    create_group,
    own_metadata,
    record_metadata,
    reopen,
)
from knndist.storage.artifacts import Dependencies, is_current, recorded_on

WINDOW_CHUNKS = 8
"""The chunks for each core in one window. A window is one graph, and a rerun keeps whole ones."""


def store_projected(
    rows: LazyRows,
    source: str,
    projector: Projector,
    dependencies: Dependencies,
    url: str,
    runner: Runner,
) -> StoredArray:
    """Write the projected rows to a store at `url`, keeping what an earlier run wrote there."""
    workers = runner.workers
    found = reopen(url, "X")
    if found and is_current(recorded_on(found[0]), dependencies):
        group, (target,) = found
        if own_metadata(group).get("complete"):
            return target
    else:
        files.remove(url)
        group = create_group(url, dependencies=dependencies)
        shape = rows.shape[0], projector.dimensions
        chunks = layout_for(rows, projector, workers).row_chunk, projector.dimensions
        target = create_array(group, "X", shape, projected_dtype(rows.dtype), chunks=chunks)
    # A store that an earlier release began may have another type, and is finished in that type.
    projector = replace(projector, dtype=target.dtype)

    height = target.stored_chunk[0]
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


def layout_for(rows: LazyRows, projector: Projector, workers: Workers) -> Layout:
    """Return how the stage divides these rows among tasks."""
    projector = replace(projector, dtype=projected_dtype(rows.dtype))
    return layout(rows, projector, memory=workers.task_memory, cores=workers.cores)


def _is_intact(target: StoredArray, window: slice) -> bool:
    chunks = spans(window.stop, target.stored_chunk[0], window.start)
    return all(target[chunk].is_intact() for chunk in chunks)
