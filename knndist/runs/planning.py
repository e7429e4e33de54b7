"""The plan for a job's search, and the memory that the whole job takes."""

from dataclasses import replace

from knndist.planning.memory import Shape, Workers
from knndist.planning.plan import Plan, plan_search
from knndist.projection.layout import Layout
from knndist.projection.projector import projected_dtype
from knndist.rows.blocks import LazyRows
from knndist.rows.dask_arrays import Source
from knndist.runs.inputs import Inputs
from knndist.runs.projecting import layout_of, projector_of
from knndist.search.store import NeighborStore


def plan_of(
    inputs: Inputs,
    workers: Workers,
    begun: NeighborStore | None = None,
    queries: Source | None = None,
) -> Plan:
    """One neighbor more than k is searched for, to tell whether the k-th is tied.

    `queries` stand in for the test set. A job that cannot fit in memory is refused.
    """
    train, *others = (_searched(rows, inputs, workers) for rows in inputs.sets)
    test = others[0] if others else train
    if queries is not None:
        test = replace(Shape.of(queries), width=train.width)
    return plan_search(
        test,
        train,
        (begun.k if begun else inputs.k) + 1,
        workers,
        inputs.job.chunks,
        metric=inputs.job.search.metric,
        kept_chunk=begun.chunk_rows if begun else None,
        other_bytes=max((layout.peak_bytes for layout in layouts(inputs, workers)), default=0),
    )


def layouts(inputs: Inputs, workers: Workers) -> list[Layout]:
    projector = projector_of(inputs)
    return [layout_of(rows, projector, workers) for rows in inputs.sets] if projector else []


def _searched(rows: LazyRows, inputs: Inputs, workers: Workers) -> Shape:
    """As the search will find them."""
    if projector := projector_of(inputs):
        stored = layout_of(rows, projector, workers).row_chunk, projector.dimensions
        return Shape(rows.shape[0], projector.dimensions, projected_dtype(rows.dtype), stored)
    return Shape.of(rows)
