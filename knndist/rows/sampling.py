"""Seeded samples of rows. A sample never depends on how the rows are chunked."""

import numpy as np

from knndist.rows.blocks import Array, Block, LazyRows, spans, stack_blocks

_RUNS, _RUN_ROWS = 32, 1024


def sample_runs(flags: LazyRows | None, count: int, size: int, seed: int) -> Array:
    """Return the sorted numbers of up to `size` of the `count` flagged rows. None flags all.

    They come from one short run in each of 32 equal parts of the file. That covers a file that is
    sorted by class, and reads few stored chunks however long the file is.
    """
    random, ranks = np.random.default_rng(seed), np.arange(min(count, _RUNS * _RUN_ROWS))
    if count > len(ranks):
        edges = np.arange(_RUNS + 1) * count // _RUNS
        starts = random.integers(edges[:-1], edges[1:] - _RUN_ROWS + 1)
        ranks = starts.repeat(_RUN_ROWS) + ranks % _RUN_ROWS
    return flagged_rows(flags, np.sort(random.permutation(ranks)[:size]))


def flagged_rows(flags: LazyRows | None, ranks: Array) -> Array:
    """Turn sorted positions among the flagged rows into row numbers."""
    if flags is None:
        return ranks
    numbers = []
    for span in spans(flags.shape[0], flags.stored_chunk[0]):
        flagged = span.start + np.flatnonzero(flags[span].read())
        numbers.append(flagged[ranks[(ranks >= 0) & (ranks < len(flagged))]])
        ranks = ranks - len(flagged)
    return np.concatenate(numbers)


def take_rows(rows: LazyRows, numbers: Array) -> Block:
    """Read the rows with these sorted numbers, decoding each stored chunk that holds one once."""
    chunks = numbers // rows.stored_chunk[0]
    groups = np.split(numbers, 1 + np.flatnonzero(np.diff(chunks)))
    return stack_blocks([rows[int(at[0]) : int(at[-1]) + 1].read()[at - at[0]] for at in groups])
