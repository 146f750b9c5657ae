"""The commands that minimise: best fits, profiles and toys."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import mach3py
from mach3py.cli.options import Config, Json, Settings
from mach3py.cli.printing import print_json
from mach3py.cli.progress import showing_progress
from mach3py.cli.reading import Force, Levels
from mach3py.cli.study_options import (
    GRID_HELP,
    At,
    DataFrom,
    Named,
    Output,
    Part,
    Starts,
    Unblind,
    axes_of,
    claim_output,
    load,
    part_of,
    point_of,
    print_result,
    save,
)


def optimize(
    config: Config,
    only: Named = None,
    starts: Starts = None,
    data_from: DataFrom = None,
    output: Output = None,
    force: Force = False,
    unblind: Unblind = False,
    settings: Settings = None,
    json: Json = False,
) -> None:
    """The best fit in each ordering and octant, with Hessian errors. Exits 1 if none is found."""
    claim_output(output, "optimize", force)
    with showing_progress() as show:
        model = load(config, settings, data_from)
        found = mach3py.optimize(model, only=only, starts=starts, unblind=unblind, progress=show)
    save(found, model, output, "optimize", force, everything=bool(only))
    print_result(found, json)
    if found.best.failure:
        raise Exit(1)


def profile(
    config: Config,
    quantities: Annotated[list[str], Argument(metavar="NAME...", help=f"One or two: {GRID_HELP}", show_default=False)],
    output: Output = None,
    points: Annotated[int | None, Option(help="On each axis [default: 41, or 21 for two].")] = None,
    level: Levels = None,
    throws: Annotated[int, Option(help="Also the marginal Δχ², from this many throws a point and region.")] = 0,
    seed: int = 1,
    starts: Starts = None,
    data_from: DataFrom = None,
    part: Part = None,
    unblind: Unblind = False,
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Profile likelihoods of parameters or expressions. Run the same command again to resume."""
    axes, share = axes_of(quantities, points or (41, 21)[len(quantities) > 1]), part_of(part)
    with showing_progress() as show:
        model = load(config, settings, data_from)
        found = mach3py.profile(
            model, axes, output, points=points, throws=throws, seed=seed, starts=starts, part=share, unblind=unblind,
            progress=show, levels=level,
        )  # fmt: skip
    _finish(found, model, output, part, json)


def toys(
    config: Config,
    output: Output = None,
    count: Annotated[int, Option("--count", "-n", help="Toys; for Feldman-Cousins, at each value.")] = 1000,
    seed: int = 1,
    at: At = None,
    throw: Annotated[str, Option(metavar="nuisances|none|all", help="What is drawn from its prior.")] = "nuisances",
    source: Annotated[Path | None, Option("--from", metavar="OTHER.yaml", help="Make the toys with this.")] = None,
    only: Named = None,
    feldman_cousins: Annotated[str | None, Option(metavar="NAME", help=f"Intervals for {GRID_HELP}")] = None,
    points: Annotated[int, Option(help="Values for Feldman-Cousins.")] = 17,
    by_ordering: Annotated[bool, Option(help="Feldman-Cousins in each ordering, or profiled over both.")] = True,
    coverage: Annotated[list[str] | None, Option(metavar="NAME", help="Check its credible intervals.")] = None,
    level: Levels = None,
    starts: Starts = None,
    part: Part = None,
    unblind: Unblind = False,
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Fit toy experiments: biases, Feldman-Cousins intervals or coverage. Run the same command again to resume."""
    grid, share = axes_of([feldman_cousins] if feldman_cousins else [], points), part_of(part)
    with showing_progress() as show:
        model = load(config, settings)
        found = mach3py.toys(
            model, output, count=count, seed=seed, at=point_of(model, at), throw=throw, source=source, only=only,
            feldman_cousins=grid, points=points, by_ordering=by_ordering, coverage=coverage, starts=starts, part=share,
            unblind=unblind, progress=show, levels=level,
        )  # fmt: skip
    _finish(found, model, output, part, json)


def _finish(found: Any, model: Any, output: Path | None, part: str | None, json: bool) -> None:
    if found is None:
        return print_json({"part": part, "folder": str(output)}) if json else print(f"part {part} is in {output}")
    save(found, model, output, None, force=True)
    print_result(found, json)
