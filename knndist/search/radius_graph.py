"""The radius search as a Dask graph, for results that fit in memory."""

import uuid
from dataclasses import replace

import numpy as np
from dask.array.core import Array as DaskArray
from dask.delayed import Delayed

from knndist.errors import InputError
from knndist.planning.plan import Plan
from knndist.rows.blocks import Array, spans
from knndist.rows.metadata import RowMetadata
from knndist.search.graph import RowSet, add_grid
from knndist.search.radius import RadiusLists
from knndist.search.radius_stage import estimate_pairs
from knndist.search.scan import SearchParams
from knndist.search.tasks import Tasks
from knndist.search.top_k import tie_salts

_BYTES_PER_PAIR = 40
"""The least that a pair takes while it is found and sorted."""


def radius_graph(
    test: RowSet, train: RowSet, params: SearchParams, plan: Plan, radii: Array | None = None
) -> Delayed:
    """Return the lazy RadiusLists of all test rows. `radii` lower the radius for each of them."""
    _refuse_too_many_pairs(test, train, params, radii, plan.workers.memory)
    if (
        isinstance(train.rows, np.ndarray)
        and plan.test_chunks >= plan.workers.cores == plan.workers.threads
    ):
        # The test chunks keep every thread busy, and each training chunk would cost an index.
        plan = replace(plan, train_chunk=max(len(train), 1), first_chunk=0)
    tasks = Tasks(uuid.uuid4().hex)
    test_spans = list(spans(len(test), plan.test_chunk)) or [slice(0, 0)]
    found = add_grid(tasks, test, test_spans, train, params, plan, radii)
    chunks = [
        tasks.add("sort", (at,), _sorted, pairs, test.metadata[span], params)
        for at, (pairs, span) in enumerate(zip(found, test_spans, strict=True))
    ]
    return Delayed(tasks.add("stack", (0,), RadiusLists.stack, *chunks).key, tasks.graph)


def _refuse_too_many_pairs(
    test: RowSet, train: RowSet, params: SearchParams, radii: Array | None, memory: int
) -> None:
    """Judge by a sample whether the result can fit. Sampling a Dask array would compute it."""
    is_lazy = isinstance(test.rows, DaskArray) or isinstance(train.rows, DaskArray)
    if is_lazy or len(test) * len(train) * _BYTES_PER_PAIR <= memory:
        return
    radius = (params.radius or 0) if radii is None else float(radii.min())
    pairs = estimate_pairs(test, train, params, radius)
    if pairs.at_least * _BYTES_PER_PAIR > memory:
        raise InputError(
            f"about {pairs.likely:.2g} pairs lie within a radius of {radius:g}, which is too many "
            f"for {memory / 1e9:.1f} GB of memory. Give a smaller radius or fewer rows at a time, "
            "or use knndist search --radius, which writes the pairs to disk."
        )


def _sorted(pairs: Array, queries: RowMetadata, params: SearchParams) -> RadiusLists:
    return RadiusLists.of(pairs, tie_salts(params.ties, params.seed, queries.row_numbers()))
