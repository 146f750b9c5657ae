"""From a config's `sampler` section and a call's arguments to a run's settings and header."""

import secrets
from dataclasses import asdict
from typing import Any

import numpy as np

from mach3py.chains.records import Record
from mach3py.chains.stored import FORMAT_VERSION, get_draws_per_step
from mach3py.config.loading import validated
from mach3py.config.spec import SamplerSpec
from mach3py.errors import UserError, listing
from mach3py.model.model import Model
from mach3py.model.target import estimate_update_cost, gradient_cost, list_fast_parameters
from mach3py.samplers.loop import STATISTICS
from mach3py.samplers.sampler import default_warmup
from mach3py.samplers.state import Settings

DEFAULT_ESS = 1000
CHEAP_DRAWS_PER_STEP = 4
MAX_SWEEP_COST = 0.5  # in gradients, of an update of each oscillation parameter and a jump
MAX_REPEATED_COLUMNS = 100  # with more, the further draws would mostly fill the file with copies


def with_arguments(spec: SamplerSpec, **arguments: Any) -> SamplerSpec:
    """The section with the arguments that are not None. A stopping rule among them replaces the config's."""
    given = {key: value for key, value in arguments.items() if value is not None}
    own = spec.model_dump(exclude={"draws", "target_ess"} if given.keys() & {"draws", "target_ess"} else None) | given
    if own.get("draws") is None and own.get("target_ess") is None:
        own["target_ess"] = DEFAULT_ESS
    return validated(SamplerSpec, own, "the fit's options")


def sampler_settings(spec: SamplerSpec, model: Model) -> Settings:
    names = model.sampled
    hamiltonian, scales = spec.method == "hamiltonian", None
    if spec.step_scales:
        with model.config.at("sampler", "step_scales"):
            given = {name: width for key, width in spec.step_scales.items() for name in model.parameters.expand([key])}
            if missing := [name for name in names if name not in given]:
                raise UserError(f"give a width for {listing(missing)} too")
        scales = np.array([given[name] for name in names])
    warmup = default_warmup(hamiltonian, len(names), gradient_cost(model)) if spec.warmup is None else spec.warmup
    thin = spec.thin or (1 if hamiltonian else len(names) // 10 or 1)
    return Settings(hamiltonian, warmup, thin, spec.jumps, scales, _choose_draws_per_step(spec, model))


def _choose_draws_per_step(spec: SamplerSpec, model: Model) -> int:
    """Further draws of the oscillation parameters smooth their contours. They must not count toward `draws` unasked."""
    fast = list_fast_parameters(model)
    if spec.draws_per_step:
        if spec.draws_per_step > 1 and not fast:
            with model.config.at("sampler", "draws_per_step"):
                raise UserError("no oscillation parameter can be updated on its own in this model; remove the key")
        return spec.draws_per_step
    is_default_run = spec.method == "hamiltonian" and spec.target_ess and not (spec.draws or spec.thin)
    if not is_default_run or spec.tail or spec.both_orderings or len(model.parameters.stored) > MAX_REPEATED_COLUMNS:
        return 1
    is_cheap = bool(fast) and estimate_update_cost(model, fast) * (len(fast) + 1) <= MAX_SWEEP_COST
    return CHEAP_DRAWS_PER_STEP if is_cheap else 1


def make_header(model: Model, spec: SamplerSpec, settings: Settings) -> Record:
    """All that a reader of the chain needs to know about where it came from."""
    tracker = model.parameters
    sampler = {"method": spec.method, "warmup": settings.warmup, "thin": settings.thin, "jumps": spec.jumps}
    sampler["draws_per_step"] = settings.draws_per_step
    bias = {"tail": spec.tail, "tail_sigma": spec.tail_sigma or 3.0, "both_orderings": bool(spec.both_orderings)}
    return {
        "format_version": FORMAT_VERSION,
        "model": model.identity.model,
        "inputs": model.identity.inputs,
        "config": model.config.model_dump(exclude={"sampler", "batch"}),
        "sampler": sampler | {"step_scales": spec.step_scales} | bias,
        "seed": secrets.randbits(32) if spec.seed is None else spec.seed,
        "chains": spec.chains,
        "names": tracker.stored,
        "statistics": list(STATISTICS),
        "free": tracker.free,
        "blind": [name for name in tracker.stored if tracker.is_blind(name)],
        "aliases": tracker.aliases,
        "parameters": {name: asdict(tracker[name]) for name in tracker.stored if name in tracker},
        "correlations": {str(i): {"names": b.names, "matrix": b.correlation} for i, b in enumerate(tracker.blocks)},
        "normal_ordering_prior": tracker.ordering.normal if tracker.ordering else None,
        **model.record,
    }


def check_same_run(old: Record, new: Record, spec: SamplerSpec) -> None:
    """A run continues only with the model and the settings that it began with. Those left to defaults are kept."""
    remedy = "restore it, or choose another folder"
    if old["model"] != new["model"]:
        files = [path for path, value in new["inputs"].items() if old["inputs"].get(path, value) != value]
        what = f"{listing(files)} has changed" if files else "the config or its events have changed"
        raise UserError(f"this run belongs to another model: {what}; {remedy}")
    old_options = old | old["sampler"] | {"draws_per_step": get_draws_per_step(old)}
    new_options = new | new["sampler"]
    for key in ("chains", "seed", *new["sampler"]):
        before = old_options[key]
        now = new_options[key]
        if before != now and getattr(spec, key) is not None:
            raise UserError(f"this run began with {key} = {before}, not {now}; {remedy}")
