"""Variants of a model for comparison: with parameters held, or with other priors. The data stay as they are."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from mach3py.config.fields import Number
from mach3py.config.loading import Overrides, load_config
from mach3py.errors import UserError, listing, located, unknown
from mach3py.model.model import Model

TESTS = "theta13", "cp"
PRIOR_SECTIONS = {"parameters", "correlations", "principal_components", "joint_priors", "ordering_prior"}
Null = str | Mapping[str, float]


def nulls_of(model: Model, test: str) -> list[str]:
    """What a standard question holds fixed."""
    if test not in TESTS:
        raise unknown("test", test, TESTS)
    tracker, role = model.parameters, "delta_cp" if test == "cp" else "sin2_theta13"
    if item := tracker.role(role):
        return [f"{item.name}={value}" for value in (("0", "pi") if test == "cp" else ("0",))]
    if test == "theta13" and tracker.defines(role):  # derived, perhaps from the angle itself
        sources = [name for name in tracker.free if tracker.slots[name] in tracker.meaning(role).names]
        if len(sources) == 1 and tracker.value(tracker.meaning(role), tracker.vector({sources[0]: 0.0})) == 0:
            return [f"{sources[0]}=0"]
    raise UserError(f"no parameter has the name or role {role}; say what to hold with --null NAME=VALUE")


def held(model: Model, null: Null) -> tuple[str, Model]:
    """A label, and the model with parameters fixed, as in "delta_cp=pi" or "a=0,b=1". The bounds need not allow it."""
    tracker, parameters, labels = model.parameters, dict(model.config.parameters), []
    for key, given in null.items() if isinstance(null, Mapping) else _pairs(null):
        with located(f"--null {key}={given}"):
            tracker.meaning(name := tracker.aliases.get(key, key))
            if name not in tracker.free or name not in parameters:
                raise UserError(f"{key} is not a free parameter with an entry of its own; name one that is")
            if (item := tracker[name]).blind:
                raise UserError(f"{key} is blind, and a test of its value would show it; remove `blind` first")
            value = number(given)
        changes: dict[str, Any] = {"value": (item.nominal,), "fixed_at": (value,), "prior": None}
        changes |= {} if item.allows(value) else {"bounds": None, "abs_bounds": None}
        parameters[name] = parameters[name].model_copy(update=changes)
        labels.append(f"{name} = {given}")
    return ", ".join(labels), _variant(model, {"parameters": parameters})


def number(given: str | float) -> float:
    """As a config would read it."""
    try:
        return float(TypeAdapter(Number).validate_python(given))
    except ValidationError:
        raise UserError(f"'{given}' is not a finite number; write one such as 0 or pi") from None


def with_prior(model: Model, overrides: Overrides) -> Model:
    """The model with other priors, given as for `--set`."""
    overrides = overrides if isinstance(overrides, Mapping) else list(overrides)
    for text in overrides:
        if text.partition("=")[0].partition(".")[0].strip() not in (sections := _prior_sections(model)):
            raise UserError(f"'{text}' is not a change of prior; change a key under {listing(sorted(sections))}")
    changed = load_config(model.config.model_dump(include=(sections := _prior_sections(model))), overrides)
    return _variant(model, {title: getattr(changed, title) for title in sections})


def check_same_data(models: Mapping[str, Model]) -> None:
    """Evidences can be compared only if they are probabilities of the same observations, with the same constants."""
    (label, first), *others = models.items()
    for name, other in others:
        ours, theirs = first.identity.data, other.identity.data
        different = [key for key in ours | theirs if ours.get(key) != theirs.get(key) and not _close(first, other, key)]
        if different and sorted(ours.values()) != sorted(theirs.values()):
            raise UserError(
                f"{label} and {name} are fits of different data ({listing(different)}), so their evidences cannot be "
                "compared; give both the same data, and change a model with `fixed_at`, which leaves Asimov data alone"
            )
        if _constants(first) != _constants(other):
            raise UserError(
                f"{label} and {name} use different statistics or covariances, whose likelihoods leave out different "
                "constants; give both the same"
            )


def _constants(model: Model) -> tuple[list[str], list[float]]:
    """What decides the constant that ln L leaves out: the statistics, and the determinants of covariances."""
    terms = model.likelihood.covariances
    logs = (np.log(t.per_sigma).sum() + np.linalg.slogdet(t.precision)[1] / 2 for t in terms)
    return sorted(spec.statistic for spec in model.config.samples.values()), sorted(round(float(x), 6) for x in logs)


def _close(one: Model, other: Model, sample: str) -> bool:
    """Asimov data can differ in their rounding."""
    a, b = one.data.get(sample), other.data.get(sample)
    return a is not None and b is not None and a.shape == b.shape and np.allclose(a, b, 1e-9, 0)


def _prior_sections(model: Model) -> set[str]:
    return PRIOR_SECTIONS & type(model.config).model_fields.keys()


def _pairs(text: str) -> list[tuple[str, str]]:
    pairs = [part.partition("=") for part in text.split(",")]
    if not all(name.strip() and value.strip() for name, _, value in pairs):
        raise UserError(f"--null {text}: write NAME=VALUE, or several with commas")
    return [(name.strip(), value.strip()) for name, _, value in pairs]


def _variant(model: Model, sections: Mapping[str, Any]) -> Model:
    return Model(model.config.model_copy(update=sections)).with_data(model.data)
