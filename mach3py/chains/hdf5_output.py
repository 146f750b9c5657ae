"""Writes an HDF5 file that is either whole or absent, also when the disk fills."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from mach3py.files import replacing

CHECKSUMMED = "v110"  # the first version of HDF5 in which types, shapes and the indices of chunks have checksums


class _Forgiving(io.FileIO):
    """Keeps errors from HDF5: it overlooks one that comes as it closes a dataset, and then crashes at exit."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        left = whole = memoryview(data).cast("B")
        try:
            while left:
                left = left[super().write(left) :]
        except OSError as error:
            self.error = self.error or error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            super().truncate(size)
        except OSError as error:
            self.error = self.error or error
        return size or 0

    def check(self) -> None:
        if self.error:
            raise self.error


@contextmanager
def new_hdf5(path: Path) -> Iterator[tuple[h5py.File, Callable[[], None]]]:
    """The file, and a check to call between datasets, which raises any failure to write. HDF5 takes no lock."""
    with replacing(path) as temporary, _Forgiving(temporary, "w+") as raw:
        try:
            with h5py.File(raw, "w", libver=(CHECKSUMMED, CHECKSUMMED), track_order=True) as file:
                yield file, raw.check
        finally:
            raw.check()
