"""The minimum of every region for a model's own data, from which the frequentist studies begin."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from mach3py.errors import UserError
from mach3py.fitting.progress import ProgressMonitor
from mach3py.inference.mode_search.catalogue import ModeCatalogue, build_catalogue
from mach3py.inference.mode_search.search_space import CoordinateKind
from mach3py.studies.landscape import Landscape
from mach3py.studies.minimiser import Minimiser, Minimum, lowest
from mach3py.studies.threads import Threads

MAX_POLISHED_MODES = 4
POLISHED_DEPTH = 2.0  # in log density; the catalogue leaves the last steps of a shift, which can reorder close modes


def survey(landscape: Landscape, threads: Threads) -> tuple[Landscape, list[Minimum]]:
    """The minima by region, from the catalogue of modes; and the landscape around them, which holds that catalogue."""
    density, evaluator = landscape.make_search_density(monitor=ProgressMonitor(threads.report))
    evaluator.workspace.use_threads(threads.count)
    catalogue = build_catalogue(density, landscape.search_space, np.random.default_rng(0), with_masses=False)
    modes, heights = zip(
        *(landscape.rank_modes(search.significant_modes, region) for region, search in enumerate(catalogue.partitions)),
        strict=True,
    )
    around = landscape.around([positions[0] for positions in modes])
    around.modes = list(modes)
    around.scanned_coordinates = _select_scanned_coordinates(catalogue, landscape)

    def minimize_region(minimiser: Minimiser, region: int) -> Minimum:
        count = int(np.count_nonzero(heights[region] >= heights[region][0] - POLISHED_DEPTH))
        first, *others = modes[region][: min(count, MAX_POLISHED_MODES)]
        minima = [minimiser.in_region(region, start, search=False) for start in others]
        return lowest([minimiser.in_region(region, first), *minima])

    regions = range(len(modes))
    make_minimiser = partial(Minimiser, around, is_thorough=True)
    minima = threads.map("best fits", minimize_region, regions, make_minimiser)
    return around, threads.map(
        "best fits", partial(Minimiser.retry_with_best_shifts, minima=minima), regions, make_minimiser
    )


def _select_scanned_coordinates(catalogue: ModeCatalogue, landscape: Landscape) -> list[int]:
    """Return the open coordinates if any may have several modes for other data. δCP has its own starts."""
    open_coordinates = catalogue.partitions[0].open_coordinates
    peak_counts = np.max([search.peak_counts for search in catalogue.partitions], axis=0)
    kinds = landscape.search_space.kinds
    is_general = kinds == CoordinateKind.GENERAL
    coordinates = [index for index in open_coordinates.tolist() if is_general[index] or index not in landscape.circles]
    may_interact = len(coordinates) > 1 and is_general[coordinates].any()
    return coordinates if may_interact or (peak_counts[coordinates] > 1).any() else []


def require_minimum(minima: Sequence[Minimum]) -> Minimum:
    if (best := lowest(minima)).failure:
        raise UserError(f"the best fit, from which this study begins, has failed: {best.failure}; see `optimize`")
    return best
