"""A log density as a function of a few coordinates, with the smooth others at their conditional maximum."""

import numpy as np

from mach3py.inference.covariances import condition_covariance
from mach3py.inference.mode_search.partition_search import PartitionSearch
from mach3py.packing import Array, Ints, Reals


class ProfiledDensity:
    """The maximum is approached by one Newton step, so each value is a lower bound on the true profile."""

    def __init__(self, search: PartitionSearch, coordinates: Ints) -> None:
        self._density = search.density
        self._bounds = search.bounds
        fixed = sorted({*range(search.density.target.rough), *coordinates.tolist()})
        self._covariance = condition_covariance(search.covariance, fixed)[0]
        self._has_nuisances = len(fixed) < search.density.size

    def evaluate_points(self, points: Array, thresholds: Reals | float = -np.inf) -> tuple[Array, Reals]:
        """Return `points` with their nuisances improved, and the log densities there.

        The step is skipped at points whose log density is not expected to reach `thresholds`.
        """
        if not self._has_nuisances:
            return points, self._density.evaluate_points(points)
        values, gradients = self._density.evaluate_gradients(points)
        with np.errstate(over="ignore", invalid="ignore"):
            steps = gradients @ self._covariance
            gains = np.einsum("ni,ni->n", steps, gradients) / 2
            rows = np.flatnonzero((gains > 0.01) & (gains < np.inf) & (values + 1.5 * gains > thresholds))
        trials = self._bounds.clip(points[rows] + steps[rows])
        trial_values = self._density.evaluate_points(trials)
        is_better = (trial_values > values[rows]) & (trial_values < np.inf)
        points = points.copy()
        points[rows[is_better]] = trials[is_better]
        values[rows[is_better]] = trial_values[is_better]
        return points, values
