"""What oscillation needs to know of each event."""

from typing import NamedTuple

import numpy as np

from mach3py.config.fields import TableSpec
from mach3py.config.oscillation_spec import Oscillation
from mach3py.config.tables import read_edges
from mach3py.errors import UserError, listing
from mach3py.packing import Array
from mach3py.parameters.tracker import Tracker
from mach3py.spectra.events import Scope

HIGHEST_GEV = 50  # for the 5th percentile of a sample; in MeV, beams and atmospheric neutrinos lie well above it
REACTOR_MEV, REACTOR_KM = (1.5, 20), 200
IN_GEV = "energies are in GeV; if the column is in MeV, add columns: {true_energy: true_energy / 1000}"


class Points(NamedTuple):
    """Per event or cell. Flavours e, μ, τ are 1, 2, 3; `after` has the neutrino's sign, and is 0 for no neutrino."""

    energy: Array  # 0 if it does not oscillate
    cos_zenith: Array
    before: Array
    after: Array


def drop_repeated_nc(spec: Oscillation, scope: Scope) -> None:
    """Neutral-current events count once, in the channels that keep their flavour."""
    required = (
        ["true_energy", "flavour_to", "is_nc"]
        + ["flavour_from"] * (not spec.flux)
        + ["true_cos_zenith"] * bool(spec.earth)
    )
    if missing := [name for name in required if not scope.has_column(name)]:
        raise UserError(f"oscillation needs the column {listing(missing)}; add it with rename, constants or columns")
    if not spec.oscillate_nc and not spec.flux:
        repeated = f"({spec.where or 1}) and is_nc and flavour_from != flavour_to"
        scope.keep(~scope.truth(scope.bind(repeated), repeated))


def points_of(spec: Oscillation | None, scope: Scope) -> Points:
    points = Points(*np.zeros((2, scope.events.size)), *np.zeros((2, scope.events.size), np.int8))
    if spec:
        rows = scope.rows_where(spec.where)
        after = scope.column("flavour_to")[rows]
        before = after if spec.flux else scope.column("flavour_from")[rows]
        if (wrong := ~np.isin(abs(before), (12, 14, 16)) | ~np.isin(after * np.sign(before), (12, 14, 16))).any():
            found = f"{before[wrong][0]:g} -> {after[wrong][0]:g}"
            raise UserError(f"flavour_from and flavour_to must be ±12, ±14 or ±16, of one sign; found {found}")
        points.before[rows], points.after[rows] = abs(before) / 2 - 5, after / 2 - 5 * np.sign(after)
        rows = rows if spec.oscillate_nc else rows[scope.column("is_nc")[rows] == 0]
        energy = scope.column("true_energy")[rows]
        if (wrong := (energy <= 0) | np.isinf(energy)).any():
            raise UserError(
                f"true_energy must be positive and finite, and is {energy[wrong][0]:g}; select such events out"
            )
        points.energy[rows] = _on_grid("true_energy", energy, spec.grid, 0, np.finfo(float).max)
        if spec.earth:
            if (wrong := abs(cosine := scope.column("true_cos_zenith")[rows]) > 1).any():
                raise UserError(f"true_cos_zenith must lie in [-1, 1], with -1 going up, and is {cosine[wrong][0]:g}")
            grid = spec.earth.zenith_grid  # straight down belongs to the last bin
            points.cos_zenith[rows] = _on_grid("true_cos_zenith", np.minimum(cosine, 1 - 1e-15), grid, -1, 1)
    return points


def refuse_mev(spec: Oscillation, pieces: list[Points], tracker: Tracker) -> None:
    """For a whole sample: energies at which it would not oscillate, and which are usual in MeV."""
    energy, _, before, after = map(np.concatenate, zip(*pieces, strict=True))
    if not (used := energy > 0).any():
        return
    energy, low = energy[used], np.quantile(energy[used], 0.05)
    is_reactor = (
        spec.baseline_km
        and (before[used] * after[used] == -1).all()
        and REACTOR_MEV[0] < low <= energy.max() < REACTOR_MEV[1]
        and tracker.value(tracker.bind(spec.baseline_km), tracker.nominal) < REACTOR_KM
    )
    if low > HIGHEST_GEV or is_reactor:
        raise UserError(f"true_energy is mostly above {low:.3g}, too high for this sample to oscillate: {IN_GEV}")


def _on_grid(name: str, values: Array, grid: TableSpec | None, low: float, high: float) -> Array:
    if grid is None:
        return values
    edges = read_edges(grid)
    middles = (edges[:-1] + edges[1:]) / 2
    if middles[0] < low or middles[-1] > high:
        raise UserError(f"the grid [{edges[0]:g}, {edges[-1]:g}) has bins where {name} cannot be")
    if (wrong := (values < edges[0]) | (values >= edges[-1])).any():
        unit = f" ({IN_GEV})" if values.min() > edges[-1] > 1 else ""
        raise UserError(f"{name} {values[wrong][0]:g} is off the grid [{edges[0]:g}, {edges[-1]:g}); widen it{unit}")
    return middles[np.searchsorted(edges, values, side="right") - 1]
