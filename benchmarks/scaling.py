"""Draws how the cost grows with events, bins, parameters and draws, and gives the factor for the last tenfold step."""

import tempfile
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from harness import cells, cpu_seconds, duration, sample, worst_ess
from postprocessing import simulated
from steps import evaluations
from threadpoolctl import threadpool_limits
from workloads import normalisations

import mach3py

PICTURE = Path(__file__).parents[1] / "docs/scaling.png"
COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7"
LONGEST_METROPOLIS = 100  # parameters; beyond this a chain that is long enough takes too long


def load_and_gradient(**sizes: int) -> tuple[float, float]:
    config = normalisations(**sizes)
    config["samples"]["all"]["weight"] = 1 + np.random.default_rng().random()  # so that the cache does not have it
    began = time.process_time()
    model = mach3py.load(config)
    return time.process_time() - began, evaluations(model)[1]


def by_events(n: int) -> dict[str, float]:
    merged, apart = load_and_gradient(events=n), load_and_gradient(events=n, splines=True)
    return {
        "load": merged[0],
        "load, with a spline each": apart[0],
        "gradient": merged[1],
        "gradient, with a spline each": apart[1],
    }


def by_bins(n: int) -> dict[str, float]:
    return dict(zip(("load", "gradient"), load_and_gradient(events=2_000_000, bins=n), strict=True))


def by_parameters(n: int) -> dict[str, float]:
    model = mach3py.load(normalisations(n))
    seconds, posterior = sample(model, 1500)
    found = {"effective sample, Hamiltonian": seconds / worst_ess(model, posterior)}
    if n <= LONGEST_METROPOLIS:
        seconds, draws = sample(model, 3000 * n, method="metropolis")
        effective = worst_ess(model, draws)
    else:  # a slow walk makes one effective sample while its squared jumps add up to 4 variances
        seconds, draws = sample(model, 5000, method="metropolis", warmup=10_000, thin=1)
        effective = np.median((np.diff(draws, axis=0) ** 2).sum(0) / posterior.var(0)) / 4
    return found | {"effective sample, Metropolis": seconds / effective, "gradient": evaluations(model)[1]}


def by_draws(n: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        path = simulated(Path(folder, "chain.h5"), (4, n // 4), 0, 0)
        calls = {
            "summary of δ": lambda: mach3py.summarize(mach3py.open_chain(path), ["delta_cp"]),
            "90% region": lambda: mach3py.open_chain(path).region("sin2_theta23", "delta_cp", 0.9),
        }
        return {name: cpu_seconds(call, 1) for name, call in calls.items()}


CURVES = {
    "events": (by_events, (10**4, 10**5, 10**6, 10**7)),
    "bins": (by_bins, (100, 1000, 10**4, 10**5)),
    "parameters": (by_parameters, (10, 30, 100, 300, 1000, 3000)),
    "draws": (by_draws, (10**4, 10**5, 10**6, 10**7)),
}

if __name__ == "__main__":
    load_and_gradient(splines=True)
    figure, panels = plt.subplots(2, 2, figsize=(9, 7), layout="constrained")
    cells("", "of", "from", "to", "factor")
    for axes, (what, (measure, sizes)) in zip(panels.flat, CURVES.items(), strict=True):
        with threadpool_limits(1):
            found = {n: measure(n) for n in sizes}
        for name, colour in zip(found[sizes[0]], COLOURS, strict=False):
            axes.loglog(sizes, [found[n][name] for n in sizes], "o-", color=colour, label=name)
            before, after = found[sizes[-1] // 10][name], found[sizes[-1]][name]
            step = f"{sizes[-1] // 10:,} to {sizes[-1]:,} {what}"
            cells(step, name, duration(before), duration(after), f"{after / before:.1f}×")
        axes.set(xlabel=what, ylabel="CPU seconds")
        axes.set_ylim(top=axes.get_ylim()[1] * 4 ** len(found[sizes[0]]) ** 0.8)
        axes.legend(frameon=False, loc="upper left", fontsize="small")
    figure.suptitle("Simulated fits and chains")
    figure.savefig(PICTURE, dpi=100)
