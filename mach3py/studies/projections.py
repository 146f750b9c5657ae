"""Spectra stacked by mode or channel, along a sample's own axes or any column of its events."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mach3py.config.fields import TableSpec
from mach3py.config.sample_spec import Axis
from mach3py.config.spec import matching
from mach3py.config.tables import read_edges
from mach3py.errors import UserError, located, unknown
from mach3py.model.model import Model
from mach3py.packing import Array, Reals
from mach3py.parameters.tracker import Values
from mach3py.spectra.event_files import Opener
from mach3py.spectra.prepare import open_scope
from mach3py.studies.bin_axes import BinAxis, bin_axes, onto
from mach3py.studies.rates import SPLITS, split_spectra

BINS = 30
TAIL = 0.005  # the share of the simulated events that automatic edges may leave out at each end


class Stack(NamedTuple):
    variable: str
    edges: Reals
    parts: dict[str, Array]  # by mode or channel
    outside: float  # events that are in the sample's bins, but beyond these edges
    data: Array | None  # along the sample's own axes


class Projections(NamedTuple):
    by: str
    oscillated: bool
    samples: dict[str, list[Stack]]


def project(
    model: Model, variables: str | Sequence[str] | Mapping[str, ArrayLike | None] | None = None,
    values: Values = None, *, by: str = "mode", oscillated: bool = True, samples: Sequence[str] | None = None,
) -> Projections:  # fmt: skip
    """The events inside each sample's bins, by "mode" or "channel", along columns or expressions of them.

    `variables` are names, or edges by name; by default, each sample's own axes. They see shifts, as bins do.
    """
    if by not in SPLITS:
        raise unknown("way to split", by, SPLITS)
    names = matching("sample", samples or ["*"], model.config.samples)
    listed = [variables] if isinstance(variables, str) else variables or ()
    given = dict(listed) if isinstance(listed, Mapping) else dict.fromkeys(listed)
    own, found = {name: bin_axes(model, name) for name in names}, {name: list[Stack]() for name in names}
    for variable, edges in given.items() or [("", None)]:
        with located(variable) if variable else ExitStack():
            new = {
                name: BinAxis(variable, _edges(model, name, variable, edges))
                for name in names
                if variable and (edges is not None or variable not in [axis.variable for axis in own[name]])
            }
        extra = {name: _with_overflow(axis) for name, axis in new.items()}
        split = split_spectra(model, values, oscillated, extra)
        for name in names:
            parts, dimensions = split[name].summed(by), len(own[name]) + (name in new)
            if name in new:
                rows = {label: onto(part, dimensions - 1, dimensions) for label, part in parts.items()}
                inner = slice(*np.searchsorted(_open_ended(new[name].edges), new[name].edges[[0, -1]]))
                outside = sum(float(row.sum() - row[inner].sum()) for row in rows.values())
                found[name].append(Stack(*new[name], {label: row[inner] for label, row in rows.items()}, outside, None))
            for k, axis in enumerate(own[name] if name not in new else ()):
                if variable in ("", axis.variable):
                    rows = {label: onto(part, k, dimensions) for label, part in parts.items()}
                    found[name].append(Stack(*axis, rows, 0.0, onto(model.data[name], k, dimensions)))
    return Projections(by, oscillated, found)


def _open_ended(edges: Reals) -> Reals:
    return np.unique(np.r_[-np.inf, edges, np.inf])


def _with_overflow(axis: BinAxis) -> Axis:
    return Axis(variable=axis.variable, edges=TableSpec(values=_open_ended(axis.edges).tolist()))


def _edges(model: Model, sample: str, variable: str, given: ArrayLike | None) -> Reals:
    spec = model.config.samples[sample]
    if not spec.events:
        raise UserError(f"{sample} has a generator, and no events to project; name the other samples")
    if given is not None:
        return read_edges(TableSpec(values=np.asarray(given).tolist()))
    with ExitStack() as stack, located(sample):
        column = open_scope(model.config, model.parameters, sample, spec.events, Opener(), stack).column(variable)
    if not len(column := column[np.isfinite(column)]):
        return np.array([0.0, 1.0])
    if (column == column.round()).all() and np.ptp(column) <= 200:
        return np.arange(column.min() - 0.5, column.max() + 1)
    low, high = np.quantile(column, [TAIL, 1 - TAIL])
    return np.linspace(low, high, BINS + 1) if high > low else np.array([low - 0.5, low + 0.5])
