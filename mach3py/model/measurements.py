"""Outside results, as terms of the likelihood."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from mach3py.config.shape_spec import Measurement
from mach3py.config.spec import Config
from mach3py.parameters.gaussians import Gaussians, gaussians
from mach3py.parameters.shapes import shape_of
from mach3py.parameters.tracker import Tracker
from mach3py.spectra.prepare import Prepared

if TYPE_CHECKING:
    from mach3py.model.unbinned import DataSet


class ShapedTerm(NamedTuple):
    """A measurement that the interpreter computes. For its curvature it counts as Gaussians of these widths."""

    slot: int  # of its log density
    variables: Sequence[int]
    widths: Sequence[float]


class Measurements(NamedTuple):
    """All of the likelihood that needs no spectrum."""

    gaussians: list[Gaussians]
    normalisation: float
    shaped: dict[str, ShapedTerm]
    unbinned: dict[str, "DataSet"]


NO_MEASUREMENTS = Measurements([], 0.0, {}, {})


def measured(spec: Measurement, tracker: Tracker) -> set[int]:
    """The slots of the parameters in a measurement's expressions."""
    return {slot for text in (*spec.variables, spec.log_likelihood) if text for slot in tracker.bind(text).names}


def build_measurements(config: Config, tracker: Tracker, prepared: Prepared) -> Measurements:
    """The Gaussian ones."""
    given = [(spec.variables[0], spec.gaussian) for spec in config.measurements.values() if spec.gaussian]
    slots = [prepared.layout.scalar(tracker.bind(of)) for of, _ in given]
    term = gaussians(slots, [found.mean for _, found in given], [found.sigma for _, found in given])
    normalisation = -sum(math.log(found.sigma * math.sqrt(2 * math.pi)) for _, found in given)
    return Measurements([term], normalisation, {}, {})


def with_shaped(config: Config, tracker: Tracker, prepared: Prepared) -> tuple[Prepared, dict[str, ShapedTerm]]:
    """The measurements of other shapes, and the prepared model with slots for them."""
    layout, terms = prepared.layout.continued(), {}
    for name, spec in config.measurements.items():
        with config.at("measurements", name):
            if spec.log_likelihood:
                terms[name] = ShapedTerm(layout.scalar(tracker.bind(spec.log_likelihood)), (), ())
            elif spec.kind and not spec.gaussian:
                shape = shape_of(spec, variables := [tracker.bind(text) for text in spec.variables])
                slots = [layout.scalar(node, differentiate=False) for node in variables]
                terms[name] = ShapedTerm(layout.scalar(shape.log_density), slots, shape.widths)
    return replace(prepared, layout=layout, scalars=layout.scalar_tape()) if terms else prepared, terms
