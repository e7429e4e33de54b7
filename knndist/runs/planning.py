"""The plan for a job's search, and the memory that the whole job takes."""

from dataclasses import replace

from knndist.planning.memory import Shape, Workers
from knndist.planning.plan import Plan, plan_shapes, refuse_unless_fits
from knndist.projection.layout import Layout
from knndist.projection.projector import projected_dtype
from knndist.rows.blocks import LazyRows, is_sparse
from knndist.rows.dask_arrays import Source
from knndist.runs.inputs import Inputs
from knndist.runs.projecting import layout_of, projector_of
from knndist.search.store import NeighborStore

_PREPARED_SIZES = {"correlation": 8, "jaccard": 2}
_SCREENED = ("euclidean", "cosine", "inner_product", "jaccard")
_SCREENED_IF_DENSE = ("correlation", "mahalanobis", "hvdm")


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
        test = replace(Shape.of(queries), width=train.width, prepared_size=train.prepared_size)
    if begun:
        test = replace(test, kept_chunk=begun.chunk_rows)
    k = begun.k if begun else inputs.k
    plan = plan_shapes(test, train, k + 1, workers, inputs.job.chunks)
    refuse_unless_fits(peak_bytes(inputs, plan), plan)
    is_dense = not any(map(is_sparse, inputs.sets))
    metrics = _SCREENED + _SCREENED_IF_DENSE * is_dense
    return replace(plan, filtered=inputs.job.search.metric in metrics)


def peak_bytes(inputs: Inputs, plan: Plan) -> int:
    """Of one worker, over all stages."""
    projecting = (layout.peak_bytes for layout in layouts(inputs, plan.workers))
    return plan.workers.peak_bytes(max([plan.task_bytes, *projecting]))


def layouts(inputs: Inputs, workers: Workers) -> list[Layout]:
    projector = projector_of(inputs)
    return [layout_of(rows, projector, workers) for rows in inputs.sets] if projector else []


def _searched(rows: LazyRows, inputs: Inputs, workers: Workers) -> Shape:
    """As the search will find them."""
    if projector := projector_of(inputs):
        stored = layout_of(rows, projector, workers).row_chunk, projector.dimensions
        return Shape(rows.shape[0], projector.dimensions, projected_dtype(rows.dtype), stored)
    size = _PREPARED_SIZES.get(str(inputs.job.search.metric), 0)
    return replace(Shape.of(rows), prepared_size=size)
