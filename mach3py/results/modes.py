"""A chain beside the catalogue of modes that its run began with: their visits, and the modes that it never visited."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from mach3py.arrays import Array
from mach3py.chains.records import Record
from mach3py.chains.stored import Stored
from mach3py.inference.mode_search.mode_cells import ModeCells

SIGNIFICANCE = 4.5  # standard errors by which a visit fraction and a mass may differ
ABSOLUTE_TOLERANCE = 0.005  # of their difference
MIN_WATCHED_MASS = 0.02  # the visits of a mode with at least this mass must reach the target ESS
MAX_WATCHED_MODES = 8
INCOMPLETE = "the independent passes from the prior kept finding further modes"


class ChainModes:
    """The `modes` entry of a header, which docs/chain-format.md describes. Mode 0 is the heaviest."""

    def __init__(self, stored: Stored) -> None:
        self._stored = stored
        self.record: Record = stored.header["modes"]
        self.masses: Array = np.exp(self.record["log_masses"])
        self._cells = ModeCells(*(self.record[key] for key in ModeCells._fields))

    @property
    def watched_modes(self) -> list[int]:
        """Those whose visits count as a quantity that must converge."""
        modes = np.flatnonzero(self.masses > MIN_WATCHED_MASS)[:MAX_WATCHED_MODES].tolist()
        return modes if len(modes) > 1 else []

    def classify_draws(self, stored: Stored) -> Array:
        """Return the mode of each draw of `stored`, shaped (chain, draw); -1 in a partition without any."""
        points = np.column_stack([stored.read("posterior", name).ravel() for name in self.record["names"]])
        return self._cells.classify_points(points).reshape(stored.shape)

    @cached_property
    def visit_fractions(self) -> Array:
        """The fraction of the draws' weight in each mode."""
        counts = np.bincount(
            self.classify_draws(self._stored).ravel() + 1, self._stored.weights(), len(self.masses) + 1
        )
        return counts[1:] / math.prod(self._stored.shape)

    def find_problems(self, ess: float) -> list[str]:
        """Return the reasons to doubt that a chain with this least `ess` holds every mode in its right proportion."""
        if "problems" in self.record:
            return list(self.record["problems"])
        problems = [] if self.record["is_complete"] else [INCOMPLETE]
        if len(self.masses) == 1:
            return problems
        lowest, highest = self._get_mass_ranges()
        expected = np.clip(self.visit_fractions, lowest, highest)
        variances = np.maximum(expected * (1 - expected), self.visit_fractions * (1 - self.visit_fractions))
        tolerances = SIGNIFICANCE * np.sqrt(variances / max(ess, 1)) + ABSOLUTE_TOLERANCE
        excess = abs(self.visit_fractions - expected) - tolerances
        mode = int(np.argmax(excess))
        if excess[mode] > 0 and self.is_blind:
            problems.append("the chains' visits to the modes disagree with the modes' masses")
        elif excess[mode] > 0:
            problems.append(
                f"mode {mode + 1} holds {self.masses[mode]:.1%} of the mass and {self.visit_fractions[mode]:.1%} of "
                "the draws"
            )
        return problems

    @property
    def is_blind(self) -> bool:
        return not set(self.record["names"]).isdisjoint(self._stored.header.get("blind", ()))

    def get_draws(self) -> Stored:
        """Return the catalogue's few weighted draws of each mode, as a chain with the run's priors."""
        header = {key: value for key, value in self._stored.header.items() if key not in ("modes", "convergence")}
        rows = {name: row for row, name in enumerate(self.record["draw_names"])}

        def read_column(group: str, name: str) -> Array:
            return self.record["draws"][rows[name]][None]

        shape = 1, len(self.record["draw_modes"])
        return replace(self._stored, header=header | {"statistics": []}, shape=shape, read=read_column)

    def derive_record(self, ess: float, log_factors: Array | None) -> Record:
        """Return the entry for other weights than the run's, against which visits can no longer be checked.

        It keeps the problems of this chain, whose least ESS is `ess`. `log_factors` are those of the new posterior
        over the old at `get_draws`; None if they are unknown.
        """
        log_weights = self.record["draw_log_weights"] + (-np.inf if log_factors is None else log_factors)
        log_masses = np.full(len(self.masses), -np.inf)
        np.logaddexp.at(log_masses, self.record["draw_modes"], log_weights)
        return self.record | {
            "problems": self.find_problems(ess),
            "draw_log_weights": log_weights,
            "log_masses": log_masses,
        }

    def _get_mass_ranges(self) -> tuple[Array, Array]:
        """Return the least and greatest probability of each mode that the errors of the masses allow."""
        errors = self.record["log_errors"]
        variances = np.square(self.masses * errors)
        others = np.maximum(self.masses.sum() - self.masses, 1e-300)
        other_errors = np.sqrt(np.maximum(variances.sum() - variances, 0)) / others
        factors = np.exp(SIGNIFICANCE * np.hypot(errors, other_errors.clip(max=errors.max())))
        return self.masses / (self.masses + others * factors), self.masses / (self.masses + others / factors)


def get_modes(stored: Stored) -> ChainModes | None:
    """Return the modes of a chain, unless it has no catalogue, as those of other programs do not."""
    return ChainModes(stored) if "modes" in stored.header else None
