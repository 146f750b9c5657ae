"""The model that a run was fitted with, for the studies that begin from a chain."""

from pathlib import Path

from mach3py.chains.records import Record
from mach3py.config.known_plugins import calls_of
from mach3py.config.loading import load_config
from mach3py.errors import UserError, listing, located
from mach3py.files import file_digest
from mach3py.fitting.rounding import differs_by_rounding
from mach3py.model.model import Model, load
from mach3py.results.chain import Chain

REMEDY = "restore it, or give the config (in Python, the model) as well"


def model_of(chain: Chain, model: Model | str | Path | None = None) -> Model:
    """The model of a run: `model` or its config if that is given, else rebuilt from the config that the run holds.

    Rebuilding runs a plug-in only if this user's own config has named it, unchanged. Any other model is refused.
    """
    header = chain.stored.header
    with located(chain.stored.path):
        if not header.get("model") or "config" not in header:
            raise UserError("this chain was not made by `fit`, so its model is not known; give a run of `fit`")
        if model is None:
            try:
                model = _rebuilt(header)
            except UserError as error:
                raise UserError(f"its model cannot be rebuilt ({error}); {REMEDY}") from None
        model = model if isinstance(model, Model) else load(model)
        if "probe" in header and model.identity.model != header["model"] and _is_rounding(model, header):
            return model
        if model.identity.model != header["model"] and chain.stored.data.keys() == model.data.keys():
            model = model.with_data(chain.stored.data)
        if model.identity.model != header["model"]:
            raise UserError(f"this run belongs to another model: the config or its inputs have changed; {REMEDY}")
    return model


def _is_rounding(model: Model, header: Record) -> bool:
    config = model.config.model_dump(exclude={"sampler", "batch"})
    return differs_by_rounding(model, header, {"config": config, "inputs": model.identity.inputs})


def _rebuilt(header: Record) -> Model:
    """A chain file may come from anyone, so all is checked before a plug-in is imported."""
    files = {Path(name): value for name, value in header["inputs"].items() if not Path(name).is_dir()}
    if missing := [path for path in files if not path.is_file()]:
        raise UserError(f"the fit read {listing(missing)}, which is no longer there")
    config = load_config(header["config"])
    for call in calls_of(config):
        if call.code not in files.values() or not call.code:
            raise UserError(f"the plug-in {call.source} is not the one that the fit ran, so it is not run")
        if not call.is_known:
            raise UserError(f"no config that you have loaded here uses {call.source} in this way, so it is not run")
    if changed := [path for path, value in files.items() if file_digest(path) != value]:
        raise UserError(f"{listing(changed)} has changed since the fit")
    return Model(config)
