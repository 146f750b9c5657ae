"""Presents a model to the samplers: its free parameters, and what is known about the shape of its posterior."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from mach3py.errors import UserError, listing
from mach3py.model.coordinates import Coordinates
from mach3py.model.curvature import Linearised
from mach3py.model.evaluator import Evaluator
from mach3py.model.likelihood import Likelihood
from mach3py.model.memory import check_matrix_memory
from mach3py.model.model import Model
from mach3py.model.posterior import log_posterior
from mach3py.packing import Array, Reals
from mach3py.parameters.parameter import Parameter
from mach3py.samplers.target import Mirror, Target
from mach3py.spectra import stages
from mach3py.spectra.workspace import Workspace

FAST_ROLES = ("dm2_32", "dm2_31", "sin2_theta23", "sin2_theta13", "delta_cp")
WORKING_MATRICES = 6  # square matrices of the parameters that a mode search holds at once
PARTITION_MATRICES = 6  # and those for each partition


@dataclass(frozen=True, kw_only=True)
class ModelTarget(Target):
    evaluators: list[Evaluator]  # the target's, and its guide's if it has one

    @property
    def workspace(self) -> Workspace:
        return self.evaluators[0].workspace


def make_target(model: Model, coordinates: Coordinates, likelihood: Likelihood | None = None) -> ModelTarget:
    """A target with memory of its own, for one chain."""
    tracker, names, rough = model.parameters, model.sampled, model.rough
    items = [tracker[name] for name in names]
    evaluator = Evaluator(tracker, model.prepared, likelihood or model.likelihood, names, coordinates)
    start, lower, upper = (
        coordinates.unsheared(np.array([getattr(item, key) for item in items])) for key in ("start", "lower", "upper")
    )
    margin = 1e-13 * (coordinates.knees > 0)  # so that rounding cannot carry a bound beyond the parameter's
    sheared = coordinates.shear.any(0)  # the density itself keeps these within their bounds
    lower, upper = np.where(sheared, -np.inf, lower + margin), np.where(sheared, np.inf, upper - margin)

    def curvature(u: Reals) -> Array:
        return coordinates.curvature(u, Linearised(model, coordinates.parameters(u)[0]).hessian)

    fast = list_fast_parameters(model)
    return ModelTarget(
        evaluators=[evaluator],
        density=log_posterior,
        words=evaluator.words,
        names=names,
        start=np.clip(start, lower, upper),
        lower=lower,
        upper=upper,
        periodic=np.array([item.periodic for item in items]),
        curvature=curvature,
        rough=len(rough),
        fast=[names.index(name) for name in fast],
        uncertain=[i for i, item in enumerate(items) if item.sigma is None or item.name in fast],
        mirrors=[convert_mirror(mirror, coordinates) for mirror in _mirrors(model, items)],
        fast_cost=estimate_update_cost(model, fast),
        rough_cost=_cost(model, stages.ALL) / gradient_cost(model),
        fail=evaluator.fail,
    )


def list_fast_parameters(model: Model) -> list[str]:
    """Return the oscillation and periodic parameters that can be updated without the Earth."""
    tracker = model.parameters
    smooth = model.sampled[len(model.rough) :]
    fast = [tracker[role].name for role in FAST_ROLES if role in tracker and tracker[role].name in smooth]
    fast += [name for name in smooth if tracker[name].periodic and name not in fast]
    return [name for name in fast if not _get_stages(model, name) & stages.PROPAGATION]


def estimate_update_cost(model: Model, names: Sequence[str]) -> float:
    """Return the cost, in gradients, of the density when only these parameters have changed."""
    changed_stages = int(np.bitwise_or.reduce([0, *(_get_stages(model, name) for name in names)]))
    return _cost(model, changed_stages) / gradient_cost(model)


def _get_stages(model: Model, name: str) -> int:
    return model.prepared.layout.stages[model.parameters.slots[name]]


def with_guide(target: ModelTarget, model: Model, coordinates: Coordinates) -> ModelTarget:
    """Guided by the model's sketch, if it has one."""
    if not model.prepared.sketches:
        return target
    [exact], sketch = target.evaluators, replace(model.prepared, pieces=model.prepared.sketches)
    guide = Evaluator(model.parameters, sketch, model.likelihood, model.sampled, coordinates)

    def fail(x: Reals) -> NoReturn:
        if exact.workspace.callback.error:
            exact.fail(x)
        exact(x)  # this raises the reason, unless only the guide has failed
        guide.fail(x)

    return replace(target, evaluators=[exact, guide], guide=guide.words, fail=fail)


def vectors_at(model: Model, free: Array) -> Array:
    """Rows of the sampled parameters, as the tracker's vectors shaped (parameter, row)."""
    vectors = np.repeat(model.parameters.vector()[:, None], len(free), 1)
    vectors[[model.parameters.slots[name] - 1 for name in model.sampled]] = free.T
    return vectors


def compute_stored_values(model: Model, free: Array) -> Array:
    """Return all parameters and derived quantities at rows of the sampled parameters, shaped (stored name, row)."""
    tracker = model.parameters
    vectors = vectors_at(model, free)
    return np.array(
        [np.broadcast_to(tracker.value(tracker.meaning(name), vectors), len(free)) for name in tracker.stored], float
    )


def check_memory(model: Model, chain_count: int = 0) -> None:
    """Refuse a model whose mode search, and the metrics of `chain_count` chains, would not fit in memory."""
    tracker = model.parameters
    partition_count = 2 ** len(_mirrors(model, [tracker[name] for name in model.sampled]))
    matrix_count = WORKING_MATRICES + partition_count * (PARTITION_MATRICES + chain_count / 2)
    check_matrix_memory(len(tracker.free), sum(counts.size for counts in model.data.values()), matrix_count)


def check_can_sample(model: Model, chain_count: int = 0) -> None:
    """Refuse a model that has nothing to sample, is improper or too large, or whose start the data exclude.

    `chain_count` is the number of chains whose metrics one process is to hold.
    """
    tracker = model.parameters
    if not tracker.free:
        raise UserError("every parameter is fixed, so there is nothing to sample; remove a fixed_at")
    check_memory(model, chain_count)
    for name in tracker.free:
        if tracker[name].improper and name not in model.constrained:
            with model.config.at("parameters", name):
                raise UserError(f"nothing constrains {name}; give it bounds or a prior, or fix it")
    spectra = model.predict()
    for name in (name for name, value in model.statistics().items() if value == math.inf):
        bins = np.argwhere((spectra[name] <= 0) & (model.data[name] > 0)).tolist()
        with model.config.at("samples", name):
            raise UserError(
                f"at the starting values nothing is predicted in bin {listing(bins)}, which holds data; "
                "change the bins, or the parameters' `value`"
            )


def _mirrors(model: Model, items: list[Parameter]) -> list[Mirror]:
    """The orderings, the octants, and any other parameter that has both signs."""
    tracker, mirrors = model.parameters, []
    splitting, theta23, theta13 = (
        tracker.role("dm2_32", "dm2_31"),
        tracker.role("sin2_theta23"),
        tracker.role("sin2_theta13"),
    )
    maximal = 0.5 / (1 - min(theta13.start, 0.1)) if theta13 else 0.5  # where disappearance is largest
    for i, item in enumerate(items):
        if item.gap is not None or (item is splitting and item.lower < 0 < item.upper):
            mirrors.append(Mirror(i, 0.0, item.gap or 0.0))
        elif item is theta23 and item.lower < maximal < item.upper:
            mirrors.append(Mirror(i, maximal))
    return mirrors


def convert_mirror(mirror: Mirror, coordinates: Coordinates) -> Mirror:
    """Return a mirror of a parameter as one of its coordinate."""
    index = mirror.coordinate
    points = np.zeros((2, len(coordinates.knees)))
    points[:, index] = mirror.pivot, mirror.pivot + mirror.gap
    pivot, edge = coordinates.unsheared(points)[:, index].tolist()
    margin = 1e-13 * (mirror.gap > 0 and coordinates.knees[index] > 0)  # against rounding, as for the bounds
    return Mirror(index, pivot, edge - pivot + float(margin))


def gradient_cost(model: Model) -> float:
    """Of one leapfrog step, in the units of `_cost`."""
    return 2 * _cost(model, stages.ALL ^ stages.SHIFT) + len(model.sampled) ** 2 / 4


def _cost(model: Model, stale: int) -> float:
    """Roughly the nanoseconds that these stages take. It comes from sizes, since no decision may read the clock."""
    prepared, total = model.prepared, 300.0 + 6 * len(model.parameters)
    beams, paths, rotations, mixtures = prepared.probabilities
    for name, sample in prepared.samples.items():
        if stale & sample.needs:
            total += 8 * sample.size + sum(piece.cost(stale & sample.needs) for piece in prepared.pieces[name])
    if stale & stages.WEIGHT:
        total += len(prepared.products.left) + sum(tape.size * len(tape.forward) for tape in prepared.tapes)
        total += sum(block.cost for block in prepared.binned_blocks)
    if stale & stages.OSCILLATION:
        total += sum(300 + 10 * len(beam.energies) for beam in beams) + 2 * len(mixtures.target)
        total += sum(5 * len(rotation.points) for rotation in rotations)
    if stale & stages.PROPAGATION:
        total += sum(20 * len(path.energies) * len(path.layers) for path in paths)
    return total + sum(
        10_000 + 5 * (call.outputs[0].stop - call.outputs[0].start) for call in prepared.calls if call.stage & stale
    )
