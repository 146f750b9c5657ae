"""The model, linearised at a point: its Gauss-Newton Hessian, and the coordinates that keep that valid farthest."""

from typing import Any

import numpy as np

from mach3py.config.systematic_spec import Norm
from mach3py.model.coordinates import STRETCHED, Coordinates
from mach3py.model.evaluator import Evaluator
from mach3py.model.model import Model
from mach3py.model.posterior import UNBOUNDED
from mach3py.model.statistics import USES_VARIANCE
from mach3py.packing import Array, Reals, joined
from mach3py.parameters.gaussians import ABSOLUTE, gaussians
from mach3py.parameters.joint_priors import MixturePrior
from mach3py.parameters.tracker import Tracker
from mach3py.spectra import stages

KNEE = 0.25  # of a normalisation's nominal value
CLEAR = 3.5  # a normalisation can be sheared if its bounds are this many widths away
LEAST_BEND = 0.1  # in widths of the ridge, over one width of the bent parameter
MOST_BENT = 64
LOG_KNEE = 0.01  # of the least magnitude that a parameter with a log-flat prior can have
LOG_KNEE_AT_ZERO = 1e-70  # of its nominal value, if that least magnitude is 0


class Linearised:
    """J is the derivative of the bins, measurements, priors and events, in sigmas, by the `sampled` parameters."""

    def __init__(self, model: Model, x: Reals) -> None:
        self._x, self._items = x, [model.parameters[name] for name in model.sampled]
        self._evaluator = Evaluator(model.parameters, model.prepared, model.likelihood, model.sampled)
        self._evaluator(x, UNBOUNDED)
        table, terms = self._evaluator.table, [*model.parameters.prior_terms, *model.likelihood.gaussians]
        others = model.likelihood.measurements
        terms += [gaussians(term.variables, 0, term.widths) for term in others.shaped.values()]
        runs = [run for data in others.unbinned.values() for run in data.terms]
        rates = [run.at_events + np.arange(run.events.size) for run in runs]
        samples = [(model.prepared.samples[name], kind) for name, kind in model.likelihood.statistics.items()]
        self._slots = joined(
            [*(np.r_[s.spectrum] for s, _ in samples), *(term.slots for term in terms), *rates], np.int64
        )
        self._followers = _followers(model, table)
        self._centre = table[self._slots]
        variance = joined(
            (table[s.spectrum] + table[s.variance] * (kind in USES_VARIANCE) for s, kind in samples), float
        )
        self._bins = first = len(variance)
        signs = (np.where(term.fold == ABSOLUTE, np.sign(table[term.slots]), 1) * term.per_sigma for term in terms)
        self._per_sigma = joined(
            [
                np.where(variance > 0, variance, np.inf) ** -0.5,
                *signs,
                *(1 / np.where(table[s] > 0, table[s], np.inf) for s in rates),
            ],
            float,
        )  # empty bins say nothing

        priors = _other_priors(model, table)
        self._jacobian = np.array([self._derivative(i, name in model.rough) for i, name in enumerate(model.sampled)])
        weighted = self._jacobian.copy()
        for term in terms:
            part = slice(first, first := first + len(term.slots))
            if term.precision.size:
                weighted[:, part] = self._jacobian[:, part] @ term.precision
        for run in runs:  # the events' scores; without their mean, if the run's total says nothing
            part = slice(first, first := first + run.events.size)
            if run.events.size and not run.extended:
                weighted[:, part] -= weighted[:, part].mean(1, keepdims=True)
        self.hessian: Array = weighted @ self._jacobian.T + priors

    def bend(self, i: int, width: float) -> Array:
        """The Hessian times how far the optimum moves to make up for the rates' curving with parameter i."""
        x, centre = self._x[i], self._centre[: self._bins]
        low, high = self._room(i)
        if (step := min(width, x - low, high - x)) < 0.1 * width:
            return np.zeros(len(self._x))
        with np.errstate(all="ignore"):
            ratio = (self._at(i, x - step) * self._at(i, x + step))[: self._bins] / centre**2
            second = np.nan_to_num(centre * np.log(ratio), nan=0, posinf=0, neginf=0) / step**2
        return -0.5 * self._jacobian[:, : self._bins] @ (second * self._per_sigma[: self._bins])

    def _room(self, i: int) -> tuple[float, float]:
        """How far one parameter can go: to its own bounds, or to those of a parameter that follows it."""
        item, x = self._items[i], self._x[i]
        low, high = item.lower, item.upper
        if item.gap:
            low, high = (item.gap, high) if x > 0 else (low, -item.gap)
        for slope, below, above in self._followers.get(item.name, ()):
            down, up = sorted((below / slope, above / slope))
            low, high = max(low, x + min(down, 0)), min(high, x + max(up, 0))
        return low, high

    def _at(self, i: int, value: float) -> Array:
        if value == self._x[i]:
            return self._centre
        moved = self._x.copy()
        moved[i] = value
        self._evaluator(moved, UNBOUNDED)
        return self._evaluator.table[self._slots]

    def _derivative(self, i: int, rough: bool) -> Array:
        item, x, (lower, upper) = self._items[i], self._x[i], self._room(i)
        # A value within rounding of a nominal of 0 says nothing of the parameter's magnitude.
        magnitude = max(abs(x), abs(item.start) or (1e-2 if x else 1) * item.scale)
        step = min(item.scale, 1.0) / 4 if rough else 1e-5 * min(item.scale, magnitude)
        for _ in range(4 if rough else 1):  # across a staircase, settle on a step of about the parameter's width
            low, high = max(x - step, lower), min(x + step, upper)
            if not rough:
                low, high = (x, high) if high - x >= x - low else (low, x)
            slope = (self._at(i, high) - self._at(i, low)) * self._per_sigma / (high - low or 1)
            step = min(2 / (float(np.linalg.norm(slope)) + 1e-300), 8 * step, item.scale)
        return slope


def _followers(model: Model, table: Reals) -> dict[str, list[tuple[float, float, float]]]:
    """By parameter, the slope of each that is tied to it, and the distances from that one to its bounds."""
    tracker, names, found = model.parameters, list(model.parameters), dict[str, list[Any]]()
    for name, item in tracker.tied.items():
        value = table[model.prepared.layout.scalar(node := tracker.meaning(name))]
        for leader, slope in zip(node.args, node.value.numbers[1:], strict=True) if not item.periodic else ():
            found.setdefault(names[leader.value - 1], []).append((slope, item.lower - value, item.upper - value))
    return found


def _other_priors(model: Model, table: Reals) -> Array:
    """A prior that is no Gaussian counts as one of its width, and an improper one as a very wide one."""
    tracker, position = model.parameters, {name: i for i, name in enumerate(model.sampled)}
    items = [tracker[name] for name in position]
    matrix = np.diag([0.0 if p.sigma else (p.scale * (100 if p.improper else 1)) ** -2 for p in items])
    for prior in tracker.joint:
        if isinstance(prior, MixturePrior):
            free = np.array([name in position for name in prior.names])
            rows = np.array([position[name] for name in prior.names if name in position], int)
            precision = prior.mixture.precision(table[[tracker.slots[name] for name in prior.names]])
            matrix[np.ix_(rows, rows)] = precision[np.ix_(free, free)]
    return matrix


def get_normalization_names(model: Model) -> set[str]:
    tracker = model.parameters
    keys = (spec.norm for spec in model.config.systematics if isinstance(spec, Norm))
    return {tracker.aliases.get(name, name) for key in keys for name in tracker.vectors.get(key, [key])}


def is_log_flat(tracker: Tracker, name: str) -> bool:
    """Return whether the prior density of a parameter is proportional to 1/|x|, however the config states it."""
    parameter = tracker[name]
    if name not in tracker.shaped or parameter.periodic or not parameter.start:
        return False
    if parameter.gap is None and parameter.lower < 0:
        return False
    lower = parameter.gap or max(parameter.lower, 0) or 1e-3 * abs(parameter.start)
    values = np.geomspace(lower, min(parameter.upper, 1e6 * abs(parameter.start)), 7)[1:-1]
    vectors = np.repeat(tracker.vector()[:, None], len(values), 1)
    vectors[tracker.slots[name] - 1] = values
    with np.errstate(invalid="ignore"):
        return bool(np.ptp(tracker.value(tracker.shaped[name].log_density, vectors) + np.log(values)) < 1e-4)


def build_logarithmic_coordinates(model: Model) -> Coordinates:
    """Return the parameters themselves, but for the logarithms of those with log-flat priors."""
    coordinates = Coordinates.plain(len(model.sampled))
    for index, name in enumerate(model.sampled):
        if is_log_flat(model.parameters, name):
            parameter = model.parameters[name]
            min_magnitude = parameter.lower if parameter.gap is None else parameter.gap
            coordinates.knees[index] = LOG_KNEE * min_magnitude or LOG_KNEE_AT_ZERO * abs(parameter.start)
    return coordinates


def straightening(model: Model) -> Coordinates:
    """The coordinates that make the posterior's ridges straight around the starting point."""
    tracker, items = model.parameters, [model.parameters[name] for name in model.sampled]
    norms = get_normalization_names(model)
    log_knees = build_logarithmic_coordinates(model).knees
    smooth = np.array([not item.periodic and item.gap is None and item.name not in model.rough for item in items])
    x, lower, upper = (np.array([getattr(item, key) for item in items]) for key in ("start", "lower", "upper"))
    knees = KNEE * abs(x) * smooth * [item.name in norms for item in items]
    mirrored = [tracker.role(role) for role in ("sin2_theta23", "dm2_32", "dm2_31")]
    knees[smooth & [bool(item.shape and item.shape.get("steep")) and item not in mirrored for item in items]] = (
        STRETCHED
    )
    knees = np.where(log_knees > 0, log_knees, knees)
    can_shear = (knees > 0) & (log_knees == 0)
    weighs = model.prepared.layout.stages[[tracker.slots[item.name] for item in items]] == stages.WEIGHT
    candidates, coordinates = (
        np.flatnonzero(smooth & weighs & (knees == 0)),
        Coordinates.plain(len(x))._replace(knees=knees, ends=np.column_stack([lower, upper])),
    )
    if not (len(candidates) and can_shear.any()):
        return coordinates

    linear = Linearised(model, x)
    unit = np.diag(linear.hessian) ** -0.5
    hessian = linear.hessian * np.outer(unit, unit) + 1e-10 * np.eye(len(x))
    width = unit * np.sqrt(np.diag(np.linalg.inv(hessian)))
    # A sheared parameter's bounds are no longer a box to bounce off, so they must be out of the way.
    sheared = can_shear & (np.minimum(x - lower, upper - x) > CLEAR * width)
    pulls = np.array([linear.bend(int(i), width[i]) * unit for i in candidates])[:, sheared]
    moves = np.linalg.solve(hessian[np.ix_(sheared, sheared)], pulls.T).T
    bends = np.sqrt(abs((moves * pulls).sum(1))) * width[candidates] ** 2
    chosen = np.sort(np.argsort(-bends)[: min(MOST_BENT, np.count_nonzero(bends > LEAST_BEND))])
    shear = np.zeros((len(chosen), len(x)))
    shear[:, sheared] = moves[chosen] * (unit / np.hypot(x, abs(knees) + ~sheared))[sheared]
    return coordinates._replace(bent=candidates[chosen], centres=x[candidates[chosen]], shear=shear)
