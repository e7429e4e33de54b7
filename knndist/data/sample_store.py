"""Seeded samples of rows, drawn by number and kept in a store of their own."""

from dataclasses import replace

import numpy as np

from knndist.cluster.runner import Runner
from knndist.data.dataset_writer import finished_metadata, new_dataset
from knndist.data.datasets import open_dataset
from knndist.data.labels.columns import blocks
from knndist.data.schema import Schema
from knndist.rows.blocks import Array, Block, LazyRows, MappedRows, load, spans
from knndist.storage import files

_READ_CELLS = 1 << 22


def sample_numbers(flags: LazyRows | None, count: int, size: int, seed: int) -> Array:
    """The rising numbers of up to `size` of the `count` flagged rows. None flags them all."""
    ranks = np.sort(np.random.default_rng(seed).choice(count, min(size, count), replace=False))
    if flags is None:
        return ranks
    numbers = []
    for span, block in blocks(flags):
        held = span.start + np.flatnonzero(block)
        numbers.append(held[_within(ranks, slice(0, len(held)))])
        ranks -= len(held)
    return np.concatenate(numbers)


def _within(numbers: Array, span: slice) -> Array:
    """Those of the rising numbers that lie in the span, counted from its start."""
    inside: Array = numbers[slice(*np.searchsorted(numbers, [span.start, span.stop]))] - span.start
    return inside


def stored_sample(
    rows: LazyRows, numbers: Array, recipe: str, url: str, runner: Runner
) -> LazyRows:
    """Written once: gathering scattered rows costs a read of the whole set."""
    if isinstance(rows, MappedRows) and isinstance(rows.source, LazyRows):
        return replace(rows, source=stored_sample(rows.source, numbers, recipe, url, runner))
    if finished_metadata(url).get("recipe") != recipe:
        height = rows.stored_chunk[0]
        step = height * max(1, int(_READ_CELLS / height / (rows.values_per_row or rows.shape[1])))
        shares = ((rows[span], _within(numbers, span)) for span in spans(rows.shape[0], step))
        wanted = (share for share in shares if len(share[1]))
        files.remove(url)
        with new_dataset(url) as writer:
            for block in runner.map("sample", _picked, wanted):
                writer.append(block, {})
            writer.finish(Schema(), recipe=recipe)
    sample = open_dataset(url)
    assert sample is not None
    return sample.features


def _picked(share: tuple[LazyRows, Array]) -> Block:
    rows, places = share
    return load(rows)[places]
