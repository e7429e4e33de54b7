"""The four logistic models, each an expansion with its weights, and the choice among them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from scipy.special import expit

from knndist.analysis.compare.expansions import (
    BANDWIDTHS,
    KERNEL,
    LANDMARKS,
    POLYNOMIALS,
    Expansion,
    Gaussian,
    Polynomial,
    unit_scale,
)
from knndist.analysis.compare.logistic import Fit, Sums, best_fit
from knndist.features.column_statistics import Moments, combine_moments, moments_of
from knndist.kernels.blas import one_thread
from knndist.rows.blocks import Array, Block, spans

T = TypeVar("T")

NAMES = (*POLYNOMIALS, KERNEL)
"""The models, from the simplest to the most flexible."""

MARGIN = 2
"""A simpler model is chosen if its log evidence is within this of the best."""

BLOCK_ROWS = 2048
"""The rows that are expanded at once. It is fixed, so that chunking cannot change the rounding."""

_NOISE = 1e-9
"""A product of standardized columns with a smaller deviation is treated as constant."""

Part = Callable[[Block, Array], T]
"""Computes a partial result from a block of rows and their labels."""


def count_coefficients(name: str, columns: int, rows: int) -> int:
    """Count a model's coefficients, including the intercept and those of constant terms."""
    terms = (columns, 2 * columns, columns * (columns + 3) // 2, min(rows, LANDMARKS))
    return 1 + terms[NAMES.index(name)]


class LabeledRows(Protocol):
    """Labeled rows, in memory or in a store, over which a sum can be taken."""

    def total(self, part: Part[T], combine: Callable[[T, T], T] = add) -> T: ...


@dataclass(frozen=True)
class InMemoryRows:
    rows: Block
    labels: Array

    def blocks(self) -> Iterator[tuple[Block, Array]]:
        return ((self.rows[at], self.labels[at]) for at in spans(len(self.labels), BLOCK_ROWS))

    def total(self, part: Part[T], combine: Callable[[T, T], T] = add) -> T:
        return reduce(combine, (part(*block) for block in self.blocks()))


def column_moments(labeled: LabeledRows) -> Moments:
    return labeled.total(lambda block, _: moments_of(block), combine_moments)


@dataclass(frozen=True)
class Design:
    """An expansion with its terms centered, polynomial ones scaled too, and an intercept."""

    expansion: Expansion
    mean: Array
    scale: Array

    @classmethod
    def of(cls, expansion: Expansion, labeled: LabeledRows) -> Self:
        raw = cls(expansion, np.zeros(len(expansion)), np.ones(len(expansion)))
        moments = labeled.total(
            lambda block, _: moments_of(raw.terms(block)[1:].T), combine_moments
        )
        scale = unit_scale(moments, _NOISE) if isinstance(expansion, Polynomial) else raw.scale
        return cls(expansion, moments.mean, scale)

    def terms(self, block: Block) -> Array:
        """Return Φᵀ: a row of ones, and then a row for each term."""
        terms = np.empty((1 + len(self.expansion), block.shape[0]))
        terms[0] = 1
        self.expansion.write(block, terms[1:])
        terms[1:] -= self.mean[:, None]
        terms[1:] *= self.scale[:, None]
        return terms

    def sums(self, labeled: LabeledRows, weights: Array) -> Sums:
        return labeled.total(lambda block, positive: Sums.of(weights, self.terms(block), positive))


class LogisticModel(NamedTuple):
    design: Design
    fit: Fit

    def log_odds(self, block: Block) -> Array:
        odds: Array = self.fit.weights @ self.design.terms(block)
        return odds

    def probability(self, rows: Block) -> Array:
        odds = [self.log_odds(rows[at]) for at in spans(rows.shape[0], BLOCK_ROWS)]
        return np.asarray(expit(np.concatenate(odds)))

    def errors(self, block: Block, positive: Array) -> int:
        return int(np.count_nonzero((self.log_odds(block) > 0) != positive))


def fit_expansion(expansion: Expansion, labeled: InMemoryRows) -> LogisticModel:
    """Fit one model, expanding the rows once and keeping them for every step."""
    with one_thread():
        design = Design.of(expansion, labeled)
        blocks = [(design.terms(block), positive) for block, positive in labeled.blocks()]

        def sums_at(weights: Array) -> Sums:
            return reduce(add, (Sums.of(weights, *block) for block in blocks))

        return LogisticModel(design, best_fit(sums_at, np.zeros(1 + len(expansion))))


def refit(pilot: LogisticModel, labeled: LabeledRows, shift: float = 0) -> LogisticModel:
    """Fit all rows, starting from a sample's fit. Their log odds are higher by `shift`."""
    design = Design.of(pilot.design.expansion, labeled)
    start = pilot.fit.weights.copy()
    start[0] += shift + (start[1:] * design.scale) @ (design.mean - pilot.design.mean)
    return LogisticModel(design, best_fit(partial(design.sums, labeled), start, pilot.fit.alpha))


Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


def fit_in_memory(
    names: Collection[str],
    sample: Callable[[], InMemoryRows],
    moments: Moments,
    seed: int,
    map_tasks: Mapper = map,
) -> dict[str, LogisticModel]:
    """Return the best fit of each named model. Each task calls `sample` to load the rows."""
    polynomials = {name: Polynomial.of(name, moments) for name in names if name != KERNEL}
    # Each polynomial includes the terms of the one before, so two of one size are equal.
    distinct = {len(found): found for found in polynomials.values()}
    candidates: list[Polynomial | float] = [
        *reversed(distinct.values())
    ]  # The slowest starts first.
    if KERNEL in names:
        candidates += BANDWIDTHS
    fits = list(map_tasks(partial(_fit_candidate, sample, moments, seed), candidates))
    by_size = dict(zip(reversed(distinct), fits, strict=False))
    models = {name: by_size[len(found)] for name, found in polynomials.items()}
    if kernels := list(filter(None, fits[len(distinct) :])):
        models[KERNEL] = max(kernels, key=lambda model: model.fit.log_evidence)
    return models


def _fit_candidate(
    sample: Callable[[], InMemoryRows], moments: Moments, seed: int, candidate: Polynomial | float
) -> LogisticModel | None:
    """Fit a polynomial, or the kernel model with this bandwidth."""
    labeled = sample()
    if isinstance(candidate, Polynomial):
        return fit_expansion(candidate, labeled)
    places = np.random.default_rng(seed).permutation(len(labeled.labels))[:LANDMARKS]
    with one_thread():
        kernel = Gaussian.of(labeled.rows[places], moments, candidate)
    return None if kernel is None else fit_expansion(kernel, labeled)


def choose_model(models: Mapping[str, LogisticModel]) -> str | None:
    """Return the simplest model whose log evidence is within MARGIN of the best."""
    evidence = {name: models[name].fit.log_evidence for name in NAMES if name in models}
    return next((n for n in evidence if evidence[n] >= max(evidence.values()) - MARGIN), None)


def predictors(x: Array, positive: Array, seed: int = 0) -> dict[str, Callable[[Array], Array]]:
    """Fit every model in memory, and return its function from rows to P(positive)."""
    labeled = InMemoryRows(x, positive)
    models = fit_in_memory(NAMES, lambda: labeled, column_moments(labeled), seed)
    return {name: model.probability for name, model in models.items()}
