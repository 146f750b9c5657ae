"""What went into a model: the data that earlier fits have absorbed, and what a chain must remember of its priors."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from mach3py.errors import UserError
from mach3py.model.measurements import measured
from mach3py.packing import Array
from mach3py.parameters.joint_priors import Joint
from mach3py.parameters.tracker import Tracker

if TYPE_CHECKING:
    from mach3py.model.model import Model

TELLING = 4  # with this many numbers other than 0, two data sets are not the same by chance
MARGINAL_DRAWS = 200_000
MARGINAL_BINS = 100


def reached(model: "Model") -> list[str]:
    """The parameters that the likelihood depends on."""
    tracker, feeds = model.parameters, model.prepared.layout.stages
    slots = {slot for spec in model.config.measurements.values() for slot in measured(spec, tracker)}
    return [name for name, slot in tracker.slots.items() if feeds[slot] or slot in slots]


def absorbed(model: "Model") -> dict[str, str]:
    """The hashes of the earlier fits' data, none of which may count twice.

    Under another name, the same numbers are the same data if they are telling, or measure a handed-over parameter.
    """
    config, tracker, seen, found = model.config, model.parameters, dict(model.identity.data), dict[str, str]()
    for position, fit in enumerate(tracker.earlier):
        slots, first = {tracker.slots.get(name) for name in fit.parameters}, fit.first_fit
        suspect = [name for name, spec in config.measurements.items() if measured(spec, tracker) & slots]
        with config.at("prior_from", position):
            for name, value in first.data.items():
                twins = [key for key in seen if seen[key] == value and (name in first.telling or key in suspect)]
                if twins or name in seen:
                    remedy = "" if twins or seen[name] == value else ", or rename it if it holds other data"
                    raise UserError(
                        f"{fit.path} has absorbed {name}, and {(*twins, name)[0]} would count it twice; remove that "
                        f"from this fit{remedy}"
                    )
        found, seen = found | first.data, seen | first.data
    return found


def earlier_evidence(tracker: Tracker) -> tuple[float, float]:
    fits = [fit.first_fit for fit in tracker.earlier]
    if not all(fit.whole and fit.first_fit.log_evidence is not None for fit in tracker.earlier):
        return math.nan, math.nan
    return sum((fit.log_evidence or 0.0 for fit in fits), 0.0), math.hypot(*(fit.error or 0.0 for fit in fits))


def handed_over_error(tracker: Tracker, points: Array, weights: Array) -> float:
    """What the noise of the earlier fits' chains adds to the error of ln Z, given weighted draws of this posterior."""
    variance = 0.0
    for fit in tracker.earlier:
        x = np.array([tracker.value(tracker.meaning(name), points) for name in fit.parameters])
        variance += fit.density.sensitivity(x, weights) / fit.first_fit.ess
    return math.sqrt(variance)


def record(model: "Model") -> dict[str, Any]:
    tracker, data = model.parameters, model.likelihood.measurements.unbinned
    telling = [name for name, counts in model.data.items() if np.count_nonzero(counts) >= TELLING]
    telling += [key for name in data for key, found in data[name].observations(name).items() if len(found[0])]
    return {
        "data_hashes": model.identity.data,
        "telling_data": telling,
        "constrained": model.constrained,
        "assumed": {
            name: tracker[name].start for name in reached(model) if name not in tracker.free and not tracker[name].blind
        },
        "unreduced_priors": tracker.unreduced,
        "earlier_fits": [fit.first_fit.model_dump() for fit in tracker.earlier],
        "joint_priors": {str(i): _joint_record(prior, tracker) for i, prior in enumerate(tracker.joint)},
    }


def _joint_record(prior: Joint, tracker: Tracker) -> dict[str, Any]:
    """With each free parameter's marginal density at some points, from a histogram. Nothing exact depends on those."""
    from mach3py.parameters.factors import joint_factor

    marginals = {}
    if not any(tracker[name].improper for name in prior.names):
        factor = joint_factor(prior, tracker)
        for item, draws in zip(
            factor.items,
            factor.draw(np.random.default_rng(0), MARGINAL_DRAWS // max(len(prior.names) // 20, 1)),
            strict=True,
        ):
            counts, edges = np.histogram(draws if item.gap is None else abs(draws), MARGINAL_BINS)
            points = np.r_[edges[0], (edges[1:] + edges[:-1]) / 2, edges[-1]]
            marginals[item.name] = [points.tolist(), np.pad(counts + 0.5, 1, "edge").tolist()]
    return prior.record() | {"marginals": marginals}
