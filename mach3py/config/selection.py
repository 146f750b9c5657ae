"""Keeps some of a config's data, so that one file serves for each stage of a fit."""

from mach3py.config.spec import Config, matching
from mach3py.errors import UserError, listing


def selected(config: Config) -> Config:
    """The config as if only the data under `use`, and what acts on them, had been written."""
    if not config.use:
        return config
    sections = {title: getattr(config, title) for title in ("samples", "unbinned", "measurements")}
    with config.at("use"):
        kept = set(matching("sample or measurement", config.use, (name for part in sections.values() for name in part)))
    changes = {title: {name: spec for name, spec in part.items() if name in kept} for title, part in sections.items()}
    changes["covariances"], systematics = {}, {}
    for label, covariance in config.covariances.items():
        with config.at("covariances", label):
            if kept.issuperset(names := matching("sample", covariance.samples, config.samples)):
                changes["covariances"][label] = covariance
            elif kept.intersection(names):
                raise UserError(f"it joins {listing(names)}, and `use` parts them; use all of them or none")
    for position, spec in enumerate(config.systematics):
        with config.at("systematics", position):
            names = matching("sample", spec.samples, config.samples) if spec.samples else list(config.samples)
        if kept.issuperset(names):
            systematics[position] = spec
        elif left := tuple(name for name in names if name in kept):
            systematics[position] = spec.model_copy(update={"samples": spec.samples and left, "allow_empty": True})
    narrowed = config.model_copy(update={**changes, "systematics": tuple(systematics.values()), "use": None})
    if config.systematics:  # so that messages still name the right lines
        narrowed._written = type(config._written)(config._written)
        narrowed._written["systematics"] = [config._written["systematics"][position] for position in systematics]
    return narrowed
