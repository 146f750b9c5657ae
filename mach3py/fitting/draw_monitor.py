"""Stops a chain that has run off to infinity or no longer moves, before its draws are saved."""

from collections.abc import Sequence

import numpy as np

from mach3py.errors import UserError, listing
from mach3py.model.coordinates import Coordinates
from mach3py.packing import Array
from mach3py.samplers.state import Settings

MAX_MAGNITUDE = 1e100  # of a parameter; the squares of larger ones are near overflow
MAX_UNCHANGED_TRAJECTORIES = 5000
MAX_UNCHANGED_METROPOLIS_STEPS = 1_000_000


class DrawMonitor:
    """Watches the draws of one chain, whose columns are the `coordinates` of the parameters in `names`."""

    def __init__(self, names: Sequence[str], coordinates: Coordinates, settings: Settings) -> None:
        self._names = np.array(names)
        self._coordinates = coordinates
        self._thin = settings.thin
        self._max_steps = MAX_UNCHANGED_TRAJECTORIES if settings.hamiltonian else MAX_UNCHANGED_METROPOLIS_STEPS
        self._draws_per_step = settings.draws_per_step
        self._last_draw = np.full(len(names), np.nan)
        self._unchanged_steps = np.zeros(len(names), int)

    def check_finite(self, draws: Array) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            is_finite = (abs(self._coordinates.parameters(draws)[0]) < MAX_MAGNITUDE).all(0)
        if not is_finite.all():
            raise UserError(
                f"a chain has run off to infinity in {listing(self._names[~is_finite])}, so the posterior is improper; "
                "give finite bounds or a proper prior"
            )

    def check_draws(self, draws: Array) -> None:
        """Raise `UserError` if `draws`, which follow those of the last call, are infinite or have stalled."""
        self.check_finite(draws)
        has_changed = (draws != self._last_draw).any(0)
        self._unchanged_steps = np.where(has_changed, 0, self._unchanged_steps + len(draws) * self._thin)
        self._last_draw = draws[-1]
        is_stalled = self._unchanged_steps > self._max_steps * self._draws_per_step
        if is_stalled.any():
            raise UserError(
                f"a chain has stalled: {listing(self._names[is_stalled])} did not change in {self._max_steps} steps; "
                "check that the likelihood is finite and continuous there, or mark the parameter `stepwise`"
            )
