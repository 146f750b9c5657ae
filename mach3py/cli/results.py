"""The commands that print the numbers of a chain."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import mach3py
from mach3py.cli.options import Json
from mach3py.cli.printing import print_json, print_table
from mach3py.cli.reading import Csv, Force, Levels, Only, Opener, Run, reads_chains
from mach3py.errors import UserError


@reads_chains
def summarize(
    open_chain: Opener,
    run: Run,
    only: Only = None,
    levels: Levels = None,
    kind: Annotated[str, Option(metavar="highest_density|central|upper|lower")] = "highest_density",
    probability: Annotated[list[str] | None, Option(metavar="CONDITION", help="Give its probability too.")] = None,
    csv: Csv = None,
    latex: Annotated[Path | None, Option(metavar="FILE", help="Write the tables.")] = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Means, intervals, and the odds of orderings and octants."""
    from mach3py.results import tables
    from mach3py.results.latex import to_latex
    from mach3py.results.outputs import claim, write_file

    chain = open_chain(run)
    if csv and latex and csv.resolve() == latex.resolve():
        raise UserError(f"--csv and --latex are both {csv}; give each a file of its own")
    for path in filter(None, (csv, latex)):
        claim(path, force)
    summary = mach3py.summarize(chain, only, levels=levels, kind=kind, conditions=probability or ())
    if csv:
        write_file(csv, tables.to_csv(tables.summary_data(summary)), force)
    if latex:
        write_file(latex, to_latex(tables.summary_tables(summary), tables.closing_lines(summary)), force)
    print_json(summary) if json else print_summary(summary)


def print_summary(summary: dict[str, Any]) -> None:
    from mach3py.results import tables

    for table in tables.summary_tables(summary):
        print_table(*table)
    print(*tables.closing_lines(summary), sep="\n")


@reads_chains
def diagnose(
    open_chain: Opener,
    run: Run,
    only: Only = None,
    rows: Annotated[int, Option(min=1, help="How many of the worst quantities, and of the modes, to list.")] = 30,
    json: Json = False,
) -> None:
    """R-hat, ESS, acceptance, the modes and their visits, burn-in and a verdict."""
    from mach3py.results import tables

    found = mach3py.diagnose(open_chain(run), only)
    if json:
        return print_json(found)
    print_table(*tables.mixing_table(found, rows))
    print_table(*tables.chain_table(found))
    if found["modes"]:
        print_table(*tables.build_mode_table(found, rows))
    print(*found["notes"], f"suggested further burn-in: {found['suggested_burn_in']} draws", found["verdict"], sep="\n")


@reads_chains
def region(
    open_chain: Opener,
    run: Run,
    x: Annotated[str, Argument(help="A name or an expression.")],
    y: str,
    levels: Levels = None,
    orderings: Annotated[
        str, Option(metavar="summed|separate|joint", help="One region; one given each ordering; or one over both.")
    ] = "summed",
    csv: Csv = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Credible regions of two quantities, with their contours as data."""
    from mach3py.results import tables
    from mach3py.results.outputs import write_file
    from mach3py.results.summary import describe, describe_variables

    chain, levels = open_chain(run), levels or ["1sigma", "90%"]
    if orderings == "joint":
        parts = dict(zip(("normal", "inverted"), chain.regions(x, y, levels, joint=True), strict=True))
    elif chains := {"summed": {"both": chain}, "separate": chain.by_ordering()}.get(orderings):
        parts = {name: part.regions(x, y, levels)[0] for name, part in chains.items()}
    else:
        raise UserError(
            f"--orderings is {orderings}; give summed or, if the chain shows an ordering, separate or joint"
        )
    found = [(name, one) for name, regions in parts.items() for one in regions]
    if csv:
        write_file(csv, tables.to_csv(tables.contour_data(found)), force)
    notes = [describe_variables(chain, [x, y]), *describe(chain)]
    if json:
        return print_json({"regions": [{"ordering": name} | one._asdict() for name, one in found], "notes": notes})
    print_table(*tables.region_table(found))
    print(*notes, sep="\n")


@reads_chains
def covariance(
    open_chain: Opener,
    run: Run,
    only: Only = None,
    correlation: Annotated[bool, Option("--correlation", help="Correlations instead.")] = False,
    csv: Csv = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """The posterior covariance or correlation matrix."""
    from mach3py.results import tables
    from mach3py.results.outputs import write_file

    found, which = open_chain(run).covariance(only), "correlation" if correlation else "covariance"
    if csv:
        write_file(csv, tables.to_csv(tables.matrix_data(found, which)), force)
    if json:
        return print_json(found)
    if not csv:
        print_table(*tables.matrix_table(found, which))
    if found.constant:
        print(f"left out, since they never change: {', '.join(found.constant)}")
