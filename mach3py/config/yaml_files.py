"""Reads YAML by the rules of YAML 1.2, remembering where each key and text was written.

PyYAML follows YAML 1.1, in which `3e-3` is text, `NO` is false, `010` is eight and a repeated key wins silently.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import yaml

from mach3py.config.limits import MAX_BYTES, MAX_COPIED, MAX_ITEMS, MAX_NESTING
from mach3py.errors import UserError
from mach3py.files import reading


class Text(str):
    """A string that knows the folder of its file, in case it turns out to be a path."""

    folder: Path


class Section(dict[Any, Any]):
    """A mapping that knows the file and line of each key."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.places: dict[Any, str] = dict(getattr(args[0], "places", {})) if args else {}


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}
    source: str
    folder: Path

    def text(self, node: yaml.ScalarNode) -> Text:
        text = Text(node.value)
        text.folder = self.folder
        return text

    def section(self, node: yaml.MappingNode) -> Iterator[Section]:
        yield (section := Section())
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in seen:
                problem = f"the key '{key.value}' is repeated" if isinstance(key.value, str) else "a key is not text"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        self.flatten_mapping(node)
        for key, value in node.value:
            section[key.value] = self.construct_object(value)
            section.places[key.value] = f"{self.source}:{key.start_mark.line + 1}"


_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?\d[\d_]{0,99}",
    "float": r"[-+]?(\.\d+|\d[\d_]*(\.\d*)?)([eE][-+]?\d+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
    "merge": r"<<",
}


class _Dumper(yaml.SafeDumper):
    """Quotes what either version of YAML would not read as text."""


for _tag, _pattern in _SCALARS.items():
    for _side in _Loader, _Dumper:
        _side.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^(?:{_pattern})$"), None)
_Loader.add_constructor("tag:yaml.org,2002:str", _Loader.text)
_Loader.add_constructor("tag:yaml.org,2002:map", _Loader.section)
_Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value.replace("_", "")))
_Dumper.add_representer(Text, lambda dumper, text: dumper.represent_str(str(text)))


def parse_yaml(content: str | bytes, source: str, folder: Path) -> Any:
    """The one document in `content`. Messages call it `source`; paths in it are relative to `folder`."""
    try:
        _check_size(content, source)
        loader = _Loader(content)
        loader.source, loader.folder = source, folder
        return loader.get_single_data()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{source}:{line}: not valid YAML: {error.problem}{_hint(error, content)}") from None
    except yaml.reader.ReaderError as error:
        raise UserError(f"{source}: {error.reason} at byte {error.position}; save it as plain UTF-8 text") from None
    except UserError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:  # from the constructor of a tag
        raise UserError(f"{source}: not valid YAML: a value does not fit its tag or encoding ({error})") from None


def _hint(error: yaml.MarkedYAMLError, content: str | bytes) -> str:
    if "\xa0".encode() in (content.encode() if isinstance(content, str) else content):
        return "; it has no-break spaces, as text from a web page does: type plain ones"
    is_stray = "tab character" in str(error.problem) or "token" in str(error.context)
    return "; indent with spaces, and quote values that begin with * or `" if is_stray else ""


def _check_size(content: str | bytes, source: str) -> None:
    """From the stream of events, before anything is built: libyaml composes by recursion, and aliases multiply."""
    opened: list[tuple[str | None, int]] = []  # of each collection, its anchor and the size before it
    anchors: dict[str | None, tuple[int, int]] = {}  # the size and the levels that each stands for
    levels, size, copied = [0], 0, 0
    for count, event in enumerate(yaml.parse(content, _Loader)):
        problem, own = "", 0
        if isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = len(event.value) + 2, 0
            size += len(event.value) + 2
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            anchors[event.anchor] = MAX_COPIED + 1, 0  # an alias inside it would never end
            levels.append(0)
            size += 2
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, before), own = opened.pop(), levels.pop() + 1
            anchors[anchor] = size - before, own
        elif isinstance(event, yaml.AliasEvent):
            added, own = anchors.get(event.anchor, (0, 0))
            size, copied = size + added, copied + added
        levels[-1] = max(levels[-1], own)
        if len(opened) + own > MAX_NESTING:
            problem = f"lists and mappings nest past the limit of {MAX_NESTING}; check the brackets"
        elif copied > MAX_COPIED:
            problem = f"aliases repeat more than the limit of {MAX_COPIED:,} characters; put large tables in files"
        elif count > MAX_ITEMS:
            problem = f"there are more than the limit of {MAX_ITEMS:,} items; put large tables in files"
        if problem and event.start_mark:
            raise UserError(f"{source}:{event.start_mark.line + 1}: {problem}")


def read_yaml(path: Path) -> Any:
    with reading(path):
        if (size := path.stat().st_size) > MAX_BYTES:
            raise UserError(f"{path} has {size:,} bytes, past the limit of {MAX_BYTES:,}; put large tables in files")
        return parse_yaml(path.read_bytes(), str(path), path.absolute().parent)


def dump_yaml(document: Any) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, default_flow_style=None, width=120, allow_unicode=True)
