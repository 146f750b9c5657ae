"""Chains side by side on the T2K-sized workload: their speed, the memory that jobs share, and merges of many."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
from harness import WORK, Usage, report, run_command, workload

import mach3py
from mach3py.chains.records import write_record
from mach3py.fitting.beginning import begin_run, reproducibly
from mach3py.fitting.run_folder import RunFolder
from mach3py.fitting.settings import with_arguments
from mach3py.fitting.team import Team

DRAWS = 400


def one_chain(model: mach3py.Model, run: Path) -> RunFolder:
    """An unfinished run with one chain of `DRAWS` draws."""
    spec, folder = with_arguments(model.config.sampler, chains=1, draws=DRAWS, seed=1), RunFolder(run)
    with reproducibly(), folder.locked():
        Team(model, spec, begin_run(model, spec, folder, id), folder, [0]).advance(DRAWS, id)
    return folder


def copies(source: RunFolder, run: Path, chains: int) -> RunFolder:
    """A run whose chains are all that one, so that each costs the same."""
    run.mkdir()
    folder, (header, data) = RunFolder(run), source.segments.header()
    folder.segments.create(header | {"chains": chains}, data)
    for chain in range(chains):
        shutil.copytree(source.segments.folder_of(0), folder.segments.folder_of(chain), copy_function=os.link)
    return folder


def draws_per_second(model: mach3py.Model, source: RunFolder, chains: int) -> float:
    """On the wall clock, with a core for each chain."""
    with tempfile.TemporaryDirectory(dir=WORK) as temporary, reproducibly():
        folder = copies(source, Path(temporary, "run"), chains)
        spec = with_arguments(model.config.sampler, chains=chains, cores=chains)
        team = Team(model, spec, folder.segments.header()[0], folder, range(chains))
        began = time.monotonic()
        team.advance(DRAWS + 1000, id)
        return chains * 1000 / (time.monotonic() - began)


def memory_of_jobs(config: Path, jobs: int) -> tuple[float, float]:
    """The MB of prepared events that each of these processes uses, and its share of them (Linux)."""
    code = (
        "import mach3py, sys; model = mach3py.load(sys.argv[1]); model.gradient(); print(flush=True); sys.stdin.read()"
    )
    line, processes = [sys.executable, "-c", code, config], []
    for _ in range(jobs):
        processes.append(subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        processes[-1].stdout.readline()
    words = Path(f"/proc/{processes[0].pid}/smaps").read_text().partition("/prepared/")[2].split()
    for process in processes:
        process.communicate()
    return tuple(int(words[words.index(key) + 1]) / 1024 for key in ("Rss:", "Pss:"))


def merge(config: Path, source: RunFolder, chains: int) -> tuple[float, float, float]:
    """The seconds and peak MB of the job that merges, and the MB that it writes."""
    with tempfile.TemporaryDirectory(dir=WORK) as temporary:
        folder = copies(source, Path(temporary, "run"), chains)
        mach3py.submit(config, folder.path, scheduler="local", dry_run=True, chains=chains, draws=DRAWS, seed=1)
        used = run_command("job", folder.path / "batch", "merge")
        return used.seconds, used.megabytes, folder.file.stat().st_size / 2**20


def merge_runs(source: RunFolder, counts: tuple[int, ...]) -> list[Usage]:
    """`mach3py merge` of so many separate runs. They are copies of one, cut to a tenth, that state other seeds."""
    with tempfile.TemporaryDirectory(dir=WORK) as temporary:
        first = mach3py.open_chain(source.path, thin=10).save(Path(temporary, "run"))
        paths = [shutil.copy(first, Path(temporary, f"{seed}.h5")) for seed in range(max(counts))]
        for seed, path in enumerate(paths):
            with h5py.File(path, "r+") as file:
                plain = json.loads(file["mach3py/header"].pop("json")[()].tobytes())
                write_record(file["mach3py/header"], plain | {"seed": seed})
        return [run_command("merge", *paths[:count], "-o", Path(temporary, f"all{count}")) for count in counts]


if __name__ == "__main__":
    config = workload("t2k")
    mach3py.load(config)
    used, share = memory_of_jobs(config, 4)
    report(
        "four jobs: each one's share of the prepared events",
        f"{share:.0f} of {used:.0f} MB",
        "a quarter",
        share < 0.27 * used,
    )
    with tempfile.TemporaryDirectory(dir=WORK) as temporary:
        source = one_chain(model := mach3py.load(config), Path(temporary, "run"))
        one, two = map(max, zip(*([draws_per_second(model, source, n) for n in (1, 2)] for _ in range(3)), strict=True))
        report(
            "two chains on two cores, against one", f"{two / one:.2f}× ({two:.1f} draws/s)", "1.9×", two >= 1.9 * one
        )
        fewer, (seconds, peak, size) = merge(config, source, 100)[1], merge(config, source, 500)
        found = f"{peak:.0f} MB ({fewer:.0f} for 100), {seconds:.0f} s"
        report(f"merging 500 chains into {size:.0f} MB", found, "under 1.5× 100's", peak < 1.5 * fewer)
        few, many = merge_runs(source, (10, 100))
        found = f"{many.megabytes:.0f} MB ({few.megabytes:.0f} for 10), {many.seconds:.0f} s"
        report("merging 100 separate runs", found, "under 1.5× 10's", many.megabytes < 1.5 * few.megabytes)
