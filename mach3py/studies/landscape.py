"""What the minimisations of one model share: its regions, a covariance in each, and where to start."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mach3py.errors import UserError
from mach3py.inference.covariances import condition_covariance, invert_precision
from mach3py.inference.mode_search.catalogue import reflect_into
from mach3py.inference.mode_search.search_density import Bounds, Mode, SearchDensity, SearchMonitor
from mach3py.model.coordinates import Coordinates
from mach3py.model.curvature import Linearised, build_logarithmic_coordinates
from mach3py.model.derived_mirrors import find_derived_mirrors, select_further_mirrors
from mach3py.model.evaluator import Evaluator
from mach3py.model.likelihood import Likelihood
from mach3py.model.model import Model
from mach3py.model.search_space import build_search_space
from mach3py.model.target import check_can_sample, convert_mirror, make_target
from mach3py.packing import Array, Reals
from mach3py.results.builtins import ROLES
from mach3py.studies.quantities import meaning, positions, sources, whole_vectors
from mach3py.studies.threads import at_least
from mach3py.studies.truths import has_prior

SIDES = {"ordering": ("inverted", "normal"), "octant": ("lower", "upper")}
WEAK = 0.1  # a correlation


class Metric(NamedTuple):
    """A covariance, given what is held."""

    smooth: Array  # given the rough parameters too
    lines: Array  # one width along the valley of each rough parameter


def _sparse(covariance: Array, lines: Array, rough: int) -> Array:
    """The lines with what they hardly move held still, if they stay nearly as long. A step then redoes few stages."""
    widths = np.sqrt(np.diag(covariance).clip(0))
    weak = np.flatnonzero((abs(lines) < WEAK * widths).all(0) & (np.arange(len(widths)) >= rough))
    if not (len(lines) and len(weak)):
        return lines
    given = covariance - covariance[:, weak] @ invert_precision(covariance[np.ix_(weak, weak)]) @ covariance[weak]
    given[weak] = given[:, weak] = 0
    short, moving = condition_covariance(given, range(rough))[1], np.flatnonzero(widths[:rough])
    fits = short.shape == lines.shape and (np.diag(short[:, moving]) > (1 - WEAK) * np.diag(lines[:, moving])).all()
    return short if fits else lines


class Landscape:
    """Points are values of the model's `sampled` parameters. `quantities` are those that a search may hold.

    The regions are the orderings and octants, parted at sin²θ23 = 0.5, and the signs of parameters with `abs_bounds`.
    """

    def __init__(self, model: Model, quantities: Sequence[str] = (), starts: int | None = None) -> None:
        check_can_sample(model)
        tracker, self.names, self.quantities = model.parameters, model.sampled, list(quantities)
        for text in quantities:
            if not set(sources(tracker, text)) & set(self.names):
                raise UserError(f"{text} is fixed; remove the fixed_at, or name something that is free")
        self.items = [tracker[name] for name in self.names]
        self.held = {k: self.names.index(text) for k, text in enumerate(quantities) if text in self.names}
        self.formulas = {k: meaning(tracker, text) for k, text in enumerate(quantities) if k not in self.held}
        self._roles = {role: self.names.index(tracker[role].name) for role in ROLES if tracker.get(role) in self.items}
        self.splitting = self._roles.get("dm2_32", self._roles.get("dm2_31"))
        target = make_target(model, Coordinates.plain(len(self.names)))
        self._derived = {derived.mirror.coordinate: derived for derived in find_derived_mirrors(model)}
        further = select_further_mirrors(model, Coordinates.plain(len(self.names)), target.mirrors)
        target = replace(target, mirrors=[*target.mirrors, *further])
        self._pivots = {mirror.coordinate: mirror.pivot for mirror in target.mirrors}
        angle = self._roles.get("sin2_theta23")
        mirrors = [mirror for mirror in target.mirrors if mirror.coordinate != angle]
        mirrors += [
            m._replace(pivot=0.5) for m in target.mirrors if m.coordinate == angle and target.lower[angle] < 0.5
        ]
        self.target = replace(target, mirrors=mirrors)
        self.boxes = [self.target.box(region) for region in range(2 ** len(mirrors))]
        self.model = self._with_slots(model) if self.formulas else model
        self.reach = np.array([item.scale * (3 if has_prior(item) else 1) for item in self.items])
        self.circles = [i for i, item in enumerate(self.items) if item.periodic or i == self._roles.get("delta_cp")]
        self.scattered = self._scatter(starts)
        self._covariances, self._metrics = dict[int, Array](), dict[tuple[int, bool], Metric]()
        self.centres = [self.mirrored(target.start, region) for region in range(len(self.boxes))]
        self.search_coordinates = build_logarithmic_coordinates(model)
        self.search_space = build_search_space(model, self.search_coordinates)
        self.modes: list[Array] = [np.empty((0, len(self.names)))] * len(self.boxes)
        """For each region, rows of the modes that the catalogue has for the model's own data, best first."""
        self.scanned_coordinates: list[int] = []
        """Those that are scanned again for other data or held values; none if the catalogue saw no need."""

    def make_search_density(
        self, likelihood: Likelihood | None = None, monitor: SearchMonitor | None = None
    ) -> tuple[SearchDensity, Evaluator]:
        """Return the posterior in `search_coordinates`, partitioned into the regions, and its evaluator."""
        coordinates = self.search_coordinates
        target = make_target(self.model, coordinates, likelihood)
        mirrors = [convert_mirror(mirror, coordinates) for mirror in self.target.mirrors]
        return SearchDensity(replace(target, mirrors=mirrors), monitor), target.evaluators[0]

    def rank_modes(self, modes: Sequence[Mode], region: int) -> tuple[Array, Reals]:
        """Return `modes` of the search density as rows of parameters, and ln (likelihood × prior), highest first."""
        points, slopes = self.search_coordinates.parameters(np.array([mode.position for mode in modes]))
        heights = np.array([mode.log_density for mode in modes]) - np.log(slopes).sum(1)
        order = np.argsort(-heights, kind="stable")
        return np.clip(points[order], *self.boxes[region]), heights[order]

    def around(self, centres: Sequence[Reals]) -> "Landscape":
        """The same, with each region's covariance taken at a point of its own."""
        other = copy(self)
        other.centres, other._covariances, other._metrics = list(centres), {}, {}
        return other

    def for_quantity(self, quantity: str) -> "Landscape":
        """The same, with its centres and its catalogue, for holding just this parameter or expression."""
        other = Landscape(self.model, [quantity]).around(self.centres)
        other.modes = self.modes
        other.scanned_coordinates = self.scanned_coordinates
        return other

    def holding(self, position: int) -> "Landscape":
        """The same, for holding just this one of the sampled parameters."""
        other = copy(self)
        other.quantities, other.held, other.formulas, other._metrics = [self.names[position]], {0: position}, {}, {}
        return other

    def covariance(self, region: int) -> Array:
        """From the Gauss-Newton Hessian, in which a flat prior counts as a Gaussian of its variance."""
        if region not in self._covariances:
            self._covariances[region] = invert_precision(Linearised(self.model, self.centres[region]).hessian)
        return self._covariances[region]

    def metric(self, region: int, holding: bool) -> Metric:
        if (region, holding) not in self._metrics:
            given = condition_covariance(self.covariance(region), list(self.held.values()) if holding else [])[0]
            smooth, lines = condition_covariance(given, range(self.target.rough))
            self._metrics[region, holding] = Metric(smooth, _sparse(given, lines, self.target.rough))
        return self._metrics[region, holding]

    def mirrored(self, x: Reals, region: int) -> Reals:
        """The image of a point in a region."""
        return reflect_into(Bounds(*self.boxes[region]), self._pivots, x)[0]

    def label(self, region: int, unblind: bool) -> dict[str, str]:
        """Such as {"ordering": "normal", "octant": "upper"}. Sides of blind parameters are left out."""
        found = {}
        for k, (i, _, _) in enumerate(self.target.mirrors):
            if self.items[i].blind and not unblind:
                continue
            side = region >> k & 1
            if i == self.splitting:
                found["ordering"] = SIDES["ordering"][side]
            elif i == self._roles.get("sin2_theta23"):
                found["octant"] = SIDES["octant"][side]
            elif self.items[i].gap is not None:
                found[self.names[i]] = ("negative", "positive")[side]
            if derived := self._derived.get(i):
                found[derived.kind] = SIDES[derived.kind][side if derived.is_increasing else 1 - side]
        return found

    def orderings(self, unblind: bool) -> dict[str, list[int]]:
        """The regions of each ordering; empty unless there are two, which the quantities leave open."""
        labels = [self.label(region, unblind).get("ordering") for region in range(len(self.boxes))]
        deciding = {self.splitting, *(i for i, derived in self._derived.items() if derived.kind == "ordering")}
        if not labels[0] or not deciding.isdisjoint(self.held.values()):
            return {}
        return {name: [r for r, label in enumerate(labels) if label == name] for name in ("normal", "inverted")}

    def values(self, x: Array) -> Array:
        """The quantities at points shaped (..., sampled), shaped (..., quantity)."""
        found, vectors = np.empty((*x.shape[:-1], len(self.quantities))), whole_vectors(self.model, x)
        for k in range(len(self.quantities)):
            found[..., k] = (
                x[..., self.held[k]] if k in self.held else self.model.parameters.value(self.formulas[k], vectors)
            )
        return found

    def slopes(self, x: Reals, region: int, size: float) -> Array:
        """Of the quantities, shaped (quantity, sampled), over this many widths."""
        steps = np.diag(size * np.sqrt(np.diag(self.covariance(region))))
        low, high = (np.clip(x + sign * steps, *self.boxes[region]) for sign in (-1, 1))
        return np.nan_to_num((self.values(high) - self.values(low)).T / np.diag(high - low), posinf=0, neginf=0)

    def widths(self, x: Reals, region: int) -> Reals:
        """Of the quantities, roughly; not 0 at the turning point of an expression."""
        covariance, slopes = self.covariance(region), self.slopes(x, region, 0.01)
        steps = np.diag(np.sqrt(np.diag(covariance)))
        ends = self.values(np.clip(x + np.array([-steps, steps]), *self.boxes[region]))
        bends = np.nan_to_num(abs(ends.mean(0) - self.values(x)), posinf=0).max(0)
        return np.maximum(np.sqrt(((slopes @ covariance) * slopes).sum(1)), 0.3 * bends) + 1e-300

    def point(self, vector: Reals) -> Reals:
        """A vector of all parameters, as a point."""
        return vector[positions(self.model)]

    def start_for(self, truth: Reals) -> Reals:
        """Where to begin a toy's fit. As for real data, nuisances begin at their nominal: a stair is easily held."""
        x = np.where([has_prior(item) and item.gap is None for item in self.items], self.target.start, truth)
        return np.clip(x, *self.boxes[int(self.target.region_of(x))])

    def _scatter(self, starts: int | None) -> Array:
        """Further starts, in a Latin hypercube over bounded flat priors. NaN leaves a coordinate as it is."""
        at_least(0, starts=starts or 0)
        flat = [
            i for i, item in enumerate(self.items) if not has_prior(item) and math.isfinite(item.upper - item.lower)
        ]
        flat = [i for i in flat if i not in self._roles.values()]
        count = (starts or 0) if flat else 0
        shares, rng = np.full((count, len(self.names)), np.nan), np.random.default_rng(0)
        for i in flat:
            shares[:, i] = (rng.permutation(count) + 0.5) / count
        return shares

    def _with_slots(self, model: Model) -> Model:
        """The model, with the formulas in its table."""
        other, layout = model.with_data({}), model.prepared.layout.continued()
        for node in self.formulas.values():
            layout.scalar(node)
        other.prepared = replace(model.prepared, layout=layout, scalars=layout.scalar_tape())
        return other
