"""What the commands that read chains share."""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import mach3py

if TYPE_CHECKING:
    from mach3py.results.chain import Chain

RUN_HELP = "A run's folder, a chain.h5, a MaCh3 chain or a NuMCMCTools release."
Run = Annotated[Path, Argument(metavar="RUN", help=RUN_HELP, show_default=False)]
Runs = Annotated[list[Path], Argument(metavar="RUN...", help=RUN_HELP, show_default=False)]
Only = Annotated[list[str] | None, Option("--only", "-p", metavar="NAME", help="A name, group, pattern or expression.")]
Levels = Annotated[list[str] | None, Option("--level", metavar="LEVEL", help="Such as 0.9, 90% or 2sigma.")]
Force = Annotated[bool, Option("--force", help="Replace earlier output.")]
Csv = Annotated[Path | None, Option("--csv", metavar="FILE", help="Write the numbers in full.")]
Opener = Callable[[Path], "Chain"]


def _opener(
    burn_in: Annotated[
        int | None, Option(help="Draws to leave out of each chain [default: 0; a fifth for MaCh3].")
    ] = None,
    where: Annotated[str | None, Option(metavar="CONDITION", help="Use only the draws that meet this.")] = None,
    unblind: Annotated[bool, Option("--unblind", help="Show blind parameters.")] = False,
    release_constraints: Annotated[
        str | None, Option(metavar="A,B|none", help="Those inside a release to apply [default: as it asks].")
    ] = None,
) -> Opener:
    names = None if release_constraints is None else [name for name in release_constraints.split(",") if name != "none"]

    def open_chain(path: Path) -> "Chain":
        chain = mach3py.open_chain(path, burn_in=burn_in, unblind=unblind, constraints=names)
        return chain.where(where) if where else chain

    return open_chain


def reads_chains(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options that say how chains are opened, in place of its first argument, which opens them."""
    shared, own = signature(_opener).parameters, signature(command)

    @wraps(command)
    def run(**options: Any) -> None:
        command(_opener(**{name: options.pop(name) for name in shared}), **options)

    parameters = [*list(own.parameters.values())[1:], *shared.values()]
    run.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
