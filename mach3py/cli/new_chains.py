"""The commands that make chains from chains."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import mach3py
from mach3py.cli.options import Json
from mach3py.cli.printing import print_json
from mach3py.cli.reading import Force, Opener, Run, Runs, reads_chains

if TYPE_CHECKING:
    from mach3py.results.chain import Chain

Output = Annotated[
    Path, Option("--output", "-o", metavar="NEW", help="A folder for chain.h5, or a name ending in .h5.")
]


@reads_chains
def reweight(
    open_chain: Opener,
    run: Run,
    output: Output,
    changes: Annotated[Path | None, Argument(metavar="[CHANGES.yaml]", help="Ours, or MaCh3's reweight YAML.")] = None,
    prior: Annotated[
        list[str] | None,
        Option(metavar="'NAME: PRIOR'", help="Such as 'x: {gaussian: {mean: 1, sigma: 2}}' or 'x: flat'."),
    ] = None,
    flat_in: Annotated[list[str] | None, Option(metavar="EXPRESSION", help="Such as 'sin(delta_cp)'.")] = None,
    constraint: Annotated[
        list[str] | None, Option(metavar="'NAME: CONSTRAINT'", help="Such as 'db: {of: [x, y], table: chi2.txt}'.")
    ] = None,
    ordering_prior: Annotated[str | None, Option(metavar="NORMAL:INVERTED", help="Such as 1:3.")] = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Change priors or add constraints, without fitting again."""
    from mach3py.config.yaml_files import parse_yaml

    sections: dict[str, Any] = {
        "priors": parse_yaml("\n".join(prior or ()), "--prior", Path.cwd()),
        "constraints": parse_yaml("\n".join(constraint or ()), "--constraint", Path.cwd()),
        "flat_in": flat_in,
        "ordering_prior": ordering_prior
        and dict(zip(("normal", "inverted"), ordering_prior.split(":", 1), strict=False)),
    }
    chain = open_chain(run).reweight(changes, **{key: value for key, value in sections.items() if value})
    _print_saved(chain, chain.save(output, force), json, **chain.stored.header["reweights"][-1])


def merge(
    runs: Runs,
    output: Output,
    burn_in: Annotated[
        list[int] | None, Option(help="Draws to leave out of each chain. Repeat it to give one for each run or chain.")
    ] = None,
    thin: Annotated[int, Option(help="Keep one draw in this many.")] = 1,
    trim: Annotated[bool, Option("--trim", help="Cut longer chains to the length of the shortest.")] = False,
    force: Force = False,
    json: Json = False,
) -> None:
    """Put the chains of several runs of one model into one file."""
    from mach3py.chains.sources import destination

    destination(output, force, runs)
    chain = mach3py.merge(runs, burn_in=burn_in or None, thin=thin, trim=trim)
    _print_saved(chain, chain.save(output, force), json)


@reads_chains
def export(
    open_chain: Opener,
    run: Run,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE.root")],
    citation: Annotated[str | None, Option(help="What users of the release should cite.")] = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Write a data release in the format of NuMCMCTools."""
    count = mach3py.export(open_chain(run), output, citation, force)
    print_json({"file": str(output), "draws": count}) if json else print(
        f"wrote {output}: {count} draws in the tree mcmc"
    )


def _print_saved(chain: "Chain", file: Path, json: bool, **more: Any) -> None:
    from mach3py.results.summary import describe, overview
    from mach3py.results.tables import verdict_lines

    found = overview(chain, chain.convergence) | {"file": str(file), "notes": describe(chain)} | more
    print_json(found) if json else print(*found["notes"], *verdict_lines(found), sep="\n")
