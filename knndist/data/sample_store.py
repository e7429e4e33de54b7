"""Samples of rows that are kept in a store of their own."""

import hashlib
from dataclasses import replace

from knndist.cluster.runner import Runner
from knndist.data.dataset_writer import finished_metadata, new_dataset
from knndist.data.datasets import open_dataset
from knndist.data.schema import Schema
from knndist.rows.blocks import Array, Block, LazyRows, MappedRows, load, spans
from knndist.rows.encoded import rows_within_cells
from knndist.rows.sampling import numbers_within
from knndist.storage import files
from knndist.storage.artifacts import Dependencies, Dependency, is_current

_READ_CELLS = 1 << 22


def stored_sample(
    rows: LazyRows, numbers: Array, dependencies: Dependencies, url: str, runner: Runner
) -> LazyRows:
    """Return the rows with these sorted numbers, from a store at `url` that is written once.

    It is stored because gathering scattered rows costs a read of the whole set. `dependencies`
    are those of `rows`.
    """
    if isinstance(rows, MappedRows) and isinstance(rows.source, LazyRows):
        return replace(rows, source=stored_sample(rows.source, numbers, dependencies, url, runner))
    drawn = hashlib.sha256(numbers.tobytes()).hexdigest()
    dependencies = dependencies | {Dependency.SAMPLED_ROWS: drawn}
    if not is_current(finished_metadata(url).get("dependencies"), dependencies):
        height = rows.stored_chunk[0]
        step = height * max(1, rows_within_cells(_READ_CELLS, rows) // height)
        shares = ((rows[at], numbers_within(numbers, at)) for at in spans(rows.shape[0], step))
        files.remove(url)
        with new_dataset(url) as writer:
            for block in runner.map("sample", _take, (one for one in shares if len(one[1]))):
                writer.append(block, {})
            writer.finish(Schema(), dependencies=dependencies)
    sample = open_dataset(url)
    assert sample is not None
    return sample.features


def _take(share: tuple[LazyRows, Array]) -> Block:
    rows, places = share
    return load(rows)[places]
