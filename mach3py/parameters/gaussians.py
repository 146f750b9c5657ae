"""Correlated Gaussian terms on slots of the table: priors, measurements and the covariance χ² alike."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mach3py.compiled import copy, dot, kernel
from mach3py.packing import Array, Indices, Many, Reals, unpack

ABSOLUTE = -1.0  # as a fold: the Gaussian is on the absolute value


class Gaussians(NamedTuple):
    """The penalty ½ zᵀ P z, with z the distance from the mean in sigmas, so that tiny parameters lose nothing."""

    slots: Indices
    mean: Reals
    per_sigma: Reals
    fold: Reals  # a period, ABSOLUTE or 0
    precision: Reals  # P, the inverse of the correlation matrix; empty for the identity
    z: Reals  # as last evaluated
    pull: Reals  # P z

    def for_new_thread(self) -> "Gaussians":
        return self._replace(z=np.zeros_like(self.z), pull=np.zeros_like(self.z))


class MixtureTerm(NamedTuple):
    components: Many  # of Gaussians
    log_heights: Reals
    shares: Reals  # of the components, as last evaluated


def gaussians(
    slots: ArrayLike, mean: ArrayLike, sigma: ArrayLike, correlation: Array | None = None, fold: ArrayLike = 0.0
) -> Gaussians:
    indices = np.array(slots, np.uint32)
    means, sigmas, folds = (np.broadcast_to(x, indices.shape).astype(float) for x in (mean, sigma, fold))
    precision = np.empty((0, 0)) if correlation is None else np.linalg.inv(correlation)
    symmetric = np.ascontiguousarray((precision + precision.T) / 2)
    return Gaussians(indices, means, 1 / sigmas, folds, symmetric, np.zeros(len(indices)), np.zeros(len(indices)))


@kernel
def gaussian_penalty(terms: Many, table: Reals) -> float:
    """The sum of the penalties. A matrix is applied only if one of its slots has changed."""
    total = 0.0
    for words in terms:
        slots, mean, per_sigma, fold, precision, z, pull = unpack(words, Gaussians)
        n, changed = len(slots), False
        for i in range(n):
            distance = (abs(table[slots[i]]) if fold[i] == ABSOLUTE else table[slots[i]]) - mean[i]
            if fold[i] > 0:
                distance -= fold[i] * np.rint(distance / fold[i])
            changed |= z[i] != distance * per_sigma[i]
            z[i] = distance * per_sigma[i]
        if not len(precision):
            copy(z, pull)
        elif changed:
            for i in range(n):
                pull[i] = dot(z, precision[i * n :])
        total += 0.5 * dot(z, pull)
    return total


@kernel
def gaussian_adjoint(terms: Many, scale: float, table: Reals, adjoint: Reals) -> None:
    """Add the derivatives of the penalty last evaluated, times `scale`."""
    for words in terms:
        term = unpack(words, Gaussians)
        for i, slot in enumerate(term.slots):
            sign = -scale if term.fold[i] == ABSOLUTE and table[slot] < 0 else scale
            adjoint[slot] += sign * term.pull[i] * term.per_sigma[i]


@kernel
def mixture_penalty(terms: Many, table: Reals) -> float:
    """Minus the sum of the mixtures' log densities."""
    penalty = 0.0
    for words in terms:
        (components, log_heights, shares), top, total = unpack(words, MixtureTerm), -math.inf, 0.0
        for k in range(len(shares)):
            shares[k] = log_heights[k] - gaussian_penalty(components[k : k + 1], table)
            top = max(top, shares[k])
        for k in range(len(shares)):
            shares[k] = math.exp(shares[k] - top)
            total += shares[k]
        for k in range(len(shares)):
            shares[k] /= total
        penalty -= top + math.log(total)
    return penalty


@kernel
def mixture_adjoint(terms: Many, table: Reals, adjoint: Reals) -> None:
    for words in terms:
        components, _, shares = unpack(words, MixtureTerm)
        for k in range(len(shares)):
            gaussian_adjoint(components[k : k + 1], shares[k], table, adjoint)
