"""A density that is the sum of local fits, each times its window's share of a partition of unity."""

import itertools

import numpy as np

from mach3py.results.density.local_fits import LocalFits, compute_monomials
from mach3py.results.density.points import Points
from mach3py.results.density.windows import Windows
from mach3py.results.weights import Values

HELD_OUT_SHARE = 0.999  # of a block's weight; the rest stays, so that no window is empty
CHUNK_SIZE = 1 << 14


class Blend:
    """In the coordinates of the fit. Each term holds the mass of its window's draws, so the sum is normalised."""

    def __init__(self, windows: Windows, points: Points, with_replicas: bool) -> None:
        """Replica 0 is fitted to all points. `with_replicas` adds one without each block."""
        self.windows = windows
        self.fits = LocalFits(windows, points)
        blocks = self.fits.block_moments
        moments = blocks.sum(1, keepdims=True)
        if with_replicas:
            remainders = (moments - HELD_OUT_SHARE * blocks) / (1 - HELD_OUT_SHARE / blocks.shape[1])
            moments = np.concatenate([moments, remainders], 1)
        self._coefficients = self.fits.fit_moments(moments)

    def evaluate(self, coordinates: Values, with_replicas: bool) -> Values:
        """Return the density shaped (replica, point), at `coordinates` shaped (point, axis)."""
        coefficients = self._coefficients if with_replicas else self._coefficients[:, :1]
        chunks = (coordinates[start : start + CHUNK_SIZE] for start in range(0, len(coordinates), CHUNK_SIZE))
        return np.concatenate([self._evaluate_chunk(chunk, coefficients) for chunk in chunks], 1)

    def _evaluate_chunk(self, coordinates: Values, coefficients: Values) -> Values:
        overlaps = self.windows.find_overlaps(coordinates)
        monomials = compute_monomials(overlaps.local_coordinates, 2)
        logs = np.empty((coefficients.shape[1], len(overlaps.points)))
        for window, (start, end) in enumerate(itertools.pairwise(overlaps.starts.tolist())):
            if end > start:
                np.matmul(coefficients[window], monomials[:, start:end], out=logs[:, start:end])
        terms = np.exp(logs.clip(-300, 300, out=logs), out=logs)
        terms *= overlaps.weights
        return np.array([np.bincount(overlaps.points, row, len(coordinates)) for row in terms], float)
