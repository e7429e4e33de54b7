"""Bayesian logistic regression: Newton's method, and the evidence by Laplace's approximation.

Nothing here sees the rows. It asks for sums over them, which may come from memory or a cluster.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import solve_triangular

from knndist.errors import KnndistError
from knndist.rows import Array

ALPHAS = tuple(10 ** (halves / 2) for halves in range(4, -17, -1))
"""The precisions of the weights' prior that are tried, the strongest first."""

INTERCEPT_PRECISION = 0.01
PATIENCE = 10
"""A sweep ends once the log evidence is this far below its best."""

_TOLERANCE = 1e-6
"""For gᵀH⁻¹g, which is twice the fall in J that one more step would bring."""

_MOST_PASSES = 500
_SURE = 100
"""Beyond this |f| a row's share is far below rounding, and subnormal numbers are slow."""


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
        odds = np.exp(-np.minimum(np.abs(margin), _SURE))  # of the less likely class
        missed = np.where(margin > 0, odds, 1) / (1 + odds)
        weighted = terms * (np.sqrt(odds) / (1 + odds))  # √(p (1 − p)): the product is symmetric
        loss = np.sum(np.log1p(odds) + np.maximum(-margin, 0))
        return cls(float(loss), terms @ (-sign * missed), weighted @ weighted.T)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.loss + other.loss, self.gradient + other.gradient, self.hessian + other.hessian
        )


SumsAt = Callable[[Array], Sums]
"""One pass over the rows, at these weights."""


class Fit(NamedTuple):
    alpha: float
    weights: Array
    """The intercept first."""

    log_evidence: float


def fit(sums_at: SumsAt, start: Array, alpha: float) -> Fit:
    """The most probable weights under one prior."""
    return next(_path(sums_at, start, (alpha,)))


def best_fit(sums_at: SumsAt, start: Array, alpha: float = ALPHAS[0]) -> Fit:
    """Sweep down from `alpha` for the most evidence; and then up, if that brought nothing."""
    at = ALPHAS.index(alpha)
    best = _peak(_path(sums_at, start, ALPHAS[at:]))
    if at and best.alpha == alpha:
        best = _peak(_path(sums_at, best.weights, ALPHAS[at::-1]))
    return best


def _peak(fits: Iterator[Fit]) -> Fit:
    best = next(fits)
    for found in fits:
        if found.log_evidence > best.log_evidence:
            best = found
        elif found.log_evidence < best.log_evidence - PATIENCE:
            break
    return best


def _path(sums_at: SumsAt, weights: Array, alphas: tuple[float, ...]) -> Iterator[Fit]:
    """Each fit starts from the last, with its sums: they do not depend on the prior."""
    sums = sums_at(weights)
    for alpha in alphas:
        prior = np.r_[INTERCEPT_PRECISION, np.full(len(weights) - 1, alpha)]
        for _ in range(_MOST_PASSES):
            gradient, root = sums.gradient + prior * weights, _cholesky(sums.hessian, prior)
            half = solve_triangular(root, gradient, lower=True, check_finite=False)
            step = solve_triangular(root, half, trans="T", lower=True, check_finite=False)
            objective, promise = _objective(sums, weights, prior), float(half @ half)
            if promise < max(_TOLERANCE, 1e-12 * objective):
                break
            weights, sums = _backtrack(sums_at, weights, step, prior, objective, promise)
        else:
            raise KnndistError(f"the logistic fit did not converge at α = {alpha:g}.")
        evidence = -objective + np.log(prior).sum() / 2 - np.log(root.diagonal()).sum()
        yield Fit(alpha, weights - step, float(evidence))


def _objective(sums: Sums, weights: Array, prior: Array) -> float:
    return sums.loss + float(prior @ weights**2) / 2


def _cholesky(hessian: Array, prior: Array) -> Array:
    """With collinear terms and a weak prior, rounding alone could make H indefinite."""
    whole = hessian.copy()
    np.fill_diagonal(whole, hessian.diagonal() * (1 + len(prior) * 2.0**-48) + prior)
    return np.linalg.cholesky(whole)


def _backtrack(
    sums_at: SumsAt, weights: Array, step: Array, prior: Array, objective: float, promise: float
) -> tuple[Array, Sums]:
    """Shorten the step until J falls by a fair part of what its slope promises."""
    for share in 0.25 ** np.arange(40):
        tried = weights - share * step
        sums = sums_at(tried)
        if _objective(sums, tried, prior) <= objective - 1e-4 * share * promise:
            return tried, sums
    raise KnndistError("the logistic fit found no step that improves it.")
