"""The commands that study a model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import mach3py
from mach3py.cli.frequentist import optimize, profile, toys
from mach3py.cli.options import Config, Json, RunConfig, Settings
from mach3py.cli.printing import print_json
from mach3py.cli.progress import showing_progress
from mach3py.cli.reading import Force, Levels
from mach3py.cli.study_options import (
    GRID_HELP,
    At,
    Named,
    Output,
    Unblind,
    axes_of,
    claim_output,
    number,
    point_of,
    print_result,
    save,
)
from mach3py.errors import UserError

Parameters = Annotated[
    list[str] | None,
    Argument(metavar="[NAME]...", help=f"Groups, patterns, or {GRID_HELP} [default: all free]", show_default=False),
]


def rates(
    config: Config,
    at: Annotated[list[str] | None, Option("--at", "--tune", metavar="TUNE|NAME=VALUE", help="Predict here.")] = None,
    oscillated: Annotated[bool, Option("--oscillated/--unoscillated")] = True,
    project: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Stack along COLUMN, COLUMN=LOW:HIGH:BINS or COLUMN=A,B,C.")
    ] = None,
    by: Annotated[str | None, Option(metavar="mode|channel", help="Stack spectra by this [default: mode].")] = None,
    sample: Annotated[list[str] | None, Option(metavar="PATTERN", help="Stack only these samples.")] = None,
    output: Output = None,
    force: Force = False,
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Predicted event rates by sample, mode and channel, and stacked spectra."""
    from mach3py.cli.check_tables import rate_tables
    from mach3py.studies import projections

    claim_output(output, "rates", force)
    variables, model = axes_of(project or (), projections.BINS, edges=True), mach3py.load(config, settings or ())
    values, stacks, asked = point_of(model, at), None, project or by or sample
    found = mach3py.rates(model, values, oscillated)
    if asked or output:
        stacks = projections.project(model, variables, values, by=by or "mode", oscillated=oscillated, samples=sample)
    whole = {"samples": found} | ({"projections": stacks} if stacks else {})
    save(stacks, model, output, "rates", force, whole, everything=True)
    if json:
        return print_json(whole)
    print_result(rate_tables(found, stacks if asked else None), json)


def scan(
    config: Config,
    parameters: Parameters = None,
    joint: Annotated[bool, Option("--joint", help="One grid over all of them, instead of a scan of each.")] = False,
    points: Annotated[int, Option(help="On each axis.")] = 50,
    sigmas: Annotated[float, Option(help="Widths on each side.")] = 3.0,
    at: At = None,
    output: Output = None,
    force: Force = False,
    unblind: Unblind = False,
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Likelihood scans, by sample and penalty, with the other parameters held."""
    claim_output(output, "scan", force)
    with showing_progress() as show:
        axes, model = axes_of(parameters or (), points), mach3py.load(config, settings or ())
        found = mach3py.scan(
            model, axes, joint=joint, points=points, sigmas=sigmas, at=point_of(model, at), unblind=unblind,
            progress=show,
        )  # fmt: skip
    save(found, model, output, "scan", force, everything=bool(parameters))
    print_result(found, json)


def vary(
    config: Config,
    parameters: Parameters = None,
    sigmas: Annotated[str, Option(metavar="A,B,C", help="How far to move each, in widths.")] = "-3,-1,1,3",
    at: At = None,
    output: Output = None,
    force: Force = False,
    unblind: Unblind = False,
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Spectra with each parameter moved by ±1 and ±3σ."""
    claim_output(output, "vary", force)
    with showing_progress() as show:
        axes, steps = axes_of(parameters or (), 5), [*map(number, sigmas.split(","))]
        model = mach3py.load(config, settings or ())
        found = mach3py.vary(model, axes, sigmas=steps, at=point_of(model, at), unblind=unblind, progress=show)
    save(found, model, output, "vary", force, everything=bool(parameters))
    print_result(found, json)


def predict(
    source: Annotated[
        Path, Argument(metavar="RUN|FIT.yaml", help="A run, for its posterior; a config, for its prior.")
    ],
    config: RunConfig = None,
    prior: Annotated[bool, Option("--prior", help="Throw from the run's prior.")] = False,
    throws: int = 2000,
    seed: int = 1,
    only: Named = None,
    where: Annotated[str | None, Option(metavar="CONDITION", help="Use only the throws that meet this.")] = None,
    level: Levels = None,
    budget: Annotated[bool, Option(help="Find each group's share of the error.")] = True,
    statistic: Annotated[
        list[str] | None, Option(metavar="EXPRESSION", help="Of the samples' totals in future data.")
    ] = None,
    exposure: Annotated[float, Option(help="Of the future data, as a multiple of the present.")] = 1.0,
    burn_in: Annotated[int | None, Option(help="Draws to leave out of each chain.")] = None,
    output: Output = None,
    force: Force = False,
    unblind: Unblind = False,
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Predictive spectra, p-values, an error budget, WAIC and DIC."""
    claim_output(output, "predict", force)
    is_config = source.suffix in (".yaml", ".yml")
    if (is_config and config) or (settings and not (is_config or config)):
        raise UserError("--config goes with a run, and --set with a config; give one config")
    with showing_progress() as show:
        model = mach3py.load(config or source, settings or ()) if is_config or config else None
        found = mach3py.predict(
            model if model and is_config else mach3py.open_chain(source, burn_in=burn_in, unblind=unblind), model,
            prior=prior, throws=throws, seed=seed, only=only, where=where, levels=level or ("1sigma", "2sigma"),
            budget=budget, statistic=statistic, exposure=exposure, progress=show,
        )  # fmt: skip
    save(found, model, output, "predict", force, everything=True)
    print_result(found, json)


COMMANDS = (rates, scan, vary, predict, optimize, profile, toys)
