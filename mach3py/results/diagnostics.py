"""How well a chain has mixed, in detail."""

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mach3py.chains.records import Record
from mach3py.chains.stored import get_draws_per_step
from mach3py.results.autocorrelation import Draws, autocorrelation
from mach3py.results.chain import Chain, open_chain
from mach3py.results.convergence import Judge, Quantity, ess, ess_of
from mach3py.results.modes import ChainModes
from mach3py.results.summary import describe, overview
from mach3py.results.weights import Values

BURN_INS = 0, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5  # the fractions that are tried
CROSSINGS = {"ordering": ("normal ordering", "normal ordering by dm2_31"), "octant": ("upper octant",)}
LAGS = 1, 10, 100


def diagnose(chain: Chain | str | Path, only: Iterable[str] | str | None = None) -> Record:
    """What `diagnose --json` prints. Quantities are in the order of their ESS, the worst first."""
    chain = chain if isinstance(chain, Chain) else open_chain(chain)
    judge = chain.judge(chain.columns.select(only) if only else None)
    ranked = sorted(judge.quantities, key=lambda quantity: ess_of(quantity, judge.mixing(quantity)))
    verdict, statistics = judge.verdict(), chain.stored.header["statistics"]
    diverging = chain.stored.read("sample_stats", "diverging") if "diverging" in statistics else None
    burn_in = math.ceil(_burn_in(judge, ranked[:5]) * chain.stored.shape[1])
    advice = f"leave out {burn_in} more draws of each chain as burn-in" if burn_in else "run for longer"
    return overview(chain, verdict) | {
        "verdict": "converged" if verdict.converged else f"NOT CONVERGED: {'; '.join([*verdict.problems, advice])}",
        "notes": describe(chain),
        "suggested_burn_in": burn_in,
        "acceptance": _average_acceptance(chain) if "acceptance_rate" in statistics else None,
        "divergences": None if diverging is None else np.count_nonzero(diverging, 1).tolist(),
        "crossings": _crossings(chain, judge.quantities),
        "modes": _list_modes(chain, judge.modes),
        "quantities": {quantity.name: _measures(judge, quantity) for quantity in ranked},
    }


def _average_acceptance(chain: Chain) -> list[float]:
    """Return each chain's acceptance of its main move, which the further draws of a step do not make."""
    rates = chain.stored.read("sample_stats", "acceptance_rate").clip(0, 1)
    if get_draws_per_step(chain.stored.header) == 1:
        return rates.mean(1).tolist()
    has_trajectory = chain.stored.read("sample_stats", "n_steps") > 0
    return ((rates * has_trajectory).sum(1) / has_trajectory.sum(1).clip(1)).tolist()


def _list_modes(chain: Chain, modes: ChainModes | None) -> list[Record] | None:
    """Return each mode's position, mass and visit fraction; None without a catalogue, or if it would unblind."""
    if modes is None or any(name in chain.columns.blind for name in modes.record["names"]):
        return None
    record = modes.record
    return [
        {
            "values": dict(zip(record["names"], record["values"][mode].tolist(), strict=True)),
            "mass": float(modes.masses[mode]),
            "log_mass": float(record["log_masses"][mode]),
            "log_mass_error": float(record["log_errors"][mode]),
            "visit_fraction": float(modes.visit_fractions[mode]),
        }
        for mode in range(len(modes.masses))
    ]


def _measures(judge: Judge, quantity: Quantity) -> Record:
    found, draws = judge.mixing(quantity), quantity.draws()[:, :: judge.repeats]
    lags = [lag for lag in LAGS if lag < draws.shape[1]] if found.ess == found.ess else []
    z = draws - draws.mean()
    return {
        "ess": found.ess, "bulk_ess": found.bulk, "tail_ess": found.tail, "squared_ess": found.squared,
        "r_hat": found.r_hat, "autocorrelation_time": draws.size / found.bulk,
        "autocorrelation": {lag: float(np.mean(z[:, lag:] * z[:, :-lag]) / draws.var()) for lag in lags},
    }  # fmt: skip


def _crossings(chain: Chain, quantities: list[Quantity]) -> dict[str, list[int]]:
    """How often each chain changes sides."""
    shown = {"ordering": chain.columns.splitting, "octant": "sin2_theta23"}
    return {
        title: np.count_nonzero(np.diff(quantity.draws()), 1).tolist()
        for title, labels in CROSSINGS.items()
        for quantity in quantities
        if quantity.name in labels and quantity.may_be_constant and (shown[title] or "") in chain
    }


def _burn_in(judge: Judge, slowest: list[Quantity]) -> float:
    """The smallest fraction to cut that leaves the log posterior and the slowest quantities half their best ESS."""
    stored, series = judge.even, [quantity.draws() for quantity in slowest]
    series += [stored.read("sample_stats", "lp")] if "lp" in stored.header["statistics"] else []
    sizes = [
        np.fmin.reduce([math.inf, *(ess(draws[:, math.ceil(part * stored.shape[1]) :]) for draws in series)])
        for part in BURN_INS
    ]
    return next(part for part, size in zip(BURN_INS, sizes, strict=True) if size >= max(sizes) / 2)


def autocorrelations(draws: Draws) -> Values:
    """By lag, for each chain that moved, as far as it takes the slowest to decay twice over."""
    rows = np.array([autocorrelation(row[None]) for row in draws if np.ptp(row)]).reshape(-1, draws.shape[1])
    decayed = max((int(np.argmax(row < 0.05)) for row in rows), default=0)
    return rows[:, : max(2 * decayed, 20) + 1]
