"""A mode catalogue as the `modes` entry of a run's header, in parameters, so that no reader needs the model."""

import math

import numpy as np

from mach3py.chains.rearranging import systematic_rows
from mach3py.chains.records import Record
from mach3py.inference.mode_search.catalogue import ModeCatalogue
from mach3py.inference.mode_search.masses import ModeMasses
from mach3py.model.coordinates import Coordinates
from mach3py.model.model import Model
from mach3py.model.target import compute_stored_values
from mach3py.packing import Array, Ints, Reals

PARTITION_DRAW_COUNT = 64  # are divided among a partition's modes by their masses
MIN_MODE_DRAW_COUNT = 2


def build_mode_record(model: Model, coordinates: Coordinates, catalogue: ModeCatalogue) -> Record:
    """Return the entry that docs/chain-format.md describes."""
    masses = catalogue.masses
    assert masses
    columns = catalogue.mixtures[0].coordinates
    positions = np.array([mode.position for mode in masses.modes])

    def convert_to_parameters(values: Array) -> Array:
        is_finite = np.isfinite(values)
        points = positions.copy()
        points[:, columns] = np.where(is_finite, values, positions[:, columns])
        return np.where(is_finite, coordinates.parameters(points)[0][:, columns], values)

    draws, draw_modes, draw_log_weights = _select_draws(masses)
    return {
        "names": [model.sampled[index] for index in columns],
        "values": convert_to_parameters(positions[:, columns]),
        "lower": convert_to_parameters(masses.cells.lower),
        "upper": convert_to_parameters(masses.cells.upper),
        "origins": masses.cells.origins,
        "periods": masses.cells.periods,
        "log_masses": masses.log_masses,
        "log_errors": masses.log_errors,
        "draw_names": model.parameters.stored,
        "draws": compute_stored_values(model, coordinates.parameters(draws)[0]),
        "draw_modes": draw_modes,
        "draw_log_weights": draw_log_weights,
        "is_complete": catalogue.is_complete,
    }


def _select_draws(masses: ModeMasses) -> tuple[Array, Ints, Reals]:
    """Return a few draws of each mode, the index of their mode, and log weights that sum to each mode's mass."""
    positions = [masses.modes[0].position[None][:0]]
    modes: list[int] = []
    log_weights: list[float] = []
    log_total = np.logaddexp.reduce([draws.log_mass for draws in masses.draws])
    for draws, owners in zip(masses.draws, masses.draw_modes, strict=True):
        for mode in np.unique(owners[draws.log_weights > -np.inf]).tolist():
            owned = draws._replace(log_weights=np.where(owners == mode, draws.log_weights, -np.inf))
            count = max(round(PARTITION_DRAW_COUNT * math.exp(owned.log_mass - draws.log_mass)), MIN_MODE_DRAW_COUNT)
            positions.append(draws.positions[systematic_rows(owned.weights, count)])
            modes += [mode] * count
            log_weights += [owned.log_mass - log_total - math.log(count)] * count
    return np.concatenate(positions), np.array(modes, np.int64), np.array(log_weights, float)
