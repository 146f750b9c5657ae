"""What is worth drawing of a chain, as numbers that are ready to draw."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mach3py.chains.rearranging import systematic_rows
from mach3py.config.expressions import quoted
from mach3py.results.chain import Chain
from mach3py.results.covariance import covariance
from mach3py.results.weights import Values

MAIN = "sin2_theta13", "sin2_theta23", "dm2_32", "dm2_31", "delta_cp"


class Pulls(NamedTuple):
    """Posteriors in units of their Gaussian priors, which are 0 ± 1."""

    names: list[str]
    means: Values
    widths: Values


def main_names(chain: Chain, most: int = 4) -> list[str]:
    """The oscillation parameters that a beam measures; failing those, the first free ones."""
    free = chain.free
    found = [name for role in MAIN if (name := chain.columns.canonical(role)) in free]
    return [name for name in (found or free[:most]) if not chain.marginal(name).constant]


def is_splitting(chain: Chain, name: str) -> bool:
    return chain.columns.role(chain.columns.canonical(name)) in ("dm2_32", "dm2_31")


def unsigned(chain: Chain, name: str) -> str:
    """A large splitting as its absolute value, so that both orderings fit on one axis."""
    return f"abs({quoted(name)})" if is_splitting(chain, name) and len(chain.by_ordering()) == 2 else name


def choose_variable(chain: Chain, expression: str) -> str:
    """Return the variable in which to draw a quantity's density: its logarithm if its prior is log-flat."""
    return chain.priors.get_logarithm(expression) or expression


def gaussian_groups(chain: Chain, names: Sequence[str], most: int = 12) -> dict[str, list[str]]:
    """The parameters that have a Gaussian prior on themselves. Past `most` groups, the smallest share one."""
    groups: dict[str, list[str]] = {}
    for name in names:
        entry = chain.stored.header["parameters"].get(name)
        if entry and entry["sigma"] and not entry.get("of") and entry["fixed_at"] is None and name in chain:
            groups.setdefault(chain.columns.group(name), []).append(name)
    if len(groups) > most:
        rest = [
            name for group in sorted(groups, key=lambda g: -len(groups[g]))[most - 1 :] for name in groups.pop(group)
        ]
        groups.setdefault("other groups", []).extend(rest)
    return groups


def pulls(chain: Chain, names: list[str], reference: Chain) -> Pulls:
    """In units of the priors of `reference`, so that several fits share one scale."""
    means, widths = np.zeros((2, len(names)))
    for i, name in enumerate(names):
        entry = reference.stored.header["parameters"][name]
        marginal = chain.marginal(name if entry["gap"] is None else f"abs({quoted(name)})")
        distance = marginal.domain.subtract(marginal.mean.value, entry["mean"])
        means[i], widths[i] = distance / entry["sigma"], marginal.sd.value / entry["sigma"]
    return Pulls(names, means, widths)


def strongest_correlations(chain: Chain, names: Sequence[str] | None, most: int = 32) -> tuple[list[str], Values, int]:
    """A readable part of the correlation matrix: the main parameters, and those most correlated with any other.

    The last item is how many parameters there were to choose from.
    """
    found = covariance(chain, [unsigned(chain, name) for name in names or chain.free], errors=False)
    names, matrix = found.names, found.correlation
    main = {unsigned(chain, name) for name in main_names(chain)}
    strength = abs(matrix - np.eye(len(names))).max(0, initial=0) + [name in main for name in names]
    kept = np.sort(np.argsort(-strength, kind="stable")[:most])
    return [names[i] for i in kept], matrix[np.ix_(kept, kept)], len(names)


def traced_names(chain: Chain, most: int = 6) -> list[str]:
    """The main parameters, and the slowest."""
    slowest = [name for name in [chain.convergence.slowest] if name in chain.free]
    return list(dict.fromkeys([*main_names(chain), *slowest]))[:most]


def traced_draws(chain: Chain, most: int) -> list[tuple[Values, Values]]:
    """For each chain, which draws to show and how many times over. About `most` a chain, picked by their weights."""
    count, length = chain.stored.shape
    weights = np.ones(count * length) if chain.stored_weights is None else chain.stored_weights
    rows = systematic_rows(weights, min(count * most, int(np.count_nonzero(weights))))
    return [np.unique(rows[rows // length == i] % length, return_counts=True) for i in range(count)]
