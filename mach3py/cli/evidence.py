"""The commands that weigh models against each other."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import mach3py
from mach3py.cli.options import Json, RunConfig, Settings
from mach3py.cli.printing import print_json, print_table
from mach3py.cli.progress import showing_progress
from mach3py.cli.reading import Force, Opener, Run, reads_chains
from mach3py.errors import UserError

if TYPE_CHECKING:
    from mach3py.studies.evidence import Evidence
    from mach3py.studies.model_odds import Comparison

Error = Annotated[float | None, Option(help="The error of ln Z to reach [default: 0.01; up to 0.05 if costly].")]
Seed = Annotated[int | None, Option(help="[default: that of the run or config, or drawn]")]


def evidence(
    source: Annotated[Path, Argument(metavar="RUN|FIT.yaml", help="A run, or a config.", show_default=False)],
    error: Error = None,
    ordering: Annotated[str | None, Option(metavar="normal|inverted", help="Given this ordering alone.")] = None,
    seed: Seed = None,
    config: RunConfig = None,
    settings: Settings = None,
    json: Json = False,
) -> None:
    """The evidence ln Z with its error, in all and for each mass ordering."""
    from mach3py.studies.evidence import resolved

    model, chain = resolved(source, settings or (), config)
    with showing_progress() as show:
        found = mach3py.evidence(
            chain or model, error=error, ordering=ordering, seed=seed, model=model if chain else None, progress=show
        )
    if json:
        return print_json(found)
    if found.conditional:
        _print_evidence("all data, with those behind the handed-over prior", found, ordering)
        _print_evidence("the new data, given the earlier ones", found.conditional, ordering)
    else:
        _print_evidence("", found, ordering)
    print(f"{found.modes} mode(s), {found.method or 'a likelihood of 0 everywhere'}, seed {found.seed}")


def _print_evidence(title: str, found: "Evidence", ordering: str | None) -> None:
    from mach3py.results.odds import strength

    rows = {f"{ordering} ordering" if ordering else "the model": found}
    rows |= {f"{name} ordering": part for name, part in found.orderings.items()}
    cells = ([k, *(f"{x:.3f}" if x == x else "unknown" for x in (e.log_evidence, e.error))] for k, e in rows.items())
    print_table(title, ["given", "ln Z", "error"], cells)
    if factor := found.log_bayes_factor:
        print(f"ln B of normal against inverted: {factor.value:.3f} ± {factor.error:.3f} ({strength(*factor)})")


def compare(
    sources: Annotated[list[Path], Argument(metavar="RUN|FIT.yaml...", help="Runs or configs.", show_default=False)],
    test: Annotated[str | None, Option(metavar="theta13|cp", help="Is θ13 = 0? Is CP conserved?")] = None,
    nulls: Annotated[list[str] | None, Option("--null", metavar="NAME=VALUE", help="Compare with this held.")] = None,
    prior_odds: Annotated[
        str | None, Option(metavar="A:B:...", help="Of the models, nulls first [default: equal; nulls share a half].")
    ] = None,
    alternatives: Annotated[
        list[str] | None, Option("--alternative", metavar="A.B.C=VALUE", help="Repeat with this change of prior.")
    ] = None,
    averages: Annotated[
        list[str] | None, Option("--average", metavar="NAME", help="Summarise this, averaged over the models.")
    ] = None,
    labels: Annotated[list[str] | None, Option("--label", help="One for each run or config.")] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw it, as .png, .pdf or .svg.")] = None,
    error: Error = None,
    seed: Seed = None,
    settings: Settings = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Bayes factors and probabilities of models of the same data, or of one model against its nulls."""
    from mach3py.studies.evidence import resolved
    from mach3py.studies.hypotheses import number

    if len(set(labels := labels or [str(source) for source in sources])) != len(sources) or len(labels) != len(sources):
        raise UserError(f"{len(sources)} models need as many different labels; give each once, or repeat --label")
    if plot:
        from mach3py.plots.comparison import check_output, plot_comparison

        check_output(plot, force)
    odds = [number(part) for part in prior_odds.split(":")] if prior_odds else None
    models = {
        k: resolved(source, settings)[0] if settings else source for k, source in zip(labels, sources, strict=True)
    }
    with showing_progress() as show:
        found = mach3py.compare(
            models, test=test, nulls=nulls or (), prior_odds=odds,
            alternatives={text: [text] for text in alternatives or ()}, error=error, seed=seed, progress=show,
        )  # fmt: skip
    if plot:
        plot_comparison(found, plot, force)
    means = {name: found.average(name) for name in averages or ()}
    if json:
        return print_json(found._asdict() | {"averages": means})
    _print_comparison("the new data alone, given those behind the handed-over prior" * found.conditional, found)
    for name, case in found.orderings.items():
        _print_comparison(f"given the {name} ordering", case)
    for name, case in found.alternatives.items():
        _print_comparison(f"with {name}", case)
    if means:
        rows = ([k, str(a.mean), f"{a.sd:.4g}", "[{:.4g}, {:.4g}]".format(*a.central_90)] for k, a in means.items())
        print_table("averaged over the models", ["quantity", "mean", "s.d.", "central 90%"], rows)
    print(f"seed {found.seed}")


def _print_comparison(title: str, found: "Comparison") -> None:
    rows, cells = found.rows, []
    if found.null and len(found.nulls) > 1:
        rows["either null" if len(found.nulls) == 2 else "any null"] = found.null
    for label, row in rows.items():
        factor = ["{:.3f} ± {:.3f}".format(*row.log_bayes_factor), row.strength]
        cells.append([
            label, f"{row.log_evidence:.3f} ± {row.error:.3f}", *(["", ""] if label == found.reference else factor),
            f"{row.prior:.3g}", "{:.4g} ± {:.1g}".format(*row.probability),
        ])  # fmt: skip
    print_table(title, ["model", "ln Z", f"ln B against {found.reference}", "strength", "prior", "probability"], cells)


@reads_chains
def savage_dickey(
    open_chain: Opener,
    run: Run,
    null: Annotated[str, Argument(metavar="NAME=VALUE", help="A parameter, or an expression of one, and its value.")],
    json: Json = False,
) -> None:
    """The Bayes factor for holding a quantity at a value, from a chain alone."""
    from mach3py.studies.hypotheses import number

    name, _, value = null.rpartition("=")
    if not name.strip():
        raise UserError(f"{null}: write NAME=VALUE, such as delta_cp=pi")
    found = mach3py.savage_dickey(open_chain(run), name.strip(), number(value))
    if json:
        return print_json(found)
    print(f"ln B of {null} against free: {found.log_bayes_factor:.3f} ± {found.error:.3f} ({found.strength})")


COMMANDS = (evidence, compare, savage_dickey)
