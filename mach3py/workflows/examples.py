"""Copies a shipped example, with its plug-ins, into a folder of the user's."""

import json
import re
from pathlib import Path

from mach3py.config.plugins import plugin_module
from mach3py.errors import UserError, unknown
from mach3py.files import find_file, shipped

PLUGIN = re.compile(r"(?:\.\./)+samples/(\w+\.py)")
PART = re.compile(r"parts/(\w+)\.yaml")
NEIGHBOUR = re.compile(r"[\w-]+\.(?:csv|yaml)\b")
DATA = re.compile(r"folder: DATA\b")


def write_example(folder: Path, example: str, data: Path | None = None) -> Path:
    """Write `folder`/fit.yaml and what it needs, and return its path. No file that differs is replaced.

    `data` is the folder of an experiment's release, for the examples that read one.
    """
    paths = (path for pattern in ("*.yaml", "methods/*.yaml") for path in sorted(shipped("configs").glob(pattern)))
    examples = {path.stem: path for path in paths}
    if example not in examples:
        raise unknown("example", example, examples)
    configs = {"fit.yaml": examples[example].read_text("utf-8")}
    configs |= {
        f"{n}.yaml": shipped(f"configs/parts/{n}.yaml").read_text("utf-8") for n in PART.findall(configs["fit.yaml"])
    }
    configs |= _neighbours(examples[example]) if examples[example].parent.name == "methods" else {}
    if (data is None) == any(map(DATA.search, configs.values())):
        problem = "takes no --data" if data else "needs --data FOLDER; docs/experiments.md says what to download"
        raise UserError(f"the example {example} {problem}")
    files, place = dict[str, str](), f"folder: {json.dumps(str(Path(data or '').absolute()), ensure_ascii=False)}"
    for name, text in configs.items():
        files |= {plugin: shipped(f"samples/{plugin}").read_text("utf-8") for plugin in PLUGIN.findall(text)}
        files[name] = DATA.sub(lambda _: place, PART.sub(r"\1.yaml", PLUGIN.sub(r"\1", text)))
    for name in files if data else ():
        if name.endswith(".py"):
            _check_release(name, Path(data or ""))
    for name, text in files.items():
        if (folder / name).exists() and (folder / name).read_bytes() != text.encode():
            raise UserError(f"{folder / name} exists and differs from the example; choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_bytes(text.encode())
    return folder / "fit.yaml"


def _neighbours(config: Path) -> dict[str, str]:
    """The tables and configs beside a config that it names outside its comments, and those that they name."""
    found = dict[str, str]()
    for name in NEIGHBOUR.findall(re.sub(r"#.*", "", config.read_text("utf-8"))):
        if (path := config.with_name(name)).is_file():
            found |= {name: path.read_text("utf-8")} | (_neighbours(path) if path.suffix == ".yaml" else {})
    return found


def _check_release(plugin: str, data: Path) -> None:
    module = plugin_module(str(shipped(f"samples/{plugin}")))
    find_file(data, module.MAIN_FILE, module.SOURCE)
