"""What the commands that study a model share."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import mach3py
from mach3py.cli.printing import print_json, print_table
from mach3py.errors import UserError, located

if TYPE_CHECKING:
    from mach3py.model.model import Model
    from mach3py.parameters.tracker import Values

GRID_HELP = "NAME, NAME=LOW:HIGH, NAME=LOW:HIGH:POINTS or NAME=A,B,C."
Output = Annotated[Path | None, Option("--output", "-o", metavar="DIR", help="Write the JSON and the figures here.")]
Part = Annotated[str | None, Option(metavar="K/N", help="Compute and save only the K-th of N shares.")]
At = Annotated[list[str] | None, Option(metavar="TUNE|NAME=VALUE", help="A tune, or values; the rest are nominal.")]
Named = Annotated[list[str] | None, Option("--only", "-p", metavar="NAME", help="A parameter, group or pattern.")]
Starts = Annotated[int | None, Option(help="Further starts over flat priors, oscillation aside [default: 0].")]
Unblind = Annotated[bool, Option("--unblind", help="Show blind parameters.")]
DataFrom = Annotated[Path | None, Option(metavar="OTHER.yaml", help="Fit another config's Asimov data.")]


def load(config: Path, settings: list[str] | None, data_from: Path | None = None) -> "Model":
    from mach3py.config.loading import load_config
    from mach3py.config.sample_spec import Data

    found = load_config(config, settings or ())
    if data_from:
        data = {"data": Data(asimov="nominal", config=data_from)}
        found = found.model_copy(update={"samples": {n: s.model_copy(update=data) for n, s in found.samples.items()}})
    return mach3py.Model(found)


def number(text: str) -> float:
    from mach3py.config.expressions import CONSTANTS, evaluate, parse

    try:
        return float(evaluate(parse(text), CONSTANTS.__getitem__))
    except (ValueError, KeyError):
        raise UserError(f"'{text}' is not a number; write one such as 2.5e-3 or -pi/2") from None


def axes_of(texts: Sequence[str], points: int, edges: bool = False) -> dict[str, Any]:
    """Values by name, or None where only the name is given. `edges` are one more than they count."""
    import numpy as np

    axes = dict[str, Any]()
    for text in texts:
        name, values = match.groups() if (match := re.fullmatch(r"(.*[^=<>!])=([^=]*)", text)) else (text, None)
        with located(text):
            if (name := name.strip()) in axes:
                raise UserError("this is named twice; name it once")
            ends = (values or "").split(":")
            if len(ends) > 3 or (len(ends) == 3 and not (ends[2].isdecimal() and 0 < int(ends[2]) <= 1e7)):
                raise UserError(f"write {GRID_HELP[:-1]}")
            if len(ends) > 1:
                axes[name] = np.linspace(
                    number(ends[0]), number(ends[1]), edges + (int(ends[2]) if ends[2:] else max(points, 2))
                )
            else:
                axes[name] = None if values is None else sorted(map(number, values.split(",")))
    return axes


def point_of(model: "Model", texts: Sequence[str] | None) -> "Values":
    """A tune's name, or values by name, which may amend a tune."""
    import numpy as np

    from mach3py.config.units import angles_of, refuse_degrees

    if not texts or (len(texts) == 1 and "=" not in texts[0]):
        return texts[0] if texts else None
    values = dict[str, Any]()
    for name, equals, value in (text.partition("=") for text in texts):
        if not equals:
            model.vector(name)
        values |= {name.strip(): number(value)} if equals else model.config.tunes.get(name, {})
    for name, most in angles_of(model.config).items():
        refuse_degrees(name, np.ravel(values.get(name, ())), most)
    return values


def part_of(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d+)/(\d+)", text)):
        raise UserError(f"--part {text}: write K/N, such as 3/10")
    return int(match[1]), int(match[2])


def claim_output(output: Path | None, study: str, force: bool) -> None:
    """Before the work, so that none is lost."""
    from mach3py.results.outputs import claim

    if output:
        claim(output / f"{study}.json", force)


def save(
    result: Any, model: "Model | None", output: Path | None, study: str | None, force: bool, numbers: Any = None,
    everything: bool = False,
) -> None:  # fmt: skip
    """The figures and, if the `study` is named, the JSON of `numbers` or of the result."""
    if output:
        from mach3py.plots.studies import plot_study
        from mach3py.results.outputs import write_file
        from mach3py.results.plain import to_json

        if study:
            write_file(output / f"{study}.json", to_json(numbers or result) + "\n", force)
        plot_study(result, output, roles=model.parameters.aliases if model else {}, everything=everything, force=force)


def print_result(found: Any, json: bool) -> None:
    """A result, or tables and lines that are made already."""
    if json:
        return print_json(found)
    from mach3py.cli import check_tables  # noqa: F401  (it registers its results)
    from mach3py.cli.study_tables import describe

    for item in found if isinstance(found, Iterator) else describe(found):
        if isinstance(item, str):
            print(item)
        else:
            print_table(*item)
