"""Highest-density sets against exact answers, and beside GetDist's on the same draws. Needs `pip install getdist`.

The error in a set is the length or area of its symmetric difference from the exact set, over that of the exact set.
"""

import argparse
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from harness import cells
from scipy.interpolate import interpn
from shapes import SAMPLINGS, build_shapes_1d, build_shapes_2d
from threadpoolctl import threadpool_limits

LEVELS = {1: (0.6827, 0.9545), 2: (0.6827, 0.9)}  # by dimension: the defaults of `summarize` and `region`
SAMPLE_SIZES = 1_000, 10_000
MAX_CONTENT_BIAS = 0.005
ERROR_RATIO_RANGE = 0.7, 1.4
CHECKED_DRAW_COUNT = 50_000  # of the reference draws


class Measurement(NamedTuple):
    """Of one set. `deviations` are those of its ends or its area, in quoted errors."""

    content: float
    set_error: float
    deviations: list


class ExactSet:
    def __init__(self, shape, level):
        self.level = level
        is_inside = shape.reference_densities > shape.compute_height(level)
        self.volume = shape.compute_volume(is_inside)
        self.ends = shape.find_ends(level) if len(shape.reference_draws) == 1 else None
        self.draws = shape.reference_draws[:, :CHECKED_DRAW_COUNT]
        self._volumes = (is_inside / shape.reference_densities)[:CHECKED_DRAW_COUNT]

    def measure_set(self, is_inside, volume, deviations=()):
        """Compare a set of this volume, which holds those of `draws` that are marked."""
        missed = np.mean(self._volumes * ~is_inside)
        return Measurement(is_inside.mean(), (volume - self.volume + 2 * missed) / self.volume, list(deviations))


def measure_interval(interval, exact):
    """Each end that is not at a bound is compared with the nearest exact end."""
    lengths = np.diff(interval.pieces)
    length = np.where(lengths < 0, lengths + 2 * np.pi, lengths).sum()
    errors = np.ravel(interval.errors)
    is_free = ~np.isin(np.ravel(interval.pieces), interval.domain[:2])
    distances = np.ravel(interval.pieces)[is_free, None] - exact.ends
    if interval.domain.periodic:
        distances = (distances + np.pi) % (2 * np.pi) - np.pi
    return exact.measure_set(interval.contains(exact.draws[0]), length, abs(distances).min(1) / errors[is_free])


def measure_mach3py_sets(chain, exact_sets):
    if exact_sets[0].ends is not None:
        return [measure_interval(chain.interval("x", exact.level), exact) for exact in exact_sets]
    (regions,) = chain.regions("x", "y", [exact.level for exact in exact_sets])
    return [
        exact.measure_set(
            region.contains(*exact.draws), region.area.value, [(region.area.value - exact.volume) / region.area.error]
        )
        for region, exact in zip(regions, exact_sets, strict=True)
    ]


def measure_getdist_sets(chain, shape, exact_sets):
    """With GetDist's default settings, given the bounds, the periods and the weights."""
    import getdist

    getdist.chains.print_load_details = False
    names = chain.free
    ranges = {
        name: [prior.get("lower"), prior.get("upper"), prior.get("periodic", False)]
        for name, prior in shape.parameters.items()
    }
    draws = np.transpose([chain[name] for name in names])
    samples = getdist.MCSamples(samples=draws, weights=chain.weights, names=names, ranges=ranges)
    density = samples.get1DDensity("x") if len(names) == 1 else samples.get2DDensity("x", "y")
    axes = [density.x] if len(names) == 1 else [density.x, density.y]
    fine_axes = [np.linspace(axis[0], axis[-1], {1: 20_000, 2: 600}[len(names)]) for axis in axes]
    on_grid = interpn(axes, density.P.T, np.stack(np.meshgrid(*fine_axes), -1))
    at_draws = interpn(axes, density.P.T, exact_sets[0].draws.T, bounds_error=False, fill_value=0)
    box_volume = np.prod([np.ptp(axis) for axis in axes])
    heights = density.getContourLevels([exact.level for exact in exact_sets])
    return [
        exact.measure_set(at_draws > height, box_volume * np.mean(on_grid > height))
        for height, exact in zip(heights, exact_sets, strict=True)
    ]


class Score(NamedTuple):
    """Of one shape, sample size and sampling. The first two fields have an entry for each level."""

    content_biases: np.ndarray
    error_ratios: np.ndarray
    set_error: float
    peer_set_error: float


def compute_error_ratio(measurements):
    """Return the rms deviation in quoted errors, with the same weight for each set."""
    return np.sqrt(
        np.mean([np.mean(np.square(measurement.deviations)) for measurement in measurements if measurement.deviations])
    )


def score_chains(chains, shape, exact_sets, peer_chain_count):
    measurements = []
    peer_errors = []
    for index, chain in enumerate(chains):
        measurements.append(measure_mach3py_sets(chain, exact_sets))
        if index < peer_chain_count:
            peer_errors += [measurement.set_error for measurement in measure_getdist_sets(chain, shape, exact_sets)]
    by_level = list(zip(*measurements, strict=True))
    contents = np.array([np.mean([measurement.content for measurement in column]) for column in by_level])
    return Score(
        contents - [exact.level for exact in exact_sets],
        np.array([compute_error_ratio(column) for column in by_level]),
        np.mean([measurement.set_error for row in measurements[: peer_chain_count or None] for measurement in row]),
        np.mean(peer_errors) if peer_errors else np.nan,
    )


def mark_miss(text, is_met):
    return text if is_met else f"**{text}**"


def report_scores(title, ess, scores, max_set_error_ratio=None):
    """Print one row for several scores. Set errors are compared only if they are of one shape."""
    biases = np.mean([score.content_biases for score in scores], 0)
    ratios = np.sqrt(np.mean([score.error_ratios**2 for score in scores], 0))
    low, high = ERROR_RATIO_RANGE
    comparison = ["", "", ""]
    if max_set_error_ratio:
        set_error = np.mean([score.set_error for score in scores])
        peer_error = np.mean([score.peer_set_error for score in scores])
        ratio = set_error / peer_error
        comparison = f"{set_error:.3f}", f"{peer_error:.3f}", mark_miss(f"{ratio:.2f}", ratio <= max_set_error_ratio)
    cells(
        title,
        f"{ess:,}",
        ", ".join(mark_miss(f"{100 * bias:+z.2f}", abs(bias) <= MAX_CONTENT_BIAS) for bias in biases),
        ", ".join(mark_miss(f"{ratio:.2f}", low <= ratio <= high) for ratio in ratios),
        *comparison,
    )


def report_dimension(dimension, shapes, options):
    """Print rows for each shape over all samplings, and then for each sampling over all shapes."""
    scores_by_sampling = defaultdict(list)
    for name, shape in shapes.items():
        title = f"{dimension}D {name}{' (hard)' if shape.is_hard else ''}"
        if not any(pattern in title for pattern in options.patterns or [""]):
            continue
        exact_sets = [ExactSet(shape, level) for level in LEVELS[dimension]]
        is_gaussian = name.split(",")[0] == "Gaussian"
        max_set_error_ratio = 0.5 if shape.is_hard else 1.0 if is_gaussian else np.inf
        for ess in SAMPLE_SIZES:
            chain_count = options.chains * (4 if dimension == 1 else 1) * (2 if ess == SAMPLE_SIZES[0] else 1)
            peer_chain_count = chain_count if is_gaussian else options.peer_chains  # a close comparison needs more
            scores = []
            for sampling in SAMPLINGS:
                rng = np.random.default_rng([options.seed, ess, *f"{title} {sampling}".encode()])
                chains = (shape.simulate_chain(ess, sampling, rng) for _ in range(chain_count))
                scores.append(score_chains(chains, shape, exact_sets, peer_chain_count))
                scores_by_sampling[sampling, ess].append(scores[-1])
            report_scores(title, ess, scores, max_set_error_ratio)
    for (sampling, ess), scores in sorted(scores_by_sampling.items()):
        report_scores(f"{dimension}D, all shapes, {sampling}", ess, scores)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", help="parts of the names of shapes, such as 2D or band; by default all")
    parser.add_argument("--chains", type=int, default=16, help="for each sampling, in 2D at the larger sample size")
    parser.add_argument("--peer-chains", type=int, default=10, help="how many of them GetDist gets")
    parser.add_argument("--seed", type=int, default=3)
    options = parser.parse_args()
    cells("", "ESS", "content − level, points", "rms deviation / quoted", "set error", "GetDist's", "ratio")
    report_dimension(1, build_shapes_1d(), options)
    report_dimension(2, build_shapes_2d(), options)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
