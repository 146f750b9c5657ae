"""The convergence of a run that was drawn under a bias."""

import math
from functools import cached_property

from mach3py.chains.stored import Stored
from mach3py.results.chain import Chain
from mach3py.results.convergence import LEAST_ESS, Judge, Verdict

TAIL_SHARE = 0.25  # of the target ESS, as effective draws beyond the level; 1000 then gives its mass to 6%
PATIENCE = 30  # a tail that is still short at this multiple of the target ESS is out of reach


class BiasedJudge:
    """The draws must have mixed as they were made, and as the posterior, and enough must lie in the tail asked for."""

    def __init__(self, stored: Stored) -> None:
        self._stored, self._judges = stored, [Judge(stored), Judge(stored, weights=stored.weights())]

    def short_of(self, target: float, suspect: str | None = None) -> tuple[str, float] | None:
        if short := next(filter(None, (judge.short_of(target, suspect) for judge in self._judges)), None):
            return short
        return self._tail if self._tail[1] < target and self._judges[0].short_of(PATIENCE * target) else None

    def verdict(self) -> Verdict:
        drawn, weighted = (judge.verdict() for judge in self._judges)
        slowest, ess = min((drawn.slowest, drawn.ess), (weighted.slowest, weighted.ess), self._tail, key=lambda x: x[1])
        problems = weighted.problems or drawn.problems
        if self._tail[1] < LEAST_ESS:
            problems = [*problems, f"only {self._tail[1] * TAIL_SHARE:.0f} effective draws lie in {self._tail[0]}"]
        return Verdict(not problems, ess, slowest, drawn.r_hat, drawn.divergent, problems)

    @cached_property
    def _tail(self) -> tuple[str, float]:
        """Its name, and the ESS that its draws count for."""
        sampler, chain = self._stored.header["sampler"], Chain(self._stored, unblind=True)
        if not sampler["tail"]:
            return "", math.inf
        beyond = chain.draws_beyond(sampler["tail"], f"{sampler['tail_sigma']}sigma")
        return f"the {sampler['tail_sigma']:g}σ tail of {sampler['tail']}", beyond / TAIL_SHARE


def judge_of(stored: Stored) -> Judge | BiasedJudge:
    """For draws as a run has made them."""
    return BiasedJudge(stored) if "bias" in stored.header else Judge(stored)
