"""Extends a finished search to rows that either set has gained at its end.

The earlier test rows meet only the new training rows, and the new test rows meet all of them. The
order of neighbors is total, so merging with the earlier lists gives the bits of a fresh search.
"""

from dataclasses import dataclass, replace

import numpy as np

from knndist.cluster.runner import Runner
from knndist.planning.plan import plan_search
from knndist.rows.blocks import Array
from knndist.search.graph import RowSet
from knndist.search.stage import SearchOutcome, SearchStage, removed_if_damaged
from knndist.search.store import Neighbors, NeighborStore
from knndist.search.top_k import NO_ROW, candidates, merge, tie_salts


def extend_search(
    stage: SearchStage, earlier: NeighborStore, earlier_rows: int, runner: Runner
) -> SearchOutcome:
    """Fill the stage's store, given the neighbors among the first `earlier_rows` training rows."""
    test, train, outcome = stage.test, stage.train, SearchOutcome()
    known, folder = earlier.indices.shape[0], stage.store.checkpoints.url

    def searched(name: str, part: SearchStage) -> NeighborStore | None:
        if not len(part.test) or not len(part.train):
            return None
        part = _with_own_store(part, f"{folder}/{name}")
        outcome.add(part.run(runner))
        return part.store

    added = replace(stage, test=test[:known], train=train[earlier_rows:], partition=None)
    job = _Merge(
        stage,
        earlier,
        searched("new-train", replace(added, allows_short_lists=True)),
        searched("new-test", replace(stage, test=test[known:])),
    )
    with removed_if_damaged(folder):
        for _ in runner.map("merge-earlier", job.finish, stage.store.chunks):
            pass
    stage.store.mark(complete=True)
    return outcome


def _with_own_store(stage: SearchStage, url: str) -> SearchStage:
    """Return the stage with a store at `url`, which may be begun, and a plan for its own sets."""
    places, whole = (f"{url}.zarr", f"{url}-checkpoints"), stage.plan
    store = NeighborStore.open(*places)
    plan = plan_search(
        replace(whole.test, rows=len(stage.test)),
        replace(whole.train, rows=len(stage.train)),
        whole.k,
        whole.workers,
        whole.asked,
        kept_chunk=store.chunk_rows if store else None,
    )
    store = store or NeighborStore.create(*places, len(stage.test), stage.store.k, plan.test_chunk)
    return replace(stage, plan=replace(plan, filtered=whole.filtered), store=store)


@dataclass(frozen=True)
class _Merge:
    """Writes the chunks of the stage's store from the three searches that cover it."""

    stage: SearchStage
    earlier: NeighborStore
    of_new_train: NeighborStore | None
    of_new_test: NeighborStore | None

    def finish(self, chunk: slice) -> None:
        known, k, parts = self.earlier.indices.shape[0], self.stage.store.k, []
        if chunk.start < known:
            span = slice(chunk.start, min(chunk.stop, known))
            stores = filter(None, (self.earlier, self.of_new_train))
            parts.append(self._merged(self.stage.test[span], [s.read(span, k) for s in stores]))
        if self.of_new_test and chunk.stop > known:
            span = slice(max(chunk.start - known, 0), chunk.stop - known)
            parts.append(self.of_new_test.read(span, k))
        self.stage.store.write(chunk, Neighbors(*map(np.concatenate, zip(*parts, strict=True))))

    def _merged(self, test: RowSet, parts: list[Neighbors]) -> Neighbors:
        """Return each query's k nearest among the parts, and the distance to the next row.

        A part does not record which row lies at its `next_distance`, so only that distance is used.
        """
        params = self.stage.params
        salts = tie_salts(params.ties, params.seed, test.metadata.row_numbers())

        def padded(values: Array, filler: float) -> Array:
            return np.pad(values, ((0, 0), (0, 1)), constant_values=filler)

        lists = (
            candidates(padded(part.distances, np.inf), padded(part.indices, NO_ROW), salts)
            for part in parts
        )
        found = merge(*lists)
        following = [found["distance"][:, -1], *(part.next_distance for part in parts)]
        return Neighbors(found["distance"][:, :-1], found["row"][:, :-1], np.min(following, axis=0))
