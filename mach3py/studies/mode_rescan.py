"""Searches a region for its best mode again, when the data or the held values are not those of the catalogue."""

from collections.abc import Sequence

import numpy as np

from mach3py.inference.covariances import condition_covariance
from mach3py.inference.mode_search.partition_search import PartitionSearch, SearchEffort
from mach3py.inference.mode_search.search_density import Bounds
from mach3py.model.likelihood import Likelihood
from mach3py.packing import Reals
from mach3py.studies.landscape import Landscape

# Only the best mode is needed, and the catalogue has covered what lies far away.
EFFORT = SearchEffort(depth=6, scan_depth=25, min_rescans=1, max_distance=100)
MAX_CATALOGUE_STARTS = 8


class ModeRescan:
    """The scans of the mode search, for one thread and the data in `likelihood`."""

    def __init__(self, landscape: Landscape, likelihood: Likelihood | None) -> None:
        self._landscape = landscape
        self._density, self.evaluator = landscape.make_search_density(likelihood)

    def find_best_mode(self, region: int, minimum: Reals, held: Sequence[int]) -> Reals:
        """Return the best point in `region` that shares the `held` parameters with `minimum`, a local minimum of χ²."""
        landscape = self._landscape
        coordinates = landscape.search_coordinates
        slopes = coordinates.parameters(coordinates.unsheared(landscape.centres[region]))[1]
        covariance = condition_covariance(landscape.covariance(region) / np.outer(slopes, slopes), held)[0]
        bounds = Bounds(*self._density.target.box(region))
        scanned = set(landscape.scanned_coordinates).difference(held)
        search = PartitionSearch(self._density, landscape.search_space, bounds, covariance, scanned, EFFORT)
        search.add_mode(self._density.evaluate_mode(bounds.clip(coordinates.unsheared(minimum))), search.widths)
        starts = landscape.modes[region][:MAX_CATALOGUE_STARTS].copy()
        fixed = [*held, *range(landscape.target.rough)]
        starts[:, fixed] = minimum[fixed]
        search.maximize_from_points(coordinates.unsheared(starts))
        search.scan_new_modes()
        best = landscape.rank_modes(search.modes, region)[0][0]
        best[list(held)] = minimum[list(held)]
        return best
