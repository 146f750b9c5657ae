"""A sampler as `init` and `step` over an explicit state. How steps are divided among calls changes nothing."""

from dataclasses import replace

import numpy as np

from mach3py.packing import Array, Ints, Packed, Reals
from mach3py.samplers import jumps
from mach3py.samplers.chain import FAILED, LOG_DENSITY, Chain, Region
from mach3py.samplers.loop import STATISTICS, Plan, run_steps
from mach3py.samplers.mixture_moves import MixtureBuffers
from mach3py.samplers.state import Geometry, Settings, State, Survey
from mach3py.samplers.target import Target
from mach3py.samplers.warmup import end_window, first_duration, first_scales, widths_of, window_ends

DISPERSION = 1.5  # starts are this many widths from a mode
WORTH_A_START = 10.0  # modes this far below the best, in log density, still get chains
MOST_GUIDE_ERROR = 0.7  # in log density; 38% of trajectories are then lost to it


def default_warmup(hamiltonian: bool, dimension: int, gradient_cost: float) -> int:
    """Where gradients are cheap, a longer warm-up costs little and gives a better metric."""
    if not hamiltonian:
        return 100_000 + 50 * dimension
    return 160 if gradient_cost > 5e6 else int(np.clip(2e8 / gradient_cost, 600, min(500 + 60 * dimension, 3000)))


class Sampler:
    """Serves one thread. Each draw is a row: the coordinates, then `STATISTICS`."""

    def __init__(self, target: Target, settings: Settings) -> None:
        self.target, self.settings = target, settings
        self._ends, self._warmup_thin = window_ends(settings)
        self.warmup_rows = self._ends[-1]
        self._regions: tuple[Geometry, list[Region]] | None = None
        self._guide_errors: dict[bytes, float] = {}
        proposal = target.proposal
        buffers = np.zeros(len(proposal.weights)), *np.zeros((2, len(proposal.coordinates)))
        self._mixture = Packed(MixtureBuffers(proposal, *buffers))

    def init(self, survey: Survey, seed: int, index: int) -> State:
        """The state of chain `index`, at a dispersed point. Chains take turns at the modes that matter."""
        target, settings = self.target, self.settings
        rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(index,)))
        regions = target.region_of(survey.modes)
        centres = np.array([survey.modes[np.argmax(regions == region)] for region in range(len(survey.factors))])
        turn = index % np.count_nonzero(survey.heights >= survey.heights[0] - WORTH_A_START)
        factor, factors = survey.factors[regions[turn]], survey.factors
        x = self._dispersed(survey.modes[turn], factor, rng)
        if settings.step_scales is not None:
            factors = np.array([np.diag(settings.step_scales)] * len(factors), np.float32)
        scales = first_scales(target, settings, widths_of(factor))
        smooth = np.setdiff1d(np.arange(target.rough, len(x)), target.proposal.exclusive_coordinates)
        trajectories = settings.hamiltonian and len(smooth) > 0
        return State(
            Geometry(survey.modes, centres, factors), x, target.log_density(x), dict(rng.bit_generator.state),
            warmed=0, window=np.empty((0, len(x) + len(STATISTICS))),
            scales=scales, tally=np.zeros(2 * len(scales)), travel=np.zeros(len(x)),
            duration=first_duration(len(x)) * trajectories, aim=0.8 if trajectories else 0.234 + 0.2 / len(x),
            rough_updates=3 * bool(trajectories and target.rough), fast_sweeps=1.0 * bool(trajectories and target.fast),
        )  # fmt: skip

    def warm(self, state: State, rows: int) -> State:
        """Up to `rows` more rows of warm-up, stopping at the end of a window."""
        window = next(k for k, end in enumerate(self._ends) if end > state.warmed)
        rows = min(rows, self._ends[window] - state.warmed)
        state, made = self._run(state, rows, self._warmup_thin, self.settings.step_scales is None)
        state = replace(state, warmed=state.warmed + rows, window=np.concatenate([state.window, made]))
        return end_window(self.target, self.settings, state, window) if state.warmed == self._ends[window] else state

    def step(self, state: State, draws: int, first_draw: int = 0) -> tuple[State, Array]:
        """This many draws, with nothing adapting. `first_draw` is how many the chain has, if a step makes several."""
        return self._run(state, draws, self.settings.thin, False, self.settings.draws_per_step, first_draw)

    def _dispersed(self, mode: Reals, factor: Array, rng: np.random.Generator) -> Reals:
        target = self.target
        lower, upper = target.box(int(target.region_of(mode)))
        least = target.log_density(mode) - 4 * DISPERSION**2 * (len(mode) + 5)
        for attempt in range(100):
            x = mode + DISPERSION * 0.9**attempt * rng.standard_normal(len(mode)) @ factor
            x = target.wrap(np.where(x < lower, 2 * lower - x, np.where(x > upper, 2 * upper - x, x)))
            if (lower <= x).all() and (x <= upper).all() and target.log_density(x) > least:
                return x
        return mode

    def _regions_of(self, geometry: Geometry) -> list[Region]:
        if self._regions is None or self._regions[0] is not geometry:
            target, count, everything = self.target, len(geometry.factors), np.arange(len(self.target.start))
            cheap = np.union1d(target.fast, [mirror.coordinate for mirror in target.mirrors]).astype(np.int64)
            if self.settings.jumps == "modes":
                widths = (
                    widths_of(geometry.factors) if self.settings.step_scales is None else np.ones_like(geometry.centres)
                )
                maps = jumps.between_modes(target, geometry.modes, widths)
            else:
                maps = jumps.reflections(target)
            whole, fast = (jumps.jumps_by_region(maps, count, allowed) for allowed in (everything, cheap))
            factors = geometry.factors
            if len(fixed := np.setdiff1d(target.proposal.exclusive_coordinates, np.arange(target.rough))):
                factors = factors.copy()
                factors[:, fixed] = 0  # they have no correlations in the metric, so their columns are then 0 too
            regions = [Region(*target.box(r), geometry.centres[r], factors[r], whole[r], fast[r]) for r in range(count)]
            self._regions = geometry, regions
        return self._regions[1]

    def _guide(self, geometry: Geometry) -> Ints:
        """The target's guide if it is close enough where the chain is, and else nothing."""
        if self.target.guide is None or not self.settings.hamiltonian:
            return np.empty(0, np.int64)
        region = int(self.target.region_of(geometry.modes[0]))
        if (key := geometry.centres[region].tobytes()) not in self._guide_errors:
            self._guide_errors[key] = self.target.guide_error(
                region, geometry.centres[region], geometry.factors[region]
            )
        return self.target.guide if self._guide_errors[key] < MOST_GUIDE_ERROR else np.empty(0, np.int64)

    def _run(
        self, state: State, rows: int, thin: int, adapting: bool, draws_per_step: int = 1, first_draw: int = 0
    ) -> tuple[State, Array]:
        target, n, regions = self.target, len(state.x), self._regions_of(state.geometry)
        bounded = np.any([np.isfinite(ends) for region in regions for ends in (region.lower, region.upper)], 0)
        chain = Chain(
            target.words, self._guide(state.geometry), target.rough, np.array(target.fast, np.int64),
            np.flatnonzero(bounded), target.lower, target.period,
            np.array([mirror.coordinate for mirror in target.mirrors], np.int64),
            np.array([mirror.pivot for mirror in target.mirrors], float),
            regions, state.x.copy(), np.array([state.log_density, 0, 0, 0, 0, 0, 0]),
            state.scales.copy(), state.tally.copy(), state.travel.copy(), *np.zeros((6, n)),
        )  # fmt: skip
        chance = 0.5 if self.settings.jumps == "flip" else 1.0 if state.duration else 0.1
        draws = np.empty((rows, n + len(STATISTICS)))
        plan = Plan(
            duration=state.duration,
            aim=state.aim,
            rough_updates=state.rough_updates,
            fast_sweeps=state.fast_sweeps if draws_per_step == 1 else max(state.fast_sweeps / 2, 1),
            jump_chance=chance,
            adapting=adapting,
            thin=thin,
            draws_per_step=draws_per_step,
            first_draw=first_draw,
            mixture_chance=1.0 if self.settings.hamiltonian else chance,
            mixture=self._mixture.words,
            draws=draws,
        )
        rng = np.random.default_rng(0)
        rng.bit_generator.state = state.generator
        packed = Packed(chain), Packed(plan)
        run_steps(target.density.dispatcher, packed[0].words, packed[1].words, rng)
        if chain.status[FAILED]:
            target.fail(chain.x)
        return replace(
            state, x=chain.x, log_density=float(chain.status[LOG_DENSITY]), generator=dict(rng.bit_generator.state),
            scales=chain.scales, tally=chain.tally, travel=chain.travel,
        ), draws  # fmt: skip
