"""The catalogue of a target's modes, which fits, evidences and best fits all start from.

Each partition (ordering, octant) is searched by scans whose spacing follows the width of its modes, and from the
mirror images of the others' modes. A tempered pass from the prior then checks the result. Whatever that pass finds is
added, and the check is repeated.
"""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from mach3py.errors import UserError
from mach3py.inference.mode_search.local_approximation import approximate_covariance
from mach3py.inference.mode_search.masses import ModeMasses, estimate_masses
from mach3py.inference.mode_search.partition_mixture import PartitionMixture
from mach3py.inference.mode_search.partition_search import MAX_MODES, PartitionSearch
from mach3py.inference.mode_search.propriety import check_bounded, check_tails
from mach3py.inference.mode_search.search_density import Bounds, Mode, SearchDensity
from mach3py.inference.mode_search.search_space import CoordinateKind, SearchSpace
from mach3py.inference.mode_search.tempered_pass import Particles, run_tempered_pass
from mach3py.packing import Array, Ints, Reals
from mach3py.samplers.target import Target

MAX_PASSES = 5
MIN_SAMPLING_BARRIER = 2.0  # in log density; chains cross a lower one by themselves, so it separates no masses
MAX_UNCOVERED_FRACTION = 0.03  # of a pass's particles
MIN_REPORTED_MASS = 1e-3  # a partition with less does not make the catalogue incomplete
MAX_OPEN_COORDINATES = 12  # besides those that must be open
MAX_REGULAR_DIMENSION = 4  # of the mixtures, besides the coordinates that must be in them
MAX_IRREGULAR_DIMENSION = 10  # the same if there may be a funnel
MIN_CONSTRAINT_RATIO = 30  # the prior's range over the width, from which a pass explores a nuisance too
IMAGE_COUNT = 3  # modes of each partition whose images are tried in the others
MAX_TESTED_PARTICLES = 48
SCANNED_PARTICLE_COUNT = 2


class ModeCatalogue(NamedTuple):
    """The result of a mode search.

    Attributes
    ----------
    partitions
        The modes and the covariance of each partition. The best log density of an empty one is -inf.
    mixtures, masses
        For the partitions that are not empty; absent if there is none, or if no masses were requested.
    is_complete
        False if the last tempered pass still found further mass.
    """

    partitions: list[PartitionSearch]
    mixtures: list[PartitionMixture]
    masses: ModeMasses | None
    is_complete: bool


def build_catalogue(
    density: SearchDensity,
    space: SearchSpace,
    rng: np.random.Generator,
    with_masses: bool = True,
    hints: Array | None = None,
) -> ModeCatalogue:
    """Find the modes of every partition of a target and, if `with_masses`, the mass of each.

    `hints` are rows of points that are known to be probable. With masses, an improper posterior raises `UserError`.
    """
    builder = _CatalogueBuilder(density, space, rng, with_masses)
    builder.scan_partitions()
    if hints is not None:
        for partition, search in enumerate(builder.searches):
            search.maximize_from_points(hints[density.target.region_of(hints) == partition][:MAX_TESTED_PARTICLES])
    unconfirmed = builder.confirm_by_tempering()
    if not with_masses:
        return ModeCatalogue(builder.searches, [], None, not unconfirmed)
    builder.report("estimating the masses")
    mixtures = list(builder.mixtures.values())
    if not mixtures:
        return ModeCatalogue(builder.searches, [], None, True)
    masses = estimate_masses(mixtures)
    partition_masses = dict(zip(builder.mixtures, masses.partition_masses, strict=True))
    is_complete = all(partition_masses.get(partition, 0) < MIN_REPORTED_MASS for partition in unconfirmed)
    return ModeCatalogue(builder.searches, mixtures, masses, is_complete)


def find_nearest_modes(density: SearchDensity, space: SearchSpace) -> list[PartitionSearch]:
    """Maximize in each partition from the image of the target's start, and approximate the density there."""
    target = density.target
    start = density.evaluate_mode(target.start)
    home = int(target.region_of(target.start))
    precision = density.compute_curvature(target.start)
    covariance = approximate_covariance(density, start, Bounds(*target.box(home)), precision)
    reference = target.start
    searches: dict[int, PartitionSearch] = {}
    partitions = sorted(range(2 ** len(target.mirrors)), key=lambda partition: partition != home)
    for count, partition in enumerate(partitions):
        density.monitor.report(f"maximizing in partition {count + 1} of {len(partitions)}")
        bounds = Bounds(*target.box(partition))
        position, signs = reflect_into(bounds, _get_pivots(target), reference)
        search = searches[partition] = PartitionSearch(density, space, bounds, covariance * np.outer(signs, signs), ())
        search.maximize_from_guess(position)
        _refine_best_mode(search)
        if partition == home:
            reference = search.best.position
            covariance = search.covariance
    return [searches[partition] for partition in sorted(searches)]


def reflect_into(bounds: Bounds, pivots: Mapping[int, float], position: Reals) -> tuple[Reals, Reals]:
    """Return the mirror image of `position` in `bounds`, and for each coordinate -1 if it was reflected, else 1."""
    image = position.copy()
    signs = np.ones(len(position))
    lower, upper = bounds
    for index, pivot in pivots.items():
        if lower[index] <= image[index] <= upper[index]:
            continue
        image[index] = 2 * pivot - image[index]
        signs[index] = -1
        margin = 0.05 * (upper[index] - lower[index])
        if not lower[index] < image[index] < upper[index] and math.isfinite(margin):
            image[index] = np.clip(image[index], lower[index] + margin, upper[index] - margin)
    return np.clip(image, lower, upper), signs


def _refine_best_mode(search: PartitionSearch) -> None:
    """Approximate the density at the best mode of `search`, and maximize again with that covariance."""
    check_bounded(search)
    search.set_covariance(search.approximate_at(search.best))
    search.maximize_from_guess(search.best.position)
    search.optimize_discontinuous()


def _get_pivots(target: Target) -> dict[int, float]:
    return {mirror.coordinate: mirror.pivot for mirror in target.mirrors}


class _CatalogueBuilder:
    def __init__(self, density: SearchDensity, space: SearchSpace, rng: np.random.Generator, with_masses: bool) -> None:
        self._density = density
        self._target = density.target
        self._space = space
        self._rng = rng
        self._with_masses = with_masses
        self.searches = find_nearest_modes(density, space)
        self.mixtures: dict[int, PartitionMixture] = {}
        self._approximated = [search.best for search in self.searches]
        self._multimodal: set[int] = set()
        self._reflected: list[Reals] = []
        if with_masses:
            check_tails(self._get_best_search())
            for search in self.searches:
                search.min_barrier = MIN_SAMPLING_BARRIER
        required = self._get_required_coordinates()
        optional = self._rank_by_constraint(space.kinds >= CoordinateKind.AMPLITUDE, required)
        self._open_coordinates = required | set(optional[:MAX_OPEN_COORDINATES])

    def report(self, activity: str) -> None:
        mode_count = sum(len(search.significant_modes) for search in self.searches)
        self._density.monitor.report(f"{activity}; {mode_count} found")

    def scan_partitions(self) -> None:
        """Scan the open coordinates in every partition, and all others through the best mode."""
        self._scan_and_reflect()
        self.report("scanning the nuisances")
        search = self._get_best_search()
        others = np.setdiff1d(np.arange(self._density.size), search.open_coordinates)
        known = list(search.modes)
        if search.scan_through(search.best, others):
            self._register_new_modes(search, known, others)
            self._scan_and_reflect()

    def confirm_by_tempering(self) -> set[int]:
        """Run passes until each partition has had one that found nothing, and return the partitions that have not."""
        unconfirmed = set(range(len(self.searches)))
        particles: dict[int, Particles] = {}
        self._update_mixtures(particles)
        for pass_index in range(MAX_PASSES):
            best_before = [search.best.log_density for search in self.searches]
            coordinates_before = self._select_mixture_coordinates()
            for partition in sorted(unconfirmed):
                self.report(f"independent pass {pass_index + 1} in partition {partition + 1} of {len(self.searches)}")
                particles[partition], has_further_mass = self._check_partition(partition)
                if not has_further_mass:
                    unconfirmed.remove(partition)
            self._scan_and_reflect()
            for partition, search in enumerate(self.searches):
                if search.best.log_density > best_before[partition] + 1:
                    unconfirmed.add(partition)
            if self._with_masses and not np.array_equal(coordinates_before, self._select_mixture_coordinates()):
                unconfirmed.add(self.searches.index(self._get_best_search()))
            self._update_mixtures(particles)
            if not unconfirmed:
                break
        return unconfirmed

    def _check_partition(self, partition: int) -> tuple[Particles, bool]:
        """Run one pass and add the modes that it leads to. Return its particles, and whether they show further mass."""
        search = self.searches[partition]
        coordinates = self._select_tempered_coordinates(search)
        particles = run_tempered_pass(search, coordinates, self._rng)
        if not len(particles.positions):
            return particles, False
        known = list(search.modes)
        random_rows = self._rng.permutation(len(particles.positions))
        tested = particles.positions[
            np.concatenate([[0], random_rows[: min(len(random_rows) // 2, MAX_TESTED_PARTICLES)]])
        ]
        new_count = search.maximize_from_points(np.concatenate([tested, particles.earlier_positions]))
        general = coordinates[self._space.kinds[coordinates] == CoordinateKind.GENERAL]
        general = general[(search.peak_counts[general] > 1) | self._space.is_logarithmic[general]]
        for row in random_rows[:SCANNED_PARTICLE_COUNT] if len(general) and len(coordinates) > 1 else ():
            new_count += search.scan_through(Mode(particles.positions[row], particles.log_densities[row]), general)
        if new_count:
            self._register_new_modes(search, known, coordinates)
        if not new_count or partition not in self.mixtures:
            return particles, False
        return particles, self.mixtures[partition].measure_uncovered_fraction(particles) > MAX_UNCOVERED_FRACTION

    def _scan_and_reflect(self) -> None:
        """Scan through new modes and try their mirror images, until neither gives more."""
        for _ in range(MAX_PASSES):
            for partition, search in enumerate(self.searches):
                self.report(f"scanning partition {partition + 1} of {len(self.searches)}")
                search.add_open_coordinates(self._open_coordinates | self._multimodal)
                search.scan_new_modes()
                if self._with_masses and search.has_dropped_modes:
                    raise UserError(
                        f"the posterior has more than {MAX_MODES} isolated modes of similar height; bound or combine "
                        "the parameters that are symmetric or periodic, or sample one mode with sampler.jumps: none"
                    )
                self._multimodal |= search.multimodal_coordinates
                self._approximate_best_mode(partition)
            if not self._try_images():
                return

    def _approximate_best_mode(self, partition: int) -> None:
        """Renew a partition's covariance if its best mode is no longer the one that was approximated."""
        search = self.searches[partition]
        offsets = self._target.difference(search.best.position, self._approximated[partition].position)
        if (abs(offsets) > search.widths).any():
            _refine_best_mode(search)
            self._approximated[partition] = search.best

    def _try_images(self) -> int:
        new_count = 0
        for source in self.searches:
            for mode in source.significant_modes[:IMAGE_COUNT]:
                if any(mode.position is position for position in self._reflected):
                    continue
                self._reflected.append(mode.position)
                for search in self.searches:
                    if search is not source:
                        image = reflect_into(search.bounds, _get_pivots(self._target), mode.position)[0]
                        new_count += search.maximize_from_points(image[None])
        return new_count

    def _register_new_modes(self, search: PartitionSearch, known: list[Mode], candidates: Ints) -> None:
        """Mark as multimodal the one of `candidates` that best separates each new mode from the nearest `known` one."""
        known_positions = np.array([mode.position for mode in known])
        for mode in search.significant_modes:
            distances = abs(self._target.difference(known_positions, mode.position))[:, candidates]
            distances /= search.widths[candidates]
            nearest = distances[np.argmin(distances.max(1))]
            if nearest.max() > 3:
                self._multimodal.add(int(candidates[np.argmax(nearest)]))

    def _update_mixtures(self, particles: dict[int, Particles]) -> None:
        if not self._with_masses:
            return
        coordinates = self._select_mixture_coordinates()
        for partition, search in enumerate(self.searches):
            if search.best.log_density == -math.inf:
                continue
            self.report(f"fitting a mixture in partition {partition + 1} of {len(self.searches)}")
            mixture = self.mixtures.get(partition)
            if (
                mixture is None
                or not np.array_equal(mixture.coordinates, coordinates)
                or len(mixture.modes) != len(search.significant_modes)
                or search.best.log_density > mixture.modes[0].log_density + 1
            ):
                mixture = self.mixtures[partition] = PartitionMixture(search, coordinates, self._rng)
                mixture.adapt_components()
            if partition in particles:
                mixture.adapt_components(particles[partition])

    def _get_best_search(self) -> PartitionSearch:
        return max(self.searches, key=lambda search: search.best.log_density)

    def _get_required_coordinates(self) -> set[int]:
        """Return the coordinates that separate known modes, or are of a kind that often does."""
        is_required = self._space.kinds == CoordinateKind.OSCILLATION
        optional = np.flatnonzero(self._target.periodic | self._space.is_logarithmic)[:MAX_OPEN_COORDINATES]
        multimodal = {index for index in self._multimodal if self._space.is_separable[index]}
        mirrored = {mirror.coordinate for mirror in self._target.mirrors}
        return {*np.flatnonzero(is_required).tolist(), *optional.tolist(), *multimodal, *mirrored}

    def _rank_by_constraint(self, is_candidate: Array, excluded: Iterable[int], min_ratio: float = 0) -> list[int]:
        """Return the candidates whose prior range exceeds `min_ratio` widths, those with the most widths first."""
        ratios = (self._space.upper - self._space.lower) / self._get_best_search().widths
        is_candidate = is_candidate & self._space.is_separable & (ratios > min_ratio)
        is_candidate[list(excluded)] = False
        candidates = np.flatnonzero(is_candidate).tolist()
        return sorted(
            candidates, key=lambda index: (self._space.kinds[index] != CoordinateKind.GENERAL, -ratios[index])
        )

    def _select_mixture_coordinates(self) -> Ints:
        is_open = (self._space.kinds >= CoordinateKind.AMPLITUDE) | (self._density.size <= MAX_REGULAR_DIMENSION)
        selected = self._get_required_coordinates()
        search = self._get_best_search()
        if search.is_frequency.any():
            # A funnel has a frequency, and an amplitude that can reach a bound, where the frequency is free.
            positions = np.array([mode.position for mode in search.significant_modes])
            clearances = np.minimum(positions - search.bounds.lower, search.bounds.upper - positions).min(0)
            optional = self._rank_by_constraint(
                search.is_frequency | is_open & (clearances < 6 * search.widths), selected
            )
            selected.update(optional[: max(MAX_IRREGULAR_DIMENSION - len(selected), 0)])
        selected.update(self._rank_by_constraint(is_open, selected)[: max(MAX_REGULAR_DIMENSION - len(selected), 0)])
        selected = selected or set(self._rank_by_constraint(self._space.is_separable, ())[:1])
        return np.array(sorted(selected), np.int64)

    def _select_tempered_coordinates(self, search: PartitionSearch) -> Ints:
        """Return the open coordinates and, in the best partition, the nuisances that the data constrain most."""
        selected = self._open_coordinates | set(self._select_mixture_coordinates().tolist())
        if search is self._get_best_search():
            is_nuisance = self._space.kinds == CoordinateKind.NUISANCE
            is_nuisance[: self._target.rough] = False
            nuisances = self._rank_by_constraint(is_nuisance, selected, MIN_CONSTRAINT_RATIO)
            selected |= set(nuisances[: max(MAX_OPEN_COORDINATES - len(selected), 0)])
        return np.array(sorted(selected), np.int64)
