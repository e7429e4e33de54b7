"""Voting as a Dask graph: a task for each chunk of the neighbors, then a tree that sums them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, NamedTuple, Self, TypeVar

import dask.array as da
import numpy as np
from dask.array.core import Array as DaskArray
from dask.delayed import delayed
from dask.tokenize import tokenize

from knndist.cluster.runner import Runner
from knndist.rows.blocks import Array
from knndist.search.lists import StoredLists, block_rows, count_queries, read_blocks
from knndist.search.radius_store import RadiusNeighbors
from knndist.search.store import Neighbors
from knndist.voting.voter import Voter
from knndist.voting.votes import Votes

T = TypeVar("T")

MAX_CHUNKS = 4096
"""A larger test set gets longer chunks, which tasks read block by block, and no larger graph."""

SPLIT_EVERY = 16


class VotedBlock(NamedTuple):
    """Consecutive queries, with their neighbors and the outcome of their vote."""

    rows: slice
    neighbors: Neighbors
    votes: Votes


@dataclass(frozen=True)
class StoredNeighbors:
    """The first k stored neighbors of some queries, as an array whose slices read nothing."""

    store: StoredLists
    rows: range
    k: int

    ndim = 2
    dtype = np.dtype([("distance", float), ("row", np.int64)])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.k

    def __getitem__(self, index: tuple[slice, slice]) -> Self:
        return replace(self, rows=self.rows[index[0]])

    def voted(self, voter: Voter) -> Iterator[VotedBlock]:
        """Read the neighbors block by block, and vote on each block."""
        for rows, found in read_blocks(self.store, self.k, self.rows):
            votes = voter.vote(found.distances, found.indices, rows.start)
            if isinstance(self.store, RadiusNeighbors):
                # Blocks differ in width, so only their last votes can be added up.
                votes = votes._replace(by_k=votes.by_k[:, -1:])
            yield VotedBlock(rows, found, votes)


def vote_graph(
    store: StoredLists, voter: Voter, summarize: Callable[[VotedBlock], Any]
) -> DaskArray:
    """Return a Dask array whose one element is the sum of `summarize` over all blocks."""
    rows, step = count_queries(store), block_rows(voter.k)
    token = tokenize(store, voter, summarize)
    neighbors = da.from_array(
        StoredNeighbors(store, range(rows), voter.k),
        chunks=(step * math.ceil(rows / step / MAX_CHUNKS), -1),
        name=f"neighbors-{token}",
        asarray=False,
        meta=np.empty((0, 0), StoredNeighbors.dtype),
    )
    summaries = neighbors.map_blocks(
        _vote_on_chunk,
        # These can hold an array for each class, so each worker gets them once.
        delayed(voter, name=f"voter-{token}", traverse=False),
        delayed(summarize, name=f"scorer-{token}", traverse=False),
        chunks=(1, 1),
        name=f"vote-{token}",
        meta=np.empty((0, 0), object),
    )
    total: DaskArray = da.reduction(
        summaries,
        chunk=_sum,
        aggregate=_sum,
        keepdims=True,
        split_every={0: SPLIT_EVERY},
        name="score",
        dtype=object,
        meta=summaries._meta,
    )
    return total


def vote_and_sum(
    store: StoredLists, voter: Voter, summarize: Callable[[VotedBlock], T], runner: Runner
) -> T:
    """Compute `vote_graph`. A single chunk is not worth starting a cluster, so it runs here."""
    total = vote_graph(store, voter, summarize).to_delayed(optimize_graph=False).item()
    is_small = count_queries(store) <= block_rows(voter.k)
    result: T = (total.compute(scheduler="sync") if is_small else runner.compute(total)).item()
    return result


def _vote_on_chunk(
    neighbors: StoredNeighbors, voter: Voter, summarize: Callable[[VotedBlock], Any]
) -> Array:
    return _boxed(reduce(add, map(summarize, neighbors.voted(voter))))


def _sum(summaries: Array, axis: object, keepdims: bool) -> Array:
    return _boxed(reduce(add, summaries.flat))


def _boxed(value: object) -> Array:
    """Return a 1 × 1 object array that holds the value."""
    box = np.empty((1, 1), object)
    box[0, 0] = value
    return box
