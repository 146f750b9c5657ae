"""From a config to its parameters and the structure of their prior: blocks, ties and earlier fits."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, get_args

import numpy as np

from mach3py.config.expressions import CONSTANTS
from mach3py.config.spec import Config, Role, matching
from mach3py.errors import UserError, listing
from mach3py.packing import Array
from mach3py.parameters.correlations import DETERMINED, Block, principal_components, read_correlations, reduce_block
from mach3py.parameters.earlier_fits import EarlierFit, read_earlier_fit
from mach3py.parameters.parameter import Parameter, elements
from mach3py.parameters.wording import describe

Correlated = list[tuple[list[str], Array]]


class Tie(NamedTuple):
    """A parameter that is `offset` plus these multiples of others."""

    offset: float
    slopes: dict[str, float]


class Declarations:
    """`all` has every parameter, tied ones too."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.all: dict[str, Parameter] = {}
        self.vectors: dict[str, list[str]] = {}
        self.aliases: dict[str, str] = {}
        self.blocks: list[Block] = []
        self.ties: dict[str, Tie] = {}
        self.earlier: list[EarlierFit] = []
        self.unreduced: dict[str, str | None] = {}  # in words, the priors that principal components have narrowed
        self._declare()
        own = self._correlate()
        for position, path in enumerate(config.prior_from):
            with config.at("prior_from", position):
                self._take_over(read_earlier_fit(path, self.all, self.aliases))
        handed = {name: item for fit in self.earlier for name, item in fit.parameters.items()}
        self.all = self.all | {name: item for name, item in handed.items() if name not in self.all}
        # The config's own blocks come first: their ties outlast the priors that they were made from.
        self._reduce([block for block in own if not handed.keys() >= set(block[0])], handed.keys(), False)
        with config.at("prior_from"):
            self.blocks = [kept for block in self.blocks if (kept := self._without(block, handed)).names]
        self.all |= handed
        self._reduce([block for fit in self.earlier for block in fit.blocks], handed.keys(), True)

    def expand(self, patterns: Iterable[str]) -> list[str]:
        """The parameters that names, vectors and patterns stand for."""
        names = (self.vectors.get(pattern, [self.aliases.get(pattern, pattern)]) for pattern in patterns)
        return matching("parameter", (name for group in names for name in group), self.all)

    def _declare(self) -> None:
        for name, spec in self._config.parameters.items():
            with self._config.at("parameters", name):
                new = {parameter.name: parameter for parameter in elements(name, spec)}
                aliases = {str(spec.role): name} if spec.role and spec.role != name else {}
                for taken in {name, *new, *aliases}:
                    if any(
                        taken in names for names in (self.all, self.aliases, self.vectors, CONSTANTS, ("chain", "draw"))
                    ):
                        raise UserError(f"the name or role '{taken}' is taken; define each parameter once")
                if aliases and name in get_args(Role):
                    raise UserError(f"{name} cannot have the role {spec.role}; rename it")
                self.all |= new
                self.aliases |= aliases
                self.vectors |= {name: list(new)} if spec.size else {}

    def _correlate(self) -> Correlated:
        sigmas = {name: item.sigma for name, item in self.all.items() if item.mean is not None}
        blocks, found = read_correlations(self._config, self.expand, sigmas)
        for name, sigma in (sigmas | found).items():
            with self._config.at("parameters", name):
                if sigma is None:
                    raise UserError(f"the prior of {name} has no sigma; give one, or a covariance under correlations")
            self.all[name] = replace(self.all[name], sigma=float(sigma))
        return blocks

    def _take_over(self, fit: EarlierFit) -> None:
        for other in self.earlier:
            if shared := [name for name in fit.parameters if name in other.parameters]:
                raise UserError(
                    f"{other.path} has a posterior of {listing(shared)} too, and its prior would count "
                    "twice; hand the first to the second fit, and only that one's posterior to this"
                )
        self.earlier.append(fit)
        self.aliases |= {role: name for role, name in fit.roles.items() if role != name}

    def _without(self, block: Block, handed: dict[str, Parameter]) -> Block:
        """What is left of a block once these parameters have other priors."""
        rows = [i for i, name in enumerate(block.names) if name not in handed]
        if len(rows) == len(block.names):
            return block
        rest = [block.names[i] for i in rows]
        if stranded := [name for name in rest if self.all[name].fixed_at is None] + [
            n for n in block.tied if n in handed
        ]:
            raise UserError(
                f"{listing(stranded)} is correlated with parameters that are handed over, and that would be lost; give "
                "both fits the same correlations, and hand all of them over"
            )
        return Block(rest, block.correlation[np.ix_(rows, rows)], [])

    def _reduce(self, blocks: Correlated, handed: Iterable[str], of_handed: bool) -> None:
        """Keep principal components where that is asked for, and tie the parameters that others determine."""
        for position, spec in enumerate(self._config.principal_components):
            with self._config.at("principal_components", position):
                if (set(names := self.expand(spec.parameters)) <= set(handed)) == of_handed:
                    if fixed := [name for name in names if self.all[name].fixed_at is not None]:
                        raise UserError(f"{listing(fixed)} is fixed, and would use up a component; free it")
                    blocks, shares = principal_components(blocks, names, spec)
                    if of_handed:
                        self._project_nominal(shares, blocks[-1][1])
                    for name, share in shares.items():
                        self.unreduced[name] = describe((item := self.all[name]).mean, item.sigma, None)
                        self.all[name] = replace(item, sigma=(item.sigma or 0) * share)
        for names, correlation in blocks:
            with self._config.at("correlations"):
                block, multiples = reduce_block(names, correlation, [self.all[n].fixed_at is not None for n in names])
                self.blocks.append(block)
                for name, row in multiples.items():
                    self._tie(
                        self.all[name], {leader: k for leader, k in zip(block.names, row, strict=True) if abs(k) > 1e-9}
                    )

    def _project_nominal(self, shares: dict[str, float], correlation: Array) -> None:
        """The kept components run through the posterior's mean, so the nominal values must move onto them."""
        items, kept = [self.all[name] for name in shares], np.array(list(shares.values()))
        covariance = correlation * np.outer(kept, kept)
        pulls = covariance @ np.linalg.pinv(covariance, DETERMINED, hermitian=True) @ [p.pull(p.nominal) for p in items]
        for item, pull in zip(items, pulls.tolist(), strict=True):
            self.all[item.name] = moved = replace(item, nominal=(item.mean or 0) + (item.sigma or 0) * pull)
            moved.check_inside()

    def _tie(self, follower: Parameter, multiples: dict[str, float]) -> None:
        if any(follower.name in tie.slopes for tie in self.ties.values()):
            raise UserError(f"{follower.name} would be reduced twice; reduce its block in one of the fits only")
        offset, slopes = follower.mean or 0.0, {}
        for name, multiple in multiples.items():
            leader = self.all[name]
            assert leader.sigma and follower.sigma and leader.mean is not None
            slopes[name] = slope = multiple * follower.sigma / leader.sigma
            offset -= slope * leader.mean
            if len(multiples) == 1 and not follower.periodic:
                self.all[name] = leader.within(
                    *sorted((end - offset) / slope for end in (follower.lower, follower.upper))
                )
        self.ties[follower.name] = Tie(offset, slopes)
