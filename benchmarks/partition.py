"""The share of the pairs and of the training rows that a search through a partition needs.

python -m benchmarks.partition
"""

import tempfile
from contextlib import closing
from dataclasses import replace
from unittest.mock import patch

import numpy as np

from benchmarks.data import patches
from knndist.cluster.runner import Runner
from knndist.config.job import Chunks
from knndist.metrics.registry import EUCLIDEAN
from knndist.planning.memory import Workers
from knndist.planning.plan import plan_search
from knndist.rows.blocks import MappedRows
from knndist.search import partition
from knndist.search.graph import RowSet
from knndist.search.ordered_store import OrderedStore
from knndist.search.ordering import OrderedRows
from knndist.search.scan import SearchParams
from knndist.search.store import Checkpoints, NeighborStore
from knndist.search.windowed import SearchOutcome, WindowedSearch

WORKERS, PARAMS = Workers(1, 2, 10**9), SearchParams(11, EUCLIDEAN, "shuffled", 0, True)
CHUNKS = 4
"""So many test chunks, evenly spaced, stand for all."""


def measure(rows, folder, runner):
    x = np.ascontiguousarray(patches(rows)[0])
    side = RowSet.whole(MappedRows(x, np.asarray, x.dtype, x.shape[1:]), "patches")
    with patch.object(partition, "MIN_ROWS", 0):
        ordered = partition.partition_rows(side, PARAMS, f"{folder}/rows.zarr", {}, runner)
    cells = len(ordered.starts) - 1
    plan = plan_search(x, x, PARAMS.k, WORKERS, Chunks(), metric="euclidean")
    plan = replace(plan.for_cells(cells), speedup=1000)
    target = NeighborStore.create(f"{folder}/n.zarr", f"{folder}/saved", rows, 10, plan.test_chunk)
    store = OrderedStore(ordered, 0, target, Checkpoints.at(f"{folder}/saved"), plan.test_chunk)
    chunks = [store.chunks[(2 * at + 1) * len(store.chunks) // 2 // CHUNKS] for at in range(CHUNKS)]
    outcome, read, rows_read = SearchOutcome(), OrderedRows.read, []

    def counted(part):
        rows_read.append(len(part))
        return read(part)

    with patch.object(OrderedRows, "read", counted):
        search = WindowedSearch(ordered, ordered, PARAMS, plan, store)
        search.run([(chunk, 0) for chunk in chunks], outcome, runner)
    queries = sum(chunk.stop - chunk.start for chunk in chunks)
    # Each chunk's own rows are read twice more, as queries and for their numbers.
    share_read = (sum(rows_read) - 2 * queries) / CHUNKS / rows
    print(
        f"| {rows:,} | {cells} | {plan.test_chunk:,} | {outcome.pairs_compared // queries:,} "
        f"| {outcome.pairs_compared / queries / rows:.2%} | {share_read:.0%} |",
        flush=True,
    )


if __name__ == "__main__":
    print(
        "| Rows | Cells | Test chunk | Pairs a query | Share of pairs | Rows that a chunk reads |"
    )
    print("|---" * 6 + "|")
    for count in (100_000, 1_000_000, 4_000_000):
        with tempfile.TemporaryDirectory() as work, closing(Runner()) as here:
            measure(count, work, here)
