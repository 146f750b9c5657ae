"""Lays out the beams and the paths through the Earth that cover a set of points."""

from typing import NamedTuple

import numpy as np

from mach3py.config.oscillation_spec import Oscillation
from mach3py.errors import UserError, listing
from mach3py.formulas.layout import Layout
from mach3py.oscillation import constant, earth
from mach3py.oscillation.constant import Beam
from mach3py.oscillation.earth import Layer, Path
from mach3py.oscillation.evolution import TILE
from mach3py.oscillation.mixing import INPUTS, Medium
from mach3py.oscillation.rotation import Rotation
from mach3py.oscillation.shells import crossings, shells_of
from mach3py.packing import Array
from mach3py.parameters.tracker import Tracker
from mach3py.spectra import stages
from mach3py.spectra.grouping import count_distinct, distinct

RANGES = {
    **dict.fromkeys(("sin2_theta12", "sin2_theta13", "sin2_theta23", "electron_fraction"), (0, 1)),
    "delta_cp": (-7, 7),
    "baseline_km": (0, np.inf),
    "density_g_cm3": (0, 1000),
    "production_height_km": (0, 1000),
}
THROUGH_EARTH = stages.OSCILLATION | stages.PROPAGATION


class Queries(NamedTuple):
    """Probabilities that are wanted, all for neutrinos of one sign."""

    energy: Array
    cos_zenith: Array
    lift: Array  # of the production height
    channel: Array


class Media:
    """Makes the kernels' structures for one oscillation spec."""

    def __init__(self, spec: Oscillation, tracker: Tracker, layout: Layout) -> None:
        self._spec, self._tracker, self._layout = spec, tracker, layout
        self._inputs = {name: name for name in INPUTS}
        if not tracker.defines("dm2_32") and tracker.defines("dm2_31"):
            self._inputs["dm2_32"] = "dm2_31 - dm2_21"
        if missing := [name for name, text in self._inputs.items() if name == text and not tracker.defines(name)]:
            raise UserError(
                f"oscillation needs {listing(missing)}; define each as a parameter, a role or under derived"
            )
        self._shells = shells_of(spec.earth) if spec.earth else []
        self._radii = np.array([shell.outer_radius_km for shell in self._shells])

    def phases(self, queries: Queries) -> Array:
        """The fastest phase of each probability, at the nominal parameters."""
        spec, splitting = self._spec, abs(self._nominal(self._inputs["dm2_32"])) + abs(self._nominal("dm2_21"))
        if spec.earth:
            chords, lengths = crossings(self._radii, spec.earth.detector_depth_km, queries.cos_zenith)
            above = np.maximum(self._nominal(spec.earth.production_height_km) + queries.lift, 0)
            length = lengths.sum(0) + np.sqrt(chords**2 + above * (2 * self._radii[-1] + above)) - chords
        else:
            length = self._nominal(spec.baseline_km or "")
        return 2 * spec.constants.phase * splitting * length / queries.energy

    def beams(self, queries: Queries, sign: int) -> tuple[list[Beam], Array]:
        """Beams that cover the queries, and each query's slot."""
        spec, layout, (energy, _, _, channel) = self._spec, self._layout, queries
        path = {key: getattr(spec, key) for key in ("baseline_km", "density_g_cm3", "electron_fraction")}
        medium, beams, found = self._medium(path, sign, stages.OSCILLATION), [], np.empty(len(energy), np.int64)
        layout.need_scratch(constant.SCRATCH)
        # Channels on a common grid share their eigenvalues; event by event, each has energies of its own.
        shared = count_distinct([energy]) * count_distinct([channel]) < 2 * count_distinct([energy, channel])
        for rows in [np.arange(len(energy))] if shared else [channel == code for code in np.unique(channel)]:
            energies, column = np.unique(energy[rows], return_inverse=True)
            channels, row = np.unique(channel[rows].astype(np.int64), return_inverse=True)
            beams.append(Beam(energies, channels, medium, layout.allocate(len(energies) * len(channels))))
            found[rows] = beams[-1].out + row * len(energies) + column
        return beams, found

    def paths(self, queries: Queries, sign: int) -> tuple[list[Path], list[Rotation], Array]:
        """Paths and rotations that cover the queries, and each query's slot."""
        assert self._spec.earth
        layout, (example, point) = self._layout, distinct(queries[:3])
        energy, cos_zenith, lift = (column[example] for column in queries[:3])
        chords, lengths = crossings(self._radii, self._spec.earth.detector_depth_km, cos_zenith)
        height = self._slot("production_height_km", self._spec.earth.production_height_km, THROUGH_EARTH)
        paths, matrices, kind = [], np.empty(len(example), np.int64), distinct(list(lengths > 0))[1]
        for rows in (np.flatnonzero(kind == k) for k in np.unique(kind)):
            layers, order = self._layers(lengths[:, rows] / energy[rows], sign)
            out, index = layout.allocate(-(-len(rows) // TILE) * earth.MATRIX), np.arange(len(rows))
            paths.append(Path(energy[rows], layers, order, chords[rows], lift[rows], self._radii[-1], height, out))
            matrices[rows] = out + index // TILE * earth.MATRIX + index % TILE
            layout.need_scratch(earth.LAYERS + len(layers) * earth.PER_LAYER)
        angle, phase = (self._slot(name, name, stages.OSCILLATION) for name in ("sin2_theta23", "delta_cp"))
        rotations, found = [], np.empty(len(point), np.int64)
        for channel in np.unique(queries.channel).tolist():
            points, index = np.unique(matrices[point[queries.channel == channel]], return_inverse=True)
            out = layout.allocate(len(points))
            rotations.append(Rotation(points.astype(np.uint32), channel // 3, channel % 3, sign, angle, phase, out))
            found[queries.channel == channel] = out + index
        return paths, rotations, found

    def _layers(self, reaches: Array, sign: int) -> tuple[list[Layer], Array]:
        """The layers of paths that cross the same shells, and their order. Equal crossings share a layer."""
        count, crossed = len(self._shells), list[tuple[int, Array]]()
        for shell, reach in zip([*reversed(range(count)), *range(count)], reaches, strict=True):
            if reach.any():
                turning = crossed and crossed[-1][0] == shell
                crossed.append((shell, reach + crossed.pop()[1] if turning else reach.copy()))
        unique = {(shell, reach.tobytes()): (self._shells[shell], reach) for shell, reach in crossed}
        matter = [
            ("0", "0", np.empty(0)),
            *((s.density_g_cm3, s.electron_fraction, reach) for s, reach in unique.values()),
        ]
        rotated = {"sin2_theta23": "0", "delta_cp": "0", "baseline_km": "1"}
        layers = [
            Layer(self._medium(rotated | {"density_g_cm3": rho, "electron_fraction": ye}, sign, THROUGH_EARTH), reach)
            for rho, ye, reach in matter
        ]
        return layers, np.array([0, *(1 + list(unique).index((shell, reach.tobytes())) for shell, reach in crossed)])

    def _medium(self, path: dict[str, str], sign: int, stage: int) -> Medium:
        texts, constants = self._inputs | path, self._spec.constants
        slots = np.array([self._slot(name, text, stage) for name, text in texts.items()])
        varied = np.flatnonzero([bool(self._tracker.bind(text).names) for text in texts.values()])
        return Medium(slots, varied, sign, constants.phase, constants.matter)

    def _slot(self, name: str, text: str, stage: int) -> int:
        low, high = RANGES.get(name, (-np.inf, np.inf))
        if not low <= (value := self._nominal(text)) <= high:
            raise UserError(f"{name} is {value:g}, and must lie in [{low:g}, {high:g}]; check its unit")
        return self._layout.scalar(self._tracker.bind(text), stage)

    def _nominal(self, text: str) -> float:
        return self._tracker.value(self._tracker.bind(text), self._tracker.nominal)
