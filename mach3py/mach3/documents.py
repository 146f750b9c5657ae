"""MaCh3's YAML files, read so that whatever is not carried over can be named; and what conversion writes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mach3py.config.mach3_conventions import flag
from mach3py.config.yaml_files import read_yaml
from mach3py.errors import UserError
from mach3py.files import digest
from mach3py.packing import Array


class Document:
    """A mapping in one of MaCh3's files, which remembers the keys that have been read."""

    def __init__(self, content: Any, file: Path, path: str = "") -> None:
        if not isinstance(content, dict):
            raise UserError(f"{file}: {path or 'the file'} must be a mapping, and is {str(content)[:60]}")
        self.content, self.file, self._path = content, file, path
        self._read: set[str] = set()
        self._children: dict[str, list[Document]] = {}

    @classmethod
    def open(cls, path: str | Path) -> "Document":
        if not Path(path).is_file():
            raise UserError(f"no such file: {path}; run convert in the folder where MaCh3 would run")
        return cls(read_yaml(Path(path)), Path(path))

    def __contains__(self, key: str) -> bool:
        return self.content.get(key) is not None

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise self.error(key, "this key is missing")
        return self.get(key)

    def get(self, key: str, default: Any = None) -> Any:
        self._read.add(key)
        return self.content[key] if key in self else default

    def skip(self, *keys: str) -> None:
        """Count keys as carried over, with all that they hold."""
        self._read.update(keys)
        for key in keys:
            self._children.pop(key, None)

    def number(self, key: str) -> float:
        return self.numbers(key)[0]

    def numbers(self, key: str) -> list[float]:
        given = self[key]
        try:
            return np.ravel(given).astype(float).tolist()
        except ValueError:
            raise self.error(key, f"{given} must be numbers") from None

    def flag(self, key: str) -> bool:
        self._read.add(key)
        return flag(self.content, key)

    def child(self, key: str, optional: bool = False) -> "Document":
        if key not in self._children:
            self._children[key] = [Document(self.get(key, {}) if optional else self[key], self.file, self._name(key))]
        return self._children[key][0]

    def children(self, key: str) -> list["Document"]:
        if key not in self._children:
            self._children[key] = [Document(item, self.file, self._name(key)) for item in self.get(key, [])]
        return self._children[key]

    def unread(self) -> Iterator[str]:
        for key in self.content:
            if key not in self._read:
                yield self._name(key)
            for child in self._children.get(key, ()):
                yield from child.unread()

    def error(self, key: str, problem: object) -> UserError:
        places = getattr(self.content, "places", {})
        return UserError(f"{places.get(key) or next(iter(places.values()), self.file)}: {self._name(key)}: {problem}")

    def _name(self, key: str) -> str:
        return f"{self._path}.{key}" if self._path else key


@dataclass
class Output:
    """The config, the arrays that go into a file beside it, and what the user should know."""

    path: Path
    config: dict[str, Any] = field(default_factory=lambda: {"parameters": {}})
    arrays: dict[str, Array] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    documents: dict[Path, Document] = field(default_factory=dict)
    _names: dict[str, str] = field(default_factory=dict)

    @property
    def arrays_path(self) -> Path:
        return self.path.with_suffix(".tables.npz")

    def open(self, path: str | Path) -> Document:
        if Path(path) not in self.documents:
            self.documents[Path(path)] = Document.open(path)
        return self.documents[Path(path)]

    def table(self, label: str, array: Array) -> dict[str, str]:
        """Store an array, once, and return how the config refers to it."""
        key = digest(repr(array.shape), array.tobytes())
        name = self._names.setdefault(key, re.sub(r"\W", "_", f"{label}_{len(self.arrays)}"))
        self.arrays[name] = array
        return {"file": self.arrays_path.name, "name": name}

    def input(self, path: str | Path) -> str:
        """How the config names one of MaCh3's files: relative to itself if the file lies in its folder or below."""
        whole, folder = Path(path).absolute(), self.path.absolute().parent
        return str(whole.relative_to(folder) if whole.is_relative_to(folder) else whole)
