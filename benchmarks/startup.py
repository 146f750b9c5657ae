"""How long a user waits, compilation included. All times are on the wall clock."""

import subprocess
import tempfile
import time

from harness import COMMAND, run_command, within, workload


def first_step() -> float:
    """Seconds until the tutorial's chains have begun."""
    with tempfile.TemporaryDirectory() as run:
        began, line = time.monotonic(), [*COMMAND, "fit", workload("tutorial"), "-o", run, "--draws", "1"]
        with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as fit:
            seconds = next(time.monotonic() - began for text in fit.stderr if "warm-up" in text)
            fit.terminate()
    return seconds


if __name__ == "__main__":
    seconds = min(run_command("--help")[0] for _ in range(3))
    within("--help", seconds, 0.3)
    first_step()
    seconds = min(first_step() for _ in range(3))
    within("tutorial: first step, once compiled", seconds, 3)
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as run:
        options = "--chains", 1, "--draws", 1, "--set", "sampler.warmup=0"
        seconds = run_command("fit", workload("tutorial"), "-o", run, *options, MACH3PY_CACHE=cache)[0]
    within("tutorial: a fit of one step, with compilation", seconds, 45)
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as folder:
        seconds = run_command("demo", folder, MACH3PY_CACHE=cache)[0]
    within("demo, with compilation", seconds, 120)
