"""Builds a validated `Config` from a file, its includes and command-line overrides."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from mach3py.config.definitions import check_definitions
from mach3py.config.fields import Spec, listed
from mach3py.config.limits import MAX_INCLUDE_DEPTH, MAX_INCLUDES, MAX_NESTING
from mach3py.config.selection import selected
from mach3py.config.spec import Config, place
from mach3py.config.units import check_angles
from mach3py.config.yaml_files import Section, parse_yaml, read_yaml
from mach3py.errors import UserError, located, unknown

Overrides = Mapping[str, Any] | Iterable[str]
Kind = TypeVar("Kind", bound=Spec)


def load_config(source: str | Path | Mapping[str, Any], overrides: Overrides = ()) -> Config:
    """Read a YAML file, or take its contents as a dict. `overrides` are `a.b.c=value` texts or a dict by `a.b.c`."""
    if isinstance(source, Mapping):
        label, folder = "config", Path.cwd()
        document = _with_includes(Section(source), label, (), count())
    else:
        label, folder = str(source), Path(source).absolute().parent
        document = _read(Path(source), (), count())
    for path, value in (
        overrides.items() if isinstance(overrides, Mapping) else (_setting(o, folder) for o in overrides)
    ):
        with located(f"--set {path}"):
            if path.count(".") > MAX_NESTING:
                raise UserError(f"keys nest past the limit of {MAX_NESTING}")
            document = _with_value(document, path.split("."), value)
    config = validated(Config, document, label)
    config._source, config._written = label, document
    check_definitions(config)
    check_angles(config)
    return selected(config)


def validated(kind: type[Kind], document: Any, source: str) -> Kind:
    """The document as a spec, or one message about its first fault."""
    try:
        return kind.model_validate(document)
    except ValidationError as errors:
        first = errors.errors()[0]
    keys = [key for key in first["loc"] if not str(key).startswith("[")]
    if keys[:1] == ["systematics"]:
        del keys[2:3]  # pydantic's label for the kind
    if isinstance(cause := first.get("ctx", {}).get("error"), UserError):
        keys += [cause.key] if hasattr(cause, "key") else []
        message = str(cause)
    elif first["type"] == "missing" and isinstance(keys[-1], str):
        message = f"the key '{keys.pop()}' is missing"
    else:
        expected = "a list is too short" if first["type"] == "missing" else first["msg"].split(" or instance of")[0]
        expected = expected.replace("tuple", "list").replace("Tuple", "List").replace(" after validation", "")
        message = f"{expected[0].lower()}{expected[1:]}; found {str(first['input'])[:80] or 'nothing'}"
    raise UserError(f"{place(source, document, keys)}: {message}")


def _read(path: Path, parents: tuple[Path, ...], files: Iterator[int]) -> Section:
    if next(files) > MAX_INCLUDES:
        raise UserError(f"files are included more than the limit of {MAX_INCLUDES} times; include each once")
    if path.resolve() in parents or len(parents) > MAX_INCLUDE_DEPTH:
        raise UserError(f"{path} includes itself, or includes nest deeper than {MAX_INCLUDE_DEPTH}")
    if not isinstance(document := read_yaml(path), Section):
        raise UserError(f"{path}: a config is a mapping of sections, beginning with `parameters:`")
    return _with_includes(document, str(path), (*parents, path.resolve()), files)


def _with_includes(own: Section, label: str, parents: tuple[Path, ...], files: Iterator[int]) -> Section:
    """Lists are joined. Includes must agree on an entry of a mapping, and the including file can amend it."""
    merged = Section()
    for name in listed(own.get("include") or []):
        with located(place(label, own, ["include"])):
            if not isinstance(name, str | Path) or not str(name).isprintable():
                raise UserError(f"{name!r:.80} is not the name of a file")
            _merge(merged, _read(getattr(name, "folder", Path.cwd()) / str(name), parents, files), amend=False)
    _merge(merged, own, amend=True)
    return merged


def _merge(merged: Section, part: Section, amend: bool) -> None:
    for title, section in part.items():
        if section is None or title == "include":
            continue
        before = merged.get(title)
        if isinstance(section, list) and isinstance(before, list):
            seen = {_origin(entry) for entry in before}  # a file that is included twice counts once
            section = before + [entry for entry in section if _origin(entry) not in seen]
        elif isinstance(section, dict) and isinstance(before, dict):
            section = _merged_entries(title, Section(before), Section(section), amend)
        merged[title], merged.places[title] = section, part.places.get(title, "config")


def _origin(entry: Any) -> Any:
    file, _, line = next(iter(getattr(entry, "places", {}).values()), "").rpartition(":")
    return (Path(file).resolve(), line, repr(entry)) if file else id(entry)


def _merged_entries(title: str, entries: Section, new: Section, amend: bool) -> Section:
    for name, entry in new.items():
        if not amend and title != "sampler" and name in entries and not _same(entries[name], entry):
            places = f"{entries.places[name]} and {new.places[name]}"
            raise UserError(f"{title}.{name} is defined differently in {places}; define it in one file")
        if amend and isinstance(entry, dict) and isinstance(entries.get(name), dict):
            changes, entry = Section(entry), Section(entries[name])
            entry.update(changes)
            entry.places.update(changes.places)
        entries[name], entries.places[name] = entry, new.places.get(name, "config")
    return entries


def _same(left: Any, right: Any) -> bool:
    """Equal, and not one relative path that means two files."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(_same(left[key], right[key]) for key in left)
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_same, left, right))
    if hasattr(left, "folder") and hasattr(right, "folder") and Path(left).suffix[1:2].isalpha():
        return (left.folder / left).resolve() == (right.folder / right).resolve()
    return bool(left == right)


def _setting(text: str, folder: Path) -> tuple[str, Any]:
    path, equals, value = text.partition("=")
    if not equals:
        raise UserError(f"--set {text}: write a.b.c=value")
    return path.strip(), parse_yaml(value, "--set", folder)


def _keys_of(kind: type[Spec]) -> set[str]:
    return set(kind.model_fields).union(*map(_keys_of, kind.__subclasses__()))


def _with_value(document: Any, keys: list[str], value: Any) -> Any:
    """A copy with one value set, or removed by `None`. Parts shared through YAML anchors are not changed."""
    if not keys:
        return value
    if isinstance(document, list):
        if keys[0] not in (positions := [str(i) for i in range(len(document))]):
            raise unknown("position in the list", keys[0], positions)
        i = int(keys[0])
        item = _with_value(document[i], keys[1:], value)
        return [*document[:i], *([] if item is None else [item]), *document[i + 1 :]]
    section = Section(document) if isinstance(document, dict) else Section()
    length = next((n for n in range(len(keys), 1, -1) if ".".join(keys[:n]) in section), 1)  # names may hold dots
    key = ".".join(keys[:length])
    if value is None and key not in section and key not in _keys_of(Spec):
        raise UserError(f"there is nothing to remove: {unknown('key', key, map(str, section))}")
    if len(keys) == length or key not in section:
        section.places[key] = "--set"
    section[key] = _with_value(section.get(key), keys[length:], value)
    if section[key] is None:
        del section[key]
    return section
