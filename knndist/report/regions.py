"""Each model refitted on two features of a sample, and asked about every point of their plane."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.spatial import KDTree

from knndist.analysis.compare.models import predictors
from knndist.data.datasets import Dataset
from knndist.data.schema import find_column
from knndist.errors import InputError, quoted_list
from knndist.evaluation.region_sample import RegionSample
from knndist.report.model_plots import column_title
from knndist.report.region_plots import MOST_CLASSES, Regions
from knndist.rows.blocks import Array
from knndist.voting.votes import class_votes

_GRID, _MARGIN = 120, 0.05

Scorer = Callable[[Array], Array]
"""From points to a score for each class, of which the highest wins; or to one prediction each."""


def feature_places(dataset: Dataset, asked: tuple[str, str]) -> list[int]:
    """A number counts the columns of the file, as it does in --label."""
    schema, names = dataset.schema, dataset.feature_names
    heading = (schema.kind == "table" and schema.heading) or names
    places = []
    for feature in asked:
        found = find_column(feature, heading)
        if found is None or heading[found] not in names:
            raise InputError(
                f"--features names {feature!r}, but the features are {quoted_list(names)}. "
                "Give two of those."
            )
        places.append(names.index(heading[found]))
        if places[-1] in schema.categories:
            raise InputError(
                f"--features names {feature!r}, a category. Give two that are numbers."
            )
    if places[0] == places[1]:
        raise InputError(f"--features names {asked[0]!r} twice. Give two different features.")
    return places


def regions_of(sample: RegionSample, dataset: Dataset, places: list[int], k: int) -> Regions:
    points = np.stack([sample.column(dataset, place) for place in places], axis=1)
    known = np.isfinite(points).all(axis=1)
    points, labels = points[known], np.array(sample.labels)[known]
    if len(set(labels)) < 2:
        raise InputError(
            f"the {len(labels):,} sampled rows that have both features hold no two different "
            "labels, so there is no boundary to draw."
        )
    classes = None
    if sample.classes:
        classes, labels = _few_classes(sample.classes, sample.positive, labels)
    k = min(k, len(points))
    scorers = {"knn": _nearest(points, labels, k, scaled=sample.scaled, voting=bool(classes))}
    scorers |= _logistic(points, labels, sample.seed) if classes else {}
    margins = _MARGIN * np.where(np.ptp(points, axis=0), np.ptp(points, axis=0), 1 / _MARGIN)
    x, y = np.linspace(points.min(axis=0) - margins, points.max(axis=0) + margins, _GRID).T
    grid = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    return Regions(
        features=[column_title(dataset.feature_names[place]) for place in places],
        axes=(x, y),
        points=points,
        labels=labels,
        classes=classes,
        scores={name: score(grid).reshape(_GRID, _GRID, -1) for name, score in scorers.items()},
        k=k,
        scaled=sample.scaled,
        training_rows=sample.total,
    )


def _few_classes(names: list[str], positive: int | None, labels: Array) -> tuple[list[str], Array]:
    """Those in the sample, with the positive one last; or of many, the commonest and the rest."""
    present = sorted(set(labels.tolist()), key=lambda place: (place == positive, place))
    if len(present) <= MOST_CLASSES:
        return [names[place] for place in present], np.array(list(map(present.index, labels)))
    commonest = np.bincount(labels).argmax()
    return [f"not {names[commonest]}", names[commonest]], (labels == commonest).astype(int)


def _logistic(points: Array, labels: Array, seed: int) -> dict[str, Scorer]:
    """Each class against the rest. Of two, one fit serves both."""
    count = int(labels.max()) + 1
    fits = [predictors(points, labels == place, seed) for place in range(count == 2, count)]

    def scores(name: str, grid: Array) -> Array:
        chances = [fit[name](grid) for fit in fits]
        return np.stack([1 - chances[0], *chances] if count == 2 else chances, axis=1)

    return {name: partial(scores, name) for name in fits[0]}


def _nearest(points: Array, labels: Array, k: int, *, scaled: bool, voting: bool) -> Scorer:
    spread = points.std(axis=0)
    unit = np.where(spread, spread, 1) if scaled else 1
    tree = KDTree(points / unit)

    def scores(grid: Array) -> Array:
        said = labels[tree.query(grid / unit, range(1, k + 1))[1]]
        if not voting:
            return np.asarray(said.mean(axis=1))
        weights = 1 + 0.5 ** np.arange(4, k + 4)  # too little to matter, except in a tie
        return class_votes(said, np.broadcast_to(weights, said.shape), labels.max() + 1)

    return scores
