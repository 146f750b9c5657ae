"""Makes toy experiments. A toy follows from the seed and its own number, whichever thread or job makes it."""

from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np

from mach3py.errors import UserError, located, unknown
from mach3py.model.evaluator import Evaluator
from mach3py.model.likelihood import same_sample
from mach3py.model.model import Model
from mach3py.model.posterior import UNBOUNDED
from mach3py.packing import Array, Reals
from mach3py.parameters.tracker import Values
from mach3py.studies.landscape import Landscape
from mach3py.studies.minimiser import Minimiser
from mach3py.studies.pieces import Piece
from mach3py.studies.replicas import Replicas
from mach3py.studies.truths import Truths, has_prior

THROWS = "nuisances", "none", "all"


def truths_of(model: Model, base: Reals, throw: str, held: Collection[str]) -> Truths:
    """Around `base`, a vector of all parameters. "nuisances" are those with priors that are not flat."""
    if throw not in THROWS:
        raise unknown("choice of what to throw", throw, THROWS)
    tracker = model.parameters
    free = [name for name in tracker.free if name not in held and throw != "none"]
    return Truths(tracker, base, [n for n in free if throw == "all" or has_prior(tracker[n])], throw != "all")


def truths_at(model: Model, at: Values, throw: str) -> Truths:
    """The parameters that `at` names are not thrown."""
    tracker, base = model.parameters, model.vector(at, model.parameters.nominal)
    named = model.config.tunes.get(at, {}) if isinstance(at, str) else at or {}
    for name, value in zip(tracker, base.tolist(), strict=True):
        if not tracker[name].allows(value):
            raise UserError(f"{tracker.show(name, value)} is outside its bounds; make toys at another value")
    return truths_of(model, base, throw, tracker.expand(name for name in named if name not in model.config.derived))


class ToyMaker:
    """Serves one thread. The toys come from `source` if there is one, and else from the landscape's model."""

    def __init__(self, landscape: Landscape, seed: int, source: Model | None = None) -> None:
        self._model, self._seed, self._source = landscape.model, seed, source
        self.replicas = Replicas(landscape.model)
        self.minimiser = Minimiser(landscape, self.replicas.likelihood)
        self._predictor = source and Evaluator(source.parameters, source.prepared)

    def make(self, truths: Truths, number: int) -> Reals:
        """Give the minimiser this toy's data, and return the true values of the fitted model's parameters."""
        rng = np.random.default_rng([self._seed, number])
        vector, spectra = truths.draw(rng, 1)[0], None
        if self._predictor:
            self._predictor(vector, UNBOUNDED)
            made = self._predictor.spectra()
            with located("the toys' source"):
                spectra = {name: same_sample(name, data.shape, made) for name, data in self._model.data.items()}
        self.replicas.draw(vector := self.translated(vector), rng, spectra)
        self.minimiser.invalidate()
        return vector

    def translated(self, vector: Reals) -> Reals:
        """The source's values as the fitted model's. Parameters that the source lacks are at their nominal."""
        if not self._source:
            return vector
        ours, theirs = self._model.parameters, self._source.parameters
        shared = {name: theirs.value(theirs.meaning(name), vector) for name in ours if theirs.defines(name)}
        return ours.vector(shared, ours.nominal)


def blocks(count: int, size: int) -> dict[str, range]:
    """The toys' numbers in pieces. A larger count keeps the whole pieces of a smaller one."""
    parts = (range(first, min(first + size, count)) for first in range(0, count, size))
    return {f"toys-{part[0]}-{part[-1]}": part for part in parts}


def stacked(rows: Iterable[dict[str, object]]) -> Piece:
    found = list(rows)
    return {key: np.array([row[key] for row in found]) for key in found[0]}


def joined_pieces(pieces: list[Piece]) -> Piece:
    return {key: np.concatenate([piece[key] for piece in pieces]) for key in pieces[0]}


def count_failures(reasons: Array) -> dict[str, int]:
    """By reason, without the values that a reason may go on to quote."""
    return dict(Counter(reason.split(" at ")[0] for reason in reasons.ravel().tolist() if reason))
