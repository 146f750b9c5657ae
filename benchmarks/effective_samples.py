"""CPU time per effective sample of the worst quantity, with default settings, on one thread."""

import tempfile

from harness import (
    MACH3_STEPS,
    Peer,
    against,
    duration,
    mach3,
    report,
    run_command,
    sample,
    within,
    workload,
    worst_ess,
)
from workloads import normalisations

import mach3py

UNTUNED = {
    "five_parameters": (20_000, "five parameters"),
    "dense_prior": (2000, "t2k with one dense prior of 741 parameters"),
    "many_shifts": (2000, "t2k with 28 shifts on every far event"),
}


def cost(model: mach3py.Model, steps: int, seed: int = 1) -> float:
    seconds, draws = sample(model, steps, seed)
    return seconds / worst_ess(model, draws)


if __name__ == "__main__":
    for name, steps, factor in ("tutorial", 10_000, 500), ("t2k", 3000, 3000):
        peer, step = mach3(name)[0]
        for seed, fluctuated in (1, False), (2, False), (2, True), (3, True):
            config = workload(name, seed)
            toys = {f"samples.{title}.data": {"toy": seed} for title in mach3py.load(config).data if fluctuated}
            what = f"{name}, seed {seed}, {'Poisson' if fluctuated else 'Asimov'} data"
            against(what, cost(mach3py.load(config, toys), steps, seed), Peer(peer, step * MACH3_STEPS[name]), factor)
    for name, (steps, what) in UNTUNED.items():
        report(what, duration(cost(mach3py.load(workload(name)), steps)))
    report("3,000 normalisations", duration(cost(mach3py.load(normalisations(3000)), 1500)))
    within("t2k with event-by-event splines", cost(mach3py.load(workload("event_splines")), 1500), 1)
    with tempfile.TemporaryDirectory() as run:
        options = "--seed", 1, "--target-ess", 400, "--set", "sampler.cores=1"
        seconds = run_command("fit", workload("t2k"), "-o", run, *options).seconds
    within("t2k: load, warm-up and 400 effective samples, one core", seconds, 180)
