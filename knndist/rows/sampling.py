"""Seeded samples of rows. A sample never depends on how the rows are chunked."""

import numpy as np

from knndist.rows.blocks import Array, Block, LazyRows, spans, stack_blocks

RUNS, RUN_ROWS = 32, 1024


def sample_numbers(flags: LazyRows | None, count: int, size: int, seed: int) -> Array:
    """Return the sorted numbers of up to `size` of the `count` flagged rows. None flags all.

    Every row is equally likely, so reading a large sample costs a pass over the whole set.
    """
    ranks = np.random.default_rng(seed).choice(count, min(size, count), replace=False)
    return _flagged_rows(flags, np.sort(ranks))


def sample_runs(flags: LazyRows | None, count: int, size: int, seed: int) -> Array:
    """Like `sample_numbers`, but from `spread_runs`, so that few stored chunks are read."""
    random = np.random.default_rng(seed)
    ranks = np.r_[*spread_runs(count, RUNS, RUN_ROWS, random)]
    return _flagged_rows(flags, np.sort(random.permutation(ranks)[:size]))


def spread_runs(rows: int, runs: int, length: int, seed: int | np.random.Generator) -> list[slice]:
    """Return one run of `length` rows from each of `runs` equal parts, or all rows if they are few.

    That covers a file that is sorted by class, and touches few stored chunks however long it is.
    """
    if rows <= runs * length:
        return [slice(0, rows)]
    edges = np.arange(runs + 1) * rows // runs
    starts = np.random.default_rng(seed).integers(edges[:-1], edges[1:] - length, endpoint=True)
    return [slice(start, start + length) for start in starts.tolist()]


def take_rows(rows: LazyRows, numbers: Array) -> Block:
    """Read the rows with these sorted numbers, decoding each stored chunk that holds one once."""
    chunks = numbers // rows.stored_chunk[0]
    groups = np.split(numbers, 1 + np.flatnonzero(np.diff(chunks)))
    return stack_blocks([rows[int(at[0]) : int(at[-1]) + 1].read()[at - at[0]] for at in groups])


def numbers_within(numbers: Array, span: slice) -> Array:
    """Return those of the sorted numbers that lie in the span, counted from its start."""
    inside: Array = numbers[slice(*np.searchsorted(numbers, [span.start, span.stop]))] - span.start
    return inside


def _flagged_rows(flags: LazyRows | None, ranks: Array) -> Array:
    """Turn sorted positions among the flagged rows into row numbers."""
    if flags is None:
        return ranks
    numbers, passed = [], 0
    for span in spans(flags.shape[0], flags.stored_chunk[0]):
        flagged = span.start + np.flatnonzero(flags[span].read())
        numbers.append(flagged[numbers_within(ranks, slice(passed, passed + len(flagged)))])
        passed += len(flagged)
    return np.concatenate(numbers)
