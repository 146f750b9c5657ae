"""Best fits of an ensemble of toys: biases, the goodness of fit, and how often the ordering comes out right."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from mach3py.model.model import Model
from mach3py.packing import Array
from mach3py.studies.landscape import Landscape
from mach3py.studies.minimiser import lowest
from mach3py.studies.pieces import Piece, Pieces
from mach3py.studies.replicas import held_measurements
from mach3py.studies.survey import survey
from mach3py.studies.threads import Threads
from mach3py.studies.toy_maker import ToyMaker, blocks, count_failures, joined_pieces, stacked
from mach3py.studies.truths import Truths

BLOCK = 10


class Recovery(NamedTuple):
    """Of fitted minus true values: the short way round a circle, and of absolute values where there are two signs."""

    bias: float
    bias_error: float
    spread: float
    two_signs: bool
    true: Array
    fitted: Array


class Ensemble(NamedTuple):
    """Arrays have one item for each toy, which is NaN if its fit has failed. Averages leave those out."""

    count: int  # type: ignore[assignment]
    failed: int
    failures: dict[str, int]
    parameters: dict[str, Recovery]
    chi2: Array
    observed_chi2: float  # of the model's own data
    p_value: float  # the share of toys whose χ² is no less
    p_value_error: float
    ordering_delta_chi2: Array | None  # inverted minus normal
    observed_ordering_delta_chi2: float | None
    right_ordering: float | None
    held_measurements: list[str]


def ensemble(
    landscape: Landscape, source: Model | None, truths: Truths, count: int, seed: int, names: Sequence[str],
    pieces: Pieces, threads: Threads, unblind: bool,
) -> Ensemble | None:  # fmt: skip
    landscape, minima = survey(landscape, threads)
    make = partial(ToyMaker, landscape, seed, source)
    made = pieces.gather(threads, f"toys, in {BLOCK}s", partial(_fit, truths), blocks(count, BLOCK), make)
    if pieces.is_part:
        return None
    toys = joined_pieces(made)
    good, observed = toys["failure"] == "", lowest(minima)
    chi2, fitted = (np.where(good[:, None], toys[key], np.nan) for key in ("chi2", "x"))
    observed_chi2, rise, observed_rise, right = math.nan if observed.failure else observed.chi2, None, None, None
    if orderings := landscape.orderings(unblind):
        every = np.vstack([chi2, [math.nan if m.is_doubtful else m.chi2 for m in minima]])
        rises = every[:, orderings["inverted"]].min(1) - every[:, orderings["normal"]].min(1)
        rise, observed_rise = rises[:-1], float(rises[-1])
        is_normal = np.isin(landscape.target.region_of(toys["truth"]), orderings["normal"])
        right = _mean(np.where(is_normal, rise > 0, rise < 0)[good])
    p_value = math.nan if observed.failure else _mean(chi2.min(1)[good] >= observed_chi2)
    recoveries = _recoveries(landscape, toys["truth"], fitted, names)
    return Ensemble(
        count, int(np.sum(~good)), count_failures(toys["failure"]), recoveries,
        chi2.min(1), observed_chi2, p_value, share_error(p_value, int(good.sum())), rise, observed_rise, right,
        held_measurements(landscape.model),
    )  # fmt: skip


def share_error(share: float, count: int) -> float:
    """Binomial; a share of 0 or 1 is not taken to be exact."""
    share = (share * count + 1) / (count + 2)
    return math.sqrt(share * (1 - share) / count) if count else math.nan


def _mean(values: Array) -> float:
    return float(values.mean()) if len(values) else math.nan


def _fit(truths: Truths, maker: ToyMaker, numbers: range) -> Piece:
    land = maker.minimiser.landscape

    def one(number: int) -> dict[str, object]:
        truth = land.point(maker.make(truths, number))
        best = lowest(minima := maker.minimiser.everywhere(land.start_for(truth)))
        return {"truth": truth, "x": best.x, "chi2": [m.chi2 for m in minima], "failure": best.failure}

    return stacked(map(one, numbers))


def _recoveries(landscape: Landscape, true: Array, fitted: Array, names: Sequence[str]) -> dict[str, Recovery]:
    errors = landscape.target.difference(fitted, true)
    signed = [mirror.coordinate for mirror in landscape.target.mirrors if mirror.pivot == 0]
    errors[:, signed] = abs(fitted[:, signed]) - abs(true[:, signed])
    errors, found = errors[np.isfinite(fitted[:, 0])], {}
    for name in names:
        i = landscape.names.index(name)
        spread = float(errors[:, i].std(ddof=1)) if len(errors) > 1 else math.nan
        found[name] = Recovery(
            _mean(errors[:, i]), spread / math.sqrt(len(errors) or 1), spread, i in signed, true[:, i], fitted[:, i]
        )
    return found
