"""The pieces of a one-dimensional density that lie above a height, with the errors of their ends."""

import math
from typing import NamedTuple

import numpy as np

from mach3py.results.density.estimate import Density, combine_shifts
from mach3py.results.marginal import Domain, Marginal
from mach3py.results.weights import Estimate, Values

MIN_ERROR_DRAWS = 0.25  # however steep the estimate, an error is at least the length of so many draws at the height,
EDGE_SHARE = 0.6  # or this share of the length over which the piece gains its first EDGE_DRAWS, whichever is less
EDGE_DRAWS = 10
DOUBT_SIGMAS = 3.0  # a piece or a gap that this many errors of the density would remove may be noise,
DOUBT_SHARE = 0.1  # so its ends have at least this share of the distance to the next ones as their error
MAX_MISSING_DRAWS = 5  # effective draws that the estimate may expect between the last draw and an end beyond it


class Pieces(NamedTuple):
    """`ends` and `errors` are shaped (piece, 2)."""

    ends: Values
    errors: Values
    content: Estimate


def find_pieces(marginal: Marginal, density: Density, layer: int, probability: float) -> Pieces:
    """Return a layer's part of the highest-density set.

    An error holds the end's scatter between halves of the chain, and its smoothing bias.
    """
    (x,) = density.grid
    domain = marginal.domain
    log_height = density.find_log_height(probability)
    content = density.measure_content(probability, layer)
    excess = _compute_excess(density, layer, probability, log_height)
    if domain.periodic and excess[0].min() > 0:  # what is left out is narrower than the grid's step
        return Pieces(np.array([[domain.lower, domain.upper]]), np.full((1, 2), np.diff(x).max()), content)
    if excess[0].max() <= 0:
        return Pieces(np.zeros((0, 2)), np.zeros((0, 2)), content)
    ends, errors = _locate_ends(excess, x, marginal)
    is_at_gap = abs(abs(ends) - domain.gap) < 1e-12 * domain.gap
    ends = np.where(is_at_gap, np.copysign(domain.gap, ends), ends)
    is_free = ~is_at_gap & (ends != domain.lower) & (ends != domain.upper)

    draw_mass = content.error**2 / (probability * (1 - probability))  # of an effective draw near the ends
    cumulative = integrate_curve(x, density.values[layer])
    end_masses = np.interp(ends, x, cumulative)
    edge_lengths = abs(np.interp(end_masses + np.array([1, -1]) * EDGE_DRAWS * draw_mass, cumulative, x) - ends)
    min_errors = np.minimum(MIN_ERROR_DRAWS * draw_mass / math.exp(log_height), EDGE_SHARE * edge_lengths)
    errors = np.maximum(errors, min_errors * is_free)
    if not domain.periodic:
        ends = np.where(is_free, _clip_overshoot(ends, marginal, x, cumulative), ends)
    return Pieces(ends, errors, content)


def _clip_overshoot(ends: Values, marginal: Marginal, x: Values, cumulative: Values) -> Values:
    """Return `ends`, at the last draw where smoothing has carried them over a bound that the chain does not state."""
    edge_mass = EDGE_DRAWS / marginal.ess
    minimum, inner_low, inner_high, maximum = marginal.quantiles([0, edge_mass, 1 - edge_mass, 1])
    is_abrupt = (ends < 2 * minimum - inner_low) | (ends > 2 * maximum - inner_high)
    drawn_ends = ends.clip(minimum, maximum)
    overshoot_masses = abs(np.interp(drawn_ends, x, cumulative) - np.interp(ends, x, cumulative))
    return np.where(is_abrupt & (overshoot_masses * marginal.ess > MAX_MISSING_DRAWS), drawn_ends, ends)


def _compute_excess(density: Density, layer: int, probability: float, log_height: float) -> Values:
    """Return rows of the log density less its height: the halves, the finer estimate, and DOUBT_SIGMAS either way."""
    heights = np.append(density.find_half_log_heights(probability), density.find_finer_log_height(probability))
    heights += log_height - heights[0]
    excess = np.vstack([density.half_log_values[:, layer], density.finer_log_values[layer]]) - heights[:, None]
    margins = DOUBT_SIGMAS * excess[1:-1].std(0)
    return np.vstack([excess, excess[0] + margins, excess[0] - margins])


def _locate_ends(excess: Values, x: Values, marginal: Marginal) -> tuple[Values, Values]:
    """Return the ends in the first row of `excess`, and their errors from the other rows."""
    domain = marginal.domain
    lows, highs = (_match_crossings(excess, x, domain, is_rising) for is_rising in (True, False))
    if highs[0, 0] < lows[0, 0]:  # the last piece wraps
        highs = np.roll(highs, -1, 1)
    ends = np.stack([lows, highs], -1)
    lengths = domain.wrap(highs[0] - lows[0], 0)
    if domain.periodic:
        lengths = np.minimum(lengths, domain.period - lengths)
    max_shifts = np.maximum(lengths, 2 * marginal.scale)[:, None]  # a piece can be missing from another row
    shifts = np.fmin(abs(domain.subtract(ends[1:], ends[0])), max_shifts)
    return ends[0], np.maximum(combine_shifts(shifts[:-2]), DOUBT_SHARE * shifts[-2:].max(0))


def integrate_curve(x: Values, density: Values) -> Values:
    """Return the integral of a density up to each of its nodes `x`."""
    return np.append(0, np.cumsum((density[1:] + density[:-1]) * np.diff(x))) / 2


def _match_crossings(excess: Values, x: Values, domain: Domain, is_rising: bool) -> Values:
    """Return where row 0 of `excess` turns positive, or ceases to be, and each other row's nearest such point.

    The result is shaped (row, crossing), and is NaN for a row that has none. The ends of a line count as crossings.
    """
    if not domain.periodic:
        outside = np.full((len(excess), 1), -1.0)
        excess = np.concatenate([outside, excess, outside], 1)
        x = np.concatenate([x[:1], x, x[-1:]])
    is_above = excess > 0
    rows, cells = np.nonzero((np.greater if is_rising else np.less)(is_above[:, 1:], is_above[:, :-1]))
    before = excess[rows, cells]
    after = excess[rows, cells + 1]
    crossings = x[cells] + (x[cells + 1] - x[cells]) * before / (before - after)
    ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
    table = np.full((len(excess), ranks.max() + 1), np.nan)
    table[rows, ranks] = crossings
    distances = abs(domain.subtract(table[..., None], crossings[rows == 0]))
    return np.take_along_axis(table, np.where(np.isnan(distances), np.inf, distances).argmin(1), 1)
