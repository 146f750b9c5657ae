"""Knows a model again on another kind of CPU, where readers may round differently, or in a release with more keys."""

import json
import math
import re
from typing import Any

import numpy as np

from mach3py.chains.records import Record
from mach3py.fitting.checkpoints import environment
from mach3py.model.coordinates import Coordinates
from mach3py.model.model import Model
from mach3py.model.target import make_target
from mach3py.samplers.state import Survey
from mach3py.samplers.target import Target


def make_probe(target: Target, modes: Survey) -> Record:
    """The log density at a point of no symmetry. At a mode, Asimov data would match any events."""
    mode = modes.modes[0]
    step = np.random.default_rng(0).standard_normal(len(mode)) @ modes.factors[int(target.region_of(mode))]
    points = (np.clip(target.wrap(mode + step / 2**k), target.lower, target.upper) for k in range(20))
    point = next((x for x in points if target.log_density(x) > -math.inf), mode)
    return {"point": point, "log_density": target.log_density(point), "environment": environment()}


def differs_by_rounding(model: Model, old: Record, new: Record) -> bool:
    """The run began in another environment, with the same config and files, and the model agrees at its probe."""
    probe, written = old["probe"], model.config.model_dump(exclude_defaults=True)
    new = new | {"config": _without_new_keys(new["config"], old["config"], written)}
    if probe["environment"] == environment() or _declared(old) != _declared(new):
        return False
    now = make_target(model, Coordinates(**old["coordinates"])).log_density(probe["point"])
    return math.isclose(now, probe["log_density"], rel_tol=1e-7, abs_tol=1e-5)


def _without_new_keys(item: Any, old: Any, written: Any) -> Any:
    """Leaves out the keys that are at their defaults, and that the release which wrote `old` did not have."""
    if all(isinstance(each, dict) for each in (item, old, written)):
        keys = (key for key in item if key in old or key in written)
        return {key: _without_new_keys(item[key], old.get(key), written.get(key, {})) for key in keys}
    if all(isinstance(each, list | tuple) and len(each) == len(item) for each in (item, old, written)):
        return [*map(_without_new_keys, item, old, written)]
    return item


def _declared(header: Record) -> tuple[str, list[str]]:
    """The config without the folders of its paths, and the hashes of its files."""
    text = json.dumps(header["config"], default=str, sort_keys=True)
    return re.sub(r'"/[^"]*/', '"', text), sorted(header["inputs"].values())
