"""The commands that run jobs on clusters."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import mach3py
from mach3py.cli.fitting import BothOrderings, Chains, Draws, Method, RunFolder, Seed, Tail, TailSigma, TargetEss
from mach3py.cli.options import Config, Json, Settings
from mach3py.cli.printing import print_json, print_table
from mach3py.cli.progress import showing_progress

if TYPE_CHECKING:
    from mach3py.batch.status import Status

Run = Annotated[Path, Argument(metavar="RUN", help="The run's folder.", show_default=False)]


def submit(
    config: Config,
    output: RunFolder,
    scheduler: Annotated[str, Option(metavar="slurm|htcondor|local", show_default=False)],
    study: Annotated[
        list[str] | None, Argument(metavar="[-- profile|toys OPTIONS...]", help="Run this study instead of a fit.")
    ] = None,
    wait: Annotated[bool, Option("--wait", help="Return when the run has finished or failed.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Write the scripts, and submit nothing.")] = False,
    seed: Seed = None,
    chains: Chains = None,
    draws: Draws = None,
    target_ess: TargetEss = None,
    sampler: Method = None,
    tail: Tail = None,
    tail_sigma: TailSigma = None,
    both_orderings: BothOrderings = None,
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Run a fit or a study as batch jobs. Run the same command again to redo what is missing."""
    with showing_progress() as show:
        found = mach3py.submit(
            config, output, scheduler=scheduler, wait=wait, dry_run=dry_run, overrides=settings or (), seed=seed,
            chains=chains, draws=draws, target_ess=target_ess, sampler=sampler, tail=tail, tail_sigma=tail_sigma,
            both_orderings=both_orderings, study=study or (), progress=show,
        )  # fmt: skip
    _print_status(found, json)
    if not json and found.state == "running":
        print(f"follow it with: mach3py status {shlex.quote(str(output))}")
    elif not json and found.state == "not submitted":
        print(f"the scripts are in {output / 'batch'}; submit.sh submits them")


def status(run: Run, json: Json = False) -> None:
    """Each job of a run and its progress, and the chains' combined ESS and R-hat."""
    _print_status(mach3py.status(run), json)


def cancel(run: Run, json: Json = False) -> None:
    """Stop a run's jobs. `submit` goes on from what they have saved."""
    from mach3py.batch import submitting

    _print_status(submitting.cancel(run), json)


def job(folder: Path, words: list[str], sandbox: bool = False, elapsed: float = 0) -> None:
    """Run one job of `submit`. Its scripts call this."""
    from mach3py.batch.jobs import run_job

    with showing_progress() as show:
        raise Exit(run_job(folder, words, sandbox, elapsed, show))


def _print_status(found: "Status", json: bool) -> None:
    if json:
        return print_json(found)
    print(f"{found.run}: {found.task}{f' on {found.scheduler}' if found.scheduler else ''}, {found.state}")
    if found.jobs and found.state != "finished":
        print_table("", ["job", "state", "id", "progress"], (job[:4] for job in found.jobs))
    if draws := found.draws:
        least, most = min(draws.by_chain), max(draws.by_chain)
        print(f"{len(draws.by_chain)} × {least}{f' to {most}' * (most > least)} draws, seed {draws.seed}")
    if draws and (verdict := draws.convergence):
        print(f"least ESS {verdict.ess:.0f} ({verdict.slowest}), largest R-hat {verdict.r_hat:.3f}", end="")
        print(f", from {draws.judged} × {draws.length} draws" * (found.state != "finished"))
        if found.state == "finished":
            print("converged" if verdict.converged else f"NOT CONVERGED: {'; '.join(verdict.problems)}")
    if found.state == "finished" and found.task != "fit":
        print(f"the result is in {Path(found.run, found.task)}.json, and its tables in {found.jobs[-1].log}")
    if failures := found.failures():
        print(failures)


COMMANDS = (submit, status, cancel, job)
