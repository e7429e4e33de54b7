"""The four logistic models: each an expansion with its weights, and the choice among them."""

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
"""The simplest first."""

MARGIN = 2
"""A simpler model is chosen if its log evidence is within this of the best."""

BLOCK_ROWS = 2048
"""Expanded at once. It is fixed, so that the chunking cannot change the rounding."""

_NOISE = 1e-9
"""A product of standardized columns that varies by less is a constant, rounded."""

Part = Callable[[Block, Array], T]
"""Of a block of rows, and of which of them are positive."""


class LabeledRows(Protocol):
    """Labeled rows, wherever they are."""

    def total(self, part: Part[T], combine: Callable[[T, T], T] = add) -> T: ...


@dataclass(frozen=True)
class InMemoryRows:
    """Examples in memory."""

    rows: Block
    positive: Array

    def blocks(self) -> Iterator[tuple[Block, Array]]:
        return ((self.rows[at], self.positive[at]) for at in spans(len(self.positive), BLOCK_ROWS))

    def total(self, part: Part[T], combine: Callable[[T, T], T] = add) -> T:
        return reduce(combine, (part(*block) for block in self.blocks()))


def column_moments(examples: LabeledRows) -> Moments:
    return examples.total(lambda block, _: moments_of(block), combine_moments)


@dataclass(frozen=True)
class Design:
    """An expansion with its terms centered, polynomial ones scaled too, and an intercept."""

    expansion: Expansion
    mean: Array
    scale: Array

    @classmethod
    def of(cls, expansion: Expansion, examples: LabeledRows) -> Self:
        raw = cls(expansion, np.zeros(len(expansion)), np.ones(len(expansion)))
        moments = examples.total(
            lambda block, _: moments_of(raw.terms(block)[1:].T), combine_moments
        )
        scale = unit_scale(moments, _NOISE) if isinstance(expansion, Polynomial) else raw.scale
        return cls(expansion, moments.mean, scale)

    def terms(self, block: Block) -> Array:
        """Φᵀ."""
        terms = np.empty((1 + len(self.expansion), block.shape[0]))
        terms[0] = 1
        self.expansion.write(block, terms[1:])
        terms[1:] -= self.mean[:, None]
        terms[1:] *= self.scale[:, None]
        return terms

    def sums(self, examples: LabeledRows, weights: Array) -> Sums:
        return examples.total(lambda block, positive: Sums.of(weights, self.terms(block), positive))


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


def fitted(expansion: Expansion, examples: InMemoryRows) -> LogisticModel:
    """The rows are expanded once, and kept for every step."""
    with one_thread():
        design = Design.of(expansion, examples)
        blocks = [(design.terms(block), positive) for block, positive in examples.blocks()]

        def sums_at(weights: Array) -> Sums:
            return reduce(add, (Sums.of(weights, *block) for block in blocks))

        return LogisticModel(design, best_fit(sums_at, np.zeros(1 + len(expansion))))


def refitted(pilot: LogisticModel, examples: LabeledRows, shift: float = 0) -> LogisticModel:
    """On all rows, from a sample's fit. `shift` is what their log odds exceed the sample's by."""
    design = Design.of(pilot.design.expansion, examples)
    start = pilot.fit.weights.copy()
    start[0] += shift + (start[1:] * design.scale) @ (design.mean - pilot.design.mean)
    return LogisticModel(design, best_fit(partial(design.sums, examples), start, pilot.fit.alpha))


Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


def fitted_models(
    names: Collection[str],
    sample: Callable[[], InMemoryRows],
    moments: Moments,
    seed: int,
    each: Mapper = map,
) -> dict[str, LogisticModel]:
    """The best fit of each name. `each` may call `sample` elsewhere, for several fits at once."""
    polynomials = {name: Polynomial.of(name, moments) for name in names if name != KERNEL}
    distinct = {len(found): found for found in polynomials.values()}  # each includes the one before
    recipes: list[Polynomial | float] = [*reversed(distinct.values())]  # the slowest first
    recipes += BANDWIDTHS * (KERNEL in names)
    fits = list(each(partial(_candidate, sample, moments, seed), recipes))
    by_size = dict(zip(reversed(distinct), fits, strict=False))
    models = {name: by_size[len(found)] for name, found in polynomials.items()}
    if kernels := list(filter(None, fits[len(distinct) :])):
        models[KERNEL] = max(kernels, key=lambda model: model.fit.log_evidence)
    return models


def _candidate(
    sample: Callable[[], InMemoryRows], moments: Moments, seed: int, recipe: Polynomial | float
) -> LogisticModel | None:
    examples = sample()
    if isinstance(recipe, Polynomial):
        return fitted(recipe, examples)
    places = np.random.default_rng(seed).permutation(len(examples.positive))[:LANDMARKS]
    with one_thread():
        kernel = Gaussian.of(examples.rows[places], moments, recipe)
    return None if kernel is None else fitted(kernel, examples)


def chosen(models: Mapping[str, LogisticModel]) -> str | None:
    evidence = {name: models[name].fit.log_evidence for name in NAMES if name in models}
    return next((n for n in evidence if evidence[n] >= max(evidence.values()) - MARGIN), None)


def predictors(x: Array, positive: Array, seed: int = 0) -> dict[str, Callable[[Array], Array]]:
    """For a few rows in memory: from each model, the probability that a new row is positive."""
    examples = InMemoryRows(x, positive)
    models = fitted_models(NAMES, lambda: examples, column_moments(examples), seed)
    return {name: model.probability for name, model in models.items()}
