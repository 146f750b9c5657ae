"""Keeps prepared events on disk, so that a model is prepared once and processes on one machine share its memory."""

import pickle
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from mach3py.caches import section
from mach3py.compiled import source_digest
from mach3py.config.fields import Spec, specs_in
from mach3py.config.plugin_spec import Function
from mach3py.files import digest, locked
from mach3py.model.entries import read_entry, write_entry
from mach3py.spectra.prepare import Prepared

MOST_BYTES = 8 << 30
MOST_FILES = 200


def cached(key: str, make: Callable[[], Prepared], config: Spec) -> Prepared:
    """The arrays for `key`. Of processes that ask at once, one makes them and the others wait.

    A damaged entry is made again, and a full disk only costs the time. Plug-ins come from `config`, not from the entry.
    """
    plugins = [spec for spec in specs_in(config) if isinstance(spec, Function)]
    with ExitStack() as stack:
        try:
            path = stack.enter_context(section("prepared")) / digest(key, source_digest("mach3py.model.model"))
            if found := read_entry(path, plugins) or _wait_or_claim(path, plugins, stack):
                return found
        except OSError:
            return make()
        prepared = make()
        with suppress(OSError, pickle.PickleError):
            write_entry(path, prepared, plugins)
            prepared = read_entry(path, plugins, just_written=True) or prepared
            _forget_oldest(path.parent)
        return prepared


def _wait_or_claim(path: Path, plugins: list[Function], stack: ExitStack) -> Prepared | None:
    """Another process's entry, once it is made. Or else None, and others wait until `stack` closes."""
    lock = path.with_name(f".{path.name}.lock")
    if stack.enter_context(locked(lock, wait=False)):
        stack.callback(lock.unlink, missing_ok=True)
    else:
        with locked(lock, shared=True):
            pass
    return read_entry(path, plugins)


def _forget_oldest(folder: Path) -> None:
    """Entries in use stay: on a network file system, removing one would pull it from under another machine's job."""
    total = 0
    entries = sorted(((path.stat(), path) for path in folder.iterdir()), key=lambda entry: -entry[0].st_mtime)
    for count, (status, path) in enumerate(entries):
        total += status.st_size
        if count and (total > MOST_BYTES or count >= MOST_FILES):
            with locked(path, wait=False) as unused:
                if unused:
                    path.unlink()
