"""Default fits and best fits of the problems of mode_problems.py, against quadrature and beside nested samplers.

Usage: modes.py [accuracy] [peers] [workloads]. For `peers`, MACH3PY_PEER_NESTED names a Python that has dynesty,
nautilus-sampler and mach3py; without it, only our own time is given.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import Peer, against, duration, report, workload
from mode_problems import check_fit, generate_problem, load_model, measure_chi2_excess
from threadpoolctl import threadpool_limits

import mach3py
from mach3py.files import shipped
from mach3py.fitting.settings import DEFAULT_ESS

PROBLEM_COUNT = 200
MAX_CHI2_EXCESS = 0.1
PEER_PROBLEM_COUNT = 10


class Outcome(NamedTuple):
    is_right: bool
    is_converged: bool
    chi2_excess: float
    seconds: float


def run_fit(model, target_ess):
    """Return P(inverted) and the CPU seconds of a fit."""
    with tempfile.TemporaryDirectory() as run:
        began = time.process_time()
        chain = mach3py.fit(model, run, seed=1, target_ess=target_ess)
        seconds = time.process_time() - began
        return chain.probability(f"{chain.columns.splitting} < 0").value, seconds


def solve_problem(seed):
    with threadpool_limits(1), tempfile.TemporaryDirectory() as run:
        problem = generate_problem(seed)
        model = load_model(problem)
        began = time.process_time()
        chain = mach3py.fit(model, run, seed=seed, progress=lambda _: None)
        seconds = time.process_time() - began
        errors = check_fit(problem, chain)
        excess = measure_chi2_excess(problem, mach3py.optimize(model))
    if errors or chain.convergence.problems or excess > MAX_CHI2_EXCESS:
        print(f"{problem.title}: {errors}, {chain.convergence.problems}, χ² excess {excess:.2f}", flush=True)
    return Outcome(not errors, chain.convergence.converged, excess, seconds)


def measure_accuracy():
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        outcomes = list(pool.map(solve_problem, range(PROBLEM_COUNT)))
    wrong_count = sum(outcome.is_converged and not outcome.is_right for outcome in outcomes)
    right_count = sum(outcome.is_converged and outcome.is_right for outcome in outcomes)
    excess = max(outcome.chi2_excess for outcome in outcomes)
    median, longest = np.quantile([outcome.seconds for outcome in outcomes], [0.5, 1])
    title = f"{PROBLEM_COUNT} problems"
    report(f"{title}: wrong and converged", str(wrong_count), "0", wrong_count == 0)
    report(f"{title}: right and converged", str(right_count), "95%", right_count >= 0.95 * PROBLEM_COUNT)
    report(f"{title}: largest χ² of a best fit above the least", f"{excess:.3f}", "0.1", excess <= MAX_CHI2_EXCESS)
    report(f"{title}: a fit, median and longest", f"{duration(median)}, {duration(longest)}")


def select_peer_problems():
    """Return the first problems in which neither ordering is nearly excluded, each with its exact P(inverted)."""
    selected = []
    for seed in range(PROBLEM_COUNT):
        problem = generate_problem(seed)
        probability = np.exp(problem.exact.compute_log_probability_of_side(0)) if problem.has_orderings else 0
        if 0.05 < probability < 0.95:
            selected.append((seed, probability))
        if len(selected) == PEER_PROBLEM_COUNT:
            break
    return selected


def run_peer(python, peer, problem_seed):
    """Return P(inverted), which is NaN if the peer ran out of time, and its CPU seconds."""
    script = Path(__file__).with_name("mode_peers.py")
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}
    result = json.loads(subprocess.check_output([python, script, peer, str(problem_seed)], env=environment))
    print(f"problem {problem_seed}, {peer}: {result[0]:.3f} in {result[1]:.1f} s", flush=True)
    return result


def compare_with_peers():
    """Fit to the ESS at which independent draws would have a peer's rms error on the problems that it finished."""
    seeds, expected = zip(*select_peer_problems(), strict=True)
    expected = np.array(expected)
    models = [load_model(generate_problem(seed)) for seed in seeds]
    run_fit(models[0], 100)  # loads the compiled code

    def run_fits(target_ess):
        probabilities, seconds = np.transpose([run_fit(model, target_ess) for model in models])
        error = np.sqrt(np.mean(np.square(probabilities - expected)))
        return f"{len(seeds)} problems: P(inverted) to ± {error:.4f}, from {target_ess:,} ESS", seconds.mean()

    python = os.environ.get("MACH3PY_PEER_NESTED")
    if not python:
        title, seconds = run_fits(DEFAULT_ESS)
        report(title, duration(seconds))
    for peer in ("dynesty", "nautilus") if python else ():
        probabilities, peer_seconds = np.transpose([run_peer(python, peer, seed) for seed in seeds])
        is_finished = np.isfinite(probabilities)
        error = np.sqrt(np.mean(np.square(probabilities - expected)[is_finished]))
        title, seconds = run_fits(max(round(np.mean(expected * (1 - expected)) / error**2), DEFAULT_ESS))
        label = f"{peer}, ± {error:.4f}, {np.sum(~is_finished)} stopped unfinished"
        against(title, seconds, Peer(label, peer_seconds.mean()), 2)


def measure_workloads():
    configs = {"demo": shipped("configs/t2k_like.yaml"), "tutorial": workload("tutorial"), "t2k": workload("t2k")}
    for name, config in configs.items():
        stages = {}
        began = time.monotonic()
        with tempfile.TemporaryDirectory() as run:
            mach3py.fit(config, run, seed=1, target_ess=1000, timing=stages.update)
        search, total = stages["", "modes and starting points"], time.monotonic() - began
        report(
            f"{name}: the search within a default fit, two cores, wall clock",
            f"{duration(search)} of {duration(total)}",
        )


if __name__ == "__main__":
    for part_name, part in (
        ("accuracy", measure_accuracy),
        ("peers", compare_with_peers),
        ("workloads", measure_workloads),
    ):
        if part_name in sys.argv[1:] or len(sys.argv) == 1:
            part()
