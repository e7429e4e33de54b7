"""The closest pairs and the most isolated rows of a search, for its report."""

from typing import NamedTuple

import numpy as np

from knndist.data.datasets import Dataset
from knndist.evaluation.example_file import describe_pairs, write_example_file
from knndist.evaluation.examples import MAX_EXAMPLES, Pair, least
from knndist.search.lists import StoredLists, read_blocks
from knndist.search.radius_store import RadiusNeighbors
from knndist.storage.run_folder import RunFolder


class Extremes(NamedTuple):
    """Queries with their nearest neighbors, the most extreme first."""

    closest_pairs: list[Pair]
    most_isolated: list[Pair]


def find_extremes(store: StoredLists, *, leave_one_out: bool) -> Extremes:
    """Scan the nearest distances. In leave-one-out, two mutual neighbors make one pair.

    A radius search does not find the most isolated rows' neighbors, so it lists no such rows.
    """
    closest: list[Pair] = []
    farthest: list[Pair] = []
    for rows, (distances, indices, _) in read_blocks(store, 1):
        for kept, keys in ((closest, distances[:, 0]), (farthest, -distances[:, 0])):
            at = least(2 * MAX_EXAMPLES, np.flatnonzero(indices[:, 0] >= 0), keys)
            kept += map(
                Pair, keys[at].tolist(), (rows.start + at).tolist(), indices[at, 0].tolist()
            )
            kept[:] = sorted(kept)[: 2 * MAX_EXAMPLES]
    pairs: dict[object, Pair] = {}
    for pair in closest:
        pairs.setdefault(frozenset(pair[1:]) if leave_one_out else pair.row, pair)
    isolated = [pair._replace(distance=-pair.distance) for pair in farthest[:MAX_EXAMPLES]]
    is_whole = not isinstance(store, RadiusNeighbors)
    return Extremes(list(pairs.values())[:MAX_EXAMPLES], isolated if is_whole else [])


def store_extremes(
    store: StoredLists, train: Dataset, test: Dataset | None, folder: RunFolder
) -> None:
    """Write the extremes, with their rows' ids, as the examples of a search."""
    lists = find_extremes(store, leave_one_out=test is None)._asdict().items()
    write_example_file(
        folder, {name: describe_pairs(pairs, train, test or train) for name, pairs in lists}
    )
