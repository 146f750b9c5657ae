"""Turns the `correlations` section into independent blocks, and finds the parameters that others determine."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mach3py.arrays import Array
from mach3py.config.spec import Config, Correlation, Reduction
from mach3py.config.tables import column_names, read_table
from mach3py.errors import UserError, listing

PRINTED = 0.0101  # how far a correlation may be moved to make a printed matrix symmetric and positive
ROUNDING = 1e-4  # correlations this close are the same
DETERMINED = 1e-10  # a parameter with less than this share of its variance left is a function of the others


class Block(NamedTuple):
    """Correlated parameters. Each of `tied` follows from the `names`."""

    names: list[str]
    correlation: Array
    tied: list[str]


def split_covariance(matrix: Array) -> tuple[Array, Array]:
    """The sigmas and the symmetric correlation matrix of a covariance."""
    if not np.isfinite(matrix).all():
        raise UserError("the matrix must be finite")
    if matrix[(i := np.diag(matrix).argmin()), i] <= 0:
        raise UserError(
            f"the matrix has {matrix[i, i]:g} at [{i}, {i}], and needs a positive diagonal; leave that row out"
        )
    sigma = np.sqrt(np.diag(matrix))
    correlation = matrix / np.outer(sigma, sigma)
    i, j = np.unravel_index(np.argmax(abs(correlation - correlation.T)), matrix.shape)
    if abs(correlation[i, j] - correlation[j, i]) > PRINTED:
        raise UserError(f"the matrix is not symmetric: [{i}, {j}] is {matrix[i, j]:g}, [{j}, {i}] is {matrix[j, i]:g}")
    return sigma, (correlation + correlation.T) / 2


def read_correlations(
    config: Config, expand: Callable[[Sequence[str]], list[str]], sigmas: Mapping[str, float | None]
) -> tuple[list[tuple[list[str], Array]], dict[str, float]]:
    """Each independent block as (names, correlation), and the sigmas that covariances give.

    `sigmas` has every parameter with a Gaussian prior. `expand` turns vectors and patterns into names.
    """
    entries, found = [], dict[str, float]()
    for position, spec in enumerate(config.correlations):
        with config.at("correlations", position):
            names = expand(spec.parameters)
            if flat := [name for name in names if name not in sigmas]:
                raise UserError(f"{listing(flat)} cannot be correlated without a prior; add gaussian: {{mean: ...}}")
            widths, correlation = split_covariance(_matrix(spec, names))
            if not spec.covariance and abs(widths - 1).max() > ROUNDING:
                raise UserError("a correlation matrix has 1 on its diagonal; is this a `covariance`?")
            for name, width in zip(names, widths, strict=True) if spec.covariance else ():
                stated = found.setdefault(name, sigmas[name] or width)
                if abs(stated / width - 1) > 10 * ROUNDING:
                    raise UserError(f"{name} has sigma {stated:g}, but the covariance gives {width:g}; remove one")
            entries.append((names, _positive(correlation)))
    with config.at("correlations"):
        return _connected(entries, list(sigmas)), found


def _positive(correlation: Array) -> Array:
    """Without the negative eigenvalues that printing gives a singular matrix. Larger ones stay, and are refused."""
    if np.linalg.eigvalsh(correlation)[0] > -DETERMINED:
        return correlation
    values, vectors = np.linalg.eigh(correlation)
    mended = split_covariance((vectors * values.clip(0)) @ vectors.T)[1]
    mended[abs(mended) < DETERMINED] = 0
    return mended if abs(mended - correlation).max() <= PRINTED else correlation


def _matrix(spec: Correlation, names: list[str]) -> Array:
    """Its rows for these parameters: by name if its header has them all, else in order."""
    table, n = spec.covariance or spec.correlation, len(names)
    matrix = np.atleast_2d(read_table(table)) if table else np.array([[1, spec.rho], [spec.rho, 1]], float)
    if matrix.shape != (len(matrix), len(matrix)):
        raise UserError(f"the matrix has shape {matrix.shape}, and must be square")
    rows = spec.rows or (range(len(matrix)) if spec.first_row is None else range(spec.first_row, spec.first_row + n))
    if table and not spec.rows and spec.first_row is None and set(names) <= set(labels := column_names(table)):
        rows = tuple(map(labels.index, names))
    if len(rows) != n or max(rows) >= len(matrix):
        remedy = "choose as many of its rows with `rows` or `first_row`" if table else "rho is for a pair"
        raise UserError(f"there are {n} parameters, and the matrix is {len(matrix)} × {len(matrix)}; {remedy}")
    return matrix[np.ix_(rows, rows)]


def _connected(entries: list[tuple[list[str], Array]], order: list[str]) -> list[tuple[list[str], Array]]:
    named = {name for names, _ in entries for name in names}
    order = [name for name in order if name in named]
    index = {name: i for i, name in enumerate(order)}
    whole = np.full((len(order), len(order)), np.nan)
    for names, correlation in entries:
        rows = [index[name] for name in names]
        if len(clashes := np.argwhere(abs(whole[np.ix_(rows, rows)] - correlation) > ROUNDING)):
            raise UserError(f"{' and '.join(names[i] for i in clashes[0])} are given two different correlations")
        whole[np.ix_(rows, rows)] = correlation
    whole = np.nan_to_num(whole)
    label = np.arange(len(order))
    for row in whole:
        label[np.isin(label, label[row != 0])] = label[row != 0].min()
    members = (np.flatnonzero(label == value) for value in np.unique(label))
    return [([order[i] for i in rows], whole[np.ix_(rows, rows)]) for rows in members if len(rows) > 1]


def reduce_block(names: list[str], correlation: Array, fixed: Sequence[bool]) -> tuple[Block, dict[str, Array]]:
    """Keep parameters that span the block, fixed and earlier ones first, and give the rest as multiples of them."""
    n = len(names)
    try:
        if np.diag(np.linalg.cholesky(correlation)).min() ** 2 > DETERMINED:
            return Block(names, correlation, []), {}
    except np.linalg.LinAlgError:
        pass
    # Pivoted Cholesky. Rounding leaves a singular matrix slightly negative, which sets the level of its noise.
    lowest = np.linalg.eigvalsh(correlation)[0]
    if lowest < -ROUNDING:
        raise _impossible(names, lowest)
    left, kept = correlation.copy(), []
    preference = np.where(fixed, 1e3, 1) * (1 - 1e-6 * np.arange(n) / n)
    while (open_ := np.diag(left) > max(DETERMINED, -10 * lowest)).any():
        kept.append(pivot := int(np.argmax(np.diag(left) * preference * open_)))
        left -= np.outer(left[pivot], left[pivot] / left[pivot, pivot])
    kept.sort()
    inner = correlation[np.ix_(kept, kept)]
    multiples = np.linalg.solve(inner, correlation[kept]).T.round(12)
    tied = {names[i]: multiples[i] for i in range(n) if i not in kept}
    return Block([names[i] for i in kept], inner, list(tied)), tied


def principal_components(
    blocks: list[tuple[list[str], Array]], names: list[str], spec: Reduction
) -> tuple[list[tuple[list[str], Array]], dict[str, float]]:
    """The blocks, with those of `names` made one of lower rank; and the share of its sigma that each name keeps."""
    from scipy.linalg import block_diag

    chosen = [block for block in blocks if not set(names).isdisjoint(block[0])]
    members = [name for block in chosen for name in block[0]]
    if odd := sorted(set(names) ^ set(members)):
        raise UserError(f"name whole blocks of correlated Gaussian priors, each once; add or remove {listing(odd)}")
    values, vectors = np.linalg.eigh(block_diag(*(block[1] for block in chosen)))
    if values[0] < -ROUNDING:
        raise _impossible(members, values[0])
    count = spec.keep or 1 + int(np.searchsorted(np.cumsum(values[::-1]) / len(values), (spec.variance or 1) - 1e-12))
    factor = (vectors * np.sqrt(values.clip(0)))[:, -count:]
    shares = np.linalg.norm(factor, axis=1)
    if lost := [name for name, share in zip(members, shares, strict=True) if share < 1e-3]:
        raise UserError(f"{count} component(s) keep nothing of {listing(lost)}; keep more, or use fixed_at")
    factor /= shares[:, None]
    others = [block for block in blocks if set(names).isdisjoint(block[0])]
    return [*others, (members, factor @ factor.T)], dict(zip(members, shares.tolist(), strict=True))


def _impossible(names: list[str], lowest: float) -> UserError:
    return UserError(
        f"the correlations of {listing(names)} are impossible: their matrix has the eigenvalue {lowest:.3g}; "
        "check the values and their order"
    )
