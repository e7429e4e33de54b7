"""A confusion matrix that can be read with two classes or thousands."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, LogNorm

from knndist.errors import pluralize
from knndist.report.canvas import ORANGE, Key, Plot, chart, finish_plot, in_whole_numbers
from knndist.rows.blocks import Array

MAX_TABULATED, MAX_PAIRS, EXCERPT_CLASSES, MAX_BLOCKS = 20, 8, 10, 50

_FEW, _MANY = "#fbdcc4", "#6e2a00"


class Cell(NamedTuple):
    rows: int
    share: float
    """Its share of the true class."""

    depth: float
    """The depth of its color, from 0 to 1. With over two classes, mistakes have their own scale."""


class Pair(NamedTuple):
    true: str
    predicted: str
    rows: int
    share: float


@dataclass(frozen=True)
class Confusion:
    names: Sequence[str]
    counts: Array

    @classmethod
    def of(cls, names: Sequence[str], counts: Sequence[Sequence[int]]) -> Self:
        return cls(names, np.array(counts))

    @property
    def is_whole(self) -> bool:
        return len(self.names) <= MAX_TABULATED

    def pairs(self) -> list[Pair]:
        return [
            Pair(self.names[true], self.names[predicted], *self._cell(true, predicted, 1)[:2])
            for true, predicted in self._commonest_mistakes(MAX_PAIRS)
        ]

    def table(self) -> list[tuple[str, list[Cell]]]:
        """Return the rows of the matrix. Of many classes, keep those that are most confused."""
        indices = list(range(len(self.names)))
        if not self.is_whole:
            pairs = self._commonest_mistakes(EXCERPT_CLASSES**2)
            indices = list(dict.fromkeys(place for pair in pairs for place in pair))[
                :EXCERPT_CLASSES
            ]
        worst = max((self.counts[a, b] for a in indices for b in indices if a != b), default=1)
        return [(self.names[a], [self._cell(a, b, worst) for b in indices]) for a in indices]

    def map(self) -> Plot:
        """Plot every mistake, pooling adjacent classes until a cell is large enough to see."""
        size = len(self.names)
        step = math.ceil(size / MAX_BLOCKS)
        starts = np.arange(0, size, step)
        pooled = np.add.reduceat(np.add.reduceat(self.counts, starts, 0), starts, 1)
        pooled -= np.diag(np.add.reduceat(self.counts.diagonal(), starts))
        axes = chart("Predicted class, by position", "True class, by position", height=326)
        edges, most = 0.5 + np.r_[starts, size], int(pooled.max())
        shades = LinearSegmentedColormap.from_list("mistakes", [_FEW, ORANGE, _MANY])
        axes.pcolormesh(
            edges, edges, np.ma.masked_equal(pooled, 0),
            cmap=shades, norm=LogNorm(1, max(most, 2)), rasterized=True,
        )  # fmt: skip
        axes.invert_yaxis()
        axes.grid(False)
        axes.spines[:].set_visible(True)
        for axis in (axes.xaxis, axes.yaxis):
            in_whole_numbers(axis)
        keys = [Key(pluralize(1, "mistake"), _FEW, "square")]
        if most > 1:
            keys.append(Key(pluralize(most, "mistake"), _MANY, "square"))
        blocks = f", in blocks of {step} × {step} classes" if step > 1 else ""
        return finish_plot(axes, f"All mistakes{blocks}", *keys)

    def _cell(self, true: int, predicted: int, worst: int) -> Cell:
        rows = int(self.counts[true, predicted])
        share = rows / max(int(self.counts[true].sum()), 1)
        by_share = true == predicted or len(self.names) == 2
        return Cell(rows, share, math.sqrt(share if by_share else rows / max(worst, 1)))

    def _commonest_mistakes(self, most: int) -> list[tuple[int, int]]:
        cells = np.argwhere(self.counts)
        cells = cells[cells[:, 0] != cells[:, 1]]
        order = np.argsort(-self.counts[*cells.T], kind="stable")[:most]
        return [(true, predicted) for true, predicted in cells[order].tolist()]
