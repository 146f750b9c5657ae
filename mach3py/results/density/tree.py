"""A binary tree over points, whose nodes follow their clusters and ridges."""

from typing import NamedTuple

import numpy as np

from mach3py.results.weights import Values

MIN_CHILD_SHARE = 0.25  # of its parent's points, so that outliers cannot use up the depth
LENGTH_PREFERENCE = 0.4  # how strongly a node is cut across its longest direction, unless it has a gap


class Tree(NamedTuple):
    """Nodes in breadth-first order. The root's parent is −1. `sums` are those of the points' attributes."""

    parents: Values
    depths: Values
    sums: Values  # shaped (node, attribute)
    means: Values  # shaped (node, axis)
    covariances: Values  # shaped (node, axis, axis)

    @property
    def is_leaf(self) -> Values:
        return self.sum_children(np.ones(len(self.parents))) == 0

    def sum_children(self, values: Values) -> Values:
        return np.bincount(self.parents[1:], values[1:], len(self.parents))


def build_tree(coordinates: Values, attributes: Values, scales: Values, min_size: int) -> Tree:
    """Split the points until no node has two children of `min_size` points. `scales` make the axes comparable."""
    points = coordinates / scales
    sizes = np.array([len(points)])
    parents = np.array([-1])
    levels: list[tuple[Values, ...]] = []
    node_count = 0
    while len(sizes):
        starts = np.cumsum(sizes) - sizes
        means = np.add.reduceat(points, starts) / sizes[:, None]
        offsets = points - np.repeat(means, sizes, 0)
        covariances = np.add.reduceat(offsets[:, :, None] * offsets[:, None], starts) / sizes[:, None, None]
        levels.append(
            (parents, np.full(len(sizes), len(levels)), np.add.reduceat(attributes, starts), means, covariances)
        )
        is_split = sizes >= 2 * min_size
        parents = np.repeat(node_count + np.flatnonzero(is_split), 2)
        node_count += len(sizes)
        if not is_split.any():
            break
        is_kept = np.repeat(is_split, sizes)
        order, sizes = _split_nodes(offsets.compress(is_kept, 0), sizes[is_split], covariances[is_split], min_size)
        rows = np.flatnonzero(is_kept)[order]
        points = points.take(rows, 0)
        attributes = attributes.take(rows, 0)
    parents, depths, sums, means, covariances = (np.concatenate(field) for field in zip(*levels, strict=True))
    return Tree(parents, depths, sums, means * scales, covariances * np.outer(scales, scales))


def _split_nodes(offsets: Values, sizes: Values, covariances: Values, min_size: int) -> tuple[Values, Values]:
    """Return the order that groups the points by child, and the children's sizes.

    Each cut leaves the least variance within the children (Otsu's threshold), in the best of a few directions.
    """
    nodes = np.repeat(np.arange(len(sizes)), sizes)
    starts = np.cumsum(sizes) - sizes
    directions = _list_directions(covariances)
    variances = np.maximum(np.einsum("kni,nij,knj->kn", directions, covariances, directions), 1e-300)
    projections = np.einsum("kpi,pi->kp", (directions / np.sqrt(variances)[..., None]).take(nodes, 1), offsets)
    orders = np.argsort(nodes + projections / (2.1 * abs(projections).max() or 1), axis=1)
    partial_sums = np.cumsum(np.take_along_axis(projections, orders, 1), 1)  # each node's offsets sum to 0
    left_sizes = np.arange(len(nodes)) - starts[nodes] + 1
    right_sizes = sizes[nodes] - left_sizes
    is_allowed = np.minimum(left_sizes, right_sizes) >= np.maximum(MIN_CHILD_SHARE * sizes, min_size)[nodes]
    explained = (partial_sums**2 / (left_sizes * right_sizes).clip(1)).clip(max=1 - 1e-9)
    scores = LENGTH_PREFERENCE * np.log(variances).take(nodes, 1) - np.log1p(-explained)
    best_scores = np.where(is_allowed, scores.max(0), -np.inf)
    candidates = np.flatnonzero(best_scores == np.maximum.reduceat(best_scores, starts)[nodes])
    cuts = candidates[np.searchsorted(candidates, starts)]
    order = orders[scores[:, cuts].argmax(0)[nodes], np.arange(len(nodes))]
    return order, np.stack([left_sizes[cuts], right_sizes[cuts]], 1).ravel()


def _list_directions(covariances: Values) -> Values:
    """Return the axes and, in two dimensions, each node's longest direction, shaped (direction, node, axis)."""
    node_count, dimension, _ = covariances.shape
    axes = np.repeat(np.eye(dimension)[:, None], node_count, 1)
    if dimension == 1:
        return axes
    return np.concatenate([axes, np.linalg.eigh(covariances)[1][None, ..., -1]])
