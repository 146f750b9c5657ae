"""Refuses a posterior that has no finite integral, before a chain wanders off to infinity."""

import math

import numpy as np

from mach3py.errors import UserError, listing
from mach3py.inference.covariances import condition_covariance
from mach3py.inference.mode_search.partition_search import PartitionSearch

DISTANCES = (30, 1e3, 1e5, 1e7, 1e9)  # from the best mode, in its widths
MIN_DECREASE = 8.0  # of the log density; a tail that falls as 1/x has lost more than this at 1e5 widths


def check_bounded(search: PartitionSearch) -> None:
    """Raise `UserError` if the density grows without limit along a coordinate whose prior is improper."""
    best = search.best
    limits = search.space.improper_limits
    with np.errstate(over="ignore", invalid="ignore"):
        spans = search.space.upper - search.space.lower
        is_far = (best.position < search.space.lower - 1e12 * spans) | ~(
            best.position < search.space.upper + 1e12 * spans
        )
    if best.log_density > 1e15:
        is_far = (best.position < search.space.lower) | ~(best.position < search.space.upper)
    unbounded = np.flatnonzero(is_far & ~np.isnan(limits).all(1))
    if len(unbounded):
        raise _make_error(search, unbounded.tolist(), "grows without limit")


def check_tails(search: PartitionSearch) -> None:
    """Raise `UserError` if the profile of a coordinate whose prior is improper does not fall toward infinity."""
    coordinates, sides = np.nonzero(~np.isnan(search.space.improper_limits))
    flat = [
        coordinate
        for coordinate, side in zip(coordinates.tolist(), sides.tolist(), strict=True)
        if not math.isfinite(search.bounds[side][coordinate]) or search.space.is_logarithmic[coordinate]
        if _has_flat_tail(search, coordinate, side)
    ]
    if flat:
        raise _make_error(search, flat, "does not fall toward infinity")


def _has_flat_tail(search: PartitionSearch, coordinate: int, side: int) -> bool:
    density = search.density
    best = search.best
    limit = abs(search.space.improper_limits[coordinate, side] - best.position[coordinate])
    direction = (2 * side - 1) * search.covariance[coordinate] / search.covariance[coordinate, coordinate]
    for count, width_count in enumerate(DISTANCES):
        distance = min(width_count * search.widths[coordinate], limit)
        point = density.evaluate_mode(search.bounds.clip(best.position + distance * direction))
        if count or point.log_density > best.log_density - 10 * MIN_DECREASE:
            fixed = sorted({*range(density.target.rough), coordinate})
            covariance = condition_covariance(search.covariance, fixed)[0]
            point = density.find_maximum(point.position, covariance, width_count * search.widths, search.bounds)
        if point.log_density < best.log_density - MIN_DECREASE:
            return False
        if distance == limit:
            break
        direction = (point.position - best.position) / distance
    return True


def _make_error(search: PartitionSearch, coordinates: list[int], behaviour: str) -> UserError:
    names = listing(dict.fromkeys(search.density.target.names[index] for index in coordinates))
    return UserError(
        f"the posterior is improper: its density {behaviour} in {names}; give finite bounds or a proper prior"
    )
