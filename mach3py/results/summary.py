"""The numbers that describe a chain, as plain data."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from mach3py.chains.records import Record
from mach3py.errors import UserError
from mach3py.results.chain import ORDERINGS, Chain, open_chain
from mach3py.results.columns import Columns
from mach3py.results.convergence import Mixing, Verdict, mixing
from mach3py.results.levels import Level, Unsupported, level_name, probability_of
from mach3py.results.odds import any_hypothesis, standard_hypotheses

LEVELS = "1sigma", "2sigma"
BY_ORDERING = "sin2_theta13", "sin2_theta23", "dm2_32", "dm2_31", "delta_cp", "sin_delta", "jarlskog"


def summarize(
    chain: Chain | str | Path, only: Iterable[str] | str | None = None, *,
    levels: Sequence[Level] | None = None, kind: str = "highest_density", conditions: Iterable[str] = (),
) -> Record:  # fmt: skip
    """What `summarize --json` prints. `only` takes names, groups, patterns and expressions.

    Without `levels`, those of 1σ and 2σ that the chain supports are given; levels that are asked for must be supported.
    """
    chain = chain if isinstance(chain, Chain) else open_chain(chain)
    with chain.stored.held_open():
        return _summarize_chain(chain, only, levels, kind, conditions)


def _summarize_chain(
    chain: Chain, only: Iterable[str] | str | None, levels: Sequence[Level] | None, kind: str, conditions: Iterable[str]
) -> Record:
    names, notes = chain.columns.select(only), describe(chain)
    logarithms = {name: logarithm for name in names if (logarithm := chain.priors.get_logarithm(name))}
    names = list(dict.fromkeys(row for name in names for row in (name, logarithms.get(name, name))))
    groups = {logarithm: chain.columns.group(name) for name, logarithm in logarithms.items()}
    judge = chain.judge(names if only else None)
    even = Columns(judge.even, chain.unblind) if chain.is_weighted else chain.columns
    judged, parameters = {quantity.name: quantity for quantity in judge.quantities}, {}
    for name in names:
        try:
            chain.marginal(name)
        except UserError as error:
            if only:
                raise
            notes.append(str(error))
            continue
        entry = parameters[name] = _quantity(chain, name, levels, kind)
        if chain.marginal(name).constant:  # exact, unless it is free and never moved
            size, r_hat = (0.0, math.inf) if name in judged else (float(len(chain)), 1.0)
            found = Mixing(size, size, size, r_hat)
        else:
            found = (
                judge.mixing(judged[name]) if name in judged else mixing(even.values(name).reshape(judge.even.shape))
            )
        entry |= {
            "ess": found.ess,
            "r_hat": found.r_hat,
            "group": groups.get(name) or chain.columns.group(name),
            "fixed": not chain.columns.varies(name),
        }
    hypotheses = standard_hypotheses(chain)
    known = "convergence" in chain.stored.header and not chain.conditions
    verdict = chain.convergence if known else judge.verdict()
    if only and not known:
        notes.append("convergence is judged only on the parameters behind those that were asked for")
    by_ordering = _by_ordering(
        chain, [name for name in parameters if chain.columns.role(name) in BY_ORDERING], levels, kind
    )
    return overview(chain, verdict) | {
        "notes": notes + _caveats(chain, hypotheses),
        "ordering": _ordering(hypotheses),
        "hypotheses": hypotheses | {condition: any_hypothesis(chain, condition) for condition in conditions},
        "parameters": parameters,
        "by_ordering": by_ordering,
    }


def overview(chain: Chain, verdict: Verdict) -> Record:
    stored = chain.stored
    return {
        "file": str(stored.path), "chains": stored.shape[0], "draws": stored.shape[1], "finished": stored.finished,
        "converged": verdict.converged, "convergence": verdict._asdict(), "blind": sorted(chain.columns.blind),
        "reweights": stored.header.get("reweights", []),
    }  # fmt: skip


def describe(chain: Chain) -> list[str]:
    """What a reader of any result of this chain should know."""
    header, notes = chain.stored.header, []
    if not chain.stored.finished:
        notes.append("the run has not finished; these are the draws that all of its chains have saved")
    notes += header.get("notes", [])
    notes += [f"given that {condition}" for condition in (*header.get("where", []), *chain.conditions)]
    for step in header.get("reweights", []):
        k = f"Pareto k {step['pareto_k']:.2f}, largest weight {step['largest_weight']:.1f} times the mean"
        changes = "; ".join(f"{key} {_words(value)}" for key, value in step["changes"].items())
        notes.append(f"reweighted by {changes}: ESS {step['ess_before']:.0f} → {step['ess']:.0f}, {k}")
    if blind := sorted(chain.columns.blind):
        notes.append(f"blind, and left out with all that follows from them: {', '.join(blind)}")
    return [*notes, f"cite as: {citation}"] if (citation := header.get("citation")) else notes


def describe_variables(chain: Chain, names: Sequence[str]) -> str:
    """Return a note on the variables in which a highest-density set is taken."""
    note = f"the density is taken in {' and '.join(names)}"
    logarithms = [logarithm for name in names if (logarithm := chain.priors.get_logarithm(name))]
    return (
        f"{note}; for the set that a logarithmic plot shows, ask for {' and '.join(logarithms)}" if logarithms else note
    )


def _words(item: Any) -> str:
    if isinstance(item, dict):
        return "{" + ", ".join(f"{key}: {_words(value)}" for key, value in item.items()) + "}" if item else "flat"
    return "[" + ", ".join(map(_words, item)) + "]" if isinstance(item, list) else str(item)


def _quantity(chain: Chain, name: str, levels: Sequence[Level] | None, kind: str) -> Record:
    entry: Record = {}
    for key in "mean", "sd", "median", "mode":
        entry[key], entry[f"{key}_error"] = getattr(chain, key)(name)
    entry |= {"intervals": {}, "refused": {}}
    if kind in ("upper", "lower"):  # a limit means little without it
        entry["prior"] = chain.priors.in_words(name)
    for level in levels or LEVELS:
        title = level_name(probability_of(level))
        try:
            own = "central" if kind in ("upper", "lower") and chain.marginal(name).domain.periodic else kind
            entry["intervals"][title] = chain.interval(name, level, own)
        except Unsupported as error:
            if levels and not chain.conditions:
                raise
            entry["refused"][title] = str(error)
    return entry


def _by_ordering(chain: Chain, names: list[str], levels: Sequence[Level] | None, kind: str) -> Record:
    parts = chain.by_ordering() if names else {}
    if len(parts) < 2:
        return {}
    names = [name for name in names if chain.columns.varies(name)]
    return {
        ordering: {name: _quantity(part, name, levels, kind) for name in names}
        for ordering, part in ((ordering, parts.pop(ordering)) for ordering in list(parts))
    }


def _ordering(hypotheses: Record) -> Record | None:
    if not (normal := hypotheses.get("normal")):
        return None
    prior = normal["prior"]
    return {
        "normal": normal["probability"], "inverted": hypotheses["inverted"]["probability"], "error": normal["error"],
        "bound": normal["bound"], "prior_normal": prior,
        "prior_odds": prior / (1 - prior) if prior and prior < 1 else None,
        "bayes_factor": normal["bayes_factor"], "bayes_factor_error": normal["bayes_factor_error"],
    }  # fmt: skip


def _caveats(chain: Chain, hypotheses: Record) -> list[str]:
    if "normal" not in hypotheses or hypotheses["normal"]["prior"] in (None, 0, 1):
        return []
    visited = chain.by_ordering()
    unvisited = [name for name in ORDERINGS if name not in visited]
    if not unvisited:
        return []
    note = f"no draw has the {unvisited[0]} ordering: its probability is "
    if not hypotheses[unvisited[0]]["bound"]:
        return [note + "the mass of its modes"]
    is_reachable = chain.stored.header["sampler"].get("jumps") == "modes"
    return [
        note + "a 95% bound" + ("" if is_reachable else ", which holds only if the sampler could have jumped there")
    ]
