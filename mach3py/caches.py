"""Where compiled code, prepared events and files' hashes are kept between runs.

Whoever can write an entry can make its reader run code, so only what belongs to this user alone is ever read.
"""

import atexit
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path


@cache
def cache_folder() -> Path:
    """The chosen folder; or, if others can write there, one of our own inside it; or else one among temporary files."""
    usual = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111  (there may be no home)
    chosen, own = os.environ.get("MACH3PY_CACHE") or Path(usual, "mach3py"), f"mach3py-{os.geteuid()}"
    inside = [] if str(chosen).startswith("~") else [Path(chosen).absolute(), Path(chosen).absolute() / own]
    for folder in (*inside, Path(tempfile.gettempdir()) / own):
        with suppress(OSError):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            if is_ours(folder.stat()) and os.access(folder, os.W_OK):
                return folder
    atexit.register(shutil.rmtree, folder := Path(tempfile.mkdtemp(prefix="mach3py-")), ignore_errors=True)
    return folder


def is_ours(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


@contextmanager
def section(*names: str) -> Iterator[Path]:
    """A folder in the cache that only this user can enter; OSError if there cannot be one.

    Where the system allows, the path leads through an open descriptor, so that the folder cannot be swapped meanwhile.
    """
    folder = cache_folder()
    for name in names:
        (folder := folder / name).mkdir(0o700, parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if not is_ours(status := os.fstat(descriptor)):
            raise PermissionError(f"others can write {folder}")
        if status.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
            os.fchmod(descriptor, 0o700)
        yield held if (held := Path(f"/proc/self/fd/{descriptor}")).is_dir() else folder
    finally:
        os.close(descriptor)
