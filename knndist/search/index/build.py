"""A block of training rows, grouped into cells and quantized, so that it can be searched often."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from knndist.kernels.cell_filtering import PADDING, PackedRows
from knndist.kernels.dots import PANEL
from knndist.kernels.vectors import aligned_zeros
from knndist.metrics.bounds import L2, rounding_slack
from knndist.metrics.points import CenterAndScale, Points
from knndist.rows.blocks import Array, spans
from knndist.search.cells import CellBounds, Cells
from knndist.search.filters.backends import Kernel, packed_row_terms, padded
from knndist.search.index.recheck import ByteRows
from knndist.search.index.strategy import Strategy

MAX_CELL_ROWS = 4096
_SLAB_VALUES = 1 << 18


class Leaf(NamedTuple):
    """Cells that hold rows. The codes are relative to the cells' center, which keeps them fine."""

    bounds: CellBounds
    codes: Array
    packed: PackedRows


class Branch(NamedTuple):
    """Cells that are divided further."""

    bounds: CellBounds
    children: list["Leaf | Branch"]


class Index(NamedTuple):
    """It is never changed once it is built, so threads can share it."""

    strategy: Strategy
    root: Leaf | Branch
    byte_rows: ByteRows | None
    """All rows of the block, if the strategy rechecks candidates."""


def build_index(
    points: Points, eligible: Array, strategy: Strategy, deduplicate: Callable[[Array], Array]
) -> Index:
    """Index the `eligible` points, of which there must be some.

    `deduplicate` returns those of the given rows that can be neighbors. Equal rows share their
    cells, so it finds far more of them in a leaf than it could in the whole block.
    """
    byte_rows = None
    if strategy.projection:
        if strategy.rechecks:
            byte_rows = ByteRows.of(points, strategy.projection.transform)
        points = strategy.projection.apply(points)[0]

    def build(rows: Array, levels: int) -> Leaf | Branch:
        if levels == 1 or len(rows) <= strategy.leaf_cells * strategy.cell_rows:
            rows = rows if rows is eligible else deduplicate(rows)
            count = min(math.ceil(len(rows) / strategy.cell_rows), 4 * strategy.leaf_cells)
            return _leaf(points, rows, count, strategy.kernel)
        leaves = len(rows) / strategy.cell_rows / strategy.leaf_cells
        cells = Cells.fit(points, math.ceil(leaves ** (1 / (levels - 1))), rows)
        labels, margins = cells.assign(points, rows)
        sizes = np.bincount(labels)
        parts = np.split(rows[np.argsort(labels, kind="stable")], np.cumsum(sizes[sizes > 0])[:-1])
        bounds = _bounds_of(cells, margins, np.flatnonzero(sizes))
        return Branch(bounds, [build(part, levels - 1) for part in parts])

    return Index(strategy, build(eligible, strategy.levels), byte_rows)


def _leaf(points: Points, rows: Array, count: int, kernel: Kernel) -> Leaf:
    cells = Cells.fit(points, count, rows)
    labels, margins = cells.assign(points, rows)
    sizes, width = np.bincount(labels), points.rows.shape[1]
    panels = -(-sizes // PANEL)
    shifts = PANEL * (np.cumsum(panels) - panels) - (np.cumsum(sizes) - sizes)
    places = np.full(PANEL * panels.sum(), PADDING, np.int32)
    places[np.arange(len(rows)) + np.repeat(shifts, sizes)] = rows[
        np.argsort(labels, kind="stable")
    ]
    codes, row_terms = _quantized(points, places, cells.transform, kernel)

    # A cell whose codes would not fit in the cache becomes several cells with the same center.
    most = padded(min(MAX_CELL_ROWS, kernel.strip_values // width + 1), PANEL) // PANEL
    ends = np.cumsum(panels)
    starts = [np.arange(end - length, end, most) for end, length in zip(ends, panels, strict=True)]
    owners = np.repeat(np.arange(len(sizes)), list(map(len, starts)))
    packed = PackedRows(row_terms, places, np.concatenate([*starts, ends[-1:]]))
    return Leaf(_bounds_of(cells, margins, owners), codes, packed)


def _quantized(
    points: Points, places: Array, transform: CenterAndScale, kernel: Kernel
) -> tuple[Array, Array]:
    """Return the codes and the row terms. They are made in slabs, which stay in the cache."""
    width, row_terms = points.rows.shape[1], aligned_zeros((3, len(places)), np.float32)
    for slab in spans(len(places), padded(_SLAB_VALUES // width, PANEL)):
        is_padding = places[slab] == PADDING
        chosen = np.maximum(places[slab], 0, dtype=np.int64)
        part, stats = kernel.quantize_rows(points, chosen, transform)
        group = part.shape[-1]
        if not slab.start:
            codes = aligned_zeros((len(places) // group, *part.shape[1:]), part.dtype)
        codes[slab.start // group : slab.stop // group] = part
        row_terms[:, slab] = packed_row_terms(L2, stats, rounding_slack(width), is_padding)
    return codes, row_terms


def _bounds_of(cells: Cells, margins: Array, chosen: Array) -> CellBounds:
    return cells._replace(centers=cells.centers[chosen]).bounds(margins[np.ix_(chosen, chosen)])
