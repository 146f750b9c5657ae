"""Finds the Python objects that a config names. This is the only place where a config leads to running code."""

import importlib
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from mach3py.errors import UserError, unknown
from mach3py.files import digest, file_digest


@contextmanager
def running(plugin: str) -> Iterator[None]:
    """Report what a plug-in raises as one message, with the line that raised it."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if plugin.startswith(frame.filename)] or frames
        where = f"{Path(own[-1].filename).name}:{own[-1].lineno}"
        raise UserError(f"the plug-in {plugin} raised {type(error).__name__} at {where}: {error}") from error


def plugin_module(source: str) -> ModuleType:
    """The module in a .py file, or an installed one by name. An edited file is loaded anew."""
    with running(source):
        if not source.endswith(".py"):
            return importlib.import_module(source)
        name = f"mach3py_plugin_{digest(source, file_digest(Path(source)))}"
        if name not in sys.modules:
            module = sys.modules[name] = ModuleType(name)
            module.__file__ = source
            try:  # from the source: Python's bytecode cache misses an edit within the same second
                exec(compile(Path(source).read_bytes(), source, "exec"), module.__dict__)
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]


def find_plugin(reference: str) -> Any:
    """The object that `file.py:name` or `package.module:name` refers to."""
    source, _, attribute = reference.rpartition(":")
    module = plugin_module(source)
    if not callable(getattr(module, attribute, None)):
        names = (name for name, value in vars(module).items() if callable(value))
        raise UserError(f"{source}: {unknown('function', attribute, names)}")
    return getattr(module, attribute)


def plugin_file(reference: str) -> Path:
    return Path(plugin_module(reference.rpartition(":")[0]).__file__ or "")
