"""Reduces one sample's events to cells: sets of events that no parameter can tell apart, shifts aside."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from mach3py.config.expressions import Node, constant
from mach3py.errors import UserError
from mach3py.formulas.layout import UNIT, is_static
from mach3py.packing import Array, joined
from mach3py.spectra import stages
from mach3py.spectra.binning import Binning
from mach3py.spectra.context import Context
from mach3py.spectra.events import PER_EXPOSURE, Scope
from mach3py.spectra.factors import Factors
from mach3py.spectra.grouping import distinct
from mach3py.spectra.migration import Movers
from mach3py.spectra.placement import Placement
from mach3py.spectra.points import Points, drop_repeated_nc, points_of
from mach3py.spectra.response_tables import group_events, make_block
from mach3py.spectra.responses import Block


@dataclass
class Merged:
    """The cells of a sample, or of some of its events. Each array has one item per cell."""

    bin: Array
    weight: Array
    square: Array
    count: Array  # of events
    layers: list[Array]
    points: Points
    fluxes: list[Array]  # slots, for each flavour of the oscillation's `flux`
    probability: Array  # slots; filled in later unless a plug-in oscillates
    own_slot: Array  # of the event's product of responses, if it has any; such an event is a cell by itself
    blocks: list[Block]
    movers: list[Movers]


def merge_chunks(sample: str, binning: Binning, scopes: Iterable[Scope], context: Context) -> list[Merged]:
    """A sample's pieces: each chunk that has event responses, and all the others as one."""
    alone, together = list[Merged](), list[Merged]()
    for scope in scopes:
        if merged := _merge_events(sample, binning, scope, context):
            (alone if merged.blocks else together).append(merged)
        if together and sum(len(part.bin) for part in together) > 3 * len(together[0].bin):
            together = [_combined(together)]
    pieces = alone + ([_combined(together)] if len(together) > 1 else together)
    if not any((piece.bin < binning.size).any() for piece in pieces):
        with context.config.at("samples", sample):
            raise UserError(
                "no event passes the selection and lies in a bin; check `select`, the edges and their units"
            )
    return pieces


def _merge_events(sample: str, binning: Binning, scope: Scope, context: Context) -> Merged | None:
    config, spec = context.config, context.config.samples[sample]
    if spec.oscillation:
        with config.at("samples", sample, "oscillation"):
            drop_repeated_nc(spec.oscillation, scope)
    placement = Placement(sample, binning, scope, context)
    if not scope.events.size:
        return None
    factors = Factors(sample, scope, context)
    with config.at("samples", sample, "weight"):
        scale = scope.events[PER_EXPOSURE] * (spec.exposure or 1)
        weight = _base_weight(sample, scope.bind(spec.weight or "1"), scope, factors) * scale
    with config.at("samples", sample, "weight_variance"):
        square = scope.column(spec.weight_variance) * scale**2 if spec.weight_variance else weight**2
    with config.at("samples", sample, "oscillation"):
        points, probability = points_of(spec.oscillation, scope), np.full(len(weight), UNIT)
        rows, fluxes = np.flatnonzero(points.after), []
        if spec.oscillation and spec.oscillation.function:
            rows = rows[points.energy[rows] > 0]
            on_grid = {"true_energy": points.energy[rows]}
            probability[rows] = factors.plugin_slots(spec.oscillation, stages.OSCILLATION, rows, on_grid)
        for flux in (spec.oscillation.flux or {}).values() if spec.oscillation else ():
            fluxes.append(np.full(len(weight), UNIT))
            fluxes[-1][rows] = factors.formula_slots(scope.bind(flux), rows, stages.WEIGHT | stages.OSCILLATION)

    blocks, own_slot = [], np.full(len(weight), UNIT)
    for rows in group_events(factors.event_tables):
        blocks.append(make_block(factors.event_tables, rows, True, context.layout))
        own_slot[rows] = blocks[-1].out + np.arange(len(rows))

    movers, counts = placement.movers(weight, square), np.ones(len(weight))
    bins, layers = placement.bins, factors.layers
    return _reduced(Merged(bins, weight, square, counts, layers, points, fluxes, probability, own_slot, blocks, movers))


def _reduced(cells: Merged) -> Merged:
    """With equal cells made one."""
    example, cell = distinct(
        [cells.bin, *cells.points, *cells.fluxes, cells.probability, cells.own_slot, *cells.layers]
    )
    for movers in cells.movers:
        movers.events["entry"] = cell[movers.events["entry"]]
    return Merged(
        cells.bin[example],
        np.bincount(cell, cells.weight),
        np.bincount(cell, cells.square),
        np.bincount(cell, cells.count),
        [layer[example] for layer in cells.layers],
        Points(*(column[example] for column in cells.points)),
        [flux[example] for flux in cells.fluxes],
        cells.probability[example],
        cells.own_slot[example],
        cells.blocks,
        cells.movers,
    )


def _combined(parts: list[Merged]) -> Merged:
    """Parts without blocks, as one."""

    def whole(key: str) -> Array:
        return np.concatenate([getattr(part, key) for part in parts])

    def each(key: str) -> list[Array]:
        return [np.concatenate(columns) for columns in zip(*(getattr(part, key) for part in parts), strict=True)]

    for part, first in zip(parts, accumulate((len(part.bin) for part in parts), initial=0), strict=False):
        for movers in part.movers:
            movers.events["entry"] += first
    return _reduced(
        Merged(
            whole("bin"), whole("weight"), whole("square"), whole("count"), joined_layers(parts),
            Points(*each("points")), each("fluxes"), whole("probability"), whole("own_slot"),
            [], [movers for part in parts for movers in part.movers],
        )
    )  # fmt: skip


def joined_layers(parts: Sequence[Merged]) -> list[Array]:
    """The layers of these parts end to end, padded with factors of 1."""
    return [
        joined((part.layers[k] if k < len(part.layers) else np.full(len(part.bin), UNIT) for part in parts), np.uint32)
        for k in range(max((len(part.layers) for part in parts), default=0))
    ]


def _base_weight(sample: str, node: Node, scope: Scope, factors: Factors) -> Array:
    """The part of `weight` that is known now. What depends on parameters becomes a factor."""
    if not is_static(node):
        factors.add_formula(sample, node, np.arange(scope.events.size))
        node = constant(1)
    weight = scope.numbers(node, "the weight")
    if np.isinf(weight).any():
        raise UserError(f"the weight is infinite for {np.isinf(weight).sum()} events; mend them, or select them out")
    return weight
