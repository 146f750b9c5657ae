"""What a reader can promise about itself."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from mach3py.config.plugins import find_plugin
from mach3py.config.sample_spec import Source

Reader = TypeVar("Reader", bound=Callable[..., Any])


def self_contained(reader: Reader) -> Reader:
    """Mark a reader whose columns follow from its own source file, its options and the files that it is given.

    It then runs only when one of those has changed. Any other reader runs on every load, to see what it returns.
    """
    vars(reader)["self_contained"] = True
    return reader


def must_run(source: Source) -> bool:
    """Whether only running its reader can tell if the source's events have changed."""
    if source.reader is None:
        return False
    has_folder = any(isinstance(item, Path) and item.is_dir() for item in (*source.file, *source.options.values()))
    return has_folder or not getattr(find_plugin(source.reader), "self_contained", False)
