"""Identifies a model by what it holds, wherever its files lie."""

from contextlib import ExitStack
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np

from mach3py.config.fake_data import generating_config
from mach3py.config.fields import Spec
from mach3py.config.plugins import plugin_file
from mach3py.config.readers import must_run
from mach3py.config.sample_spec import Data, Source
from mach3py.config.spec import Config
from mach3py.files import digest, file_digest
from mach3py.spectra.event_files import Opener, files_of


class Identity:
    """`model` is a hash of everything but the sampler's settings; `inputs` has the hash of each file.

    `data` has, by sample or measurement, a hash of what was observed and of nothing else.
    Most readers are run and their columns hashed, since they may read files that the config does not name.
    """

    def __init__(self, config: Config, opener: Opener) -> None:
        self.inputs: dict[str, str] = {}
        self._opener, self._others = opener, dict[Path, Identity]()
        sections = []
        for title in sorted(Config.model_fields.keys() - {"sampler", "batch", "include", "use"}):
            section = getattr(config, title)
            entries = (
                section.items()
                if isinstance(section, dict)
                else enumerate(section)
                if isinstance(section, tuple)
                else [("", section)]
            )
            for key, entry in entries:
                with config.at(title, key):
                    sections.append((title, key, self._content(entry)))
        self.model = digest(repr(sections))
        self.data = {
            name: digest(repr(self._content(spec.observed(name)))) for name, spec in config.measurements.items()
        }

    def observe(self, data: dict[str, Any]) -> None:
        """Note these observations, by name."""
        self.data = self.data | {name: digest(repr(self._content(found))) for name, found in data.items()}

    def observe_counts(self, data: dict[str, Any]) -> None:
        """The last digits of Asimov data depend on the rest of the config, so fractions count in single precision."""
        self.observe({name: np.where(x % 1, x.astype(np.float32), x) for name, x in data.items()})

    def with_data(self, data: dict[str, Any]) -> "Identity":
        """That of the same model with these counts."""
        other = copy(self)
        other.model = digest(self.model, repr(self._content(data)))
        other.observe_counts(data)
        return other

    def _content(self, item: Any) -> Any:
        if isinstance(item, Spec):
            fields = {key: value for key, value in item if value is not None}
            for key in {"reader", "function"} & fields.keys():
                fields[key] = plugin_file(fields[key]), fields[key].rpartition(":")[2]
            if isinstance(item, Data) and item.config:
                if item.config not in self._others:
                    self._others[item.config] = Identity(generating_config(item.config), self._opener)
                self.inputs |= self._others[item.config].inputs
                fields["config"] = self._others[item.config].model
            if isinstance(item, Source):
                fields["file"] = files_of(item)
                if must_run(item):
                    fields["file"], fields["options"] = (), self._columns(item)
            return self._content(fields)
        if isinstance(item, dict):
            return [(str(key), self._content(value)) for key, value in item.items()]
        if isinstance(item, list | tuple):
            return [self._content(value) for value in item]
        if isinstance(item, Path):
            return self.inputs.setdefault(str(item), "a folder") if item.is_dir() else self._file(item)
        if hasattr(item, "__array__"):
            array = np.asarray(item)
            content = (
                repr(array.tolist()) if array.dtype == object else np.ascontiguousarray(array).ravel().view(np.uint8)
            )
            return digest(repr((array.dtype, array.shape)), content)
        return float(item) if type(item) is int and abs(item) < 2**53 else item  # a default of 0 is a written 0.0

    def _file(self, path: Path) -> str:
        if str(path) not in self.inputs:
            self.inputs[str(path)] = file_digest(path)
        return self.inputs[str(path)]

    def _columns(self, source: Source) -> list[dict[str, Any]]:
        with ExitStack() as stack:
            parts = self._opener.parts(source, stack)
        for path in filter(Path.is_file, files_of(source)):
            self._file(path)
        return [{name: part.read(name) for name in part.names} for part in parts]
