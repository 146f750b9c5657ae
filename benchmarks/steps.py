"""The cost of one step, one gradient and one probability."""

import pickle
import tempfile

import numpy as np
from harness import (
    MACH3_STEPS,
    Peer,
    against,
    at_most,
    cpu_seconds,
    mach3,
    peer,
    report,
    run_command,
    sample,
    workload,
)

import mach3py
from mach3py.model.evaluator import Evaluator
from mach3py.spectra.workspace import Workspace


def metropolis_steps() -> None:
    for name, steps, factor in ("tutorial", 100_000, 30), ("t2k", 10_000, 40):
        seconds = sample(mach3py.load(workload(name)), steps, method="metropolis", warmup=steps)[0] / steps
        step, memory = mach3(name)
        against(f"{name}: a Metropolis step of all parameters", seconds, step, factor)
        with tempfile.TemporaryDirectory() as run:
            options = "--sampler", "metropolis", "--chains", 1, "--draws", 100, "--set", "sampler.warmup=2000"
            peak = run_command("fit", workload(name), "-o", run, *options).megabytes
        theirs = f"{memory.figure:.0f} MB ({memory.name})"
        report(f"{name}: peak memory of a fit", f"{peak:.0f} MB", "no more", peak <= memory.figure, theirs)


def evaluations(model: mach3py.Model) -> tuple[float, float]:
    """CPU seconds of a likelihood, and of one with its gradient, when all but the shifts change."""
    names = model.sampled[len(model.rough) :]
    evaluator = Evaluator(model.parameters, model.prepared, model.likelihood, names)
    start = np.array([model.parameters[name].start for name in names])
    points = start + 1e-3 * np.where(start, abs(start), 100) * np.random.default_rng(1).normal(size=(10, len(start)))
    value, both = (cpu_seconds(lambda r=request: [evaluator(x, r) for x in points]) / len(points) for request in (0, 1))
    return value, both


def gradients() -> None:
    for name in MACH3_STEPS:
        model = mach3py.load(workload(name))
        table, adjoint, scratch = (array.nbytes for array in Workspace(model.prepared, (), ()).memory)
        ratio = 1 + (adjoint + scratch) / (len(pickle.dumps(model.prepared)) + table)
        report(f"{name}: memory of a gradient over a likelihood's", f"{ratio:.2f}×", "at most 2×", ratio <= 2)
        value, both = evaluations(model)
        at_most(f"{name}: a gradient", both, Peer("a likelihood", value), 3)


def event_splines(events: int = 1_000_000, count: int = 12) -> None:
    rng, knots, names = np.random.default_rng(1), [-3, -2, -1, 0, 1, 2, 3], [f"dial{k}" for k in range(count)]
    columns = {f"{name}_w": np.exp(rng.normal(0, 0.03, (events, 1)) * knots).astype("f4") for name in names}
    spectrum = {"weight": 1, "oscillation": "none", "data": {"asimov": "nominal"}}
    spectrum |= {
        "events": {"arrays": columns | {"x": rng.random(events)}},
        "bins": {"variable": "x", "edges": {"linear": [0, 1, 100]}},
    }
    model = mach3py.load(
        {
            "parameters": {name: {"gaussian": {"mean": 0, "sigma": 1}, "bounds": [-3, 3]} for name in names},
            "samples": {"all": spectrum},
            "systematics": [
                {"response": name, "column": f"{name}_w", "knots": knots, "interpolation": "cubic"} for name in names
            ],
        }
    )
    value, both = evaluations(model)
    read = cpu_seconds(np.ones(events * count * 4, np.int32).max)  # two knots' values and slopes
    at_most("1M events × 12 splines: a likelihood", value, Peer("reading the bytes", read), 2)
    at_most("1M events × 12 splines: a gradient", both, Peer("a likelihood", value), 3)


def nine_probabilities() -> float:
    values = {"sin2_theta12": 0.307, "sin2_theta13": 0.022, "sin2_theta23": 0.55, "dm2_21": 7.53e-5, "dm2_32": 2.45e-3}
    values |= {"delta_cp": -1.6, "baseline_km": 1300, "density_g_cm3": 2.8}
    energies, function = np.linspace(0.2, 5, 1000), mach3py.probabilities
    return cpu_seconds(lambda: all(function(energies, **values).size for _ in range(1000))) / 1e6


def probabilities() -> None:
    name, nanoseconds = peer("NuFast", 51)
    against("nine probabilities in constant density", nine_probabilities(), Peer(name, nanoseconds / 1e9), 3)


if __name__ == "__main__":
    probabilities()
    metropolis_steps()
    gradients()
    event_splines()
