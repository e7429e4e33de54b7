"""Plots each model's decision regions, with the rows that it was fitted on."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, Normalize, to_hex

from knndist.report.canvas import BLUE, GREEN, INK, ORANGE, Key, Plot, chart, finish_plot
from knndist.report.model_plots import title_of
from knndist.report.text import number
from knndist.rows.blocks import Array

_STYLES = (
    (BLUE, "o", "circle"),
    (ORANGE, "^", "triangle"),
    (GREEN, "s", "square"),
    (INK, "D", "diamond"),
)
MAX_CLASSES = len(_STYLES)


@dataclass(frozen=True)
class Regions:
    features: list[str]
    axes: tuple[Array, Array]
    points: Array
    labels: Array
    classes: list[str] | None
    """The class names, or None in a regression."""

    scores: dict[str, Array]
    """Each model's scores on the grid, y × x × classes. A regression has one column of values."""

    k: int
    scaled: bool
    training_rows: int

    def plots(self) -> Iterator[Plot]:
        for name, scores in self.scores.items():
            axes = chart(self.features[0], self.features[1], height=300)
            axes.grid(False)
            keys = self._classes(axes, scores) if self.classes else self._targets(axes, scores)
            yield finish_plot(axes, title_of(name, self.k), *keys)

    def _classes(self, axes: Axes, scores: Array) -> list[Key]:
        keys = []
        for place, (name, look) in enumerate(zip(self.classes or (), _STYLES, strict=False)):
            color, marker, mark = look
            lead = scores[..., place] - np.delete(scores, place, axis=-1).max(axis=-1)
            axes.contourf(*self.axes, lead, [0, np.inf], colors=color, alpha=0.15, zorder=-3)
            if lead.min() < 0 < lead.max():
                axes.contour(*self.axes, lead, [0], colors=INK, linewidths=0.7, zorder=-1)
            own = self.points[self.labels == place]
            size = 5 if marker == "^" else 4
            axes.plot(*own.T, marker, color=color, ms=size, mec="white", mew=0.3, zorder=-2)
            keys.append(Key(name, color, mark))
        axes.set_rasterization_zorder(0)
        return keys

    def _targets(self, axes: Axes, scores: Array) -> list[Key]:
        shades = LinearSegmentedColormap.from_list("targets", [BLUE, "#f0f0f0", ORANGE])
        low, high = self.labels.min(), self.labels.max()
        scale = Normalize(low, high)
        axes.pcolormesh(*self.axes, scores[..., 0], cmap=shades, norm=scale, rasterized=True)
        axes.scatter(
            self.points[:, 0], self.points[:, 1], 14, self.labels,
            cmap=shades, norm=scale, edgecolors=INK, linewidths=0.3, rasterized=True,
        )  # fmt: skip
        steps = np.linspace(low, high, 3).tolist()
        return [Key(number(step), to_hex(shades(scale(step))), "square") for step in steps]
