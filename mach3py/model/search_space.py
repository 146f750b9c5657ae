"""Describes a model's priors to the mode search, in the samplers' coordinates."""

import math

import numpy as np

from mach3py.inference.mode_search.search_space import CoordinateKind, SearchSpace
from mach3py.model.coordinates import STRETCHED, Coordinates
from mach3py.model.curvature import get_normalization_names, is_log_flat
from mach3py.model.model import Model
from mach3py.parameters.parameter import Parameter
from mach3py.parameters.tracker import Tracker
from mach3py.results.builtins import ROLES

GAUSSIAN_RANGE = 4.5  # sigmas on each side of a prior's mean
TAIL_PROBABILITY = 1e-4  # of a prior of another shape, on each side of the range
IMPROPER_RANGE = 10.0  # times a parameter's scale, on a side where its prior is improper
IMPROPER_LOG_RANGE = 1e10  # the same as a factor, for a log-flat prior
IMPROPER_LOG_LIMIT = 1e60  # the factor up to which the tail of an improper log-flat prior is probed


def build_search_space(model: Model, coordinates: Coordinates) -> SearchSpace:
    """Return the range and the kind of each of the `sampled` parameters of `model`, in `coordinates`."""
    tracker = model.parameters
    parameters = [tracker[name] for name in model.sampled]
    has_log_prior = np.array([is_log_flat(tracker, name) for name in model.sampled])
    ranges = np.array([_get_range(tracker, *pair) for pair in zip(parameters, has_log_prior, strict=True)])
    limits = np.array([_get_improper_limits(*pair) for pair in zip(parameters, has_log_prior, strict=True)])
    margins = 1e-9 * np.diff(ranges) * (coordinates.knees == STRETCHED)[:, None]  # their bounds lie at infinity
    lower, upper = coordinates.unsheared((ranges + margins * [1, -1]).T)
    with np.errstate(invalid="ignore"):
        improper_limits = coordinates.unsheared(limits.T).T
    normalizations = get_normalization_names(model)
    return SearchSpace(
        lower=lower,
        upper=upper,
        kinds=np.array(
            [
                _classify_parameter(tracker, parameter, parameter.name in normalizations, has_log)
                for parameter, has_log in zip(parameters, has_log_prior, strict=True)
            ]
        ),
        is_logarithmic=has_log_prior & (coordinates.knees > 0),
        is_separable=np.count_nonzero(coordinates.shear, 0) == 0,
        improper_limits=improper_limits,
    )


def _classify_parameter(
    tracker: Tracker, parameter: Parameter, is_normalization: bool, has_log_prior: bool
) -> CoordinateKind:
    if has_log_prior:
        return CoordinateKind.GENERAL
    span = parameter.upper - (parameter.lower if parameter.gap is None else parameter.gap)
    is_shaped = parameter.shape is not None and not parameter.improper and parameter.scale < span / 6
    if parameter.sigma or is_shaped:
        return CoordinateKind.LINEAR if is_normalization else CoordinateKind.NUISANCE
    if is_normalization:
        return CoordinateKind.AMPLITUDE
    has_role = any(tracker.aliases.get(role, role) == parameter.name for role in ROLES)
    return CoordinateKind.OSCILLATION if has_role else CoordinateKind.GENERAL


def _get_range(tracker: Tracker, parameter: Parameter, has_log_prior: bool) -> tuple[float, float]:
    """Return a finite range of values that covers the prior of `parameter`."""
    is_signed = parameter.gap is not None
    start = abs(parameter.start) if is_signed else parameter.start
    lower = parameter.lower if parameter.gap is None else parameter.gap
    upper = parameter.upper
    if has_log_prior:
        lower = lower or start / IMPROPER_LOG_RANGE
        upper = upper if math.isfinite(upper) else start * IMPROPER_LOG_RANGE
    elif parameter.periodic:
        pass
    elif parameter.sigma and parameter.mean is not None:
        lower = max(lower, min(parameter.mean, start) - GAUSSIAN_RANGE * parameter.sigma)
        upper = min(upper, max(parameter.mean, start) + GAUSSIAN_RANGE * parameter.sigma)
    elif parameter.name in tracker.shaped and not parameter.improper:
        quadrature = tracker.shaped[parameter.name].quadrature
        lower, upper = quadrature.quantile([TAIL_PROBABILITY, 1 - TAIL_PROBABILITY])
    else:
        lower = lower if math.isfinite(lower) else start - IMPROPER_RANGE * parameter.scale
        upper = upper if math.isfinite(upper) else start + IMPROPER_RANGE * parameter.scale
    return max(-upper, parameter.lower) if is_signed else lower, upper


def _get_improper_limits(parameter: Parameter, has_log_prior: bool) -> tuple[float, float]:
    if not parameter.improper:
        return math.nan, math.nan
    if has_log_prior and parameter.gap is None:
        return (
            math.nan if parameter.lower > 0 else parameter.start / IMPROPER_LOG_LIMIT,
            math.nan if math.isfinite(parameter.upper) else parameter.start * IMPROPER_LOG_LIMIT,
        )
    limit = IMPROPER_LOG_LIMIT * parameter.scale
    return math.nan if math.isfinite(parameter.lower) else -limit, math.nan if math.isfinite(parameter.upper) else limit
