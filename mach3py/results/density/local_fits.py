"""Fits the log density in each window by a quadratic (Loader, Local Regression and Likelihood, 1999).

A fit matches the moments of the windowed draws up to the second, integrating over the domain alone. So it is unbiased
for a Gaussian of any width and tilt, even one that a bound cuts.
"""

import itertools
from functools import cache

import numpy as np

from mach3py.results.density.points import Points
from mach3py.results.density.windows import NODE_COUNTS, Windows
from mach3py.results.weights import Values

MAX_ITERATIONS = 20
TOLERANCE = 0.01  # on the rms change of the log density in the last Newton step; the next would be its square
MIN_WIDTH = 1.6  # of a fit in local coordinates, times the number of nodes: the quadrature resolves no less
PROFILE_PRECISION = 8.5  # of a Gaussian that resembles a window's profile
MAX_EXTRAPOLATION = 1.3  # of a parent's fit, in its local coordinates
RIDGE = 1e-10


class LocalFits:
    """The windowed moments of each block of a chain, and the fits to them.

    A fit is given by the coefficients of `compute_monomials` in the window's local coordinates.
    """

    def __init__(self, windows: Windows, points: Points) -> None:
        self.windows = windows
        self.block_moments = _sum_moments(windows, points)  # shaped (window, block, monomial)
        self._products = index_products(windows.dimension)
        self._term_count = len(self._products)
        self._nodes, self._node_weights = windows.build_quadrature()
        self._monomials = compute_monomials(self._nodes, 4).transpose(1, 0, 2)

    def fit_moments(self, moments: Values) -> Values:
        """Return the coefficients whose windowed moments are `moments`, both shaped (window, replica, monomial)."""
        targets = self._limit_width(moments / moments[..., :1])
        coefficients = self._match_moments(targets[:, :1], self._guess_coefficients(targets[:, :1]))
        if moments.shape[1] > 1:
            coefficients = self._match_moments(targets, np.repeat(coefficients, moments.shape[1], 1))
        coefficients[..., 0] += np.log(moments[..., 0])
        return coefficients

    def compute_precisions(self) -> Values:
        """Return the inverse covariance of each window's draws, in the coordinates of the points."""
        moments = self.block_moments.sum(1, keepdims=True)
        covariances = self._compute_covariances(self._limit_width(moments / moments[..., :1]))[:, 0]
        return np.linalg.inv(self.windows.factors @ covariances @ self.windows.factors.mT)

    def compare_with_parents(self, parents: Values) -> tuple[Values, Values]:
        """Return the squared distance of each window's moments from its parent's fit, and what noise would give.

        The noise is the scatter between blocks, so it holds the effects of weights and of autocorrelation.
        """
        windows = self.windows
        moments = self.block_moments.sum(1, keepdims=True)
        masses = moments[:, 0, 0]
        coefficients = self.fit_moments(moments / moments[..., :1])
        fitted_moments = self._integrate_monomials(np.arange(len(windows)), coefficients)[:, 0]
        inverse_hessians = np.linalg.inv(fitted_moments[:, self._products] + RIDGE * np.eye(self._term_count))

        offsets = (windows.centres - windows.centres[parents])[..., None]
        nodes = np.linalg.inv(windows.factors)[parents] @ (offsets + windows.factors @ self._nodes.transpose(1, 0, 2))
        nodes = nodes.clip(-MAX_EXTRAPOLATION, MAX_EXTRAPOLATION)
        parent_terms = compute_monomials(nodes.transpose(1, 0, 2), 2).transpose(1, 0, 2)
        node_masses = np.exp((coefficients[parents] @ parent_terms).clip(-100, 100)) * self._node_weights[:, None]
        responses = inverse_hessians[parents] @ (parent_terms * node_masses) @ self._monomials[:, : self._term_count].mT

        residuals = (self.block_moments - self.block_moments[parents] @ responses) / masses[:, None, None]
        block_count = residuals.shape[1]
        total = residuals.sum(1, keepdims=True)
        scatter = residuals - total / block_count
        distances = (total @ inverse_hessians * total).sum((1, 2))
        noises = (scatter @ inverse_hessians * scatter).sum((1, 2)) * block_count / (block_count - 1)
        return distances * masses, noises * masses

    def _compute_covariances(self, moments: Values) -> Values:
        linear = slice(1, 1 + self.windows.dimension)
        means = moments[..., linear]
        return moments[..., self._products[linear, linear]] - means[..., None] * means[..., None, :]

    def _compute_min_variances(self, moments: Values) -> Values:
        covariances = self._compute_covariances(moments)
        first = covariances[..., 0, 0]
        if self.windows.dimension == 1:
            return first
        second = covariances[..., 1, 1]
        return (first + second) / 2 - np.hypot((first - second) / 2, covariances[..., 0, 1])

    def _limit_width(self, moments: Values) -> Values:
        """Return normalised moments. Where they are narrower than MIN_WIDTH, some of a flat density is mixed in."""
        deficits = (MIN_WIDTH / NODE_COUNTS[self.windows.dimension]) ** 2 - self._compute_min_variances(moments)
        if deficits.max() <= 0:
            return moments
        flat_moments = self._node_weights[:, None] @ self._monomials[:, : self._term_count].mT
        flat_moments /= flat_moments[..., :1]
        shares = (deficits / self._compute_min_variances(flat_moments).clip(RIDGE)).clip(0, 1)
        return moments + shares[..., None] * (flat_moments - moments)

    def _guess_coefficients(self, targets: Values) -> Values:
        """Return the fit that would be exact for a Gaussian window and no bounds."""
        dimension = self.windows.dimension
        precisions = np.linalg.inv(self._compute_covariances(targets) + RIDGE * np.eye(dimension))
        linear = slice(1, 1 + dimension)
        coefficients = np.zeros(targets.shape)
        coefficients[..., linear] = (precisions @ targets[..., linear, None])[..., 0]
        curvatures = precisions - (PROFILE_PRECISION * np.eye(dimension) if self.windows.priorities is None else 0)
        for first, second in itertools.product(range(dimension), repeat=2):
            coefficients[..., self._products[1 + first, 1 + second]] -= curvatures[..., first, second] / 2
        coefficients[..., 0] = -(coefficients[..., linear] * targets[..., linear]).sum(-1) / 2
        return coefficients

    def _integrate_monomials(self, indices: Values, coefficients: Values) -> Values:
        """Return the windowed moments of fits, up to the fourth."""
        monomials = self._monomials[indices]
        logs = coefficients @ monomials[:, : self._term_count]
        node_masses = np.exp(logs.clip(-300, 300, out=logs), out=logs)
        node_masses *= self._node_weights[indices, None]
        return node_masses @ monomials.mT

    def _match_moments(self, targets: Values, coefficients: Values) -> Values:
        """Improve `coefficients` in place by Newton's method with a limited step, and return them."""
        pending = np.arange(len(targets))
        ridge = RIDGE * np.eye(self._term_count)
        for iteration in range(MAX_ITERATIONS):
            moments = self._integrate_monomials(pending, coefficients[pending])
            coefficients[pending, :, 0] -= np.log(moments[..., 0])
            if iteration == MAX_ITERATIONS - 1:
                break  # such a fit has at least the right mass
            moments /= moments[..., :1]
            residuals = targets[pending] - moments[..., : self._term_count]
            steps = np.linalg.solve(moments[..., self._products] + ridge, residuals[..., None])[..., 0]
            sizes = np.sqrt(abs((steps * residuals).sum(-1, keepdims=True)))
            coefficients[pending] += steps / np.maximum(1, sizes * (1 + sizes))
            pending = pending[sizes.max((1, 2)) > TOLERANCE]
            if not len(pending):
                break
        return coefficients


def compute_monomials(local_coordinates: Values, degree: int) -> Values:
    """Return 1, u, v, u², uv, v², … along the first dimension, which for `local_coordinates` is the axis."""
    dimension = len(local_coordinates)
    monomials = np.empty((len(_list_exponents(dimension, degree)), *local_coordinates.shape[1:]))
    monomials[0] = 1
    start = 0  # of the monomials of the previous degree
    end = 1
    for _ in range(degree):
        count = end - start
        np.multiply(monomials[start:end], local_coordinates[0], out=monomials[end : end + count])
        if dimension == 2:
            np.multiply(monomials[end - 1], local_coordinates[1], out=monomials[end + count])
        start = end
        end += count + dimension - 1
    return monomials


@cache
def _list_exponents(dimension: int, degree: int) -> list[tuple[int, ...]]:
    """Return the exponents of `compute_monomials`."""
    exponents = [powers for powers in itertools.product(range(degree + 1), repeat=dimension) if sum(powers) <= degree]
    return sorted(exponents, key=lambda powers: (sum(powers), powers[::-1]))


@cache
def index_products(dimension: int) -> Values:
    """Return the index of the product of each two monomials of degree 2 at most."""
    quartic = _list_exponents(dimension, 4)
    quadratic = np.array(_list_exponents(dimension, 2))
    return np.array([[quartic.index(tuple(first + second)) for second in quadratic] for first in quadratic])


def _sum_moments(windows: Windows, points: Points) -> Values:
    """Return the windowed moments up to the second, shaped (window, block, monomial)."""
    overlaps = windows.find_overlaps(points.centroids)
    monomials = compute_monomials(overlaps.local_coordinates, 2)
    monomials *= overlaps.weights
    moments = [
        monomials[:, start:end] @ points.masses.take(overlaps.points[start:end], 0)
        for start, end in itertools.pairwise(overlaps.starts.tolist())
    ]
    return np.array(moments).mT
