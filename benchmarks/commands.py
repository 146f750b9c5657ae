"""Every command and its Python call, on the demo and on the T2K-sized fit: CPU seconds on one core, and peak memory.

"Cold" starts with an empty cache, so it compiles and prepares the events. "Warm" is the same command again. "In Python"
is the call alone, in a process that has its modules, code and model loaded; the rest of "warm" is start-up.
"""

import contextlib
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from harness import cells, duration, run_command, workload
from threadpoolctl import threadpool_limits
from workloads import mach3_inputs

import mach3py
from mach3py.workflows.examples import write_example

# Arguments and the same call. FIT and RUN are the inputs, which the calls have as `model` and `chain`; `out` is empty.
ON_A_MODEL = {
    "rates FIT": "rates(model)",
    "fit FIT -o out --seed 1 --chains 2 --draws 200": "fit(model, out, seed=1, chains=2, draws=200)",
    "submit FIT -o out --scheduler slurm --dry-run": "submit(FIT, out, scheduler='slurm', dry_run=True)",
    "scan FIT delta_cp sin2_theta23": "scan(model, ['delta_cp', 'sin2_theta23'])",
    "vary FIT delta_cp sin2_theta23": "vary(model, ['delta_cp', 'sin2_theta23'])",
    "optimize FIT": "optimize(model)",
    "profile FIT delta_cp --points 5": "profile(model, 'delta_cp', points=5)",
    "toys FIT -n 2": "toys(model, count=2)",
    "predict RUN --config FIT": "predict(chain(), model)",
    "evidence FIT --error 0.2 --seed 1": "evidence(model, error=0.2, seed=1)",
    "compare FIT --null delta_cp=0 --error 0.2 --seed 1": "compare([model], nulls=['delta_cp=0'], error=0.2, seed=1)",
    "hand-over RUN -o out/prior.yaml --gaussian --no-evidence -p NORMS": (
        "hand_over(RUN, out / 'prior.yaml', gaussian=True, evidence=False, parameters=[NORMS])"
    ),
}
ON_A_CHAIN = {
    "status RUN": "status(RUN)",
    "summarize RUN": "summarize(chain())",
    "diagnose RUN": "diagnose(chain())",
    "region RUN sin2_theta23 delta_cp": "chain().regions('sin2_theta23', 'delta_cp', ['1sigma', 0.9])",
    "covariance RUN": "chain().covariance()",
    "savage-dickey RUN delta_cp=-1.5": "savage_dickey(chain(), 'delta_cp', -1.5)",
    "reweight RUN -o out --flat-in sin(delta_cp)": "chain().reweight(flat_in='sin(delta_cp)').save(out)",
    "merge RUN -o out --thin 2": "merge([RUN], thin=2).save(out)",
    "export RUN -o out/release.root": "export(chain(), out / 'release.root')",
    "plot RUN -o out": "plot(chain(), out)",
    "report RUN -o out/report.html": "report(chain(), out / 'report.html')",
}
COLD_ON_BOTH = "rates", "fit"  # compilation does not depend on the input, so the others start cold on the demo only


def row(title: str, line: str, call: str, names: dict, cold: bool) -> None:
    def afresh(function):
        shutil.rmtree(names["out"], ignore_errors=True)
        names["out"].mkdir()
        return function()

    def in_python() -> float:
        began = time.process_time()
        eval(call, {name: getattr(mach3py, name) for name in dir(mach3py)} | names)
        return time.process_time() - began

    words = [str(names[word]) if word in names else word.replace("out", str(names["out"])) for word in line.split()]
    with tempfile.TemporaryDirectory() as empty:
        cache = {"MACH3PY_CACHE": empty} if cold else {}
        first = duration(afresh(lambda: run_command(*words, **cache)).cpu_seconds) if cold else ""
        warm = afresh(lambda: run_command(*words, **cache))
    seconds = afresh(in_python) if call else 0.0
    if call and (seconds < 3 or seconds > warm.cpu_seconds):
        seconds = afresh(in_python)  # the first call may have loaded modules or code
    times = first, duration(warm.cpu_seconds), duration(seconds) if call else ""
    cells(f"`{line}`", title, *times, f"{warm.megabytes:.0f} MB")


def rows(title: str, config: Path, folder: Path, chosen: list[str]) -> None:
    model, run = mach3py.load(config), folder / f"{title}-run"
    mach3py.fit(model, run, seed=1, draws=1000)
    names = {"FIT": config, "RUN": run, "model": model, "chain": lambda: mach3py.open_chain(run), "out": folder / "new"}
    names["NORMS"] = "flux*"
    for line, call in (ON_A_MODEL | ON_A_CHAIN).items():
        if (command := line.split()[0]) in (chosen or [command]):
            row(title, line, call, names, line in ON_A_MODEL and (title == "demo" or command in COLD_ON_BOTH))


if __name__ == "__main__":
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    cells("", "input", "cold", "warm", "in Python", "memory")
    with tempfile.TemporaryDirectory() as temporary, threadpool_limits(1):
        folder = Path(temporary)
        row("demo", "init out --example t2k_like", "", {"out": folder / "new"}, False)
        for name in "tutorial", "t2k":
            workload(name)
            home, fitter = mach3_inputs(name)
            with contextlib.chdir(home):
                names = {"FITTER": fitter, "out": folder / "new"}
                row(name, "convert FITTER -o out/fit.yaml", "convert(FITTER, out / 'fit.yaml')", names, False)
        rows("demo", write_example(folder / "demo", "t2k_like"), folder, sys.argv[1:])
        rows("t2k", workload("t2k"), folder, sys.argv[1:])
