"""The time that a search takes on one core, as a sum of four kinds of work."""

import math
from typing import NamedTuple, Self

from knndist.planning.memory import Shape

TASK_SECONDS = 0.005
"""The fixed cost of one task, in Dask and in the search."""


class Costs(NamedTuple):
    """The seconds that one unit of each kind of work takes."""

    query: float
    row: float
    """Reading and quantizing a training row, which every chunk of queries does again."""

    pair: float
    insertion: float
    """Scoring a row that enters a query's list, and the near misses that come with it."""

    @classmethod
    def guessed(cls, train: Shape) -> Self:
        """Return costs that are good enough to compare plans. `knndist plan` measures them."""
        reading = train.width * (train.dtype.itemsize + 1) * 0.5e-9
        return cls(reading, reading, (train.width + 24) / 200e9, (50 + train.width / 3) * 1e-9)

    def seconds(self, queries: int, rows: float, k: int) -> float:
        """Return the time of one task."""
        each_query = self.query + rows * self.pair + insertions(rows, k) * self.insertion
        return TASK_SECONDS + rows * self.row + queries * each_query


def insertions(rows: float, k: int) -> float:
    """Return how many rows enter a list. In random order, the i-th does with probability k / i."""
    return min(rows, k * (1 + math.log(max(rows / k, 1))))
