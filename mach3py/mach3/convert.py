"""Converts a MaCh3 fitter config, and all that it names, into one of ours."""

from pathlib import Path

import numpy as np

from mach3py.config.fields import listed
from mach3py.config.loading import load_config
from mach3py.config.plugins import find_plugin, plugin_module
from mach3py.config.systematic_spec import parameter_of
from mach3py.config.yaml_files import dump_yaml
from mach3py.errors import UserError, listing
from mach3py.files import check_not_input, replacing, shipped
from mach3py.mach3.documents import Output
from mach3py.mach3.parameters import convert_parameters, read_systematics
from mach3py.mach3.samples import convert_handler
from mach3py.mach3.systematics import convert_systematics
from mach3py.model.model import scalar_formulas
from mach3py.parameters.tracker import Tracker
from mach3py.spectra.event_files import Opener
from mach3py.spectra.prepare import prepare

READERS = {"TutorialSamples": "mach3_tutorial.py", "DUNESamples": "mach3_dune.py"}


def convert(fitter: str | Path, output: str | Path, reader: str | Path | None = None, force: bool = False) -> list[str]:
    """Write a config that is MaCh3's model, and return a line for each thing that is not carried over.

    Paths in MaCh3's files are relative to the working directory, as for MaCh3. `reader` is a Python file with
    `read(path)` and `FUNCTIONAL`, as in docs/mach3.md; those for MaCh3's tutorial and DUNE's beam fit are built in.
    Splines and large matrices go to a .tables.npz file beside the config. An existing config is replaced only with
    `force`.
    """
    out = Output(Path(output))
    if out.path.exists() and not force:
        raise UserError(f"{out.path} exists; choose another name, or replace it with --force")
    general = out.open(fitter).child("General")
    keys = [key for key in general.content if key.endswith("Samples")]
    if len(keys) != 1:
        raise general.error("TutorialSamples", "one key ending in Samples must list the sample files")
    if reader is None and keys[0] not in READERS:
        raise general.error(
            keys[0], "MaCh3 reads these events in C++; write that as a reader, and give it with --reader"
        )
    beside = out.path.parent / READERS.get(keys[0], "")
    source = Path(reader or (beside if beside.exists() else shipped(f"samples/{beside.name}"))).absolute()
    find_plugin(f"{source}:read")

    settings = general.child("Systematics")
    systematics = read_systematics([out.open(path) for path in listed(settings["XsecCovFile"])])
    convert_parameters(systematics, settings, out)
    name, hooks = out.input(reader or beside), vars(plugin_module(str(source)))
    hook = hooks.get("sample", lambda *_: {})
    samples = [
        s for path in listed(general[keys[0]]) for s in convert_handler(out.open(path), systematics, name, hook, out)
    ]
    convert_systematics(systematics, samples, hooks.get("FUNCTIONAL", {}), out)
    if "finish" in hooks:
        hooks["finish"](out.config, general)
    if seed := int(general.get("Seed", 0)):  # 0 asks MaCh3 for a random one
        out.config["sampler"] = {"seed": seed}
    for document in out.documents.values():
        if unread := list(dict.fromkeys(document.unread())):
            out.notes.append(f"{document.file}: {', '.join(unread)}")

    for path in out.path, out.arrays_path:
        check_not_input(path, [*out.documents, source])
    out.path.parent.mkdir(parents=True, exist_ok=True)
    if reader is None and not beside.exists():
        beside.write_bytes(source.read_bytes())
    with replacing(out.arrays_path) as temporary, temporary.open("wb") as file:
        np.savez(file, allow_pickle=False, **out.arrays)
    _write(out, Path(fitter))
    if _allow_empty(out):
        _write(out, Path(fitter))
    return out.notes


def _write(out: Output, fitter: Path) -> None:
    sections = dump_yaml({title: section for title, section in out.config.items() if section})
    with replacing(out.path) as temporary:
        temporary.write_text(f"# Converted from MaCh3's {fitter.name!r} by mach3py convert.\n{sections}", "utf-8")


def _allow_empty(out: Output) -> bool:
    """MaCh3 accepts a parameter that reaches no event, so the converted config must. True if there are any."""
    config = load_config(out.path)
    tracker = Tracker(config)
    files = [file for sample in config.samples.values() for source in sample.events or () for file in source.file]
    if missing := [file for file in files if "*" not in str(file) and not file.exists()]:
        out.notes.append(f"not checked against the events, since {listing(missing, 1)} cannot be found")
        return False
    unreached = prepare(config, tracker, Opener(), scalar_formulas(config, tracker)).unreached
    for position in unreached:
        out.config["systematics"][position]["allow_empty"] = True
    if names := dict.fromkeys(parameter_of(config.systematics[position]) for position in unreached):
        out.notes.append(f"marked allow_empty, since they reach no event in some samples: {', '.join(names)}")
    return bool(unreached)
