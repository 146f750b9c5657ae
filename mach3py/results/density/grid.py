"""A grid that is fine where the density is narrow, and interpolation on it."""

from collections.abc import Sequence

import numpy as np

from mach3py.results.density.blend import Blend
from mach3py.results.density.local_fits import compute_monomials, index_products
from mach3py.results.density.windows import list_shifts
from mach3py.results.weights import Values

NODES_PER_WIDTH = {1: 12.0, 2: 5.0}  # by dimension; a width is a conditional standard deviation of a window's draws
MAX_NODE_COUNTS = {1: 4000, 2: 700}
MAX_RATE_RATIO = 10
MIN_NODES_PER_WIDTH = 0.5  # with fewer, a ridge breaks up between the nodes


def build_grid(blends: Sequence[Blend]) -> tuple[list[Values], bool]:
    """Return the coordinates of the nodes along each axis, as far as any window reaches, and whether they suffice."""
    domains = blends[0].windows.domains
    centres = np.concatenate([blend.windows.centres for blend in blends])
    half_widths = np.concatenate([abs(blend.windows.factors).sum(2) for blend in blends])
    precisions = np.concatenate([blend.fits.compute_precisions() for blend in blends])
    grid = []
    is_resolved = True
    for axis, domain in enumerate(domains):
        shifts = np.array(list_shifts(domain))[:, None]
        starts = (centres[:, axis] - half_widths[:, axis] + shifts).clip(domain.lower, domain.upper).ravel()
        ends = (centres[:, axis] + half_widths[:, axis] + shifts).clip(domain.lower, domain.upper).ravel()
        breaks = np.unique(np.concatenate([starts, ends]))
        is_covered = (starts[:, None] <= breaks[:-1]) & (breaks[1:] <= ends[:, None])
        inverse_widths = np.tile(np.sqrt(precisions[:, axis, axis]), len(shifts))
        spans = np.diff(breaks) * (is_covered * inverse_widths[:, None]).max(0)  # in the narrowest window's widths
        rate = min(NODES_PER_WIDTH[len(domains)], MAX_NODE_COUNTS[len(domains)] / spans.sum())
        is_resolved &= rate >= MIN_NODES_PER_WIDTH
        grid.append(_space_nodes(breaks, rate * spans))
    return grid, is_resolved


def _space_nodes(breaks: Values, counts: Values) -> Values:
    """Return about `counts` nodes between each two `breaks`, and one at each break where their rate jumps."""
    positions = np.append(0, np.cumsum(counts))
    nodes = np.interp(np.linspace(0, positions[-1], int(positions[-1]) + 2), positions, breaks)
    rates = counts / np.diff(breaks)
    is_jump = np.maximum(rates[1:], rates[:-1]) > MAX_RATE_RATIO * np.minimum(rates[1:], rates[:-1])
    return np.union1d(nodes, breaks[1:-1][is_jump])


def list_nodes(grid: Sequence[Values]) -> Values:
    """Return every node, shaped (node, axis), with the last axis varying fastest."""
    return np.stack(np.meshgrid(*grid, indexing="ij"), -1).reshape(-1, len(grid))


def interpolate_grid(grid: Sequence[Values], values: Values, points: Values) -> Values:
    """Return `values` on the grid, interpolated linearly at `points` shaped (point, axis), and constant beyond it."""
    if len(grid) == 1:
        return np.interp(points[:, 0], grid[0], values)
    positions = [np.interp(column, nodes, np.arange(len(nodes))) for nodes, column in zip(grid, points.T, strict=True)]
    rows, columns = (
        position.astype(int).clip(0, size - 2) for position, size in zip(positions, values.shape, strict=True)
    )
    row_fractions = positions[0] - rows
    left, right = (
        values[rows, column] * (1 - row_fractions) + values[rows + 1, column] * row_fractions
        for column in (columns, columns + 1)
    )
    return left + (positions[1] - columns) * (right - left)


def find_peaks(grid: Sequence[Values], values: Values) -> Values:
    """Return where each of `values`, shaped (map, *nodes), peaks, shaped (axis, map).

    That is the top of a quadratic through the nodes around the highest, but on an axis where that is an end.
    """
    dimension = len(grid)
    maps = np.arange(len(values))
    centres = np.array(np.unravel_index(values.reshape(len(values), -1).argmax(1), values.shape[1:]))
    last_indices = np.array(values.shape[1:])[:, None] - 1
    is_inner = (centres > 0) & (centres < last_indices)
    stencil = np.indices([3] * dimension).reshape(dimension, 1, -1) - 1
    indices = centres[..., None] + stencil * is_inner[..., None]
    peaks = np.array([nodes[centre] for nodes, centre in zip(grid, centres, strict=True)])
    offsets = (
        np.array([nodes[stencil_indices] for nodes, stencil_indices in zip(grid, indices, strict=True)])
        - peaks[..., None]
    )
    steps = np.where(is_inner, abs(offsets).max(2), 1)
    design = compute_monomials(offsets / steps[..., None], 2).transpose(1, 2, 0)
    heights = values[maps[:, None], *indices] - values[maps, *centres][:, None]
    coefficients = np.linalg.solve(design.mT @ design + 1e-9 * np.eye(design.shape[2]), design.mT @ heights[..., None])
    linear = slice(1, 1 + dimension)
    hessians = coefficients[:, index_products(dimension)[linear, linear], 0] * (1 + np.eye(dimension))
    shifts = np.linalg.solve(1e-12 * np.eye(dimension) - hessians, coefficients[:, linear])[..., 0].T
    peaks += shifts.clip(-2, 2) * steps
    return np.array([column.clip(nodes[0], nodes[-1]) for nodes, column in zip(grid, peaks, strict=True)])
