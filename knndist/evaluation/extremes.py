"""The closest pairs and the most isolated rows of a search, for its report."""

from typing import NamedTuple

import numpy as np

from knndist.data.datasets import Dataset
from knndist.evaluation.example_file import describe_pairs, write_example_file
from knndist.evaluation.examples import MAX_EXAMPLES, Pair, least
from knndist.rows.blocks import spans
from knndist.rows.sampling import take_rows
from knndist.search.store import NeighborStore
from knndist.storage.run_folder import RunFolder


class Extremes(NamedTuple):
    """Queries with their nearest neighbors, the most extreme first."""

    closest_pairs: list[Pair]
    most_isolated: list[Pair]


def find_extremes(store: NeighborStore, *, leave_one_out: bool) -> Extremes:
    """Scan the nearest distances. In leave-one-out, two mutual neighbors make one pair."""
    closest: list[tuple[float, int]] = []
    farthest: list[tuple[float, int]] = []
    for rows in spans(store.indices.shape[0], store.distances.stored_chunk[0]):
        distances = store.distances[rows, :1].read()[:, 0]
        for kept, keys in ((closest, distances), (farthest, -distances)):
            places = least(2 * MAX_EXAMPLES, np.arange(len(keys)), keys)
            kept += zip(keys[places].tolist(), (rows.start + places).tolist(), strict=True)
            kept[:] = sorted(kept)[: 2 * MAX_EXAMPLES]
    farthest = farthest[:MAX_EXAMPLES]
    wanted = np.unique([row for _, row in closest + farthest])
    nearest = take_rows(store.indices[:, :1], wanted)[:, 0]
    neighbor = dict(zip(wanted.tolist(), nearest.tolist(), strict=True))
    pairs: dict[object, Pair] = {}
    for distance, row in closest:
        key = frozenset((row, neighbor[row])) if leave_one_out else row
        pairs.setdefault(key, Pair(distance, row, neighbor[row]))
    isolated = [Pair(-key, row, neighbor[row]) for key, row in farthest]
    return Extremes(list(pairs.values())[:MAX_EXAMPLES], isolated)


def store_extremes(
    store: NeighborStore, train: Dataset, test: Dataset | None, folder: RunFolder
) -> None:
    """Write the extremes, with their rows' ids, as the examples of a search."""
    lists = find_extremes(store, leave_one_out=test is None)._asdict().items()
    write_example_file(
        folder, {name: describe_pairs(pairs, train, test or train) for name, pairs in lists}
    )
