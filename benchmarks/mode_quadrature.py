"""The exact posterior of a small oscillation problem, by adaptive quadrature in plain numpy. It does not use mach3py.

Each nuisance scales its own block of bins and has a Gaussian prior, so it is integrated out in one dimension.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp

HERMITE_POINTS, HERMITE_WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
DEPTH = 14.0  # cells whose density is this far below the best of their side are not refined
CHUNK_SIZE = 4096


@dataclass(frozen=True)
class Axis:
    """A parameter. Its prior is flat in the variable of `edges`, which is its logarithm if `is_logarithmic`.

    `edges` has one array for each side, such as the two orderings, fine enough to resolve an oscillation.
    """

    name: str
    edges: tuple[np.ndarray, ...]
    is_logarithmic: bool = False

    def convert(self, variable):
        return np.exp(variable) if self.is_logarithmic else variable


@dataclass(frozen=True)
class Likelihood:
    """Poisson `counts` of `predict(values)`, whose bins in each of `blocks` are scaled by a nuisance of 1 ± `sigma`."""

    predict: Callable
    counts: np.ndarray
    blocks: list[np.ndarray]
    sigma: float

    def compute_log(self, values, is_profiled=False):
        """Return ln L at rows of parameter `values`, with the nuisances integrated out or at their best values."""
        chunks = np.array_split(values, len(values) // CHUNK_SIZE + 1)
        return np.concatenate([self._compute_chunk(chunk, is_profiled) for chunk in chunks])

    def _compute_chunk(self, values, is_profiled):
        rates = np.maximum(self.predict(*values.T[:, :, None]), 1e-300)
        total = (self.counts * np.log(rates / np.maximum(self.counts, 1e-9)) + self.counts - rates).sum(1)
        for bins in self.blocks:
            expected, observed = rates[:, bins].sum(1, keepdims=True), self.counts[bins].sum()
            linear = 1 - expected * self.sigma**2
            best = (linear + np.sqrt(linear**2 + 4 * observed * self.sigma**2)) / 2
            width = (observed / best**2 + self.sigma**-2) ** -0.5
            norms = best if is_profiled else np.maximum(best + width * HERMITE_POINTS, 1e-9)
            logs = observed * np.log(norms) - (norms - 1) * expected - ((norms - 1) / self.sigma) ** 2 / 2
            if not is_profiled:
                logs = logs + HERMITE_POINTS**2 / 2 + np.log(HERMITE_WEIGHTS * width)
            total += logsumexp(logs, 1)
        return total


class ExactPosterior:
    """The posterior on two `axes` as cells with `centres`, `half_widths` and `log_masses` that sum to 1."""

    def __init__(self, axes, likelihood):
        self.axes = axes
        self._likelihood = likelihood
        sides = [self._integrate_side(edges, axes[1].edges[0]) for edges in axes[0].edges]
        self.centres, self.half_widths, log_masses = map(np.concatenate, zip(*sides, strict=True))
        self.log_masses = log_masses - logsumexp(log_masses)
        self._sides = np.repeat(np.arange(len(sides)), [len(side[0]) for side in sides])

    def compute_log_probability_of_side(self, side):
        return logsumexp(self.log_masses[self._sides == side])

    def compute_cdf(self, axis, variable):
        fractions = (variable - self.centres[:, axis]) / self.half_widths[:, axis] / 2 + 0.5
        return float(np.exp(self.log_masses) @ fractions.clip(0, 1))

    def find_quantile(self, axis, probability):
        """Return the variable of `axis` at about this cumulative probability."""
        order = np.argsort(self.centres[:, axis])
        return self.centres[order[np.searchsorted(np.cumsum(np.exp(self.log_masses[order])), probability)], axis]

    def compute_chi2(self, values):
        """Return -2 ln (likelihood × prior density) at rows of parameter `values`, profiled over the nuisances."""
        log_priors = sum(-np.log(values[:, k]) for k, axis in enumerate(self.axes) if axis.is_logarithmic)
        return -2 * (self._likelihood.compute_log(values, is_profiled=True) + log_priors)

    def find_min_chi2(self, side):
        """Return the least χ² on one side of the first axis, from its best cells and the corners of its range."""
        rows = np.flatnonzero(self._sides == side)
        bounds = [self.axes[0].edges[side][[0, -1]], self.axes[1].edges[0][[0, -1]]]
        chi2 = self.compute_chi2(self._convert(self.centres[rows]))
        starts = []
        for row in rows[np.argsort(chi2)[:3000]]:
            if all(
                (abs(self.centres[row] - self.centres[other]) > 8 * self.half_widths[row]).any() for other in starts
            ):
                starts.append(row)
            if len(starts) == 8:
                break
        return min(self._minimize_from(row, np.array(bounds)) for row in starts)

    def _minimize_from(self, row, bounds):
        centre, units = self.centres[row], self.half_widths[row]
        result = minimize(
            lambda steps: self.compute_chi2(self._convert((centre + units * steps)[None]))[0],
            np.zeros(2),
            method="Nelder-Mead",
            bounds=(bounds - centre[:, None]) / units[:, None],
            options={"initial_simplex": [[0, 0], [0.9, 0], [0, 0.9]], "xatol": 1e-2, "fatol": 1e-4},
        )
        return result.fun

    def _convert(self, points):
        return np.column_stack([axis.convert(column) for axis, column in zip(self.axes, points.T, strict=True)])

    def _integrate_side(self, *edges):
        """Bisect each cell until the density is nearly linear over it, or negligible."""
        centres = np.stack(np.meshgrid(*((x[1:] + x[:-1]) / 2 for x in edges)), -1).reshape(-1, 2)
        half_widths = np.stack(np.meshgrid(*(np.diff(x) / 2 for x in edges)), -1).reshape(-1, 2)
        offsets = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])
        best = -np.inf
        finished = []
        while len(centres):
            points = (centres + offsets[:, None] * half_widths).reshape(-1, 2)
            logs = self._likelihood.compute_log(self._convert(points)).reshape(5, -1)
            best = max(best, logs.max())
            changes = abs(logs[1:] - logs[0]).reshape(2, 2, -1).max(1)
            deficits = best - logs.max(0) - changes.sum(0)
            is_split = (deficits < DEPTH) & (changes.sum(0) > 0.3 + 0.3 * deficits.clip(0))
            log_masses = logsumexp(logs, 0, np.array([2, 1, 1, 1, 1])[:, None] / 6) + np.log(half_widths.prod(1))
            finished.append((centres[~is_split], half_widths[~is_split], log_masses[~is_split]))
            steps = (half_widths * (np.arange(2) == changes.argmax(0)[:, None]) / 2)[is_split]
            centres = np.concatenate([centres[is_split] - steps, centres[is_split] + steps])
            half_widths = np.tile(half_widths[is_split] - steps, (2, 1))
        return [np.concatenate(parts) for parts in zip(*finished, strict=True)]
