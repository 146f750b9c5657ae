"""The size of a step in a parameter, for the studies that move one at a time."""

from functools import cached_property

import numpy as np

from mach3py.inference.covariances import invert_precision
from mach3py.model.curvature import Linearised
from mach3py.model.model import Model
from mach3py.packing import Reals
from mach3py.studies.quantities import positions
from mach3py.studies.truths import has_prior


class Widths:
    """A prior's own; for a flat prior, what the data would leave of it, from the Gauss-Newton Hessian at `vector`."""

    def __init__(self, model: Model, vector: Reals) -> None:
        self._model, self._vector = model, vector

    def __getitem__(self, name: str) -> float:
        item = self._model.parameters[name]
        if has_prior(item) or name not in self._model.sampled:
            return item.sigma or item.scale
        return self._fitted[name]

    def limits(self, name: str) -> tuple[float, float]:
        """Its bounds, on the side of any gap where it now is."""
        item, value = self._model.parameters[name], self._vector[self._model.parameters.slots[name] - 1]
        if item.gap is None:
            return item.lower, item.upper
        return (item.gap, item.upper) if value > 0 else (item.lower, -item.gap)

    @cached_property
    def _fitted(self) -> dict[str, float]:
        covariance = invert_precision(Linearised(self._model, self._vector[positions(self._model)]).hessian)
        return dict(zip(self._model.sampled, np.sqrt(np.diag(covariance)).tolist(), strict=True))
