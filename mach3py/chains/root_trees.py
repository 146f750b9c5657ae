"""Reads single branches of ROOT trees."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from mach3py.chains.stored import refuse_replaced
from mach3py.files import get_stamp, reading


def open_root(path: Path) -> Any:
    """Mapped into memory, so that it needs no closing, and with no cache of arrays."""
    import uproot

    with reading(path):
        return uproot.open({path: None}, handler=uproot.MemmapSource, array_cache=None)


def branch_reader(path: Path, tree: Any) -> Callable[..., NDArray[Any]]:
    """A function of a branch's name, and perhaps of how many entries to read. The file may only grow."""
    location = path.absolute()
    stamp = get_stamp(location)

    def read(branch: str, stop: int | None = None) -> NDArray[Any]:
        with reading(location):
            if get_stamp(location) != stamp and open_root(location).file.uuid != tree.file.uuid:
                raise refuse_replaced(path)
            return tree[branch].array(library="np", entry_stop=stop)

    return read
