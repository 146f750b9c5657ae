"""The probability of a mass ordering that no draw of a chain has, from the masses in the run's catalogue of modes."""

import math
from typing import TYPE_CHECKING

import numpy as np

from mach3py.chains.stored import FREE_AND_FLAT
from mach3py.config.expressions import Node, evaluate, quoted
from mach3py.results.columns import Columns
from mach3py.results.modes import get_modes
from mach3py.results.weights import Estimate

if TYPE_CHECKING:
    from mach3py.results.chain import Chain

MIN_DRAW_COUNT = 4  # of the catalogue that meet a condition; with fewer its probability is too uncertain to quote
SPLITTING_GRID = np.geomspace(
    0.1, 100, 3001
)  # times a draw's |Δm²|: where a condition must be false in the visited ordering


def estimate_unvisited_probability(chain: "Chain", condition: str) -> Estimate | None:
    """Return the probability of a `condition` that can hold only in an ordering that `chain` never visited.

    Returns None for any other condition, and for a chain without a catalogue or with conditions of its own.
    """
    modes = get_modes(chain.stored)
    splitting = chain.columns.splitting
    is_selected = chain.conditions or chain.stored.header.get("where")
    if modes is None or is_selected or not splitting or splitting not in chain:
        return None
    is_normal = chain.draws(splitting) > 0
    log_weights = modes.record["draw_log_weights"]
    if (is_normal.any() and not is_normal.all()) or not len(log_weights):
        return None
    if not _excludes_sign(chain, chain.columns.tree(condition), splitting, 1 if is_normal[0] else -1):
        return None
    columns = Columns(modes.get_draws(), chain.unblind)
    is_unvisited = (columns.values(splitting) > 0) != is_normal[0]
    is_met = (columns.values(condition) == 1) & (log_weights > -np.inf)
    if is_met.sum() < MIN_DRAW_COUNT:
        return None
    log_probability = np.logaddexp.reduce(log_weights[is_met])
    weights = np.exp(log_weights - log_probability) * is_met
    errors = modes.record["log_errors"]
    mass_variance = np.square(np.bincount(modes.record["draw_modes"], weights, len(errors)) * errors).sum()
    fraction = math.exp(log_probability - np.logaddexp.reduce(log_weights[is_unvisited]))
    sampling_variance = max(1 - fraction, 0) * (weights @ weights)
    relative_error = math.sqrt(mass_variance + np.square(modes.masses * errors).sum() + sampling_variance)
    return Estimate(math.exp(log_probability), math.exp(log_probability) * relative_error)


def _excludes_sign(chain: "Chain", tree: Node, splitting: str, sign: int) -> bool:
    """Return whether the condition `tree` has a factor of the splittings alone that is false at every one of `sign`."""
    if tree.op == "and":
        return any(_excludes_sign(chain, factor, splitting, sign) for factor in tree.args)
    if tree.op == "not" and tree.args[0].op == "not":
        return _excludes_sign(chain, tree.args[0].args[0], splitting, sign)
    columns = chain.columns
    (name,) = columns.sources(splitting)
    others = columns.fixed | {columns.canonical("dm2_21")}
    if not tree.names <= others | {name}:
        return False
    values = sign * abs(chain.draws(splitting)[0]) * SPLITTING_GRID
    entry = chain.stored.header["parameters"].get(name, FREE_AND_FLAT)
    values = values[(entry["lower"] <= values) & (values <= entry["upper"]) & (abs(values) >= (entry["gap"] or 0))]
    return not np.any(evaluate(tree, lambda key: values if key == name else chain.draws(quoted(key))[0]))
