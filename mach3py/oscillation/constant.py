"""Probabilities in constant density, and their adjoint."""

from typing import NamedTuple

from mach3py.compiled import fill, kernel
from mach3py.formulas.interpreter import Memory
from mach3py.oscillation.evolution import (
    BAR,
    ROW,
    ROWS_END,
    TILE,
    amplitudes_adjoint,
    solve,
    solve_adjoint,
    write_amplitudes,
    write_probabilities,
)
from mach3py.oscillation.mixing import COEFFICIENTS, Medium, mixing_adjoint, mixing_coefficients
from mach3py.packing import Ints, Reals

# The scratch after the tile: a row of 1/E, two of seeds, then the coefficients, their adjoints and their derivatives.
REACH, SEEDS, SHARED = ROWS_END, ROWS_END + ROW, ROWS_END + 3 * ROW
SCRATCH = SHARED + 3 * COEFFICIENTS


class Beam(NamedTuple):
    """Energies of one sign on one path. The probability of channel k at energy i goes to slot `out + k n + i`."""

    energies: Reals
    channels: Ints  # 3 × flavour before + flavour after; e, μ, τ are 0, 1, 2
    medium: Medium
    out: int


@kernel
def _solve(energies: Reals, scratch: Reals) -> None:
    for i in range(len(energies)):
        scratch[REACH + i] = 1 / energies[i]
    solve(energies, scratch[REACH:SEEDS], scratch[SHARED:], scratch[:ROWS_END])


@kernel
def oscillate(beam: Beam, memory: Memory) -> None:
    """Write the beam's probabilities to the table."""
    tile, shared, n = memory.scratch, memory.scratch[SHARED:], len(beam.energies)
    mixing_coefficients(beam.medium, memory.table, -1, shared)
    for start in range(0, n, TILE):
        energies = beam.energies[start : start + TILE]
        _solve(energies, tile)
        for k, channel in enumerate(beam.channels):
            write_probabilities(channel, shared, tile, memory.table[beam.out + k * n + start :][: len(energies)])


@kernel
def oscillate_adjoint(beam: Beam, memory: Memory) -> None:
    """Pass the adjoints of the beam's probabilities on to its inputs."""
    tile, shared, seeds, n = memory.scratch, memory.scratch[SHARED:], memory.scratch[SEEDS:], len(beam.energies)
    shared_bar = shared[COEFFICIENTS : 2 * COEFFICIENTS]
    mixing_coefficients(beam.medium, memory.table, -1, shared)
    fill(shared_bar, 0.0)
    for start in range(0, n, TILE):
        energies = beam.energies[start : start + TILE]
        _solve(energies, tile)
        fill(tile[BAR:ROWS_END], 0.0)
        for k, channel in enumerate(beam.channels):
            write_amplitudes(channel, shared, tile, len(energies), seeds)
            bars = memory.adjoint[beam.out + k * n + start :]
            for i in range(len(energies)):
                seeds[i], seeds[ROW + i] = 2 * bars[i] * seeds[i], 2 * bars[i] * seeds[ROW + i]
            amplitudes_adjoint(channel, shared, tile, len(energies), seeds, shared_bar)
        solve_adjoint(energies, tile[REACH:], shared, tile, shared_bar)
    mixing_adjoint(beam.medium, memory, shared_bar, shared[2 * COEFFICIENTS :])
