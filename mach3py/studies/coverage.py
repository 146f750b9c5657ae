"""How often the credible intervals of `fit` hold the true value."""

import math
import tempfile
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from mach3py.errors import UserError
from mach3py.fitting.run import fit
from mach3py.model.model import Model
from mach3py.results.chain import open_chain
from mach3py.results.levels import LEAST_BEYOND, level_name
from mach3py.studies.ensembles import share_error
from mach3py.studies.landscape import Landscape
from mach3py.studies.pieces import Piece, Pieces
from mach3py.studies.quantities import meaning
from mach3py.studies.replicas import held_measurements
from mach3py.studies.threads import Threads
from mach3py.studies.toy_maker import ToyMaker, blocks, count_failures, joined_pieces, stacked
from mach3py.studies.truths import Truths

LEAST_ESS = 600
PATIENCE = 50  # draws of a chain for each effective sample, before a toy's fit counts as failed


class Covered(NamedTuple):
    level: float
    coverage: float
    error: float


class Coverage(NamedTuple):
    """Of highest-density intervals, among the toys whose fit has converged."""

    count: int  # type: ignore[assignment]
    failed: int
    failures: dict[str, int]
    quantities: dict[str, dict[str, Covered]]  # by level
    held_measurements: list[str]


def coverage(
    landscape: Landscape, source: Model | None, truths: Truths, count: int, seed: int, names: Sequence[str],
    probabilities: Sequence[float], pieces: Pieces, threads: Threads,
) -> Coverage | None:  # fmt: skip
    work, make = partial(_fit, truths, seed, names, probabilities), partial(ToyMaker, landscape, seed, source)
    made = pieces.gather(threads, "toys", work, blocks(count, 1), make)
    if pieces.is_part:
        return None
    toys = joined_pieces(made)
    covered = toys["covered"][toys["failure"] == ""]
    shares = covered.mean(0) if len(covered) else np.full(covered.shape[1:], math.nan)
    quantities = {
        name: {
            level_name(p): Covered(p, x, share_error(x, len(covered))) for p, x in zip(probabilities, row, strict=True)
        }
        for name, row in zip(names, shares.tolist(), strict=True)
    }
    held = held_measurements(landscape.model)
    return Coverage(count, count - len(covered), count_failures(toys["failure"]), quantities, held)


def _fit(
    truths: Truths, seed: int, names: Sequence[str], probabilities: Sequence[float], maker: ToyMaker, numbers: range
) -> Piece:
    (number,), model = numbers, maker.minimiser.landscape.model.with_data({})
    vector, tracker = maker.make(truths, number), model.parameters
    model.likelihood = maker.replicas.likelihood
    model.config = model.config.model_copy(update={"sampler": model.config.sampler.model_copy(update={"cores": 1})})
    ess = max(LEAST_ESS, *(2 * LEAST_BEYOND / min(p, 1 - p) for p in probabilities))
    own_seed = int(np.random.default_rng([seed, number, 1]).integers(1 << 32))
    covered, failure = np.zeros((len(names), len(probabilities)), bool), ""
    try:
        with tempfile.TemporaryDirectory() as run:
            for target in ess, 2 * ess, 4 * ess:  # sound chains fail the test of R-hat once in about 100 fits
                fit(model, run, seed=own_seed, target_ess=target, draws=int(PATIENCE * ess), progress=lambda _: None)
                if (chain := open_chain(run, unblind=True)).convergence.converged:
                    break
            failure = "" if chain.convergence.converged else "the chains have not converged"
            for i, name in enumerate(names if not failure else ()):
                true = float(tracker.value(meaning(tracker, name), vector))
                covered[i] = [true in chain.interval(name, p) for p in probabilities]
    except UserError as error:
        failure = str(error)
    return stacked([{"covered": covered, "failure": failure}])
