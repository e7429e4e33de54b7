"""The measured effect of a projection, on a sample of the training rows, as a lazy value."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import dask.array as da
import numpy as np
from dask.array.core import Array as DaskArray
from dask.delayed import Delayed, delayed

from knndist.projection.distortion import (
    GRAM_WIDTH,
    DistortionMetric,
    compare,
    gram,
    magnitude,
    sample_runs,
)
from knndist.projection.graph import cut_columns
from knndist.projection.layout import READ_BYTES, stored_chunk
from knndist.projection.projector import pairwise_sum, power_of_two_from
from knndist.rows.blocks import Block, LazyRows, load, spans, stack_blocks, values_per_row
from knndist.rows.dask_arrays import Source, as_blocks, task, unique_key

_FAN_IN = 8
"""A power of two, so that the tree adds in the order of `pairwise_sum`."""


def distortion(
    original: Source, projected: Source, *, k: int, metric: DistortionMetric, seed: int, memory: int
) -> Delayed:
    """Return a lazy `Distortion`. `memory` is the bytes that one task may use."""
    runs = sample_runs(original.shape[0], projected.shape[1], seed)
    (small,) = _samples(projected, runs, projected.shape[1], memory)
    exponent = task("sample-magnitude", magnitude, small)
    grams = [
        task("sample-products", gram, columns, metric, exponent)
        for columns in _samples(original, runs, _column_chunk(original, runs, memory), memory)
    ]
    while len(grams) > 1:
        grams = [task("add-products", pairwise_sum, grams[at]) for at in spans(len(grams), _FAN_IN)]
    after = task("sample-products", gram, small, metric, exponent)
    measured: Delayed = task("distortion", compare, grams[0], after, k, metric)
    return measured


def _column_chunk(rows: Source, runs: list[slice], memory: int) -> int:
    """Return how many columns a task reads: a stored chunk's, if the sample then fits."""
    if values_per_row(rows) is not None:
        return int(rows.shape[1])
    column_bytes = sum(run.stop - run.start for run in runs) * rows.dtype.itemsize
    wanted = power_of_two_from(max(stored_chunk(rows)[1], READ_BYTES / 2 / column_bytes))
    return max(GRAM_WIDTH, min(wanted, power_of_two_from(memory / 8 / column_bytes)))


def _samples(rows: Source, runs: list[slice], step: int, memory: int) -> Iterator[Any]:
    """Yield the sampled rows, `step` columns at a time."""
    width = rows.shape[1]
    if isinstance(rows, DaskArray):
        blocks = as_blocks(rows)
        sample = da.concatenate([blocks[run] for run in runs]).rechunk((-1, step), method="tasks")
        yield from sample.to_delayed(optimize_graph=False).ravel()
        return
    for columns in spans(width, step):
        window = cut_columns(rows, columns)
        if isinstance(window, LazyRows):
            yield task("read-sample", _read_runs, _opaque(window), runs, memory)
        else:
            yield task("read-sample", stack_blocks, _opaque([window[run] for run in runs]))


def _opaque(value: object) -> Any:
    """Wrap a value so that Dask neither hashes it nor looks inside."""
    return delayed(value, name=unique_key("rows"), traverse=False)


def _read_runs(rows: LazyRows, runs: list[slice], memory: int) -> Block:
    """Read the runs. Those that begin in one stored chunk are read together, to decode it once."""
    row_bytes = (rows.values_per_row or rows.shape[1]) * rows.dtype.itemsize
    tallest = max(1, min(stored_chunk(rows)[0], int(memory / 4 / row_bytes)))
    blocks = []
    for _, group in groupby(runs, key=lambda run: run.start // tallest):
        wanted = np.r_[tuple(group)]
        blocks.append(load(rows[int(wanted[0]) : int(wanted[-1]) + 1])[wanted - wanted[0]])
    return stack_blocks(blocks)
