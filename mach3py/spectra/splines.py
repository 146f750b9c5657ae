"""The slopes at the knots that define each kind of cubic interpolation."""

import numpy as np

from mach3py.packing import Array


def knot_slopes(interpolation: str, knots: Array, values: Array) -> Array:
    """Slopes shaped as `values`, (..., knots). With two knots every kind is the straight line."""
    secants = np.diff(values.astype(float)) / np.diff(knots)
    if len(knots) == 2:
        return np.concatenate([secants, secants], -1)
    if interpolation in ("cubic", "natural"):
        from scipy.interpolate import CubicSpline

        ends = "not-a-knot" if interpolation == "cubic" else "natural"
        rises = np.tril(np.tile(np.diff(knots), (len(knots), 1)), -1)  # the curves with one unit secant each
        return secants @ CubicSpline(knots, rises, bc_type=ends)(knots, 1).T
    if interpolation == "akima":
        return _akima(secants)
    left = np.concatenate([secants[..., :1], secants], -1)
    right = np.concatenate([secants, secants[..., -1:]], -1)
    if interpolation == "kochanek_bartels":  # with no tension, continuity or bias
        return (left + right) / 2
    return _limited(np.where((left < 0) == (right < 0), (left + right) / 2, 0), secants)


def _akima(secants: Array) -> Array:
    """Akima, J. ACM 17 (1970) 589. Where its weights vanish, the secant to the right is taken, as in MaCh3."""
    s = secants
    for _ in range(2):
        s = np.concatenate([2 * s[..., :1] - s[..., 1:2], s, 2 * s[..., -1:] - s[..., -2:-1]], -1)
    left, right = s[..., 1:-2], s[..., 2:-1]
    p, q = abs(s[..., 3:] - right), abs(left - s[..., :-3])
    return np.divide(p * left + q * right, p + q, out=right.copy(), where=p + q > 0)


def _limited(slopes: Array, secants: Array) -> Array:
    """Fritsch and Carlson's limiter, SIAM J. Numer. Anal. 17 (1980) 238."""
    for i in range(secants.shape[-1]):
        size, allowed = np.hypot(slopes[..., i], slopes[..., i + 1]), 3 * abs(secants[..., i])
        slopes[..., i : i + 2] *= np.divide(allowed, size, out=np.ones_like(size), where=size > allowed)[..., None]
    return slopes
