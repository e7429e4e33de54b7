"""Bayesian logistic regression: Newton's method, and the evidence by Laplace's approximation.

This module uses only sums over the rows, which may be computed in memory or on a cluster.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import solve_triangular

from knndist.errors import KnndistError
from knndist.rows.blocks import Array

ALPHAS = tuple(10 ** (halves / 2) for halves in range(4, -17, -1))
"""The precisions of the weights' prior that are tried, the strongest first."""

INTERCEPT_PRECISION = 0.01
PATIENCE = 10
"""A sweep ends once the log evidence is this far below its best."""

_ROUGH, _CLOSE = 1e-2, 1e-6
"""Tolerances for the Newton decrement gᵀH⁻¹g, during a sweep over α and for the final fit."""

_MAX_STEPS = 500
_MAX_MARGIN = 100
"""Larger margins are clipped: they add less than rounding, and would give slow subnormals."""


@dataclass(frozen=True)
class Sums:
    """What the rows add to the objective J, its gradient and its Hessian."""

    loss: float
    gradient: Array
    hessian: Array

    @classmethod
    def of(cls, weights: Array, terms: Array, positive: Array) -> Self:
        """`terms` is Φᵀ: the intercept's row of ones, and then a row for each term."""
        sign = np.where(positive, 1.0, -1.0)
        margin = sign * (weights @ terms)
        # These are the odds of the less likely class.
        odds = np.exp(-np.minimum(np.abs(margin), _MAX_MARGIN))
        missed = np.where(margin > 0, odds, 1) / (1 + odds)
        # Weighting both factors by √(p (1 − p)) makes the product symmetric.
        weighted = terms * (np.sqrt(odds) / (1 + odds))
        loss = np.sum(np.log1p(odds) + np.maximum(-margin, 0))
        return cls(float(loss), terms @ (-sign * missed), weighted @ weighted.T)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.loss + other.loss, self.gradient + other.gradient, self.hessian + other.hessian
        )


SumsAt = Callable[[Array], Sums]
"""Makes one pass over the rows, at the given weights."""


class Fit(NamedTuple):
    alpha: float
    weights: Array
    """The intercept, and then a weight for each term."""

    log_evidence: float


class _Point(NamedTuple):
    """Weights with their sums. The sums do not depend on the prior, so they hold for any α."""

    weights: Array
    sums: Sums


def fit(sums_at: SumsAt, start: Array, alpha: float) -> Fit:
    """Return the most probable weights under one prior."""
    return _newton(sums_at, _Point(start, sums_at(start)), alpha, _CLOSE)[0]


def best_fit(sums_at: SumsAt, start: Array, alpha: float = ALPHAS[0]) -> Fit:
    """Return the fit with the most evidence. Try values below `alpha` first, and then above."""
    at = ALPHAS.index(alpha)
    best, point = _sweep(sums_at, _Point(start, sums_at(start)), ALPHAS[at:])
    if at and best.alpha == alpha:
        best, point = _sweep(sums_at, point, ALPHAS[at::-1])
    return _newton(sums_at, point, best.alpha, _CLOSE)[0]


def _sweep(sums_at: SumsAt, point: _Point, alphas: tuple[float, ...]) -> tuple[Fit, _Point]:
    fits: list[Fit] = []
    for alpha in alphas:
        found, point = _newton(sums_at, point, alpha, _ROUGH, _extrapolated(fits))
        if all(found.log_evidence > earlier.log_evidence for earlier in fits):
            best = found, point
        elif found.log_evidence < best[0].log_evidence - PATIENCE:
            break
        fits.append(found)
    return best


def _extrapolated(fits: list[Fit]) -> Array | None:
    """Guess the next weights from the last two fits, since they change smoothly with log α."""
    return 2 * fits[-1].weights - fits[-2].weights if len(fits) > 1 else None


def _newton(
    sums_at: SumsAt, point: _Point, alpha: float, tolerance: float, guess: Array | None = None
) -> tuple[Fit, _Point]:
    prior = np.r_[INTERCEPT_PRECISION, np.full(len(point.weights) - 1, alpha)]
    if guess is not None:
        point = min(point, _Point(guess, sums_at(guess)), key=lambda at: _objective(at, prior))
    for _ in range(_MAX_STEPS):
        weights, sums = point
        gradient, root = sums.gradient + prior * weights, _cholesky(sums.hessian, prior)
        half = solve_triangular(root, gradient, lower=True, check_finite=False)
        step = solve_triangular(root, half, trans="T", lower=True, check_finite=False)
        objective, decrement = _objective(point, prior), float(half @ half)
        if decrement < max(tolerance, 1e-12 * objective):
            least = objective - decrement / 2
            evidence = -least + np.log(prior).sum() / 2 - np.log(root.diagonal()).sum()
            return Fit(alpha, weights - step, float(evidence)), point
        point = _backtrack(sums_at, point, step, prior, decrement)
    raise KnndistError(f"the logistic fit did not converge at α = {alpha:g}.")


def _objective(point: _Point, prior: Array) -> float:
    return point.sums.loss + float(prior @ point.weights**2) / 2


def _cholesky(hessian: Array, prior: Array) -> Array:
    """Factor H. Its diagonal is raised a little, or rounding could make it indefinite."""
    whole = hessian.copy()
    np.fill_diagonal(whole, hessian.diagonal() * (1 + len(prior) * 2.0**-48) + prior)
    return np.linalg.cholesky(whole)


def _backtrack(
    sums_at: SumsAt, start: _Point, step: Array, prior: Array, decrement: float
) -> _Point:
    """Shorten the step until it meets the Armijo condition."""
    for share in 0.25 ** np.arange(40):
        weights = start.weights - share * step
        tried = _Point(weights, sums_at(weights))
        if _objective(tried, prior) <= _objective(start, prior) - 1e-4 * share * decrement:
            return tried
    raise KnndistError("the logistic fit found no step that improves it.")
