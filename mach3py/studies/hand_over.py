"""Writes one fit's posterior to a file, which the next fit takes as its prior."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from mach3py.config.expressions import quoted
from mach3py.config.fields import listed
from mach3py.config.yaml_files import dump_yaml
from mach3py.errors import UserError, listing, located
from mach3py.fitting.progress import Progress, Report
from mach3py.model.model import Model
from mach3py.packing import Array
from mach3py.parameters.correlations import DETERMINED, split_covariance
from mach3py.parameters.mixtures import Mixture
from mach3py.parameters.parameter import Parameter
from mach3py.results.chain import Chain, open_chain
from mach3py.results.outputs import claim, write_file
from mach3py.studies.absorbed import changed, first_fit
from mach3py.studies.evidence import evidence as find_evidence
from mach3py.studies.mach3_priors import mach3_text
from mach3py.studies.mixture_fit import MixtureFit

MOST_DRAWS = 20_000
DRAWS_PER_PARAMETER = 5  # effective ones, without which a covariance is mostly noise
WORST_MISMATCH = 0.03  # beyond the chain's own noise


class Handed(NamedTuple):
    mean: float
    sd: float
    mismatch: float
    """The largest difference between the distribution functions of the draws and of what is written."""


class HandOver(NamedTuple):
    file: str
    parameters: dict[str, Handed]
    components: int
    log_evidence: float | None
    error: float | None
    notes: list[str]


def hand_over(
    run: Chain | str | Path, output: str | Path, *,
    parameters: Sequence[str] | None = None, gaussian: bool = False, evidence: bool = True,
    mach3: str | Path | None = None, like: str | Path | Sequence[str | Path] = (),
    model: Model | str | Path | None = None, force: bool = False, progress: Report | None = None,
) -> HandOver:  # fmt: skip
    """Write a run's posterior to `output`, for the `prior_from` of another config; see docs/two-stage.md.

    `parameters` takes names, groups and patterns; by default all that the data have changed. The density is a mixture
    of Gaussians, or with `gaussian` the mean and covariance alone. Those also go to `mach3`, in MaCh3's format and
    inside a copy of its files `like`. `model` is that of a run whose inputs have moved or were made in Python.
    """
    chain, report = run if isinstance(run, Chain) else open_chain(run), progress or (lambda _: None)
    paths, templates = [Path(path) for path in (output, mach3) if path], [Path(path) for path in listed(like)]
    if templates and not mach3:
        raise UserError("MaCh3's files are only needed for a new one; name that with --mach3")
    if len({path.resolve() for path in (*paths, *templates)}) < len(paths) + len(templates):
        raise UserError(f"one file is named twice among {listing([*paths, *templates])}; give each a name of its own")
    inputs = [*chain.stored.header.get("inputs", ()), *([model] if isinstance(model, str | Path) else [])]
    for path in paths:
        claim(path, force, map(Path, inputs))
    with located(chain.stored.path), threadpool_limits(1):
        draws = _Draws(chain, _chosen(chain, parameters))
        if (gaussian or mach3) and draws.two_signed:
            raise UserError(f"{listing(draws.two_signed)} has both signs, which no Gaussian describes; leave it out")
        report(Progress("fitting the density"))
        mixture = draws.moments if gaussian else draws.fit.best(draws.moments)
        found, normal = draws.compared(mixture)
        worst = max(found, key=lambda name: found[name].mismatch)
        if not gaussian and found[worst].mismatch > WORST_MISMATCH + 2.5 / math.sqrt(draws.ess):
            raise UserError(
                f"no mixture that this chain can support follows {worst}: the distribution functions differ by "
                f"{found[worst].mismatch:.2f}; fit for longer, hand over fewer parameters, or accept --gaussian"
            )
    texts = [mach3_text(draws.items, draws.moments.means[0], draws.moments.covariances[0], templates)] if mach3 else []
    log_evidence, error, notes = _evidence(chain, model, report) if evidence else (None, None, [])
    record = first_fit(chain, list(found), draws.ess)
    record |= {"log_evidence": log_evidence, "error": error, "normal_ordering": normal}
    document = {"first_fit": {key: value for key, value in record.items() if value is not None}}
    text = dump_yaml(document | _sections(chain, draws.items, mixture))
    for path, content in zip(
        paths, [f"# A posterior from mach3py hand-over, for prior_from.\n{text}", *texts], strict=True
    ):
        write_file(path, content, force)
    return HandOver(str(output), found, len(mixture.means), log_evidence, error, notes)


def _chosen(chain: Chain, patterns: Sequence[str] | None) -> list[str]:
    free = chain.stored.header["free"]
    if patterns:
        names = chain.columns.select(patterns)
        if others := [name for name in listed(patterns) if name in names and name not in free]:
            raise UserError(f"{listing(others)} is no free parameter; name those that it follows from")
    if not (names := [name for name in names if name in free] if patterns else changed(chain)):
        raise UserError("there is no free parameter that the data have changed; choose others, or another run")
    return names


class _Draws:
    """Those of some parameters, checked to be enough."""

    def __init__(self, chain: Chain, names: list[str]) -> None:
        every = slice(None, None, math.ceil(chain.averages.size / max(MOST_DRAWS, 100 * len(names))))
        self._x = x = np.array([chain.draws(quoted(name))[every] for name in names])
        weights = np.ones(x.shape[1]) if chain.averages.shares is None else chain.averages.shares[every]
        self.items, self._weights = [_parameter(chain, name) for name in names], weights / weights.sum()
        if not (verdict := chain.convergence).converged:
            raise UserError(f"the run has not converged ({'; '.join(verdict.problems)}); fit for longer")
        self.ess, needed = min(verdict.ess, 1 / (self._weights @ self._weights)), DRAWS_PER_PARAMETER * (len(names) + 1)
        self._splitting = names.index(name) if (name := chain.priors.splitting) in names else None
        rows = [
            i for i, p in enumerate(self.items) if p.lower < 0 < p.upper and (p.gap is not None or i == self._splitting)
        ]
        self.two_signed, groups = [names[i] for i in rows], 2 ** np.arange(len(rows)) @ (x[rows] > 0)
        if (least := self.ess * np.bincount(groups, self._weights, 2 ** len(rows)).min()) < needed:
            where = f" for each sign of {listing(self.two_signed)}" * bool(rows)
            raise UserError(
                f"{len(names)} parameters need {needed} effective draws{where}, and there are {least:.0f}; fit for "
                f"longer{', keep both fits to one sign' * bool(rows)}, or hand over fewer"
            )
        self.fit = MixtureFit(x, self._weights, self.ess, np.array([item.period for item in self.items]), self._allows)
        self.moments = self.fit.moments(groups)
        if any(np.linalg.eigvalsh(split_covariance(matrix)[1])[0] < DETERMINED for matrix in self.moments.covariances):
            raise UserError("some of the parameters determine each other; leave those out")

    def _allows(self, x: Array) -> Array:
        rows = (np.broadcast_to(item.allows(row), len(row)) for item, row in zip(self.items, x, strict=True))
        return np.logical_and.reduce(list(rows))

    def compared(self, mixture: Mixture) -> tuple[dict[str, Handed], float | None]:
        """Each parameter's figures, and the mixture's probability of the normal ordering if it has the splitting."""
        (points, weights), found = self.fit.probes(mixture), {}
        if not len(weights):
            raise UserError("the bounds cut off almost all of a Gaussian; leave out the parameters that lie at them")
        shares, (logs, means, covariances, _) = np.r_[self._weights, -weights / weights.sum()], self.moments
        for i, item in enumerate(self.items):
            mismatch = abs(np.cumsum(shares[np.argsort(item.wrap(np.r_[self._x[i], points[i]]))])).max()
            mean = np.exp(logs) @ means[:, i]
            variance = np.exp(logs) @ (covariances[:, i, i] + (means[:, i] - mean) ** 2)
            found[item.name] = Handed(float(item.wrap(mean)), math.sqrt(variance), float(mismatch))
        normal = None if self._splitting is None else float(np.average(points[self._splitting] > 0, weights=weights))
        return found, normal


def _parameter(chain: Chain, name: str) -> Parameter:
    """With its bounds, and no prior. The nominal is one of its draws, unless the chain has one inside the bounds."""
    entry, (lower, upper, periodic, _) = chain.stored.header["parameters"][name], chain.columns.domain(quoted(name))
    start = entry["nominal"] if entry["nominal"] is not None and lower <= entry["nominal"] <= upper else None
    nominal = float(chain.draws(quoted(name))[-1] if start is None else start)
    stepwise = bool(entry.get("stepwise"))
    return Parameter(
        name, nominal, None, lower, upper, entry["gap"], periodic, None, None, entry["group"], stepwise, False
    )


def _sections(chain: Chain, items: list[Parameter], mixture: Mixture) -> dict[str, Any]:
    """In the words of a config. A single component is an ordinary Gaussian prior."""
    entries: dict[str, dict[str, Any]] = {}
    for item in items:
        bounds = {"periodic" if item.periodic else "bounds": [float(item.lower), float(item.upper)]}
        if item.gap is not None and item.lower < 0 < item.upper:
            bounds = {"abs_bounds": [item.gap, max(item.upper, -item.lower)]}
        role = chain.columns.role(item.name)
        named = {"group": item.group, "role": role if role != item.name else None}
        entries[item.name] = {"value": item.nominal, **bounds, **{key: word for key, word in named.items() if word}}
    if len(mixture.means) > 1:
        parts = zip(
            np.exp(mixture.log_weights).tolist(), mixture.means.tolist(), mixture.covariances.tolist(), strict=True
        )
        return {"parameters": entries, "mixture": [{"weight": w, "mean": m, "covariance": c} for w, m, c in parts]}
    sigmas, correlation = split_covariance(mixture.covariances[0])
    for entry, mean, sigma in zip(entries.values(), mixture.means[0].tolist(), sigmas.tolist(), strict=True):
        entry["gaussian"] = {"mean": mean, "sigma": sigma}
    block = {"parameters": list(entries), "correlation": correlation.round(12).tolist()}
    return {"parameters": entries, "correlations": [block] * (len(entries) > 1)}


def _evidence(
    chain: Chain, model: Model | str | Path | None, report: Report
) -> tuple[float | None, float | None, list[str]]:
    try:
        found = find_evidence(chain, model=model, progress=report)
    except UserError as error:
        if model is not None and not chain.is_weighted and "another model" in str(error):
            raise
        return None, None, [f"ln Z is not carried over: {error}"]
    if math.isnan(found.log_evidence):
        return None, None, ["ln Z is not carried over, since that of an earlier fit is not known"]
    return float(found.log_evidence), float(found.error), []
