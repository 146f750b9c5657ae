"""Spectra with one parameter at a time moved by some sigmas."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from mach3py.errors import UserError, listing
from mach3py.fitting.beginning import reproducibly
from mach3py.fitting.progress import Report
from mach3py.model.evaluator import Evaluator
from mach3py.model.model import Model
from mach3py.model.posterior import UNBOUNDED
from mach3py.packing import Array, Reals
from mach3py.parameters.tracker import Values
from mach3py.studies.bin_axes import BinAxis, bin_axes
from mach3py.studies.quantities import Axes, parameter_axes
from mach3py.studies.threads import Threads
from mach3py.studies.widths import Widths


class Variation(NamedTuple):
    values: Reals
    sigmas: Reals  # how far each value really lies: less than was asked if a bound is in the way
    spectra: dict[str, Array]  # shaped (value, bins...), for the samples that change


class Variations(NamedTuple):
    axes: dict[str, list[BinAxis]]
    central: dict[str, Array]
    parameters: dict[str, Variation]

    def largest_change(self, name: str) -> float:
        """Of any sample, as Σ |change| over its bins, in units of its total."""
        shares = (
            abs(moved - self.central[sample]).reshape(len(moved), -1).sum(1).max()
            / (abs(self.central[sample]).sum() or 1)
            for sample, moved in self.parameters[name].spectra.items()
        )
        return float(max(shares, default=0))


def vary(
    model: Model, parameters: Axes | None = None, *,
    sigmas: Sequence[float] = (-3, -1, 1, 3), at: Values = None, unblind: bool = False, progress: Report | None = None,
) -> Variations:  # fmt: skip
    """Predict with each parameter in turn moved from `at` by `sigmas` widths, but not past its bounds.

    `parameters` are names, groups and patterns, or values by name; by default all free ones.
    """
    if not (len(sigmas) and np.isfinite(sigmas).all()):
        raise UserError(f"sigmas must be finite numbers; found [{listing(sigmas)}]")
    if not model.data:
        raise UserError("this model has no samples, so it has no spectra to vary; use `scan`")
    tracker, vector, central = model.parameters, model.vector(at), model.predict(at)
    widths, tasks = Widths(model, vector), []
    with reproducibly():
        for name, values in parameter_axes(model, parameters, unblind).items():
            if values is None:
                values = vector[tracker.slots[name] - 1] + np.sort(sigmas) * widths[name]
                values = values if tracker[name].periodic else np.clip(values, *widths.limits(name))
                for value in values:
                    model.vector({name: value})  # refuses a fixed parameter's value beyond its knots
            tasks.append((name, values, widths[name]))

    def move(evaluator: Evaluator, task: tuple[str, Reals, float]) -> Variation:
        (name, values, width), moved, found = task, vector.copy(), []
        for value in values:
            moved[(i := tracker.slots[name] - 1)] = tracker[name].wrap(value)
            evaluator(moved, UNBOUNDED)
            found.append(evaluator.spectra())
        spectra = {sample: np.array([one[sample] for one in found]) for sample in central}
        changed = {s: x for s, x in spectra.items() if not np.allclose(x, central[s], rtol=1e-12, atol=0)}
        return Variation(tracker[name].wrap(values), (values - vector[i]) / width, changed)

    found = Threads(model, progress).map("varying", move, tasks, partial(Evaluator, tracker, model.prepared))
    axes = {sample: bin_axes(model, sample) for sample in central}
    return Variations(axes, central, {task[0]: variation for task, variation in zip(tasks, found, strict=True)})
