"""Learns a bias under which a chain spends as long at each level of significance as at any other.

Let T(s) be the probability of all values less likely than s. Sampling p(s) / T(s) is even in ln T. Draws come in
*layers*, such as the two orderings, each with a curve of its own and an equal share of the chain.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mach3py.packing import Array, Reals

CELLS = 24  # a cell is as wide as this part of the draws typically is
LEAST_IN_BIN = 12
BULK = 0.3  # the share that is left as the posterior itself, so that its peak stays well sampled
SOFTNESS = 0.3  # densities that differ by less than this, in their logarithm, rank as about equal
SETTLED = 0.8  # while the tails are still being explored, their bias grows by about 3 a round
UNSEEN_STEP = 4.0  # how far the bias of a layer without draws is raised


class Curve(NamedTuple):
    """Linear between the points, and constant beyond them."""

    points: Reals
    values: Reals


class Round(NamedTuple):
    """Draws, and the bias that they were made under."""

    bias: list[Curve]
    s: Reals
    layer: Array


def bias_at(bias: Sequence[Curve], s: Reals, layer: Array) -> Reals:
    return np.choose(layer, [np.interp(s, *curve) for curve in bias])


def next_bias(rounds: Sequence[Round], least: float, circle: tuple[float, float] | None) -> list[Curve]:
    """From all draws so far. Tails of less probability than `least` get no further help."""
    from scipy.special import logsumexp

    s, layer = np.concatenate([r.s for r in rounds]), np.concatenate([r.layer for r in rounds])
    log_weights, bias = _pooled(rounds, s, layer), []
    for k, last in enumerate(rounds[-1].bias):
        if (own := layer == k).any():
            curve = _curve(s[own], np.exp(log_weights[own] - logsumexp(log_weights[own])), least, circle)
            total = logsumexp(log_weights[own] + np.interp(s[own], *curve)) + math.log(len(rounds[-1].bias))
            bias.append(Curve(curve.points, curve.values - total))
        else:
            bias.append(Curve(last.points, last.values + UNSEEN_STEP))
    return bias


def has_settled(last: Round, bias: Sequence[Curve]) -> bool:
    """The last round has visited every layer, and the new bias is much the same wherever it went."""
    change = bias_at(bias, last.s, last.layer) - bias_at(last.bias, last.s, last.layer)
    shares = np.bincount(last.layer, minlength=len(bias)) / len(change)
    return bool(shares.min() > 0.5 / len(bias) and abs(change - np.median(change)).max() < SETTLED)


def _pooled(rounds: Sequence[Round], s: Reals, layer: Array) -> Reals:
    """Log weights that turn all draws into the posterior (Shirts and Chodera, J. Chem. Phys. 129 (2008) 124105)."""
    from scipy.special import logsumexp

    biases = np.array([bias_at(r.bias, s, layer) for r in rounds])
    counts, totals = np.array([[len(r.s)] for r in rounds]), np.zeros((len(rounds), 1))
    for _ in range(200):
        log_weights = -logsumexp(biases - totals, 0, counts)
        log_weights -= logsumexp(log_weights)
        before, totals = totals, logsumexp(biases + log_weights, 1, keepdims=True)
        if abs(totals - before).max() < 1e-3:
            break
    return log_weights


def _curve(s: Reals, weights: Reals, least: float, circle: tuple[float, float] | None) -> Curve:
    """Medians and quartiles stand for the bins, since one may straddle a valley where there are no draws yet."""
    from scipy.special import expit

    order = np.argsort(s)
    if len(bins := _bins(s := s[order])) < 2:
        return Curve(s[:1], np.zeros(1))
    masses = np.add.reduceat(weights[order], bins[:, 0])
    low, points, high = (s[(bins @ [1 - share, share]).astype(int)] for share in (0.25, 0.5, 0.75))
    log_density = np.log(np.maximum(masses, 1e-300) / np.maximum(high - low, 1e-9 * np.ptp(s)))
    beyond = expit((log_density[:, None] - log_density) / SOFTNESS) @ masses + least
    values = np.log(BULK + (1 - BULK) / beyond / (masses @ (1 / beyond)))
    if circle:
        period = circle[1] - circle[0]
        return Curve(np.r_[points[-1] - period, points, points[0] + period], np.r_[values[-1], values, values[0]])
    return Curve(points, values)


def _bins(s: Reals) -> Array:
    """Rows of (first, end) into sorted draws: even cells, with neighbours joined until they hold enough."""
    widths = np.diff(np.unique(np.quantile(s, np.linspace(0, 1, CELLS + 1))))
    cells = np.floor((s - s[0]) / (np.median(widths) if len(widths) else 1))
    cuts = [0]
    for cut in np.flatnonzero(np.diff(cells)) + 1:
        if cut - cuts[-1] >= LEAST_IN_BIN and len(s) - cut >= LEAST_IN_BIN:
            cuts.append(int(cut))
    return np.column_stack([cuts, [*cuts[1:], len(s)]])
