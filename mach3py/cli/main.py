"""The `mach3py` command."""

import sys
from typing import Annotated

import typer

from mach3py import __version__
from mach3py.cli import batch, evidence, figures, fitting, new_chains, results, stages, studies
from mach3py.errors import Interrupted, UserError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    fitting.init, fitting.convert, fitting.fit, *batch.COMMANDS, *studies.COMMANDS,
    results.summarize, results.diagnose, results.region, results.covariance,
    new_chains.reweight, new_chains.merge, new_chains.export, *stages.COMMANDS, *evidence.COMMANDS,
    figures.plot, figures.report, figures.demo, fitting.schema,
):  # fmt: skip
    app.command()(command)


def _version(asked: bool) -> None:
    if asked:
        print(f"mach3py {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_version, is_eager=True)] = False,
) -> None:
    """A Bayesian neutrino-oscillation fitter in the style of MaCh3."""
    from mach3py.files import recording_inputs

    context.with_resource(recording_inputs())


def main() -> None:
    """A user's mistake, or a fault of the file system, exits 2 with one message; signal N exits 128 + N."""
    try:
        app(prog_name="mach3py")
    except (UserError, OSError, Interrupted) as error:
        print(f"mach3py: {error}", file=sys.stderr)
        sys.exit(128 + error.signal if isinstance(error, Interrupted) else 2)
