"""Lays out response tables by parameter, then knot, then item, leaving out what is flat."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mach3py.config.expressions import quoted
from mach3py.config.systematic_spec import Response
from mach3py.config.tables import read_table, shaped
from mach3py.errors import UserError
from mach3py.formulas.layout import UNIT, Layout
from mach3py.packing import Array, joined
from mach3py.spectra import responses
from mach3py.spectra.events import Scope
from mach3py.spectra.grouping import distinct
from mach3py.spectra.responses import Block, Curves
from mach3py.spectra.splines import knot_slopes

LARGEST_BLOCK = 1 << 14  # events whose products stay in the second-level cache
SHORTEST_GAP = 32  # fewer flat responses between two spans are stored, since that is faster than passing over them


class Table(NamedTuple):
    """A response as given: `values` is (items, knots), and `active` marks the items where it is not flat."""

    spec: Response
    slot: int
    values: Array
    slopes: Array | None
    active: Array


def binned_table(spec: Response, slot: int, shape: tuple[int, ...]) -> Table:
    assert spec.values
    n = len(spec.knots)
    values = shaped(read_table(spec.values), (*shape, n), "these bins and knots").reshape(-1, n)
    active, slopes = (values != 1).any(1), None
    if spec.slopes:
        slopes = shaped(read_table(spec.slopes), (*shape, n - 1, 2), "the slopes").reshape(-1, n - 1, 2)
        active |= slopes.any((1, 2))
    return Table(spec, slot, values, slopes, active)


def event_table(spec: Response, slot: int, scope: Scope, rows: Array) -> Table:
    """The response of the events at `rows`."""
    assert spec.column
    if len(spec.column) == 1:
        values = scope.events[spec.column[0]]
    else:
        values = np.stack([scope.column(quoted(name)) for name in spec.column], 1)
    if values.shape[1:] != (len(spec.knots),):
        raise UserError(f"the column has shape {values.shape}, and must be (events, {len(spec.knots)}) for these knots")
    if np.isinf(values).any():
        raise UserError(f"the column is infinite for event {np.argwhere(np.isinf(values))[0, 0]}")
    active = np.zeros(len(values), bool)
    active[rows] = (values != 1).any(1)[rows]
    return Table(spec, slot, values, None, active)


def make_block(tables: Sequence[Table], items: Array, single: bool, layout: Layout) -> Block:
    """The block of these items, its base all 1. It gets consecutive slots."""
    curves = [_curves(table, items, single) for table in tables if table.active[items].any()]
    layout.need_scratch(len(items))
    out = layout.allocate(2 * len(items) + 1 + len(curves), tidy=single)
    return Block(curves, np.full(len(items), UNIT, np.uint32), out)


def _curves(table: Table, items: Array, single: bool) -> Curves:
    spec, knots = table.spec, np.array(table.spec.knots)
    items = items[items_in(spans := spans_of(table.active[items]))]
    values = table.values[items]
    values[~table.active[items]] = 1
    if table.slopes is not None:
        rows = [values[:, :-1], table.slopes[items, :, 0], values[:, 1:], table.slopes[items, :, 1]]
    else:
        rows = [values] if spec.interpolation == "linear" else [values, knot_slopes(spec.interpolation, knots, values)]
    stored = np.stack([row.T for row in rows], 1, dtype=np.float32 if single else float, casting="same_kind").ravel()
    singles, doubles = (stored, np.empty(0)) if single else (np.empty(0, np.float32), stored)
    outside = responses.OUTSIDE.index(spec.outside or "hold")
    return Curves(table.slot, knots, len(rows), outside, spans, len(items), singles, doubles)


def spans_of(active: Array) -> Array:
    """Rows of (first, length) that cover the active items."""
    live = np.flatnonzero(active)
    breaks = np.flatnonzero(np.diff(live) > SHORTEST_GAP)
    firsts, lasts = live[np.r_[0, breaks + 1]], live[np.r_[breaks, -1]]
    return np.stack([firsts, lasts + 1 - firsts], 1).astype(np.uint32)


def items_in(spans: Array) -> Array:
    return joined((np.arange(first, first + length) for first, length in spans), np.int64)


def group_events(tables: Sequence[Table]) -> list[Array]:
    """The events that respond at all, in blocks. Those that respond to the same parameters lie together."""
    if not tables:
        return []
    # Parameters that act on whole classes of events come first, since they split them into the fewest spans.
    actives = sorted((table.active for table in tables), key=np.count_nonzero, reverse=True)
    order = np.argsort(distinct(actives)[1], kind="stable")
    order = order[np.any(actives, 0)[order]]
    return [order[i : i + LARGEST_BLOCK] for i in range(0, len(order), LARGEST_BLOCK)]
