"""Computes decision regions: each model is refitted on two features, and evaluated on a grid."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.spatial import KDTree

from knndist.analysis.compare.models import predictors
from knndist.config.job import Vote
from knndist.data.datasets import Dataset
from knndist.data.schema import find_column
from knndist.errors import InputError, quoted_list
from knndist.evaluation.region_sample import RegionSample
from knndist.report.model_plots import column_title
from knndist.report.region_plots import MAX_CLASSES, Regions
from knndist.rows.blocks import Array
from knndist.voting.votes import DecisionRule, classify

_GRID, _MARGIN = 120, 0.05

Scorer = Callable[[Array], Array]
"""Maps points to a score for each class, of which the highest wins, or to predicted values."""


def feature_indices(dataset: Dataset, asked: tuple[str, str]) -> list[int]:
    """Return the indices of two features. A number counts the file's columns, as in --label."""
    schema, names = dataset.schema, dataset.feature_names
    heading = (schema.kind == "table" and schema.heading) or names
    indices = []
    for feature in asked:
        found = find_column(feature, heading)
        if found is None or heading[found] not in names:
            raise InputError(
                f"--features names {feature!r}, but the features are {quoted_list(names)}. "
                "Give two of those."
            )
        indices.append(names.index(heading[found]))
        if indices[-1] in schema.categories:
            raise InputError(
                f"--features names {feature!r}, a category. Give two that are numbers."
            )
    if indices[0] == indices[1]:
        raise InputError(f"--features names {asked[0]!r} twice. Give two different features.")
    return indices


def regions_of(sample: RegionSample, dataset: Dataset, indices: list[int], k: int) -> Regions:
    points = np.stack([sample.column(dataset, place) for place in indices], axis=1)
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
        features=[column_title(dataset.feature_names[place]) for place in indices],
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
    """Recode to the sample's classes, positive last. Many become the commonest and the rest."""
    present = sorted(set(labels.tolist()), key=lambda place: (place == positive, place))
    if len(present) <= MAX_CLASSES:
        return [names[place] for place in present], np.array(list(map(present.index, labels)))
    commonest = np.bincount(labels).argmax()
    return [f"not {names[commonest]}", names[commonest]], (labels == commonest).astype(int)


def _logistic(points: Array, labels: Array, seed: int) -> dict[str, Scorer]:
    """Fit each class against the rest. With two classes, one fit serves both."""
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
        distances, rows = tree.query(grid / unit, range(1, k + 1))
        if not voting:
            return np.asarray(labels[rows].mean(axis=1))
        rule = DecisionRule(labels.max() + 1)
        vote = classify(labels[rows], np.ones(rows.shape), distances, rule, Vote())
        return np.eye(rule.class_count)[vote.predicted]

    return scores
