"""What is lost on a processor without AVX-512. The peers' loops are scalar, so each ratio to them falls by as much."""

import json
import os
import subprocess
import sys

from experiments import earth_point
from harness import Peer, at_most, sample, workload
from steps import evaluations, nine_probabilities

import mach3py

ONLY_AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma", "OPENBLAS_CORETYPE": "Haswell"}


def figures() -> dict[str, float]:
    tutorial, t2k, splines = (mach3py.load(workload(name)) for name in ("tutorial", "t2k", "event_splines"))
    return {
        "nine probabilities in constant density": nine_probabilities(),
        "nine probabilities through 12 shells": earth_point(12, 2, 20),
        "tutorial: a Metropolis step": sample(tutorial, 50_000, method="metropolis", warmup=20_000)[0] / 50_000,
        "t2k: a Hamiltonian step": sample(t2k, 500)[0] / 500,
        "event-by-event splines: a gradient": evaluations(splines)[1],
    }


if __name__ == "__main__":
    if sys.argv[1:] == ["--print"]:
        print(json.dumps(figures()))
    else:
        line = [sys.executable, __file__, "--print"]
        narrow = json.loads(subprocess.run(line, check=True, capture_output=True, env=os.environ | ONLY_AVX2).stdout)
        for what, seconds in figures().items():
            at_most(what, narrow[what], Peer("all instructions", seconds), 2)
