"""What a predictive check finds, from the spectra and replicas of its throws."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from mach3py.packing import Array
from mach3py.results.levels import level_name
from mach3py.studies.bin_axes import BinAxis, onto
from mach3py.studies.ensembles import share_error


class Spread(NamedTuple):
    mean: Array
    sd: Array
    bands: dict[str, Array]  # by level, the low and high ends of central intervals


class Comparison(NamedTuple):
    data: Array
    expected: Spread  # of the prediction
    replicas: Spread  # of data drawn from it


class Spectrum(NamedTuple):
    axes: list[BinAxis]
    bins: Comparison
    projections: list[Comparison]  # on each axis
    total: Comparison
    total_p_value: float  # the share of replicas with no fewer events than the data


class PValue(NamedTuple):
    """The share of throws in which a replica fits the prediction no better than the data do."""

    value: float
    error: float
    data_chi2: Array  # at each throw
    replica_chi2: Array


class Criteria(NamedTuple):
    """On the scale of -2 ln L; the smaller is the better."""

    waic: float
    waic_error: float  # from the scatter among bins
    waic_parameters: float
    unreliable_bins: int  # whose ln L has a variance above 0.4, which makes WAIC optimistic
    dic: float
    dic_parameters: float  # half the variance of -2 ln L, which holds with several modes too


class Future(NamedTuple):
    """A statistic of data that are yet to be taken."""

    spread: Spread
    observed: float  # NaN if the future data are of another size
    p_value: float  # the share of `values` that are no less
    values: Array


def spread_of(values: Array, probabilities: Sequence[float]) -> Spread:
    """Along the first dimension."""
    ends = np.quantile(values, [[(1 - p) / 2, (1 + p) / 2] for p in probabilities], 0)
    return Spread(values.mean(0), values.std(0, ddof=1), dict(zip(map(level_name, probabilities), ends, strict=True)))


def spectrum_of(
    axes: list[BinAxis], data: Array, expected: Array, replicas: Array, probabilities: Sequence[float]
) -> Spectrum:
    def compared(observed: Array, *throws: Array) -> Comparison:
        return Comparison(observed, *(spread_of(values, probabilities) for values in throws))

    arrays, n = (data, expected, replicas), data.ndim
    bins, totals = compared(*arrays), [onto(array, -1, n) for array in arrays]
    projections = [compared(*(onto(array, k, n) for array in arrays)) for k in range(n)] if n > 1 else [bins]
    return Spectrum(axes, bins, projections, compared(*totals), float(np.mean(totals[2] >= totals[0])))


def p_value_of(data_chi2: Array, replica_chi2: Array) -> PValue:
    share = float(np.mean(replica_chi2 >= data_chi2 * (1 - 1e-12 * np.sign(data_chi2))))
    return PValue(share, share_error(share, len(data_chi2)), data_chi2, replica_chi2)


def criteria_of(pointwise: Array, log_likelihood: Array) -> Criteria:
    """From ln L shaped (throw, bin), and in all. Gelman, Hwang and Vehtari, Stat. Comput. 24 (2014) 997."""
    with np.errstate(invalid="ignore"):
        variances, parameters = pointwise.var(0, ddof=1), 2 * float(log_likelihood.var(ddof=1))
        terms = -2 * (logsumexp(pointwise, 0) - math.log(len(pointwise)) - variances)
        waic, error = float(terms.sum()), math.sqrt(len(terms) * terms.var())
    dic = -2 * float(log_likelihood.mean()) + parameters
    return Criteria(waic, error, float(variances.sum()), int(np.sum(variances > 0.4)), dic, parameters)
