"""The speed of the analyst's checks on two cores, through the command line. Usage: studies.py [NAME...]

The wall time is what counts against a target; the CPU time says what two idle cores would need at best.
"""

import sys
import tempfile
from pathlib import Path

from harness import report, run_command, workload

import mach3py
from mach3py.workflows.examples import write_example

TWO_CORES = "--set", "sampler.cores=2"


def timed(what: str, limit: float, *arguments: object) -> None:
    used = run_command(*arguments)
    report(what, f"{used.seconds:.1f} s ({used.cpu_seconds:.1f} CPU s)", f"{limit:g} s", used.seconds <= limit)


def fluctuated() -> Path:
    """The T2K-sized fit with Poisson data, since a search would begin at the minimum of its Asimov data."""
    config = workload("t2k")
    toys = "".join(f"  {name}: {{data: {{toy: 1}}}}\n" for name in mach3py.load(config).data)
    (path := config.with_name("fluctuated.yaml")).write_text(f"include: {config.name}\nsamples:\n{toys}")
    mach3py.load(path)  # prepares its events
    return path


def main(names: list[str]) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder, t2k = Path(temporary), fluctuated()
        demo = write_example(folder / "demo", "t2k_like")
        run_command("toys", demo, "-n", 1)  # compiles
        run_command("predict", demo, "--throws", 2)
        if "optimize" in names:
            timed("t2k: best fits of 747 parameters, with errors", 20, "optimize", t2k, *TWO_CORES)
        if "scan" in names:
            timed("t2k: 50-point scans of all parameters", 60, "scan", t2k, "-o", folder / "scan", *TWO_CORES)
        if "predict" in names:
            mach3py.fit(t2k, run := folder / "run", seed=1, chains=2, draws=100)
            timed("t2k: 2,000 posterior predictive throws", 15, "predict", run, "--config", t2k, *TWO_CORES)
        if "profile" in names:
            timed("t2k: 50-point profile of δCP", 120, "profile", t2k, "delta_cp", "--points", 50, *TWO_CORES)
        if "toys" in names:
            timed("demo: 1,000 toy fits", 120, "toys", demo, "-n", 1000, "-o", folder / "toys", *TWO_CORES)


if __name__ == "__main__":
    main(sys.argv[1:] or ["optimize", "scan", "predict", "profile", "toys"])
