"""A k-d tree, for rows with very few columns."""

from typing import Any, NamedTuple

import numpy as np

from knndist.kernels.jit import compiled, inlined
from knndist.kernels.selection import TopKBuffers, push
from knndist.rows.blocks import Array

_SAMPLE, _MOST_DEPTH = 15, 64


class Tree(NamedTuple):
    """A complete binary tree, in which node i has the children 2i and 2i + 1 and the root is 1."""

    columns: Any
    cuts: Any
    """For each inner node: its left rows are at most this in that column, its right at least."""

    spans: Any
    """For each node, where its rows start and end in `order`."""

    order: Any


@inlined
def _choose_cut(points: Array, members: Array, sample: Array) -> tuple[int, float]:
    """Return the column in which a sample of the rows is most spread, and its median there."""
    widest, column = -1.0, 0
    for j in range(points.shape[1]):
        low, high = np.inf, -np.inf
        for at in range(_SAMPLE):
            value = points[members[at * len(members) // _SAMPLE], j]
            low, high = min(low, value), max(high, value)
        if high - low > widest:
            widest, column = high - low, j
    for at in range(_SAMPLE):
        sample[at] = points[members[at * len(members) // _SAMPLE], column]
    median = -np.inf
    for value in sample:
        below = 0
        for other in sample:
            below += other < value
        median = max(median, value if below <= _SAMPLE // 2 else -np.inf)
    return column, median


@inlined
def _partition(points: Array, members: Array, column: int, cut: float, spare: Array) -> int:
    """Move the left child's rows to the front without a branch, and return their number."""
    lefts, rights = np.uint64(0), np.uint64(0)
    for at in range(len(members)):
        row = members[at]
        value = points[row, np.uint64(column)]
        goes_left = (value < cut) | ((value == cut) & (at % 2 == 0))
        members[lefts], spare[rights] = row, row
        lefts, rights = lefts + np.uint64(goes_left), rights + np.uint64(not goes_left)
    for at in range(int(rights)):
        members[int(lefts) + at] = spare[at]
    return int(lefts)


@compiled
def grow(points: Array, tree: Tree) -> None:
    """Build a tree whose `order` lists the rows. Going depth first keeps them in the cache."""
    columns, cuts, spans, order = tree
    spare, sample = np.empty_like(order), np.empty(_SAMPLE)
    pending, top = np.ones(_MOST_DEPTH, np.int64), int(len(cuts) > 1)
    spans[1, 0], spans[1, 1] = 0, len(order)
    while top:
        top -= 1
        node = pending[top]
        if 2 * node < len(cuts):
            pending[top], pending[top + 1] = 2 * node + 1, 2 * node
            top += 2
        start, middle, end = spans[node, 0], spans[node, 0], spans[node, 1]
        if start < end:
            columns[node], cuts[node] = _choose_cut(points, order[start:end], sample)
            middle += np.int64(
                _partition(points, order[start:end], columns[node], cuts[node], spare)
            )
        spans[2 * node, 0], spans[2 * node, 1] = start, middle
        spans[2 * node + 1, 0], spans[2 * node + 1, 1] = middle, end


@compiled
def leaves(tree: Tree, queries: Array) -> Array:
    """Return the leaf into which each query falls."""
    found = np.empty(len(queries), np.int64)
    for at in range(len(queries)):
        node = 1
        while node < len(tree.cuts):
            node = 2 * node + (queries[at, tree.columns[node]] > tree.cuts[node])
        found[at] = node
    return found


@inlined
def _scan_leaf(by_column: Array, start: int, end: int, query: Array, sums: Array) -> None:
    count = end - start
    for i in range(count):
        sums[i] = 0
    for j in range(len(query)):
        values = by_column[j, start:end]
        for i in range(count):
            sums[i] += (query[j] - values[i]) * (query[j] - values[i])


@compiled
def nearest(tree: Tree, by_column: Array, queries: Array, lists: TopKBuffers) -> int:
    """Fill the lists with squared distances, and with the rows' positions in the tree's order.

    Return how many distances that took.
    """
    compared = 0
    width, sums = queries.shape[1], np.empty(len(tree.order))
    nodes, gaps = np.empty(_MOST_DEPTH, np.int64), np.empty((_MOST_DEPTH, width))
    for at in range(len(queries)):
        query = queries[at]
        nodes[0], gaps[0], top = 1, 0, 0
        while top >= 0:
            node, least = nodes[top], 0.0
            # This sum has the order of a row's sum, so it cannot round to more than one.
            for j in range(width):
                least += gaps[top, j] * gaps[top, j]
            if least > lists.max_distances[at]:
                top -= 1
            elif node >= len(tree.cuts):
                start, end = tree.spans[node, 0], tree.spans[node, 1]
                _scan_leaf(by_column, start, end, query, sums)
                compared += end - start
                for i in range(end - start):
                    if sums[i] <= lists.max_distances[at]:
                        push(lists, at, sums[i], start + i)
                top -= 1
            # The far child takes the node's place on the stack, under the near child.
            else:
                gap = query[tree.columns[node]] - tree.cuts[node]
                for j in range(width):
                    gaps[top + 1, j] = gaps[top, j]
                gaps[top, tree.columns[node]] = gap
                nodes[top], nodes[top + 1] = 2 * node + (gap <= 0), 2 * node + (gap > 0)
                top += 1
    return compared
