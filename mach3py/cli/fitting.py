"""The commands that make configs and run fits."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import mach3py
from mach3py.cli.options import Config, Json, Settings
from mach3py.cli.printing import print_json, print_table
from mach3py.cli.progress import showing_progress

if TYPE_CHECKING:
    from mach3py.fitting.progress import Seconds
    from mach3py.results.chain import Chain

# The options of `fit`, which `submit` takes too.
RunFolder = Annotated[Path, Option("--output", "-o", metavar="RUN", help="The run's folder.")]
Seed = Annotated[int | None, Option(help="Drawn and recorded if not given.")]
Chains = Annotated[int | None, Option(help="How many chains.")]
Draws = Annotated[int | None, Option(help="Stop when each chain holds this many.")]
TargetEss = Annotated[float | None, Option(help="Stop when the worst quantity has this ESS.")]
Method = Annotated[str | None, Option(metavar="hamiltonian|metropolis")]
Tail = Annotated[str | None, Option(metavar="NAME", help="Favour the far tails of this parameter or expression.")]
TailSigma = Annotated[float | None, Option(help="How far out.  [default: 3]")]
BothOrderings = Annotated[
    bool | None, Option("--both-orderings", help="Give each ordering half of the draws, however unlikely it is.")
]


def init(
    folder: Annotated[Path, Argument(metavar="DIR")],
    example: Annotated[
        str,
        Option(
            help="An experiment: t2k_like, deepcore, nova, dune or joint. "
            "A method: utfit, utfit-rfit, radiochemical, tritium, sequential, evidence or evidence-cp."
        ),
    ] = "t2k_like",
    data: Annotated[Path | None, Option(metavar="FOLDER", help="The experiment's public release.")] = None,
) -> None:
    """Write DIR/fit.yaml and its plug-in, from an example."""
    from mach3py.workflows.examples import write_example

    print(f"wrote {write_example(folder, example, data)}")


def convert(
    fitter: Annotated[Path, Argument(metavar="FITTER.yaml", help="MaCh3's fitter config.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FIT.yaml")],
    reader: Annotated[Path | None, Option(help="The Python file that reads the events.")] = None,
    force: Annotated[bool, Option("--force", help="Replace FIT.yaml.")] = False,
) -> None:
    """Convert MaCh3's configs. Run it where MaCh3 would run."""
    notes = mach3py.convert(fitter, output, reader, force)
    print(f"wrote {output}. Not carried over:", *(f"- {note}" for note in notes), sep="\n")


def schema() -> None:
    """Print the JSON Schema of configs, for editors."""
    from mach3py.config.spec import Config

    print_json(Config.model_json_schema())


def fit(
    config: Config,
    output: RunFolder,
    seed: Seed = None,
    chains: Chains = None,
    draws: Draws = None,
    target_ess: TargetEss = None,
    sampler: Method = None,
    tail: Tail = None,
    tail_sigma: TailSigma = None,
    both_orderings: BothOrderings = None,
    timing: Annotated[bool, Option("--timing", help="Print where the time went, by sample and stage.")] = False,
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Sample the posterior. Run the same command again to resume."""
    began, spent = time.monotonic(), dict[tuple[str, str], float]()
    with showing_progress() as show:
        model = mach3py.load(config, settings or ())
        loading = time.monotonic() - began
        chain = mach3py.fit(
            model, output, seed=seed, chains=chains, draws=draws, target_ess=target_ess, sampler=sampler,
            tail=tail, tail_sigma=tail_sigma, both_orderings=both_orderings,
            progress=show, timing=spent.update if timing else None,
        )  # fmt: skip
    if timing:
        spent["", "loading"] += loading
    print_fit(chain, json, spent)


def print_fit(chain: "Chain", json: bool, spent: "Seconds | None" = None) -> None:
    (count, length), verdict, seed = chain.stored.shape, chain.convergence, chain.stored.header["seed"]
    times = sorted(((seconds, *key) for key, seconds in (spent or {}).items() if seconds > 0), reverse=True)
    if json:
        found = {"file": str(chain.stored.path), "chains": count, "draws": length, "seed": seed, **verdict._asdict()}
        timing = [{"sample": sample or None, "stage": stage, "seconds": seconds} for seconds, sample, stage in times]
        return print_json(found | ({"timing": timing} if timing else {}))
    if times:
        total = sum(seconds for seconds, *_ in times)
        rows = ([f"{sample}: " * bool(sample) + stage, f"{t:.2f}", f"{t / total:.1%}"] for t, sample, stage in times)
        print_table("", ["stage", "seconds in all threads", "share"], rows)
    print(f"{chain.stored.path}: {count} × {length} draws, seed {seed}")
    print(f"least ESS {verdict.ess:.0f} ({verdict.slowest}), largest R-hat {verdict.r_hat:.3f}", end=", ")
    print(f"{verdict.divergent} divergent")
    sampler = chain.stored.header["sampler"]
    if (tail := sampler["tail"]) and tail in chain and chain.supports(level := f"{sampler['tail_sigma']:g}σ", tail):
        print(f"the {level} interval of {tail} is {chain.interval(tail, level)}")
    print(
        "converged" if verdict.converged else f"NOT CONVERGED: {'; '.join(verdict.problems)}. See `mach3py diagnose`."
    )
