"""The filter that walks an index: each query meets its nearest cells first, and skips the far."""

from collections.abc import Callable, Iterator

import numpy as np

from knndist.kernels.cell_filtering import (
    PackedQueries,
    Visits,
    filter_cells,
    plan_visits,
    seed_cells,
)
from knndist.kernels.dots import GROUP, PANEL
from knndist.metrics.bounds import L2, rounding_slack
from knndist.metrics.points import Pairs, Points
from knndist.rows.blocks import Array, spans
from knndist.search.filters.backends import Quantized, packed_coefficients
from knndist.search.index.build import MAX_CELL_ROWS, Branch, Index, Leaf
from knndist.search.index.recheck import ByteRows, recheck

_MAX_BOUNDS = 1 << 20
"""How many bounds, one for each query and cell, are held at once."""

_MAX_CODES = 1 << 20
_MAX_WAITING = 1 << 21
_MAX_PAIRS = 1 << 17
_NEAR, _FEW_CELLS = 0.25, 16
"""Among many cells, a query first visits those within this share of its radius, to shrink it."""

_HOME, _NONE = -1.0, -2.0
"""The bound that a query's home cell is given, and a value below every bound."""


class IndexFilter:
    """Proposes the pairs that neither the cell bound nor the L2 bound rules out.

    `progress` is about the share of the work that is done, and `compared` counts the pairs that
    have been put to the L2 bound.
    """

    def __init__(
        self, index: Index, queries: Points, seeds: int, pruning_radius: Callable[[Array], Array]
    ) -> None:
        """`pruning_radius` takes query numbers. `seeds` rows are enough to give a query one.

        With no seeds the radii are fixed, so the order of the visits does not matter.
        """
        self._index, self._queries, self._seeds = index, queries, seeds
        self._points, self._pruning_radius = queries, pruning_radius
        if index.strategy.projection:
            self._queries, self._lengths = index.strategy.projection.apply(queries)
        self._pairs = np.empty((2, _MAX_PAIRS + GROUP * MAX_CELL_ROWS + 1), np.int32)
        self.name, self.progress, self.compared = index.strategy.kernel.name, 0.0, 0

    def candidates(self) -> Iterator[Pairs]:
        """Yield batches of pairs. Each must be scored before the next is taken."""
        (strategy, root, byte_rows), count = self._index, len(self._queries.weights)
        batches = self._visit(root, np.arange(count), 1.0, is_home=self._seeds > 0)
        if not byte_rows or not strategy.projection:
            yield from batches
            return
        transform = strategy.projection.transform
        byte_queries = ByteRows.of(self._points, transform)
        for pairs in batches:
            with np.errstate(over="ignore"):
                radii = self._pruning_radius(pairs[0].astype(np.int64)) * transform.scale
            yield recheck(byte_queries, byte_rows, pairs, radii)

    def _visit(
        self, node: Leaf | Branch, asked: Array, share: float, *, is_home: bool
    ) -> Iterator[Pairs]:
        """Search a node for these queries, which counts as `share` of the whole for progress."""
        step = _MAX_BOUNDS // max(len(node.bounds.offsets), 64)
        if isinstance(node, Leaf):
            step = max(GROUP, min(step, _MAX_CODES // self._queries.rows.shape[1]))
            for batch in spans(len(asked), step):
                yield from self._visit_leaf(node, asked[batch], is_home=is_home)
                self.progress += share * (batch.stop - batch.start) / len(asked)
            return
        homes = None
        if is_home:
            homes = node.bounds.cells.assign(self._queries, asked)[0]
            order, share = np.argsort(homes, kind="stable"), share / 2
            asked, homes = asked[order], homes[order]
            parts = np.split(asked, np.searchsorted(homes, np.arange(1, len(node.children))))
            for child, part in zip(node.children, parts, strict=True):
                if len(part):
                    yield from self._visit(
                        child, part, share * len(part) / len(asked), is_home=True
                    )
        # A visit has a fixed cost, so each child's queries are collected over many batches.
        waiting, done = list[Visits](), 0
        for batch in spans(len(asked), step):
            part = asked[batch]
            bounds = node.bounds.scaled_lower_bounds(self._queries, part)[1]
            if homes is not None:
                bounds[np.arange(len(part)), homes[batch]] = _HOME
            visits = plan_visits(bounds, np.full(len(part), _HOME), self._scaled_radii(node, part))
            waiting.append(visits._replace(queries=part[visits.queries]))
            total = sum(len(visits.queries) for visits in waiting)
            if batch.stop == len(asked) or total > _MAX_WAITING:
                each = share * (batch.stop - done) / len(asked) / max(total, 1)
                for at, child in enumerate(node.children):
                    part = np.concatenate(
                        [of[starts[at] : starts[at + 1]] for starts, of in waiting]
                    )
                    yield from self._visit(child, part, each * len(part), is_home=False)
                waiting, done = [], batch.stop

    def _visit_leaf(self, leaf: Leaf, asked: Array, *, is_home: bool) -> Iterator[Pairs]:
        kernel, count = self._index.strategy.kernel, len(asked)
        homes, bounds = leaf.bounds.scaled_lower_bounds(self._queries, asked)
        codes, stats = kernel.quantize_queries(self._queries, asked, leaf.bounds.cells.transform)
        coefficients_for = L2.queries(stats, rounding_slack(self._queries.rows.shape[1]))
        tile = Quantized(np.zeros_like(codes[:1]), stats), Quantized(leaf.codes, stats)
        ((_, operands),) = kernel.operands(*tile)
        panels = np.diff(leaf.packed.first_panels)
        queries = PackedQueries(
            codes.reshape(len(codes), -1, GROUP),
            np.empty(0),
            stats.norm,
            asked,
            homes,
            np.zeros((count, panels.max()), np.uint64),
        )
        most = min(_MAX_PAIRS, count * (4 * self._seeds + 16))

        def run(visits: Visits, radii: Array, seeds: int = 0) -> Iterator[Pairs]:
            visit = 0
            if not seeds:
                self.compared += PANEL * int(np.diff(visits.starts) @ panels)
            while visit < len(visits.queries):
                radii = self._scaled_radii(leaf, asked) if visit else radii
                current = queries._replace(
                    coefficients=packed_coefficients(coefficients_for, radii)
                )
                arguments = operands, leaf.packed, current, visits, visit, self._pairs, most
                visit, found = seed_cells(*arguments, seeds) if seeds else filter_cells(*arguments)
                yield self._pairs[:, :found]

        visited, radii = np.full(count, _NONE), self._scaled_radii(leaf, asked)
        if is_home:
            bounds[np.arange(count), homes] = _HOME
            yield from run(plan_visits(bounds, visited, np.full(count, _HOME)), radii, self._seeds)
            radii = self._scaled_radii(leaf, asked)
        # A query that has no radius yet visits its nearest 2, 4, 8, … cells until it has one.
        rank = 1
        while rank < len(panels) and len(short := np.flatnonzero(np.isinf(radii))):
            limits = visited.copy()
            limits[short] = np.partition(bounds[short], rank, axis=1)[:, rank]
            yield from run(plan_visits(bounds, visited, limits), radii)
            visited, radii, rank = limits, self._scaled_radii(leaf, asked), 2 * rank + 1
        if is_home and len(panels) > _FEW_CELLS:
            limits = np.maximum(visited, _NEAR * radii)
            yield from run(plan_visits(bounds, visited, limits), radii)
            visited, radii = limits, self._scaled_radii(leaf, asked)
        yield from run(plan_visits(bounds, visited, radii), radii)

    def _scaled_radii(self, node: Leaf | Branch, asked: Array) -> Array:
        radii = self._pruning_radius(asked)
        if projection := self._index.strategy.projection:
            radii = projection.radii(radii, self._lengths[asked])
        with np.errstate(over="ignore"):
            return radii * node.bounds.cells.transform.scale
