"""Everything that a chain's future depends on. A state is a checkpoint."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from mach3py.packing import Array, Reals


class Survey(NamedTuple):
    """The modes at which chains start, best first, and by region the upper triangular F whose Fᵀ F is the metric."""

    modes: Array
    heights: Reals
    factors: Array


@dataclass(frozen=True)
class Settings:
    hamiltonian: bool
    warmup: int  # steps
    thin: int
    jumps: str = "modes"
    step_scales: Reals | None = None  # hand-set Metropolis widths, which replace all tuning
    draws_per_step: int = 1  # all but the first of them move only the fast coordinates


@dataclass(frozen=True)
class Geometry:
    """The large part of a state, which changes only a few times in warm-up. All but `modes` are by region."""

    modes: Array
    centres: Array
    factors: Array


@dataclass(frozen=True)
class State:
    geometry: Geometry
    x: Reals
    log_density: float
    generator: dict[str, Any]
    warmed: int  # warm-up rows made so far
    window: Array  # the rows of the current warm-up window
    scales: Reals
    tally: Reals
    travel: Reals
    duration: float
    aim: float
    rough_updates: int
    fast_sweeps: float
