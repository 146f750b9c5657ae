"""Errors from the Hessian at a minimum, and the reasons to doubt them."""

import math
from collections.abc import Collection

import numpy as np

from mach3py.inference.covariances import condition_covariance
from mach3py.packing import Array, Reals
from mach3py.samplers.density import GRADIENT
from mach3py.studies.minimiser import Minimiser, Minimum

STEP = 0.02  # of a parameter's width when the others are held
FLAT = 1e-4  # as a share of the Gauss-Newton curvature, in which a flat prior counts as a Gaussian
PARABOLIC = 0.7, 1.4  # the profile's Δχ² one error away
ON_BOUND, AT_KINK, NO_CURVATURE = "on a bound or the region's edge", "at a kink", "no curvature"
ON_STAIRS = "a staircase: from the slope of the spectra over about one error"


def covariance_at(minimiser: Minimiser, region: int, x: Reals) -> tuple[Array, dict[int, str]]:
    """The covariance, with NaN for parameters that have no valid error, and the caveats by position.

    Parameters on a bound are held. Staircases and kinks have no second derivative, so what they add to the others'
    errors comes from the Gauss-Newton Hessian.
    """
    land = minimiser.landscape
    (lower, upper), guide, rough = land.boxes[region], land.covariance(region), range(land.target.rough)
    steps = STEP * np.sqrt(np.diag(guide) / np.diag(np.linalg.inv(_correlation(guide))))
    room = np.minimum(x - lower, upper - x)
    caveats = dict.fromkeys(rough, ON_STAIRS) | dict.fromkeys(np.flatnonzero(room < 0.01 * steps).tolist(), ON_BOUND)
    hessian, middle = np.zeros_like(guide), _gradient(minimiser, x)
    for i in (i for i in range(len(x)) if i not in caveats):
        step = min(steps[i], room[i] / 2) * (np.arange(len(x)) == i)
        below, above = _gradient(minimiser, x - step) - middle, middle - _gradient(minimiser, x + step)
        hessian[i] = (below + above) / (2 * step[i])
        if not abs(below[i] - above[i]) < 0.5 * abs(below[i] + above[i]) + 0.01 * step[i] / guide[i, i]:
            caveats[i] = AT_KINK
    held, unsmooth = ([i for i, why in caveats.items() if (why == ON_BOUND) == side] for side in (True, False))
    given, lines = condition_covariance(condition_covariance(guide, held)[0], unsmooth)
    covariance, smooth = lines.T @ lines, [i for i in range(len(x)) if i not in caveats]
    if smooth:
        block, widths = np.ix_(smooth, smooth), np.sqrt(np.diag(given)[smooth])
        factor = widths[:, None] * np.linalg.cholesky(_correlation(given[block]))
        curvatures, directions = np.linalg.eigh(factor.T @ (hessian[block] + hessian[block].T) @ factor / 2)
        directions, curved = factor @ directions, curvatures > FLAT
        covariance[block] += directions[:, curved] / curvatures[curved] @ directions[:, curved].T
        loose = np.linalg.norm(directions[:, ~curved], axis=1) > 0.05 * widths
        caveats |= dict.fromkeys(np.array(smooth)[loose].tolist(), NO_CURVATURE)
    invalid = [i for i, why in caveats.items() if why != ON_STAIRS]
    covariance[invalid] = covariance[:, invalid] = math.nan
    return covariance, caveats


def doubts(
    minimiser: Minimiser, region: int, minimum: Minimum, errors: Reals, profiled: Collection[int]
) -> dict[int, str]:
    """Of errors that reach past a bound, and of those among `profiled` that the profile does not bear out."""
    land, x, found = minimiser.landscape, minimum.x, {}
    lower, upper = land.boxes[region]
    room = np.where(land.target.periodic, land.target.period / 2, np.minimum(x - lower, upper - x))
    for i in np.flatnonzero(errors == errors).tolist():
        if errors[i] > room[i]:
            found[i] = "reaches past a bound or the region's edge"
        elif i in profiled:
            holding = Minimiser(land.holding(i))
            ends = (holding.in_region(region, x, x[[i]] + sign * errors[i], search=False) for sign in (-1, 1))
            rises = [end.chi2 - minimum.chi2 for end in ends]
            if not all(PARABOLIC[0] < rise < PARABOLIC[1] for rise in rises):
                found[i] = f"not parabolic: Δχ² is {rises[0]:.2f} and {rises[1]:.2f} one error away"
    return found


def _gradient(minimiser: Minimiser, x: Reals) -> Reals:
    possible = minimiser.evaluator(x, GRADIENT) > -math.inf
    return np.nan_to_num(minimiser.evaluator.gradient, posinf=0, neginf=0) if possible else np.full(len(x), math.nan)


def _correlation(covariance: Array) -> Array:
    widths = np.sqrt(np.diag(covariance))
    return covariance / np.outer(widths, widths) + 1e-12 * np.eye(len(widths))
