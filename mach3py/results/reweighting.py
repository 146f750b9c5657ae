"""Importance weights for other priors and further constraints, and the checks that they can be trusted."""

import math
import warnings
from typing import TYPE_CHECKING

import numpy as np

from mach3py.chains.rearranging import weighted
from mach3py.chains.records import Record
from mach3py.chains.stored import Stored
from mach3py.config.expressions import quoted
from mach3py.errors import UserError, listing, located, unknown
from mach3py.files import digest, file_digest
from mach3py.results.modes import ChainModes, get_modes
from mach3py.results.odds import given_conditions, ordering_condition
from mach3py.results.priors import Priors
from mach3py.results.reweight_spec import Changes, Constraint, NewPrior
from mach3py.results.surfaces import read_surface
from mach3py.results.weights import Values

if TYPE_CHECKING:
    from mach3py.results.chain import Chain

MOST_PARETO_K = 0.7  # Vehtari et al., JMLR 25 (2024) 72
HARMLESS_WEIGHT = 10  # times the mean: the shape of a tail that ends below this does not matter
PLATEAU = 10  # if this many of the largest weights are alike, the chain has found their peak
LEAST_DRAWS_LEFT = 25
MOST_BEYOND_TABLE = 0.01
MAX_UNVISITED_MASS = 0.005  # of the new posterior, in modes that hold no draw
REMEDY = "fit again with it in the config"


def reweighted(chain: "Chain", changes: Changes) -> Stored:
    """The chain must have no conditions."""
    live, header = chain.weights > 0, _new_header(chain, changes)
    logs = np.full(len(live), -np.inf)
    with np.errstate(all="ignore"):
        logs[live] = _prior_ratio(chain, header) + _constraints(chain, changes.constraints)
    if np.isnan(logs).any() or logs.max() == np.inf:
        raise UserError("the new weight of some draws is infinite, negative or not a number; check the expressions")
    if logs.max() == -np.inf:
        raise UserError(f"the change rules out every draw of the chain; {REMEDY}")
    if modes := get_modes(chain.stored):
        header["modes"] = _reweight_modes(chain, modes, header, changes, logs[live])
    stated = changes.model_dump(mode="json", exclude_defaults=True)
    tables = [file_digest(constraint.table) for constraint in changes.constraints.values() if constraint.table]
    header.setdefault("fitted_model", header["model"])  # predictions need the model that was sampled
    header["model"] = digest(str(header["model"]), repr(stated), *tables)
    stored = weighted(chain.stored, lambda: logs, header)
    weights = stored.weights()
    assert weights is not None
    report = {"changes": stated} | _checked(chain, weights[live]) | {"ess_before": chain.convergence.ess}
    stored.header["convergence"] = verdict = type(chain)(stored).convergence._asdict()
    stored.header["reweights"] = [*header.get("reweights", []), report | {"ess": verdict["ess"]}]
    return stored


def _reweight_modes(chain: "Chain", modes: ChainModes, header: Record, changes: Changes, logs: Values) -> Record:
    """Return the header's new `modes`, given the `logs` of the draws' new weights.

    The change is refused if it moves mass to modes that the chain never visited, of which its draws say nothing.
    """
    draws = type(chain)(modes.get_draws(), chain.unblind)
    if not np.isfinite(modes.record["draw_log_weights"]).any():
        return modes.derive_record(chain.convergence.ess, None)
    with np.errstate(all="ignore"):
        log_factors = _prior_ratio(draws, header) + _constraints(draws, changes.constraints, is_checked=False)
    log_factors -= logs.max() + math.log(chain.averages.mean(np.exp(logs - logs.max())))
    record = modes.derive_record(chain.convergence.ess, np.nan_to_num(log_factors, nan=-np.inf, neginf=-np.inf))
    log_masses = np.where(modes.visit_fractions == 0, record["log_masses"], -np.inf)
    gain = np.exp(np.logaddexp.reduce(log_masses).clip(max=100)) - modes.masses[modes.visit_fractions == 0].sum()
    if gain > MAX_UNVISITED_MASS:
        raise UserError(
            f"the change moves {gain / (1 + gain):.1%} of the posterior to mode {np.argmax(log_masses) + 1}, where the "
            f"chain has no draws (`diagnose` lists the modes); {REMEDY}, or with both_orderings if that is the other "
            "ordering"
        )
    return record


def _new_header(chain: "Chain", changes: Changes) -> Record:
    columns, old = chain.columns, chain.stored.header
    given = [(columns.canonical(name), prior) for name, prior in changes.priors.items()]
    for variable in changes.flat_in:
        variable = columns.derived.get(variable, variable)
        if len(free := columns.sources(variable) - columns.fixed) != 1:
            raise UserError(f"flat_in: '{variable}' must depend on one free parameter, and has {len(free)}")
        given.append((*free, NewPrior(of=variable)))  # type: ignore[arg-type]
    new: Record = {}
    for name, prior in given:
        with located(f"priors.{name}"):
            if name in new:
                raise UserError("it is given two priors; keep one")
            new[name] = _new_entry(chain, name, prior)
    header = old | {"parameters": old["parameters"] | new}
    header["original_priors"] = {name: old["parameters"][name] for name in new} | old.get("original_priors", {})
    header.setdefault("original_odds", {"normal_ordering_prior": old["normal_ordering_prior"]})
    header["normal_ordering_prior"] = _new_odds(chain, header, changes, chain.priors.splitting in new)
    return header


def _new_entry(chain: "Chain", name: str, prior: NewPrior) -> Record:
    header = chain.stored.header
    if name not in header["free"]:
        if name in header["names"] or name in chain:
            raise UserError(
                "only a free parameter has a prior to replace; name that one, with `of:` for a function of it"
            )
        raise unknown("parameter", name, header["free"])
    entry = header["parameters"][name]
    lower, upper = prior.bounds or (entry["lower"], entry["upper"])
    if lower < entry["lower"] or upper > entry["upper"]:
        raise UserError(
            f"the chain could not leave [{entry['lower']:g}, {entry['upper']:g}], and the bounds are wider; {REMEDY}"
        )
    of, density = chain.columns.derived.get(prior.of or "", prior.of), prior.density
    if of and name not in chain.columns.sources(of):
        raise UserError(f"'{of}' does not depend on {name}")
    if entry["periodic"] and prior.bounds:  # the circle stays whole
        density = f"({density or 1}) * ({lower!r} <= {quoted(name)} <= {upper!r})"
        lower, upper = entry["lower"], entry["upper"]
    mean, sigma = (prior.gaussian.mean, prior.gaussian.sigma) if prior.gaussian else (None, None)
    mean = abs(mean) if mean and entry["gap"] is not None and not of else mean
    return entry | {
        "of": of,
        "density": density,
        "mean": mean,
        "sigma": sigma,
        "lower": lower,
        "upper": upper,
        "title": None,
        "stated": None,
        "shape": None,
    }


def _new_odds(chain: "Chain", header: Record, changes: Changes, replaced: bool) -> float | None:
    """A prior of the splitting that is the same for both signs leaves the odds alone; any other states its own."""
    before = after = chain.priors.normal
    if replaced and before not in (0, 1):
        name, entry = chain.priors.splitting, header["parameters"][chain.priors.splitting]
        unbounded = {name: entry | {"lower": -math.inf, "upper": math.inf}}
        shape = Priors(
            header | {"normal_ordering_prior": None, "parameters": header["parameters"] | unbounded}, chain.columns
        )
        if shape.normal != 0.5 or not entry["lower"] < 0 < entry["upper"]:
            after = Priors(header | {"normal_ordering_prior": None}, chain.columns).normal
    if odds := changes.ordering_prior:
        if after is None or after in (0, 1):
            raise UserError(f"ordering_prior: the priors do not allow both orderings; {REMEDY}")
        after = odds.normal / (odds.normal + odds.inverted)
    if before is not None and after is not None and after != before:
        favoured = "normal" if after > before else "inverted"
        is_selected = any(chain.priors.splitting in chain.columns.sources(text) for text in given_conditions(chain))
        if not is_selected and not chain.holds(ordering_condition(chain.columns, favoured)).any():
            raise UserError(f"the new prior favours the {favoured} ordering, where the chain never went; {REMEDY}")
    return after


def _prior_ratio(chain: "Chain", header: Record) -> Values:
    """The log of the new prior over the old. A replaced prior no longer follows its partners, but they follow it."""
    old, before, after = chain.stored.header, chain.priors, Priors(header, chain.columns)
    changed = [name for name in old["free"] if header["parameters"][name] is not old["parameters"][name]]
    draws = {name: chain.draws(name) for name in header["original_priors"]} if changed else {}
    logs = np.zeros(chain.averages.size)
    if changed:
        logs += before.log_coupling(
            {name: draws[name] for name in old.get("original_priors", {})}
        ) - before.log_coupling(draws)
    if before.splitting and before.splitting not in changed and after.normal != before.normal:
        changed.append(before.splitting)
    for name in changed:
        with located(f"priors.{name}"):
            logs += after.log_density(name, chain.draws(name)) - before.log_density(name, chain.draws(name))
    return logs


def _constraints(chain: "Chain", constraints: dict[str, Constraint], is_checked: bool = True) -> Values:
    """Return the log likelihood of `constraints` at each draw. If `is_checked`, they must cover the posterior."""
    logs, named = np.zeros(chain.averages.size), {constraint.ordering for constraint in constraints.values()} - {None}
    if is_checked and named and (missing := chain.by_ordering().keys() - named):
        raise UserError(
            f"constraints: none is for the {listing(missing)} ordering, which would then be favoured for nothing; add "
            f"one, such as {{ordering: {listing(missing)}, likelihood: 0}} to rule it out"
        )
    for name, constraint in constraints.items():
        with located(f"constraints.{name}"):
            if constraint.of and all(chain.columns.sources(x) <= chain.columns.fixed for x in constraint.of):
                raise UserError(f"{listing(constraint.of)} was fixed in the fit, so no weight can move it; {REMEDY}")
            rows = chain.holds(
                ordering_condition(chain.columns, constraint.ordering) if constraint.ordering else "true"
            )
            logs[rows] += _log_likelihood(chain, constraint, rows, is_checked) if rows.any() else 0
    return logs


def _log_likelihood(chain: "Chain", constraint: Constraint, rows: Values, is_checked: bool) -> Values:
    read_values = chain.draws if is_checked else chain.columns.values
    if constraint.likelihood:
        return np.log(read_values(constraint.likelihood)[rows])
    coordinates = [read_values(variable)[rows] for variable in constraint.of]
    if gaussian := constraint.gaussian:
        domain = chain.columns.domain(constraint.of[0])
        distance = domain.subtract(coordinates[0], gaussian.mean)
        return -((distance / gaussian.sigma) ** 2) / 2 - math.log(gaussian.sigma)
    assert constraint.table
    surface = read_surface(constraint.table, constraint.name, len(coordinates))
    logs = (
        np.log(surface.at(coordinates, 0)) if constraint.holds == "likelihood" else -surface.at(coordinates, np.inf) / 2
    )
    inside, splitting = surface.covers(coordinates), chain.columns.splitting
    if not is_checked:
        return np.where(inside, logs, -np.inf)
    ranges = " × ".join(f"[{x.min():g}, {x.max():g}]" for x in surface.points.T)
    for sign in (
        (1, -1)
        if splitting and any(chain.columns.sources(splitting) & chain.columns.sources(x) for x in constraint.of)
        else ()
    ):
        if (side := sign * chain.draws(splitting or "")[rows] > 0).any() and not inside[side].any():
            raise UserError(
                f"{constraint.table} covers {ranges}, and no draw of one ordering; check `of`, which may need abs()"
            )
    weights = np.exp(logs - logs.max()) * (1 if chain.averages.shares is None else chain.averages.shares[rows])
    if (beyond := weights[~inside].sum() / weights.sum()) > MOST_BEYOND_TABLE:
        raise UserError(
            f"{constraint.table} covers {ranges}, and up to {beyond:.0%} of the new posterior lies beyond it; check "
            "`of`, or give a wider table"
        )
    return np.where(inside, logs, -np.inf)


def _checked(chain: "Chain", weights: Values) -> Record:
    """What the weights cost. They are refused if a few draws at the chain's edge would carry the result."""
    left, weights = float(weights.sum() ** 2 / (weights @ weights)), weights / weights.mean()
    k, largest = _pareto_k(weights), float(weights.max())
    if k > MOST_PARETO_K and len(chain.by_ordering()) == 2:  # a factor between the orderings can look like a tail
        normal = chain.holds(ordering_condition(chain.columns, "normal"))
        levelled = weights / np.where(normal, max(weights[normal].mean(), 1), max(weights[~normal].mean(), 1))
        k, largest = min(k, _pareto_k(levelled)), float(levelled.max())
    top = np.unique(weights)[-PLATEAU:]
    bounded = largest < HARMLESS_WEIGHT or (len(top) == PLATEAU and top[0] > 0.8 * top[-1])
    if (k > MOST_PARETO_K and not bounded) or left < min(LEAST_DRAWS_LEFT, len(weights) / 2):
        raise UserError(
            f"the change favours where the chain hardly went: the weights leave {left:.0f} of {len(weights)} draws, "
            f"and Pareto k is {k:.2f} (at least {LEAST_DRAWS_LEFT} and at most {MOST_PARETO_K} are needed); {REMEDY}"
        )
    return {"efficiency": left / len(chain), "pareto_k": k, "largest_weight": float(weights.max())}


def _pareto_k(weights: Values) -> float:
    """Minus infinity if the largest weights are all equal, so that there is no tail."""
    from arviz_stats.base import array_stats

    if len(weights) < 25 or np.ptp(np.sort(weights)[-int(len(weights) ** 0.5) :]) < 1e-9 * weights.max():
        return -math.inf
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        k = float(array_stats.pareto_khat(weights[None], r_eff=1, tail="right"))
    return k if k == k else math.inf
