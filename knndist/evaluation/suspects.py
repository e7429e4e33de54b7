"""The table of all rows whose label is suspect."""

from collections.abc import Iterator

import numpy as np

from knndist.data.datasets import Dataset
from knndist.data.labels.targets import Labels
from knndist.evaluation.examples import suspicion
from knndist.rows.blocks import gather, load
from knndist.search.lists import StoredLists
from knndist.voting.graph import StoredNeighbors
from knndist.voting.table import Table, copied_columns, in_table_order, label_names
from knndist.voting.voter import Voter


def suspect_table(
    store: StoredLists, voter: Voter, queries: Dataset, labels: Labels
) -> Iterator[Table]:
    """Yield the suspect rows in order, with the share of neighbors that agree on another label."""
    assert labels.test is not None
    for block in StoredNeighbors(store, range(queries.rows), voter.k).voted(voter):
        truth = load(labels.test[block.rows])
        agreement = suspicion(block, truth)
        places = np.flatnonzero(agreement)
        rows = block.rows.start + places
        yield in_table_order(
            row=rows,
            label=label_names(truth[places], labels.classes),
            predicted=label_names(block.votes.predicted[places], labels.classes),
            **{
                name: gather(column, rows) if len(rows) else np.empty(0, column.dtype)
                for name, column in copied_columns(queries).items()
            },
        ) | {"agreement": agreement[places], "distance": block.neighbors.distances[places, 0]}
