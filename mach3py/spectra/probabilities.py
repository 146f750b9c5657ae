"""Gives each cell the slot of its probability: shared between samples, averaged, and summed over fluxes."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mach3py.config.expressions import constant
from mach3py.config.oscillation_spec import Oscillation
from mach3py.formulas.layout import UNIT
from mach3py.oscillation.constant import Beam
from mach3py.oscillation.earth import Path
from mach3py.oscillation.rotation import Rotation
from mach3py.packing import Array, joined
from mach3py.spectra.cells import Mixtures
from mach3py.spectra.context import Context
from mach3py.spectra.grouping import distinct
from mach3py.spectra.media import Media, Queries
from mach3py.spectra.merging import Merged
from mach3py.spectra.points import Points, refuse_mev

FLAVOURS = {"nue": 1, "numu": 2, "nutau": 3}
PHASE_STEP = 0.5  # between the points of an average
MOST_PHASE = 8 * np.pi  # an average over more than this is taken over this much only: four whole periods


class Probabilities(NamedTuple):
    beams: list[Beam]
    paths: list[Path]
    rotations: list[Rotation]
    mixtures: Mixtures


def plan_probabilities(merged: Mapping[str, list[Merged]], context: Context) -> Probabilities:
    """Fill in each piece's `probability`. Samples with the same settings share their points."""
    planner, config = _Planner(context), context.config
    groups: dict[str, tuple[Oscillation, str, list[Merged]]] = {}
    for name, own in merged.items():
        if own and (spec := config.samples[name].oscillation) and not spec.function:
            with config.at("samples", name, "oscillation"):
                refuse_mev(spec, [piece.points for piece in own], context.tracker)
            groups.setdefault(repr(spec), (spec, name, []))[2].extend(own)
    for spec, name, pieces in groups.values():
        points = Points(*map(np.concatenate, zip(*(piece.points for piece in pieces), strict=True)))
        fluxes = list(map(np.concatenate, zip(*(piece.fluxes for piece in pieces), strict=True)))
        with config.at("samples", name, "oscillation"):
            slots = planner.with_fluxes(spec, points, fluxes) if spec.flux else planner.slots(spec, points)
        for piece in pieces:
            piece.probability, slots = np.split(slots, [len(piece.bin)])
    mixtures = Mixtures(*(joined((terms[k] for terms in planner.terms), np.uint32) for k in range(3)))
    return Probabilities(planner.beams, planner.paths, planner.rotations, mixtures)


class _Planner:
    def __init__(self, context: Context) -> None:
        self._tracker, self._layout = context.tracker, context.layout
        self.beams: list[Beam] = []
        self.paths: list[Path] = []
        self.rotations: list[Rotation] = []
        self.terms: list[tuple[Array, Array, Array]] = []  # of mixtures

    def with_fluxes(self, spec: Oscillation, points: Points, fluxes: list[Array]) -> Array:
        rows, found = np.flatnonzero(points.after), np.full(len(points.after), UNIT)
        example, kind = distinct([column[rows] for column in (*points, *fluxes)])
        each = Points(*(np.repeat(column[rows[example]], len(fluxes)) for column in points))
        each = each._replace(before=np.tile([FLAVOURS[name] for name in spec.flux or ()], len(example)))
        sources = self.slots(spec, each)
        sources[(each.energy == 0) & (each.before != abs(each.after))] = self._layout.scalar(constant(0))
        out, factors = self._layout.allocate(len(example)), np.stack([flux[rows[example]] for flux in fluxes], 1)
        self.terms.append((np.repeat(out + np.arange(len(example)), len(fluxes)), factors, sources))
        found[rows] = out + kind
        return found

    def slots(self, spec: Oscillation, points: Points) -> Array:
        media, found = Media(spec, self._tracker, self._layout), np.full(len(points.after), UNIT)
        for sign in 1, -1:
            rows = np.flatnonzero((sign * points.after > 0) & (points.energy > 0))
            channel = 3 * points.before[rows] + abs(points.after[rows]) - 4
            example, kind = distinct([points.energy[rows], points.cos_zenith[rows], channel])
            queries = Queries(
                points.energy[rows][example], points.cos_zenith[rows][example], np.zeros(len(example)), channel[example]
            )
            parent, queries = _spread(spec, media, queries)
            if spec.earth:
                paths, rotations, slots = media.paths(queries, sign)
                self.paths += paths
                self.rotations += rotations
            else:
                beams, slots = media.beams(queries, sign)
                self.beams += beams
            found[rows] = (slots if len(slots) == len(example) else self._averaged(parent, slots))[kind]
        return found

    def _averaged(self, parent: Array, slots: Array) -> Array:
        counts = np.bincount(parent)
        distinct_counts, which = np.unique(counts, return_inverse=True)
        shares = np.array([self._layout.scalar(constant(1 / count)) for count in distinct_counts])
        out = self._layout.allocate(len(counts))
        self.terms.append((out + parent, shares[which][parent], slots))
        return out + np.arange(len(counts))


def _spread(spec: Oscillation, media: Media, queries: Queries) -> tuple[Array, Queries]:
    """Queries whose plain means are the averages over height and energy, and the query that each comes from."""
    parent = np.arange(len(queries.energy))
    if spec.earth and (spread := spec.earth.production_spread_km):
        high, low = (media.phases(queries._replace(lift=queries.lift + lift)) for lift in (spread, -spread))
        parent, offsets = _offsets(high - low, np.inf)  # the path is not linear in the height, so all of it is needed
        queries = Queries(*(column[parent] for column in queries))._replace(lift=spread * offsets)
    if spec.energy_spread:
        rows, offsets = _offsets(2 * spec.energy_spread * media.phases(queries), MOST_PHASE, parent)
        parent, queries = parent[rows], Queries(*(column[rows] for column in queries))
        queries = queries._replace(energy=queries.energy / (1 + spec.energy_spread * offsets))
    return parent, queries


def _offsets(phase_range: Array, most: float, family: Array | None = None) -> tuple[Array, Array]:
    """Even points in [-1, 1], as many for each item as its range of phase needs: their items, and their positions."""
    if family is not None and len(family):  # all of a family get as many, so that they weigh the same
        phase_range = np.maximum.reduceat(phase_range, np.flatnonzero(np.diff(family, prepend=-1)))[family]
    used = np.minimum(phase_range, most)
    counts = np.ceil(used / PHASE_STEP).astype(np.int64).clip(1)
    item = np.repeat(np.arange(len(counts)), counts)
    position = (2 * (np.arange(len(item)) - np.repeat(np.cumsum(counts) - counts, counts)) + 1) / counts[item] - 1
    return item, position * (used / np.maximum(phase_range, 1e-300))[item]
