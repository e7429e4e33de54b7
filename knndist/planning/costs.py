"""The time that a search takes on one core, as a sum of four kinds of work."""

import math
from typing import NamedTuple, Self

from knndist.planning.memory import Shape

TASK_SECONDS = 0.005
"""Dask's share of a task, and the search's fixed costs."""


class Costs(NamedTuple):
    """Seconds for each."""

    query: float
    row: float
    """To read and round a training row, which every chunk of queries does again."""

    pair: float
    entrant: float
    """For a row that enters a query's list, and the near misses that come with it."""

    @classmethod
    def guessed(cls, train: Shape) -> Self:
        """Good enough to choose between two ways to cut a search. `knndist plan` measures them."""
        reading = train.width * (train.dtype.itemsize + 1) * 0.5e-9
        return cls(reading, reading, (train.width + 24) / 200e9, (50 + train.width / 3) * 1e-9)

    def seconds(self, queries: int, rows: float, k: int) -> float:
        each_query = self.query + rows * self.pair + entrants(rows, k) * self.entrant
        return TASK_SECONDS + rows * self.row + queries * each_query


def entrants(rows: float, k: int) -> float:
    """In random order, the i-th row is among the best k so far with probability k / i."""
    return min(rows, k * (1 + math.log(max(rows / k, 1))))
