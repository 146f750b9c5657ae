"""Remembers the plug-ins that this user's own configs have named, so that a chain file can bring in no others."""

import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from mach3py.caches import section
from mach3py.config.fake_data import generating_config
from mach3py.config.fields import Spec, specs_in
from mach3py.config.plugin_spec import Function
from mach3py.config.sample_spec import Data, Source
from mach3py.files import digest, file_digest


class Call(NamedTuple):
    """A plug-in with all that the config passes to it."""

    source: str  # its file or module
    code: str | None  # the hash of that, if it can be found
    mark: str

    @property
    def is_known(self) -> bool:
        with suppress(OSError), section("plug-ins") as folder:
            return (folder / self.mark).exists()
        return False


def remember_plugins(config: Spec) -> None:
    for call in calls_of(config):
        with suppress(OSError), section("plug-ins") as folder:
            (folder / call.mark).touch()


def calls_of(config: Spec) -> Iterator[Call]:
    """All in a config and in those that make its fake data, found without running any."""
    for item in specs_in(config):
        if isinstance(item, Source) and item.reader:
            yield _call(item.reader, item.options, item.file)
        elif isinstance(item, Function) and item.function:
            yield _call(item.function, item.options)
        elif isinstance(item, Data) and item.config:
            yield from calls_of(generating_config(item.config))


def _call(reference: str, *arguments: Any) -> Call:
    path = _file_of(source := reference.rpartition(":")[0])
    code = file_digest(path) if path and path.is_file() else None
    text = json.dumps([reference, code, arguments], default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x))
    return Call(source, code, digest(text))


def _file_of(source: str) -> Path | None:
    """Where a plug-in's code lies, found without importing it or its packages."""
    if source.endswith(".py"):
        return Path(source)
    parts, spec = source.split("."), None
    if parts[0] in sys.stdlib_module_names:
        return None
    if file := getattr(sys.modules.get(source), "__file__", None):
        return Path(file)
    for depth in range(len(parts)):
        folders = list(spec.submodule_search_locations or ()) if spec else None
        if not (spec := PathFinder.find_spec(parts[depth], folders)):
            return None
    return Path(spec.origin) if spec and spec.origin else None
