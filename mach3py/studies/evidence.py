"""The evidence Z of a model: its likelihood, averaged over its normalised prior."""

import math
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from mach3py.config.loading import Overrides
from mach3py.errors import UserError, unknown
from mach3py.fitting.beginning import reproducibly
from mach3py.fitting.cores import usable_cores
from mach3py.fitting.progress import Progress, ProgressMonitor, Report
from mach3py.inference.mode_search.catalogue import build_catalogue
from mach3py.inference.mode_search.search_density import SearchDensity
from mach3py.integrals.regions import Regions
from mach3py.integrals.terms import refine
from mach3py.model.curvature import straightening
from mach3py.model.model import Model, load
from mach3py.model.provenance import handed_over_error
from mach3py.model.search_space import build_search_space
from mach3py.model.target import check_memory, gradient_cost, make_target
from mach3py.packing import Array, Reals
from mach3py.results.chain import ORDERINGS, Chain, open_chain
from mach3py.results.odds import given_conditions
from mach3py.results.weights import Estimate
from mach3py.samplers.target import Target
from mach3py.studies.run_model import model_of

Source = Model | Chain | str | Path | Mapping[str, Any]

AIM, ENOUGH = 0.01, 0.05  # the default error is the first, or the second once BUDGET is spent
PRIOR_DRAWS = 4000
BUDGET = 3e9  # roughly nanoseconds, as reckoned from the model's size


@dataclass(frozen=True)
class Evidence:
    """ln Z and its standard error. Each of `orderings` is the evidence given that ordering, with its own prior of 1."""

    log_evidence: float
    error: float
    orderings: dict[str, "Evidence"]
    method: str
    modes: int
    seed: int
    model: Model = field(repr=False)
    points: Array = field(repr=False)
    """Draws from the posterior, as vectors shaped (parameter, draw), to be used with `weights`, which sum to 1."""
    weights: Reals = field(repr=False)
    conditional: "Evidence | None" = None
    """With a handed-over prior, that of the new data given the earlier ones. `log_evidence` is then that of all."""

    def __str__(self) -> str:
        return f"ln Z = {self.log_evidence:.3f} ± {self.error:.3f}"

    @property
    def log_bayes_factor(self) -> Estimate | None:
        """Of the normal ordering against the inverted one, if there are both."""
        if len(self.orderings) < 2:
            return None
        normal, inverted = self.orderings.values()
        return Estimate(normal.log_evidence - inverted.log_evidence, math.hypot(normal.error, inverted.error))

    def _asdict(self) -> dict[str, Any]:
        orderings = {name: {"log_evidence": e.log_evidence, "error": e.error} for name, e in self.orderings.items()}
        own = {key: getattr(self, key) for key in ("log_evidence", "error", "method", "modes", "seed")}
        own["conditional"] = self.conditional
        return own | {"orderings": orderings, "log_bayes_factor": self.log_bayes_factor}


def evidence(
    source: Source, *, error: float | None = None, ordering: str | None = None, seed: int | None = None,
    model: Model | str | Path | None = None, progress: Report | None = None,
) -> Evidence:  # fmt: skip
    """ln Z of a model, a config or a run. An improper prior is refused.

    `error` is the standard error to reach, for each ordering too: by default 0.01, or up to 0.05 for a costly model.
    `ordering` gives the evidence given the "normal" or the "inverted" ordering alone.
    `model` is that of a run whose inputs have moved or were made in Python.
    """
    if error is not None and not 0 < error < math.inf:
        raise UserError(f"the error to reach is {error}; give a positive number, such as 0.02")
    if seed is not None and seed < 0:
        raise UserError(f"the seed is {seed}; give 0 or more")
    model, chain = resolved(source, model=model)
    tracker, known = model.parameters, chain.stored.header["seed"] if chain else model.config.sampler.seed
    seed = next(value for value in (seed, known, secrets.randbits(32)) if value is not None)
    rng, shares = np.random.default_rng(seed), _ordering_shares(model, ordering)
    if not tracker.free:
        point = tracker.vector()[:, None]
        return _with_earlier(Evidence(model.log_likelihood(), 0.0, {}, "exact", 1, seed, model, point, np.ones(1)))
    with reproducibly():
        integral = _Integral(model, chain, rng, error, progress or (lambda _: None))
        found = {name: integral.over(name, share, seed) for name, share in shares.items()}
    whole = _joined(list(found.values()), [1.0] if len(found) == 1 else list(shares.values()))
    shown = {name: part for name, part in found.items() if name and len(found) > 1 and not _splitting_is_blind(model)}
    whole = replace(whole, error=math.hypot(whole.error, tracker.log_normaliser_error), orderings=shown)
    return _with_earlier(whole, ordering in shares)


def _with_earlier(found: Evidence, one_ordering: bool = False) -> Evidence:
    """Z(XY) = Z(X) Z(Y | X). It is NaN where Z(X) is not known, as it is not by ordering if X had a say in that."""
    if not (tracker := found.model.parameters).earlier:
        return found
    found = replace(found, error=math.hypot(found.error, handed_over_error(tracker, found.points, found.weights)))
    splitting = tracker.role("dm2_32", "dm2_31")
    decided = splitting and any(splitting.name in fit.parameters for fit in tracker.earlier)
    log, error = (math.nan, math.nan) if decided and one_ordering else found.model.earlier_evidence
    orderings = {name: _with_earlier(part, True) for name, part in found.orderings.items() if not decided}
    return replace(
        found, log_evidence=found.log_evidence + log, error=math.hypot(found.error, error), orderings=orderings,
        conditional=found,
    )  # fmt: skip


def resolved(
    source: Source, overrides: Overrides = (), model: Model | str | Path | None = None
) -> tuple[Model, Chain | None]:
    """The model that a source stands for, and its chain if it is a run. `overrides` apply to a config."""
    if isinstance(source, str | Path) and (Path(source).is_dir() or Path(source).suffix in (".h5", ".root")):
        source = open_chain(source)
    if not isinstance(source, Chain):
        if model is not None:
            raise UserError("a second config goes only with a run; leave it out")
        return source if isinstance(source, Model) else load(source, overrides), None
    if overrides:
        raise UserError(f"{source.stored.path} is a run, which --set cannot change; give its config instead")
    if given_conditions(source) or "reweights" in source.stored.header:
        raise UserError(
            f"{source.stored.path} has weights or conditions, which are not part of its model; write them into the "
            "config, and give that"
        )
    return model_of(source, model), source


class _Integral:
    def __init__(
        self, model: Model, chain: Chain | None, rng: np.random.Generator, error: float | None, report: Report
    ) -> None:
        self._model, self._rng, self._error, self._report = model, rng, error, report
        self._rows = [model.parameters.slots[name] - 1 for name in model.sampled]
        check_memory(model)
        monitor = ProgressMonitor(report)
        self._coordinates, self._cost = straightening(model), gradient_cost(model)
        self._target = make_target(model, self._coordinates)
        self._target.workspace.use_threads(model.config.sampler.cores or usable_cores())
        prior = self._convert_draws(model.parameters.draw(rng, PRIOR_DRAWS)[self._rows])
        visited = None
        if chain:
            some = rng.permutation(len(chain))[:400]
            draws = np.array([chain.stored.read("posterior", name).ravel()[some] for name in model.sampled])
            visited = self._convert_draws(draws)
        space = build_search_space(model, self._coordinates)
        catalogue = build_catalogue(SearchDensity(self._target, monitor), space, rng, hints=visited)
        self._regions = Regions(catalogue, prior, self._cost)

    def _convert_draws(self, draws: Array) -> Array:
        """Return `draws`, shaped (parameter, draw), as rows of coordinates, without any that lie at infinity there."""
        is_finite = np.isfinite(self._coordinates.unsheared(draws.T)).all(1)
        return self._coordinates.convert_parameters(draws.T[is_finite])

    def over(self, ordering: str, share: float, seed: int) -> Evidence:
        """Given an ordering, whose prior probability is `share`; over everything if it is ""."""
        tracker, stage = self._model.parameters, f"integrating the {ordering} ordering" if ordering else "integrating"

        def goal(error: float, gradients: float) -> float:
            self._report(Progress(stage, note=f"error {error:.3f}"))
            return self._error or (AIM if gradients * self._cost < BUDGET else ENOUGH)

        self._report(Progress(stage))
        terms, modes = self._regions.terms(_regions_of(self._model, self._target, ordering), self._rng)
        log, error = refine(terms, goal)
        draws = [(*term.draws(), math.exp(term.estimate()[0] - log)) for term in terms]
        u = np.concatenate([np.empty((0, len(self._rows))), *(points for points, _, _ in draws)])
        points = np.repeat(tracker.vector()[:, None], len(u), 1)
        points[self._rows] = self._coordinates.parameters(self._target.wrap(u))[0].T
        return Evidence(
            log - tracker.log_normaliser - math.log(share), error, {},
            " and ".join(sorted({term.method for term in terms})), modes, seed, self._model,
            points, np.concatenate([[], *(weights * part for _, weights, part in draws)]),
        )  # fmt: skip


def _ordering_shares(model: Model, ordering: str | None) -> dict[str, float]:
    """The prior probability of each ordering that is to be integrated by itself; "" stands for no such division."""
    odds = model.parameters.ordering
    shares = {name: p for name, p in zip(ORDERINGS, (odds.normal, 1 - odds.normal), strict=True) if p} if odds else {}
    if ordering is None:
        return shares if len(shares) == 2 else {"": 1.0}
    if ordering not in ORDERINGS:
        raise unknown("ordering", ordering, ORDERINGS)
    if _splitting_is_blind(model):
        raise UserError("the mass splitting is blind, and so is the ordering; leave the ordering out")
    if ordering not in shares:
        raise UserError(f"the prior has no {ordering} ordering; give dm2_32 or dm2_31 abs_bounds")
    return {ordering: shares[ordering]} if len(shares) == 2 else {"": 1.0}


def _splitting_is_blind(model: Model) -> bool:
    return bool((splitting := model.parameters.role("dm2_32", "dm2_31")) and splitting.blind)


def _regions_of(model: Model, target: Target, ordering: str) -> list[int]:
    regions = list(range(2 ** len(target.mirrors)))
    if not (ordering and (splitting := model.parameters.role("dm2_32", "dm2_31"))):
        return regions
    bit = [target.names[mirror.coordinate] for mirror in target.mirrors].index(splitting.name)
    return [region for region in regions if region >> bit & 1 == (ordering == "normal")]


def _joined(parts: list[Evidence], priors: list[float]) -> Evidence:
    """The evidence of a model that is one of several, with these prior probabilities."""
    logs = np.array([part.log_evidence for part in parts]) + np.log(priors)
    total = float(np.logaddexp.reduce(logs))
    shares = np.exp(logs - total) if total > -math.inf else np.zeros(len(parts))
    return Evidence(
        total, math.hypot(*(shares * [part.error for part in parts])), {},
        " and ".join(sorted({name for part in parts for name in part.method.split(" and ") if name})),
        sum(part.modes for part in parts), parts[0].seed, parts[0].model,
        np.concatenate([part.points for part in parts], 1),
        np.concatenate([part.weights * share for part, share in zip(parts, shares, strict=True)]),
    )  # fmt: skip
