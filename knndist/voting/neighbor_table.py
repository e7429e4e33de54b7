"""The neighbor table: a line for each query and neighbor, with their ids and labels."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from knndist.data.datasets import Dataset
from knndist.data.labels.targets import Labels
from knndist.data.schema import locate_rows
from knndist.rows.blocks import Array, LazyRows, Rows, gather
from knndist.search.lists import StoredLists, read_blocks
from knndist.voting.arrow import Escape, SpilledColumn, as_arrow

_UNSPILLED_PAIRS = 1 << 14
"""Up to this many pairs, ids are read straight from their stores."""

_PART_BYTES = 32 << 20

Lookup = Callable[[Array], pa.Array]
"""Returns a column's values for some row numbers."""


class NeighborPairs(NamedTuple):
    """Flat arrays with an entry for each query and neighbor, ordered by row and then by rank."""

    rows: Array
    ranks: Array
    indices: Array
    distances: Array

    @classmethod
    def of(cls, distances: Array, indices: Array, first_row: int = 0) -> Self:
        """Flatten rows × k neighbors, leaving out the places that hold none."""
        rows, places = np.nonzero(indices >= 0)
        return cls(first_row + rows, places + 1, indices[rows, places], distances[rows, places])


def stored_pairs(store: StoredLists, k: int) -> Iterator[NeighborPairs]:
    """Yield the stored neighbors of every query, in blocks."""
    for rows, found in read_blocks(store, k):
        yield NeighborPairs.of(found.distances, found.indices, rows.start)


@dataclass(frozen=True)
class NeighborTable:
    """Builds the table for the neighbors that `queries` have in `train`."""

    train: Dataset
    queries: Dataset
    labels: Labels

    escape: Escape = None
    """A function through which all texts go."""

    def of_block(self, distances: Array, indices: Array, first_row: int = 0) -> pa.Table:
        """Return the table for rows × k neighbors that are in memory."""
        pairs = NeighborPairs.of(distances, indices, first_row)
        return self._table(pairs, self._columns(self._gathered))

    def parts(self, store: StoredLists, k: int) -> Iterator[pa.Table]:
        """Yield the table in parts of bounded size. Ids are spilled to the temporary folder."""
        with TemporaryDirectory(prefix="knndist-") as folder:
            spilled: dict[int, SpilledColumn] = {}

            def lookup(column: Rows) -> Lookup:
                if (
                    not isinstance(column, LazyRows)
                    or math.prod(store.indices.shape) <= _UNSPILLED_PAIRS
                ):
                    return self._gathered(column)
                if id(column) not in spilled:  # In leave-one-out, both sides share their ids.
                    place = Path(folder, str(len(spilled)))
                    spilled[id(column)] = SpilledColumn(column, place, self.escape)
                return spilled[id(column)]

            columns, step = self._columns(lookup), 4096
            for pairs in stored_pairs(store, k):
                done, count = 0, len(pairs.rows)
                while True:
                    part = NeighborPairs(*(array[done : done + step] for array in pairs))
                    yield (table := self._table(part, columns))
                    done += step
                    # Ids may be long texts, so the next part is sized by this one's bytes.
                    step = max(4096, _PART_BYTES * len(table) // max(table.nbytes, 1))
                    if done >= count:
                        break

    def _gathered(self, column: Rows) -> Lookup:
        return lambda rows: as_arrow(gather(column, rows), self.escape)

    def _columns(self, lookup: Callable[[Rows], Lookup]) -> tuple[dict[str, Lookup], ...]:
        """Return the lookups of the columns that describe the query, and the neighbor."""
        of_query, of_neighbor = (self._naming(side, lookup) for side in (self.queries, self.train))
        labels = self.train.columns.get("label") if self.labels.train is None else self.labels.train
        if labels is not None and self.labels.classes:
            codes = lookup(labels)
            names = as_arrow(np.array(self.labels.classes.names, object), self.escape)
            of_neighbor["label"] = lambda rows: names.take(codes(rows))
        elif labels is not None:
            of_neighbor["label"] = lookup(labels)
        return of_query, of_neighbor

    def _naming(self, dataset: Dataset, lookup: Callable[[Rows], Lookup]) -> dict[str, Lookup]:
        """Return the lookups that name a row: its id, or else its file and its number there."""
        if "id" in dataset.columns:
            return {"id": lookup(dataset.columns["id"])}
        if len(files := dataset.schema.files) < 2:
            return {}
        return {
            "file": lambda rows: as_arrow(locate_rows(files, rows)[0], self.escape),
            "file_row": lambda rows: as_arrow(locate_rows(files, rows)[1]),
        }

    @staticmethod
    def _table(pairs: NeighborPairs, columns: tuple[dict[str, Lookup], ...]) -> pa.Table:
        of_query, of_neighbor = columns
        return pa.table(
            {"row": pairs.rows}
            | {name: lookup(pairs.rows) for name, lookup in of_query.items()}
            | {"rank": pairs.ranks, "neighbor_row": pairs.indices}
            | {f"neighbor_{name}": lookup(pairs.indices) for name, lookup in of_neighbor.items()}
            | {"distance": pairs.distances}
        )
