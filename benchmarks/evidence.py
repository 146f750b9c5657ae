"""ln Z: its time and its error on the worked examples, against nested samplers, and on whole oscillation fits.

Usage: evidence.py [examples] [peers] [orderings]. For `peers`, MACH3PY_PEER_NESTED names a Python that has dynesty,
nautilus-sampler and numba; without it, only our own time is given.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import Peer, against, duration, report, run_command, within, workload

import mach3py
from mach3py.files import shipped

ERROR, SEEDS = 0.025, 25  # so a scatter is known to 14%
ONE_CORE = {"sampler.cores": 1}


def timed(model, **options):
    began = time.process_time()
    return mach3py.evidence(model, **options), time.process_time() - began


def examples():
    for name in "evidence", "evidence-cp", "utfit", "utfit-rfit", "sequential", "radiochemical", "tritium":
        model = mach3py.load(config := shipped(f"configs/methods/{name}.yaml"), ONE_CORE)
        found = [mach3py.evidence(model, error=ERROR, seed=seed) for seed in range(SEEDS)]
        errors, seconds = np.array([each.error for each in found]), run_command("evidence", config).seconds
        within(f"{name}: the `evidence` command, to its default error of 0.01", seconds, 30)
        ratio = np.std([each.log_evidence for each in found], ddof=1) / np.sqrt(np.mean(errors**2))
        report(f"{name}: scatter over {SEEDS} seeds / quoted error", f"{ratio:.2f}", "1 ± 0.4", abs(ratio - 1) < 0.4)


def nested(python, peer, model, points):
    """A peer's ln Z, error and CPU seconds, after checking at these points that it has our likelihood."""
    script, table = Path(__file__).with_name("nested_peers.py"), shipped("configs/methods/utfit-dms.csv")
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        np.save(file := Path(folder) / "points.npy", points)
        line = [python, script, peer, str(ERROR), "1", file, table]
        *found, checks = json.loads(subprocess.check_output(line, env=environment))
    expected = [model.log_likelihood(dict(zip(model.parameters, point, strict=True))) for point in points]
    np.testing.assert_allclose(checks, expected, atol=1e-4, err_msg="the two likelihoods differ")
    return found


def peers():
    model, what = mach3py.load(shipped("configs/methods/utfit.yaml"), ONE_CORE), f"triangle fit: ln Z to {ERROR}"
    best = mach3py.evidence(model, seed=0)
    ours = np.mean([timed(model, error=ERROR, seed=seed)[1] for seed in range(1, 6)])
    if not (python := os.environ.get("MACH3PY_PEER_NESTED")):
        return report(what, duration(ours))
    for peer in "nautilus", "dynesty":
        log_z, error, spent = nested(python, peer, model, best.points.T[:20])
        if log_z is None:
            against(what, ours, Peer(f"{peer}, stopped unfinished", spent), 2)
            continue
        name = f"{peer}, scaled from ± {error:.2f} in {spent:.0f} s" if error > ERROR else peer
        against(what, ours, Peer(name, spent * max(error / ERROR, 1) ** 2), 2)
        agree("triangle fit: ln Z", (best.log_evidence, best.error), (log_z, error), peer)


def agree(what, ours, theirs, source):
    met = abs(ours[0] - theirs[0]) < 3 * math.hypot(ours[1], theirs[1])
    report(what, "{:.3f} ± {:.3f}".format(*ours), "3 errors", met, "{:.3f} ± {:.3f} ({})".format(*theirs, source))


def orderings():
    for name, config in ("demo", shipped("configs/t2k_like.yaml")), ("T2K-sized", workload("t2k")):
        model = mach3py.load(config, ONE_CORE)
        with tempfile.TemporaryDirectory() as run:
            chain = mach3py.fit(model, run, seed=1, target_ess=1000)
            counted = chain.bayes_factor(f"{chain.columns.splitting} > 0")
        found, seconds = timed(model, error=0.1, seed=1)
        worst = max(part.error for part in found.orderings.values())
        report(f"{name}: ln Z of each ordering", f"± {worst:.3f} in {seconds:.0f} s", "0.1", worst <= 0.1)
        theirs = math.log(counted.value), counted.error / counted.value
        agree(f"{name}: ln B of the orderings", found.log_bayes_factor, theirs, "the fraction of draws")


if __name__ == "__main__":
    for part in examples, peers, orderings:
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
