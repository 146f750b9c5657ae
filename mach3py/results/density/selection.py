"""Chooses the largest windows whose fits the draws do not contradict."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mach3py.results.density.blend import Blend
from mach3py.results.density.local_fits import LocalFits
from mach3py.results.density.points import Points
from mach3py.results.density.tree import Tree, build_tree
from mach3py.results.density.windows import Windows
from mach3py.results.marginal import Domain
from mach3py.results.weights import Values

REACH = 5.5  # a window's half width, in standard deviations of its node's points
LEAF_COUNT = 256  # at most, unless the nodes would then hold more than MAX_NODE_SIZE points
MAX_NODE_SIZE = 30
MIN_WEIGHT = 0.03
MIN_THICKNESS = 1e-3  # of a window, relative to its extent along an axis
MIN_RELATIVE_WIDTH = 1e-9  # of a node, below which its points have one value but for rounding
BIN_VARIANCE_FACTOR = 6.0  # widens a node, so that its window does not resolve single bins
MIN_GRID_STEPS = 2.0  # in a node's standard deviation, where a grid limits the resolution
SKEWNESS_SIGMAS = 2.5  # beyond which the shortcut takes four windows
MAX_SHORTCUT_SKEWNESS = 0.6
SCREEN_SIGMAS = {12: 1.5, 40: 2.5, 120: 3.0}  # by which the χ² of a histogram with so many bins may exceed its noise


class Settings(NamedTuple):
    """A node is split if its children's misfit, in units of noise, exceeds `threshold` + `slope` × its depth."""

    min_node_size: int
    threshold: float
    slope: float
    softness: float  # the range of misfits over which a node and its children share the weight
    is_root_split: bool  # always, so that a skewness too slight to detect does not bias an interval's ends


SETTINGS = {  # by dimension
    1: Settings(min_node_size=3, threshold=2.0, slope=0.6, softness=0.8, is_root_split=True),
    2: Settings(min_node_size=10, threshold=1.5, slope=0.65, softness=0.8, is_root_split=False),
}


class Selection(NamedTuple):
    """The estimate, and the children of its windows: the difference from their estimate measures its bias."""

    blend: Blend
    finer_windows: Windows


def select_windows(
    points: Points, scales: Values, domains: tuple[Domain, ...], grid: Sequence[Values] = ()
) -> Selection:
    """`scales` are typical widths of the coordinates, and `domains` their ranges. A `grid` limits the resolution."""
    settings = SETTINGS[len(domains)]
    point_count = len(points.masses)
    bin_variances = np.square(points.coordinates - points.centroids)
    attributes = np.column_stack([points.masses.sum(1), np.ones(point_count), bin_variances])

    def propose_windows(min_size: int) -> tuple[Tree, Windows]:
        tree = build_tree(points.coordinates, attributes, scales, min_size)
        variances = BIN_VARIANCE_FACTOR * tree.sums[:, 2:] / tree.sums[:, 1:2]
        if point_count < min_size:  # too few to have a shape
            variances += scales**2
        for axis, nodes in enumerate(grid):
            steps = np.diff(nodes)[np.searchsorted(nodes[1:-1], tree.means[:, axis])]
            variances[:, axis] += (MIN_GRID_STEPS * steps) ** 2
        covariances = tree.covariances + variances[:, None] * np.eye(len(domains))
        return tree, Windows(tree.means, REACH * _factorize_covariances(covariances, scales), domains)

    if depth := _choose_shortcut_depth(points, domains):
        tree, windows = propose_windows(point_count // (5 * depth))
        is_selected = (tree.depths == depth) | (tree.is_leaf & (tree.depths < depth))
        selection = _build_selection(points, tree, windows, is_selected, is_trimmed=False)
        if _fits_at_all_scales(selection.blend, points):
            return selection
    tree, windows = propose_windows(min(max(point_count // LEAF_COUNT, settings.min_node_size), MAX_NODE_SIZE))
    distances, noises = LocalFits(windows, points).compare_with_parents(tree.parents.clip(0))
    ratios = tree.sum_children(distances) / tree.sum_children(noises).clip(1e-300)
    degrees_of_freedom = (points.masses.shape[1] - 1) * len(domains) ** 2  # of the noise
    misfits = degrees_of_freedom * np.log1p(ratios / degrees_of_freedom)  # without the heavy tail of Student's t
    return _build_selection(points, tree, windows, _weigh_nodes(tree, misfits, settings), is_trimmed=True)


def _build_selection(points: Points, tree: Tree, windows: Windows, weights: Values, is_trimmed: bool) -> Selection:
    finer_weights = np.where(tree.is_leaf, weights, 0.0)
    finer_weights[1:] += weights[tree.parents[1:]]
    densities = tree.sums[:, 0] / windows.volumes  # so that a sparse window leaves a peak in it to the peak's own
    partitions = [windows.build_partition(row * densities) for row in (weights, finer_weights)]
    if is_trimmed:
        partitions = [partition.trim_windows(points.coordinates) for partition in partitions]
    return Selection(Blend(partitions[0], points, with_replicas=True), partitions[1])


def _choose_shortcut_depth(points: Points, domains: tuple[Domain, ...]) -> int:
    """Return the depth of the few windows that may do for a nearly Gaussian marginal, as most are; or else 0."""
    if len(domains) > 1 or domains[0].periodic or len(points.masses) < max(SCREEN_SIGMAS):
        return 0
    masses = points.masses.sum(1)
    deviations = points.centroids[:, 0] - masses @ points.centroids[:, 0] / masses.sum()
    deviations /= math.sqrt(masses @ deviations**2 / masses.sum())
    block_skewnesses = (deviations * (deviations**2 - 3)) @ points.masses / masses.sum()
    skewness = abs(block_skewnesses.sum())
    if skewness > MAX_SHORTCUT_SKEWNESS:
        return 0
    error = math.sqrt(len(block_skewnesses) * block_skewnesses.var(ddof=1))
    return 2 if skewness > SKEWNESS_SIGMAS * error else 1


def _fits_at_all_scales(blend: Blend, points: Points) -> bool:
    """Return whether coarse and fine histograms of one-dimensional points agree with `blend` within their noise."""
    x = points.centroids[:, 0]
    (densities,) = blend.evaluate(points.centroids, with_replicas=False)
    expected = densities * np.gradient(x)
    block_count = points.masses.shape[1]
    for bin_count, sigmas in SCREEN_SIGMAS.items():
        starts = np.arange(bin_count) * len(x) // bin_count
        observed = np.add.reduceat(points.masses, starts)
        totals = observed.sum(1)
        bin_expected = np.add.reduceat(expected, starts)
        weights = 1 / (totals + bin_expected)
        noise = weights @ (block_count * np.square(observed).sum(1) - totals**2) / (block_count - 1)
        if weights @ (totals - bin_expected) ** 2 > noise * (1 + sigmas * math.sqrt(2 / bin_count)):
            return False
    return True


def _factorize_covariances(covariances: Values, scales: Values) -> Values:
    """Return the Cholesky factors, also for points on a line."""
    variances = np.diagonal(covariances, axis1=1, axis2=2)
    floors = MIN_THICKNESS**2 * np.where(variances > (MIN_RELATIVE_WIDTH * scales) ** 2, variances, scales**2)
    return np.linalg.cholesky(covariances + floors[:, None] * np.eye(len(scales)))


def _weigh_nodes(tree: Tree, misfits: Values, settings: Settings) -> Values:
    """Return the weight with which splitting stops at each node. Finer structure can pay for a split above it."""
    gains = np.where(tree.is_leaf, -np.inf, misfits - settings.threshold - settings.slope * tree.depths)
    levels = [np.flatnonzero(tree.depths == depth) for depth in range(1, tree.depths[-1] + 1)]
    for nodes in reversed(levels):
        np.add.at(gains, tree.parents[nodes], np.maximum(gains[nodes], 0))
    if settings.is_root_split and levels:
        gains[0] = np.inf
    split_shares = (1 + np.tanh(gains / (2 * settings.softness))) / 2
    arrivals = np.ones(len(gains))
    for nodes in levels:
        arrivals[nodes] = (arrivals * split_shares)[tree.parents[nodes]]
    weights = arrivals * (1 - split_shares)
    return np.where(weights >= MIN_WEIGHT, weights, 0)
