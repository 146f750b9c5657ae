"""Replaces priors by the posteriors of earlier fits, and refuses what would count a prior twice."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mach3py.config.spec import Config
from mach3py.config.stage_spec import FirstFit, HandedOver, read_handed_over
from mach3py.config.tables import read_table, shaped
from mach3py.errors import UserError, listing
from mach3py.packing import Array
from mach3py.parameters.correlations import DETERMINED, read_correlations, split_covariance
from mach3py.parameters.joint_priors import MixturePrior
from mach3py.parameters.mixtures import Mixture
from mach3py.parameters.parameter import Parameter, elements
from mach3py.parameters.wording import describe

HANDED_OVER = "handed over"


class EarlierFit(NamedTuple):
    path: Path
    first_fit: FirstFit
    parameters: dict[str, Parameter]  # under this config's names, with their new priors
    roles: dict[str, str]  # of the parameters that only the file has
    blocks: list[tuple[list[str], Array]]
    mixture: MixturePrior | None
    whole: bool  # no parameter is fixed or bounded more tightly than in that fit, so that its evidence carries over

    @property
    def density(self) -> Mixture:
        """Of `parameters`, in either form."""
        if self.mixture:
            return self.mixture.mixture
        rows, correlation = {name: i for i, name in enumerate(self.parameters)}, np.eye(len(self.parameters))
        for names, block in self.blocks:
            correlation[np.ix_(*[[rows[name] for name in names]] * 2)] = block
        mean, sigma, periods = np.array([(p.mean, p.sigma, p.period) for p in self.parameters.values()]).T
        return Mixture(np.zeros(1), mean[None], (correlation * np.outer(sigma, sigma))[None], periods)


def read_earlier_fit(path: Path, own: Mapping[str, Parameter], aliases: Mapping[str, str]) -> EarlierFit:
    """`own` are the config's parameters, with the priors that it gives them."""
    file, items, roles, whole = read_handed_over(path), dict[str, Parameter](), {}, True
    first, new_names = file.first_fit, {}
    for key, spec in file.parameters.items():
        name = next((aliases.get(n, n) for n in (key, spec.role or key) if aliases.get(n, n) in own), key)
        new, new_names[key] = replace(next(elements(key, spec)), name=name, stated=HANDED_OVER), name
        if old := own.get(name):
            if (prior := describe(old.mean, old.sigma, old.stated)) and prior not in first.priors.get(key, ()):
                raise UserError(
                    f"{name} has a prior here that the first fit did not have, and a posterior replaces the prior; "
                    "remove it, or give it to the first fit or as a measurement"
                )
            whole &= old.fixed_at is None and old.lower <= new.lower and old.upper >= new.upper
            whole &= (old.gap or 0) <= (new.gap or 0)
            new = _replaced(old, new)
        elif spec.role:
            roles[str(spec.role)] = name
        items[name] = new
    if shared := [name for name in first.left_out if name in own and own[name].fixed_at is None]:
        raise UserError(
            f"{listing(shared)} was fitted in the first fit too, and what that learnt of it would be lost; hand it "
            "over as well, or rename it if it is another quantity"
        )
    for name, value in first.assumed.items():
        if name in own and own[name].fixed_at != value:
            raise UserError(
                f"the first fit held {name} at another value, or this one frees it, so its posterior is of another "
                f"model; treat {name} alike in both, or take it out of the file's `assumed`"
            )
    first = first.model_copy(update={"priors": {new_names.get(key, key): found for key, found in first.priors.items()}})
    if not file.mixture:
        if flat := [name for name, item in items.items() if not item.sigma]:
            raise UserError(f"{path} has no mixture, and no mean and sigma for {listing(flat)}; write it again")
        config = Config.model_construct(correlations=file.correlations)
        sigmas = {name: item.sigma for name, item in items.items()}
        blocks, _ = read_correlations(config, lambda keys: [new_names.get(key, key) for key in keys], sigmas)
        return EarlierFit(path, first, items, roles, blocks, None, whole)
    mixture = _mixture(file, np.array([item.period for item in items.values()]))
    widths = np.sqrt(np.average(np.einsum("kii->ki", mixture.covariances), 0, [part.weight for part in file.mixture]))
    items = {name: replace(items[name], shape={"width": width}) for name, width in zip(items, widths, strict=True)}
    return EarlierFit(path, first, items, roles, [], MixturePrior(list(items), mixture), whole)


def _replaced(old: Parameter, new: Parameter) -> Parameter:
    """The config's parameter with the new prior, inside the bounds of both. Its nominal value stays."""
    if old.periodic != new.periodic or not math.isclose(old.period, new.period, rel_tol=1e-4):
        raise UserError(f"{old.name} does not lie on the same circle in both fits; give it the same `periodic`")
    if (old.gap is None) != (new.gap is None) and new.lower < 0 < new.upper and old.lower < 0 < old.upper:
        raise UserError(f"{old.name} has abs_bounds in only one of the fits; give it the same kind of bounds")
    if not old.periodic:
        old = old.within(new.lower, new.upper)
        gap = max(old.gap or 0, new.gap or 0)
        if old.lower < 0 < old.upper:
            old = replace(old, gap=None if old.gap is None else gap)
        else:
            one_side = old.within(gap, math.inf) if old.upper > 0 else old.within(-math.inf, -gap)
            old = replace(one_side, gap=None)
    item = replace(old, mean=new.mean, sigma=new.sigma, stated=HANDED_OVER, shape=None)
    item.check_inside()
    return item


def _mixture(file: HandedOver, periods: Array) -> Mixture:
    """Scaled to a density of 1 at the highest of its means."""
    n, parts = len(periods), file.mixture
    means = np.array([shaped(np.array(part.mean), (n,), "the parameters") for part in parts])
    covariances = np.array([shaped(read_table(part.covariance), (n, n), "the parameters") for part in parts])
    if any(np.linalg.eigvalsh(split_covariance(matrix)[1])[0] < DETERMINED for matrix in covariances):
        raise UserError("a covariance of the mixture is not positive definite; write the file again")
    mixture = Mixture(np.log([part.weight for part in parts]), means, covariances, periods)
    return mixture._replace(log_weights=mixture.log_weights - mixture.log_density(means.T).max())
