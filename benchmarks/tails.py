"""Far tails of δ on the T2K-sized fit, and DUNE's ordering against the ratio of evidences."""

import math
import tempfile
from pathlib import Path

import numpy as np
from harness import reference, report, run_command, within, workload

import mach3py
from mach3py.results.weights import Estimate
from mach3py.workflows.examples import write_example

SEEDS = range(1, 7)


def tail_runs(folder: Path, sigmas: int, seeds: range, *options: object) -> tuple[float, list[mach3py.Chain]]:
    """The most CPU seconds that a whole fit took, and the chains."""
    line = "fit", workload("t2k"), "--tail", "delta_cp", "--tail-sigma", sigmas, *options
    times = [run_command(*line, "--seed", seed, "-o", folder / f"{sigmas}-{seed}").cpu_seconds for seed in seeds]
    chains = [mach3py.open_chain(folder / f"{sigmas}-{seed}") for seed in seeds]
    assert all(chain.convergence.converged for chain in chains)
    return max(times), chains


def three_sigma(folder: Path) -> None:
    seconds, chains = tail_runs(folder, 3, SEEDS)
    within("t2k: the 3σ interval of δ, CPU time of the whole fit", seconds, 600)
    interval = chains[0].interval("delta_cp", "3sigma")
    masses = np.array([chain.averages.estimate(~interval.contains(chain.draws("delta_cp"))) for chain in chains])
    scatter, quoted = masses[:, 0].std(ddof=1) / masses[:, 0].mean(), masses[:, 1].mean() / masses[:, 0].mean()
    found = f"{scatter:.1%} (quoted: {quoted:.1%})"
    report(f"t2k: scatter of the mass outside one such interval, {len(SEEDS)} seeds", found, "10%", scatter < 0.1)


def five_sigma(folder: Path) -> None:
    far = [name for name in mach3py.load(workload("t2k")).data if name.startswith("FD")]
    seconds, [chain] = tail_runs(folder, 5, SEEDS[:1], *(f"--set=samples.{name}.exposure=5" for name in far))
    within("t2k at five times the far exposure: the 5σ interval of δ, CPU time", seconds, 3600)
    print(chain.interval("delta_cp", "5sigma"))


def dune_ordering(folder: Path) -> None:
    model = mach3py.load(write_example(folder / "dune", "dune", reference() / "data"))
    factor = mach3py.fit(model, folder / "both", seed=1, both_orderings=True).bayes_factor("dm2_32 > 0")
    normal, inverted = map(mach3py.evidence(model, seed=2).orderings.get, ("normal", "inverted"))
    ours = Estimate(math.log(factor.value), factor.error / factor.value)
    ratio = Estimate(normal.log_evidence - inverted.log_evidence, math.hypot(normal.error, inverted.error))
    agree = abs(ours.value - ratio.value) < 3 * math.hypot(ours.error, ratio.error)
    report("DUNE: ln B of the orderings, from the draws", str(ours), "agreement", agree, f"{ratio} (two evidences)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for benchmark in dune_ordering, three_sigma, five_sigma:
            benchmark(Path(folder))
