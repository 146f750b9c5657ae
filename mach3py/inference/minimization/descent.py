"""A compiled quasi-Newton search for the top of a log density inside a box.

It is BFGS from a full first estimate of the covariance, which L-BFGS-B cannot take together with bounds, and it
runs without the GIL. The line search asks only for the weak Wolfe conditions, under which BFGS also finds its way
along kinks (Lewis and Overton, Math. Program. 141 (2013) 135). The density is never evaluated outside the box.
"""

import math
from typing import Any, NamedTuple

from numba import types

from mach3py.compiled import add_scaled, copy, dot, entry, fill, kernel
from mach3py.packing import REALS, WORDS, Ints, Reals, unpack
from mach3py.samplers.density import DENSITY, GRADIENT

# How a search ends: with no slope left; with no gain although there is a slope; or in one of three failures.
LEVEL, STALLED, UNFINISHED, IMPOSSIBLE, NOT_A_NUMBER = range(5)
STEEPEST = 1e9  # per unit of `reach`; a slope can be infinite on a bound


class Descent(NamedTuple):
    target: Ints
    reach: Reals  # of the first trial of a step
    height: Reals  # one item
    covariance: Reals  # (n, n)
    lower: Reals
    upper: Reals
    x: Reals
    slope: Reals
    trial: Reals
    trial_slope: Reals
    step: Reals
    force: Reals
    change: Reals


@kernel
def _evaluate(density: Any, words: Ints) -> float:
    job = unpack(words, Descent)
    height = density(job.target, job.trial, job.trial_slope, GRADIENT)
    for i, slope in enumerate(job.trial_slope):
        most = STEEPEST / job.reach[i]
        job.trial_slope[i] = min(max(slope, -most), most) if slope == slope else 0.0
    return height


@kernel
def _plan(words: Ints) -> float:
    """The best step of the quadratic model inside the box, by Hildreth's method. Returns slope · step."""
    job = unpack(words, Descent)
    n, step, force = len(job.x), job.step, job.force
    for i in range(n):
        step[i] = dot(job.slope, job.covariance[i * n :])
    fill(force, 0.0)
    for _ in range(1000):
        moved = 0.0
        for i in range(n):
            variance = job.covariance[i * n + i]
            if variance > 0:
                free = step[i] - force[i] * variance
                push = (min(max(free, job.lower[i] - job.x[i]), job.upper[i] - job.x[i]) - free) / variance - force[i]
                if push:
                    add_scaled(push, job.covariance[i * n : (i + 1) * n], step)
                    force[i] += push
                    moved += push * push * variance
        if moved < 1e-18:
            break
    for i in range(n):
        low, high = job.lower[i] - job.x[i], job.upper[i] - job.x[i]
        step[i] = low if force[i] > 0 else high if force[i] < 0 else min(max(step[i], low), high)
    return dot(job.slope, step)


@kernel
def _search_line(density: Any, words: Ints, rise: float) -> float:
    """Leave in `trial` a point along the step, and return its height, which is no gain if none was found."""
    job, longest, length = unpack(words, Descent), math.inf, 1.0
    for i, step in enumerate(job.step):
        if step:
            longest = min(longest, ((job.upper[i] if step > 0 else job.lower[i]) - job.x[i]) / step)
            length = min(length, job.reach[i] / abs(step))
    short, long, height = 0.0, math.inf, -math.inf
    for attempt in range(41):
        last = attempt == 40 or long - short < 0.01 * short
        length = short if last else length
        for i, step in enumerate(job.step):
            wall = job.upper[i] if step > 0 else job.lower[i]
            job.trial[i] = wall if step and length >= (wall - job.x[i]) / step else job.x[i] + length * step
            job.trial[i] = min(max(job.trial[i], job.lower[i]), job.upper[i])
        height = _evaluate(density, words)
        gain = height - job.height[0]
        if last or height != height:
            break
        if gain > 1e-4 * length * rise:
            if length >= longest or dot(job.trial_slope, job.step) < 0.9 * rise:
                break
            short = length
            length = min(3 * length, longest) if long == math.inf else (short + long) / 2
        elif length * rise < 1e-10:
            break
        else:
            long = length
            length = (short + long) / 2 if short else length * max(0.1, 0.5 / (1 - gain / (length * rise)))
    return height


@kernel
def _learn(words: Ints) -> None:
    """The BFGS update of the covariance, from the move between `x` and `trial`."""
    job = unpack(words, Descent)
    n, step, change, pulled = len(job.x), job.step, job.change, job.force
    for i in range(n):
        step[i], change[i] = job.trial[i] - job.x[i], job.slope[i] - job.trial_slope[i]
    curving = dot(step, change)
    if curving > 1e-14:
        for i in range(n):
            pulled[i] = dot(change, job.covariance[i * n :])
        weight = (1 + dot(change, pulled) / curving) / curving
        for i in range(n):
            row = job.covariance[i * n : (i + 1) * n]
            add_scaled(weight * step[i] - pulled[i] / curving, step, row)
            add_scaled(-step[i] / curving, pulled, row)


@entry(types.int64(types.FunctionType(DENSITY), WORDS, REALS, types.float64, types.int64))
def descend(density: Any, words: Ints, covariance: Reals, tolerance: float, most_steps: int) -> int:
    """Move `x` uphill until less than `tolerance` is left to gain. Coordinates of no variance stay where they are.

    What it has learnt can understate a width, so it ends only once it gains nothing from `covariance` either.
    """
    job = unpack(words, Descent)
    copy(job.x, job.trial)
    job.height[0] = before = _evaluate(density, words)
    if not math.isfinite(before):
        return IMPOSSIBLE if before == before else NOT_A_NUMBER
    copy(job.trial_slope, job.slope)
    copy(covariance, job.covariance)
    fresh = True
    for _ in range(most_steps):
        rise = _plan(words)
        if fresh and abs(rise) < 8 * tolerance:
            return LEVEL
        height = _search_line(density, words, rise) if rise > tolerance else -math.inf
        if height != height:
            return NOT_A_NUMBER
        fresh = not height > job.height[0]
        if fresh:
            if job.height[0] - before < tolerance:
                return STALLED
            before = job.height[0]
            copy(covariance, job.covariance)
        else:
            _learn(words)
            copy(job.trial, job.x)
            copy(job.trial_slope, job.slope)
            job.height[0] = height
    return UNFINISHED
