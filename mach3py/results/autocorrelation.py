"""Autocorrelation, and the effective sample size of a mean.

The estimator is that of Vehtari et al., Bayesian Anal. 16 (2021) 667, and the tests compare it with ArviZ's. It is
written out here because every fit waits for it: ArviZ's takes several times as long, and seconds to import.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Draws = NDArray[Any]  # shaped (chain, draw)

LONGEST = 1 << 14  # longer series are averaged in batches first, which leaves the error of their mean as it is


def fast_length(least: float) -> int:
    """The next length with a quick Fourier transform."""
    power = 1 << max(math.ceil(math.log2(least)), 3)
    return next(n for n in (power * 5 // 8, power * 3 // 4, power) if n >= least)


def halves(draws: Draws) -> Draws:
    """Each chain as two, without the middle draw of an odd length."""
    half = draws.shape[1] // 2
    return (np.delete(draws, half, 1) if draws.shape[1] % 2 else draws).reshape(-1, half)


def autocorrelation(draws: Draws) -> NDArray[np.float64]:
    """By lag, over all chains. Chains that disagree keep it from falling to 0. The draws must not be constant."""
    count, length = draws.shape
    means, size = draws.mean(1), fast_length(2 * length)
    spectrum = np.fft.rfft(draws - means[:, None], size)
    covariance = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).sum(0), size)[:length] / (count * length)
    total = covariance[0] + np.square(means - means.sum() / count).sum() / max(count - 1, 1)
    rho = 1 - (covariance[0] * length / (length - 1) - covariance) / total
    rho[0] = 1
    return rho


def ess_of_halves(draws: Draws) -> float:
    """Of the mean of chains that are split already, by Geyer's initial monotone sequence. NaN for a constant."""
    count, length = draws.shape
    if length < 4 or draws.min() == draws.max():
        return math.nan
    if length > LONGEST:
        size = -(-length // LONGEST)
        batches = draws[:, : length - length % size].reshape(count, -1, size).mean(2)
        variance = mean * (1 - mean) if draws.dtype == bool and (mean := batches.mean()) else draws.var()
        return float(ess_of_halves(batches) * variance / batches.var()) if batches.var() else float(draws.size)
    rho = autocorrelation(draws)
    pairs = rho[: (length - 1) // 2 * 2].reshape(-1, 2).sum(1)
    stop = int(np.argmax(pairs <= 0)) if pairs.min() <= 0 else len(pairs) - 1
    time = 2 * np.minimum.accumulate(pairs[:stop]).sum() - 1 + max(rho[2 * stop], 0)
    return float(draws.size / max(time, 1 / math.log10(draws.size)))


def ess_of_mean(draws: Draws) -> float:
    """NaN for a constant, or for chains of fewer than 8 draws."""
    return ess_of_halves(halves(draws)) if draws.shape[1] >= 8 else math.nan
