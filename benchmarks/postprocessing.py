"""Post-processing beside NuMCMCTools and ArviZ, in CPU time on one thread. Needs the `dev` extra.

The chains are simulated, apart from the one that comes with numcmctools.
"""

import json
import sys
import tempfile
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import h5py
import numpy as np
from harness import Peer, against, cpu_seconds, duration, report, run_command, run_program
from threadpoolctl import threadpool_limits

from mach3py.chains.chain_file import write_chain_file
from mach3py.chains.records import write_record
from mach3py.chains.stored import Stored, new_header
from mach3py.results.convergence import mixing

ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
SPANS = {
    "DeltaCP_pipi": (-np.pi, np.pi), "Theta12": (0.5, 0.67), "Theta13": (0.135, 0.165), "Theta23": (0.65, 0.95),
    "Deltam2_21": (6.5e-5, 8.5e-5), "Deltam2_32": (-2.8e-3, 2.8e-3),
}  # fmt: skip
BINS = {name: 2000 if name == "Deltam2_32" else 100 for name in SPANS}
LEVELS = 0.6827, 0.9, 0.9545
OSCILLATION = {
    "sin2_theta12": lambda rng, shape: rng.normal(0.307, 0.013, shape),
    "sin2_theta13": lambda rng, shape: rng.normal(0.022, 0.0007, shape),
    "sin2_theta23": lambda rng, shape: rng.normal(0.52, 0.03, shape),
    "dm2_21": lambda rng, shape: rng.normal(7.53e-5, 1.8e-6, shape),
    "dm2_32": lambda rng, shape: rng.normal(np.where(rng.random(shape) < 0.75, 2.45e-3, -2.55e-3), 3e-5),
    "delta_cp": lambda rng, shape: rng.vonmises(-2, 1.5, shape),
}
BOUNDS = {"sin2_theta23": {"lower": 0, "upper": 1}, "delta_cp": {"lower": -np.pi, "upper": np.pi, "periodic": True}}

# Each finds the CPU time after its imports, and the ends of its intervals.
THEIRS = """
import numcmctools, numpy as np
start = time.process_time()
stack = numcmctools.PlotStack(numcmctools.MCMCSamples(path, "mcmc"))
for name, span in spans.items():
    stack.add_plot([name], [], constraints, bins[name], span)
stack.fill_plots()
stack.make_intervals(levels)
masks = [(plot.edges[0], plot.hist >= height) for plot in stack.plots for height in sorted(plot.prob_levels)[::-1]]
ends = [edges[np.flatnonzero(inside != np.roll(inside, 1))].tolist() for edges, inside in masks]
"""
OURS = """
import uproot
from mach3py import open_chain
start = time.process_time()
chain = open_chain(path, constraints=constraints)
intervals = [chain.interval(name.removesuffix("_pipi"), level) for name in spans for level in levels]
ends = [sorted(end for piece in interval for end in piece) for interval in intervals]
"""


def release(folder):
    path = next(str(file.locate()) for file in metadata.files("numcmctools") if file.name == "testchaindata.root")
    for constraints, title in (None, "with its reactor constraint"), ([], "without it"):
        given = (
            f"import json, time\npath, constraints, spans, bins, levels = {(path, constraints, SPANS, BINS, LEVELS)!r}"
        )
        found = []
        for script in THEIRS, OURS:
            save = f"json.dump([time.process_time() - start, ends], open({str(folder / 'ends')!r}, 'w'))"
            whole = run_program(sys.executable, "-c", f"{given}\n{script}\n{save}", **ONE_THREAD).cpu_seconds
            found.append((whole, *json.loads((folder / "ends").read_text())))
        (their_whole, their_work, their_ends), (whole, work, ends) = found
        widths = [np.ptp(span) / BINS[name] for name, span in SPANS.items() for _ in LEVELS]
        apart = max(
            np.max(abs(np.subtract(a, b))) / width for a, b, width in zip(ends, their_ends, widths, strict=True)
        )
        assert apart < 1.5, "the intervals differ by more than NuMCMCTools' bins"
        against(f"18 intervals from NuMCMCTools' 1.5M draws, {title}", whole, Peer("NuMCMCTools", their_whole), 2)
        against("the same, imports aside", work, Peer("NuMCMCTools", their_work))


def mixing_of_750(_):
    from arviz_stats.base import array_stats

    def theirs(x):
        kinds = ("bulk", None), ("tail", (0.05, 0.95)), ("sd", None)
        return [array_stats.ess(x, method=method, prob=prob) for method, prob in kinds], array_stats.rhat(x)

    draws = np.random.default_rng(1).normal(size=(750, 4, 2000))
    with threadpool_limits(1):
        ours, other = (cpu_seconds(lambda f=measure: list(map(f, draws)), 1) for measure in (mixing, theirs))
    against("ESS and R-hat of 750 parameters × 4 × 2,000 draws", ours, Peer("arviz-stats", other))


def simulated(path, shape, others, written):
    """A chain of the oscillation parameters and `others` more, of which only `written` take up disk."""
    rng, names = np.random.default_rng(1), [f"p{i}" for i in range(others)]
    priors = {name: BOUNDS.get(name, {}) for name in OSCILLATION}
    priors |= {name: {"mean": 0, "sigma": 1, "group": f"group{int(i**0.5) // 10}"} for i, name in enumerate(names)}
    shared = rng.normal(size=shape)

    def read(_, name):
        if name in OSCILLATION:
            return OSCILLATION[name](rng, shape)
        return rng.normal(rng.normal(0, 0.3), rng.uniform(0.3, 0.9), shape) + rng.normal(0, 0.2) * shared

    stored = Stored(path, new_header(priors, []), shape, read)
    write_chain_file(path, replace(stored, header=stored.header | {"names": [*OSCILLATION, *names[:written]]}))
    with h5py.File(path, "r+") as file:
        for name in names[written:]:
            file["posterior"].create_dataset(name, shape, float, chunks=(1, 1 << 17))
        del file["mach3py/header"]
        write_record(file.create_group("mach3py/header"), stored.header | {"samples": []})
    return path


def long(folder):
    path = simulated(folder / "long.h5", (4, 2_500_000), 744, 0)
    used = run_command("summarize", path, *(f"--only={name}" for name in OSCILLATION), **ONE_THREAD)
    found, met = (
        f"{duration(used.cpu_seconds)}, {used.megabytes:.0f} MB",
        used.cpu_seconds < 30 and used.megabytes < 2000,
    )
    report("`summarize` of 6 among 750 parameters, 10M draws", found, "30 s, 2 GB", met)


def wide(folder):
    path = simulated(folder / "wide.h5", (4, 1250), 2994, 2994)
    used = run_command("report", path, "-o", folder / "report.html", **ONE_THREAD)
    report("`report` of 3,000 parameters × 5,000 draws", f"{duration(used.cpu_seconds)}, {used.megabytes:.0f} MB")


if __name__ == "__main__":
    cases = {"release": release, "mixing": mixing_of_750, "long": long, "wide": wide}
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or cases:
            cases[name](Path(folder))
