"""The commands that hand one fit's posterior to the next."""

from pathlib import Path
from typing import Annotated

from typer import Option

import mach3py
from mach3py.cli.options import Json, RunConfig
from mach3py.cli.printing import print_json, print_table
from mach3py.cli.progress import showing_progress
from mach3py.cli.reading import Force, Opener, Run, reads_chains


@reads_chains
def hand_over(
    open_chain: Opener,
    run: Run,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE.yaml", help="For the next config's prior_from.")],
    only: Annotated[
        list[str] | None,
        Option("--only", "-p", metavar="NAME", help="A name, group or pattern [default: all that the data changed]."),
    ] = None,
    gaussian: Annotated[bool, Option("--gaussian", help="Keep only the mean and the covariance.")] = False,
    evidence: Annotated[bool, Option(help="Find ln Z, so that the next fit can give that of all the data.")] = True,
    mach3: Annotated[Path | None, Option(metavar="FILE.yaml", help="Write the mean and covariance for MaCh3.")] = None,
    like: Annotated[
        list[Path] | None, Option(metavar="FILE.yaml", help="A parameter file of MaCh3's, whose other keys are kept.")
    ] = None,
    config: RunConfig = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Write a posterior as the prior of the next fit."""
    with showing_progress() as progress:
        found = mach3py.hand_over(
            open_chain(run), output, parameters=only, gaussian=gaussian, evidence=evidence, mach3=mach3,
            like=like or (), model=config, force=force, progress=progress,
        )  # fmt: skip
    if json:
        print_json(found)
        return
    rows = [(name, f"{p.mean:.5g}", f"{p.sd:.3g}", f"{p.mismatch:.3f}") for name, p in found.parameters.items()]
    print_table("", ("parameter", "mean", "sd", "mismatch"), rows)
    form = "a Gaussian" if found.components == 1 else f"a mixture of {found.components} Gaussians"
    carried = "" if found.log_evidence is None else f", with ln Z = {found.log_evidence:.3f} ± {found.error:.3f}"
    print(*found.notes, f"wrote {output}: {form}{carried}", *([f"wrote {mach3}"] if mach3 else []), sep="\n")


COMMANDS = (hand_over,)
