"""DUNE's size, and threads inside one chain."""

import tempfile
import time

import numpy as np
from harness import duration, report, run_command, within, workload
from steps import evaluations

import mach3py
from mach3py.model.evaluator import Evaluator
from mach3py.samplers.density import GRADIENT


def dune_size() -> None:
    config = workload("dune_size")
    mach3py.load(workload("five_parameters")).log_likelihood()  # compiles
    exposure = f"--set=samples.near_fhc.exposure={1 + np.random.default_rng().random()}"  # which the cache lacks
    with tempfile.TemporaryDirectory() as folder:
        first, again = (
            run_command("scan", config, "delta_cp", "--points", 2, exposure, "-o", f"{folder}/{k}") for k in "ab"
        )
    found = f"{duration(first.seconds)}, {first.megabytes / 1024:.1f} GB"
    report(
        "DUNE's size: from the files to a likelihood",
        found,
        "120 s, 8 GB",
        first.seconds < 120 and first.megabytes < 8192,
    )
    within("DUNE's size: the same from the cache", again.seconds, 5)
    model = mach3py.load(config, [exposure.removeprefix("--set=")])
    report("DUNE's size: a gradient, with the shifts held", duration(evaluations(model)[1]))


def two_threads() -> None:
    model = mach3py.load(workload("event_splines"))
    start = np.array([model.parameters[name].start for name in model.sampled])
    points = start + 1e-3 * np.where(start, abs(start), 1) * np.random.default_rng(1).normal(size=(20, len(start)))
    times, results = {1: [], 2: []}, {}
    for threads in [1, 2] * 5:
        evaluator = Evaluator(model.parameters, model.prepared, model.likelihood, model.sampled)
        evaluator.workspace.use_threads(threads)
        evaluator(start, GRADIENT)
        began = time.monotonic()
        results[threads] = [(evaluator(x, GRADIENT), evaluator.gradient.tobytes()) for x in points]
        times[threads].append((time.monotonic() - began) / len(points))
    assert results[1] == results[2]
    one, two = min(times[1]), min(times[2])
    words = f"{duration(one)} (one thread)", f"{one / two:.2f}×"
    report("event-by-event splines: a gradient on two threads", duration(two), "1.7×", one >= 1.7 * two, *words)


if __name__ == "__main__":
    two_threads()
    dune_size()
