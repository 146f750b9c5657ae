"""What the benchmarks share: CPU timing on one thread, peers, and rows of figures beside their targets."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits
from workloads import WORK as WORK
from workloads import mach3_inputs
from workloads import reference as reference
from workloads import workload as workload

import mach3py
from mach3py.config.spec import SamplerSpec
from mach3py.fitting.beginning import shared_by_chains, target_of
from mach3py.fitting.settings import make_header, sampler_settings
from mach3py.model.coordinates import Coordinates
from mach3py.results.convergence import ess_of, quantities
from mach3py.samplers.sampler import Sampler
from mach3py.samplers.state import Survey

COMMAND = [sys.executable, "-m", "mach3py"]
UNITS = ("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)

# MaCh3 v2.4.1 on one thread of an AMD EPYC, the fastest of several runs: ms a step, and peak MB.
RECORDED_MACH3 = {"tutorial": (3.9, 510), "t2k": (46.0, 1202)}
# Its steps for an effective sample: measured after hand tuning, and those of an ideal Metropolis chain.
MACH3_STEPS = {"tutorial": 1500, "t2k": 2262}


class Peer(NamedTuple):
    name: str
    figure: float


def peer(name: str, recorded: float, *arguments: object) -> Peer:
    """The last number that the peer's timing program prints, if run.py was given one; or else the recorded figure."""
    if not (program := os.environ.get(f"MACH3PY_PEER_{name.upper().replace('-', '_')}")):
        return Peer(f"{name}, recorded", recorded)
    done = subprocess.run([program, *map(str, arguments)], check=True, capture_output=True)
    return Peer(name, float(done.stdout.split()[-1]))


@cache
def mach3(name: str) -> tuple[Peer, Peer]:
    """MaCh3's seconds a step on "tutorial" or "t2k", as the fastest tenth of its steps; and its peak MB."""
    milliseconds, megabytes, title = *RECORDED_MACH3[name], "MaCh3, recorded"
    if program := os.environ.get("MACH3PY_PEER_MACH3"):
        import uproot

        workload(name)
        (home, fitter), title = mach3_inputs(name), "MaCh3"
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(home):
            options = f"General:MCMC:NSteps:{10_000 // milliseconds:.0f}", f"General:OutputFile:{folder}/chain.root"
            megabytes = run_program(program, fitter, *options, OMP_NUM_THREADS="1").megabytes
            with uproot.open(f"{folder}/chain.root") as file:
                times, inside = (file["posteriors"][key].array(library="np") for key in ("stepTime", "accProb"))
        milliseconds = 1e3 * np.percentile(times[inside > 0], 10)  # a step out of bounds computes no spectra
    return Peer(title, milliseconds / 1e3), Peer(title, megabytes)


def cpu_seconds(function: Callable[[], object], repeats: int = 7) -> float:
    """The least of several calls, after one that is not counted."""
    times = []
    for _ in range(repeats + 1):
        began = time.process_time()
        function()
        times.append(time.process_time() - began)
    return min(times[1:])


class Usage(NamedTuple):
    seconds: float  # on the wall clock
    megabytes: float
    cpu_seconds: float


def run_program(*line: object, **environment: str) -> Usage:
    """Measured from a small parent, whose memory the program cannot inherit."""
    watcher = (
        "import json, resource, subprocess, sys, time; began = time.monotonic();"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL);"
        "used = resource.getrusage(resource.RUSAGE_CHILDREN);"
        "print(json.dumps([time.monotonic() - began, used.ru_maxrss / 1024, used.ru_utime + used.ru_stime]))"
    )
    line = sys.executable, "-c", watcher, *map(str, line)
    return Usage(
        *json.loads(subprocess.run(line, check=True, capture_output=True, env=os.environ | environment).stdout)
    )


def run_command(*arguments: object, **environment: str) -> Usage:
    return run_program(*COMMAND, *arguments, **environment)


def sample(model: mach3py.Model, steps: int, seed: int = 1, **settings: object) -> tuple[float, np.ndarray]:
    """One chain with default settings: the CPU seconds of `steps` steps after warm-up, and its parameters' draws."""
    with threadpool_limits(1):
        spec = SamplerSpec(cores=1, **settings)
        header = shared_by_chains(model, spec, make_header(model, spec, sampler_settings(spec, model)))
        sampler, coordinates = (
            Sampler(target_of(model, header), sampler_settings(spec, model)),
            Coordinates(**header["coordinates"]),
        )
        state = sampler.init(Survey(**header["survey"]), seed, 0)
        while state.warmed < sampler.warmup_rows:
            state = sampler.warm(state, sampler.warmup_rows)
        sampler.step(state, 1)
        began = time.process_time()
        rows = sampler.step(state, steps // sampler.settings.thin)[1]
        return time.process_time() - began, coordinates.parameters(rows[:, : len(model.sampled)])[0]


def worst_ess(model: mach3py.Model, draws: np.ndarray) -> float:
    columns = dict(zip(model.sampled, draws.T[:, None], strict=True))
    return min(map(ess_of, quantities(model.sampled, model.parameters.aliases, columns.__getitem__)))


def duration(seconds: float) -> str:
    unit, size = next((pair for pair in UNITS if seconds >= pair[1]), UNITS[-1])
    return f"{seconds / size:.{1 if seconds < 9.95 * size else 0}f} {unit}"


def cells(*row: str) -> None:
    """Print a row, and add it to the file that run.py has named."""
    print(f"{row[0]:72}", *(f"{cell:>14}" for cell in row[1:]), flush=True)
    if path := os.environ.get("MACH3PY_BENCHMARK_ROWS"):
        with Path(path).open("a") as file:
            print(json.dumps(row), file=file)


def report(what: str, found: str, target: str = "", met: bool = True, theirs: str = "", ratio: str = "") -> None:
    """A row under the usual header."""
    cells(what, found, theirs, ratio, target + ", **missed**" * (not met))


def against(what: str, seconds: float, theirs: Peer, factor: float | None = None) -> None:
    """A row of our time, a peer's, and how many times faster we are."""
    ratio = theirs.figure / seconds
    words = f"{duration(theirs.figure)} ({theirs.name})", f"{ratio:,.{1 if ratio < 20 else 0}f}×"
    report(what, duration(seconds), f"{factor:,}×" if factor else "", ratio >= (factor or 0), *words)


def at_most(what: str, seconds: float, other: Peer, factor: float) -> None:
    """A row of a time that may be at most this many times another."""
    words = f"{duration(other.figure)} ({other.name})", f"{seconds / other.figure:.1f}× as long"
    report(what, duration(seconds), f"at most {factor}×", seconds <= factor * other.figure, *words)


def within(what: str, seconds: float, limit: float) -> None:
    report(what, duration(seconds), duration(limit), seconds <= limit)
