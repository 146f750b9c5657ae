"""Probabilities and Bayes factors: of any condition, and of the orderings and octants."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

from mach3py.config.expressions import quoted
from mach3py.errors import UserError
from mach3py.results.columns import Columns
from mach3py.results.unvisited import estimate_unvisited_probability
from mach3py.results.weights import Estimate

if TYPE_CHECKING:
    from mach3py.results.chain import Chain

CONFIDENCE = 0.95  # of a bound
MIN_PROBABILITY = 1e-300  # a smaller one is given as this bound
JEFFREYS = {5.0: "strong", 2.5: "moderate", 1.0: "weak", 0.0: "inconclusive"}  # from this |ln B| on
DIRECTION_SIGMAS = 2


class NeverVisited(UserError):
    """No draw meets a condition."""


class Probability(NamedTuple):
    """A probability, or a ratio of two. If `bound` is "upper" or "lower", the value is such a limit."""

    value: float
    error: float
    bound: str | None = None

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        if not self.bound:
            return str(Estimate(self.value, self.error))
        if self.value < 1e-6 or self.value > 1e6:
            return f"{'<' if self.bound == 'upper' else '>'} {self.value:.2g}"
        decimals = 2 - math.floor(math.log10(min(self.value, abs(1 - self.value)) or 1))
        return f"{'<' if self.bound == 'upper' else '>'} {self.value:.{max(decimals - 1, 0)}f}"


def has_direction(log_bayes_factor: float, error: float) -> bool:
    """Return whether ln B differs from 0 by more than its Monte Carlo `error` can explain. NaN is no error."""
    return log_bayes_factor != 0 and not abs(log_bayes_factor) < DIRECTION_SIGMAS * error


def strength(log_bayes_factor: float, error: float = 0.0) -> str:
    """The word for a Bayes factor on the Jeffreys scale, whichever side it favours."""
    if not has_direction(log_bayes_factor, error):
        return JEFFREYS[0.0]
    return next((word for least, word in JEFFREYS.items() if abs(log_bayes_factor) >= least), "undefined")


def describe_evidence(factor: Probability) -> str:
    """Return a Bayes factor's strength and direction; nothing for a bound that leaves the direction open."""
    if factor.bound and (factor.value > 1) != (factor.bound == "lower"):
        return ""
    logarithm = math.log(factor.value)
    error = factor.error / factor.value
    word = ("at least " if factor.bound else "") + strength(logarithm, error)
    return f"{word}, {'for' if logarithm > 0 else 'against'}" if has_direction(logarithm, error) else word


def ordering_condition(columns: Columns, which: str) -> str:
    if not columns.splitting:
        raise UserError("the chain has neither dm2_32 nor dm2_31, so it has no ordering")
    return f"{columns.splitting} {'>' if which == 'normal' else '<='} 0"


def probability(chain: "Chain", condition: str) -> Probability:
    met = chain.holds(condition)
    if met.any() and not met.all():
        return Probability(chain.averages.mean(met), chain.averages.error(met))
    if not (free := chain.columns.sources(condition) - chain.columns.fixed):
        return Probability(float(met[0]), 0.0)
    unvisited = estimate_unvisited_probability(chain, f"not ({condition})" if met[0] else condition)
    if unvisited and met[0]:
        return Probability(1 - unvisited.value, unvisited.error)
    if unvisited:
        is_representable = unvisited.value > MIN_PROBABILITY
        return Probability(*unvisited) if is_representable else Probability(MIN_PROBABILITY, math.nan, "upper")
    limit = 1 - (1 - CONFIDENCE) ** (1 / min(len(met), *(chain.marginal(name).ess for name in free)))
    return Probability(1 - limit, math.nan, "lower") if met[0] else Probability(limit, math.nan, "upper")


def bayes_factor(chain: "Chain", condition: str, against: str | None, prior_odds: float | None) -> Probability:
    against = against or f"not ({condition})"
    met = chain.holds(condition), chain.holds(against)
    found = probability(chain, condition), probability(chain, against)
    if not met[0].any() and not met[1].any():
        raise NeverVisited(f"no draw has {condition}, and none has {against}; run for longer")
    prior = (
        Estimate(prior_odds, 0)
        if prior_odds is not None
        else chain.priors.odds(condition, against, given_conditions(chain))
    )
    if not 0 < prior.value < math.inf or not found[1].value:
        raise UserError(f"the prior rules out '{condition}' or '{against}', so they have no Bayes factor")
    value = found[0].value / found[1].value / prior.value
    if not met[0].any() or not met[1].any():
        if found[int(met[0].any())].bound:
            return Probability(value, math.nan, "lower" if met[0].any() else "upper")
        relative_errors = (part.error / part.value for part in (*found, prior) if part.error > 0)
        return Probability(value, value * math.hypot(*relative_errors))
    relative = chain.averages.error(met[0] / chain.averages.mean(met[0]) - met[1] / chain.averages.mean(met[1]))
    return Probability(value, value * math.hypot(relative, prior.error / prior.value))


def given_conditions(chain: "Chain") -> list[str]:
    return [*chain.stored.header.get("where", []), *chain.conditions]


def hypothesis(chain: "Chain", condition: str, prior: float | None) -> dict[str, Any]:
    """A condition's probability, and its Bayes factor against all else if its prior probability is known."""
    found = Probability(prior, 0.0) if prior in (0, 1) else probability(chain, condition)
    factor = bayes_factor(chain, condition, None, prior / (1 - prior)) if prior and prior < 1 else None
    return {
        "probability": found.value, "error": found.error, "bound": found.bound, "prior": prior,
        "bayes_factor": factor and factor.value, "bayes_factor_error": factor and factor.error,
    }  # fmt: skip


def any_hypothesis(chain: "Chain", condition: str) -> dict[str, Any]:
    """As `hypothesis`, with the prior probability from the stored priors where they give one."""
    found = hypothesis(chain, condition, None)
    try:
        prior = chain.priors.odds(condition, f"not ({condition})", given_conditions(chain)).value
        factor = bayes_factor(chain, condition, None, None)
    except UserError:
        return found
    return found | {"prior": prior / (1 + prior), "bayes_factor": factor.value, "bayes_factor_error": factor.error}


def standard_hypotheses(chain: "Chain") -> dict[str, dict[str, Any]]:
    """The orderings, the octants and their four combinations, as far as the chain has them and they are not blind."""
    columns, priors, angle = chain.columns, chain.priors, chain.columns.canonical("sin2_theta23")
    cut = {name for condition in given_conditions(chain) for name in columns.sources(condition)}
    orderings: dict[str, tuple[str, float | None]] = {}
    octants: dict[str, tuple[str, float | None]] = {}
    if columns.splitting and columns.shows(columns.splitting):
        normal = None if cut & columns.sources(columns.splitting) else priors.normal
        orderings["normal"] = ordering_condition(columns, "normal"), normal
        orderings["inverted"] = ordering_condition(columns, "inverted"), None if normal is None else 1 - normal
    if columns.varies(quoted(angle)):
        upper = None if angle in cut else priors.above(angle, 0.5)
        octants["upper_octant"] = f"{quoted(angle)} > 0.5", upper
        octants["lower_octant"] = f"{quoted(angle)} <= 0.5", None if upper is None else 1 - upper
    both = {
        f"{ordering}_{octant}": (f"{first} and {second}", None if p is None or q is None else p * q)
        for ordering, (first, p) in orderings.items()
        for octant, (second, q) in octants.items()
        if orderings["normal"][1] not in (0, 1)
    }
    return {name: hypothesis(chain, *case) for name, case in (orderings | octants | both).items()}
