"""The commands that draw."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import mach3py
from mach3py.cli.options import Json
from mach3py.cli.printing import print_json
from mach3py.cli.progress import showing_progress
from mach3py.cli.reading import Force, Levels, Only, Opener, Run, Runs, reads_chains
from mach3py.cli.results import print_summary
from mach3py.errors import UserError


def _beside(run: Path, name: str) -> Path:
    """In a run's folder; for a file, which may be someone else's, in the working folder."""
    return run / name if run.is_dir() else Path(f"{run.stem}-{name}")


@reads_chains
def plot(
    open_chain: Opener,
    runs: Runs,
    output: Annotated[Path | None, Option("--output", "-o", metavar="DIR", help="[default: RUN/plots]")] = None,
    only: Only = None,
    kinds: Annotated[
        list[str] | None,
        Option(
            "--kind",
            metavar="KIND",
            help="posterior, log, orderings, polar, jarlskog, region, triangle, unitarity, priors, correlations, "
            "traces or autocorrelation [default: all].",
        ),
    ] = None,
    levels: Levels = None,
    labels: Annotated[list[str] | None, Option("--label", help="One for each run.")] = None,
    formats: Annotated[list[str] | None, Option("--format", metavar="png|pdf|svg", help="[default: png, pdf]")] = None,
    force: Force = False,
) -> None:
    """Figures of a run, or overlays of several."""
    from mach3py.results.summary import describe

    labels = labels or [str(run) for run in runs]
    if len(set(labels)) != len(runs) or len(labels) != len(runs):
        raise UserError(f"{len(runs)} runs need as many different labels, and have {len(set(labels))}; repeat --label")
    fits, folder = (
        dict(zip(labels, map(open_chain, runs), strict=True)),
        output or _beside(runs[0], "plots" if len(runs) == 1 else "overlays"),
    )
    files = mach3py.plot(
        fits, folder, only=only, kinds=kinds, levels=levels, formats=formats or ("png", "pdf"), force=force
    )
    print(
        *(f"{label}: {note}" for label, chain in fits.items() for note in describe(chain)),
        f"wrote {len(files)} files in {folder}",
        sep="\n",
    )


@reads_chains
def report(
    open_chain: Opener,
    run: Run,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="[default: RUN/report.html]")] = None,
    force: Force = False,
) -> None:
    """One self-contained HTML page of a run."""
    print(f"wrote {mach3py.report(open_chain(run), output or _beside(run, 'report.html'), force)}")


def demo(folder: Annotated[Path, Argument(metavar="[DIR]")] = Path("mach3py-demo"), json: Json = False) -> None:
    """Fit a simulated T2K-like experiment, then summarize, plot and report."""
    from mach3py.workflows.examples import write_example

    again = (folder / "run").exists()  # its figures are then the demo's own
    for path in () if again else (folder / "plots", folder / "report.html"):
        if path.exists():
            raise UserError(f"{path} exists and is not the demo's; choose another folder")
    config = write_example(folder, "t2k_like")
    print(f"Fitting {config}: a T2K-like experiment, with simulated events and Asimov data.", file=sys.stderr)
    with showing_progress() as show:
        chain = mach3py.fit(config, folder / "run", progress=show)
    summary = mach3py.summarize(chain)
    print_json(summary) if json else print_summary(summary)
    sys.stdout.flush()
    files = mach3py.plot(chain, folder / "plots", force=True)
    page = mach3py.report(
        chain, folder / "report.html", True, {f.stem: f.read_bytes() for f in files if f.suffix == ".png"}
    )
    print(f"wrote {len(files)} files in {folder / 'plots'}, and {page}", file=sys.stderr if json else sys.stdout)
