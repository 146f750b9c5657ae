"""Turns draws that lie chain by chain into columns, and back, through a temporary file instead of memory."""

import tempfile
import weakref
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Spool:
    """Columns of one `shape`, (chain, draw), in a file that has no name."""

    def __init__(self, folder: Path | None, shape: tuple[int, int]) -> None:
        self._shape, self._file = shape, tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def put(self, column: int, draws: NDArray[Any], chain: int = 0, first: int = 0) -> None:
        """Part of one chain from its draw `first` on, or whole chains from `chain` on."""
        self._seek(column, chain, first)
        left = np.ascontiguousarray(draws, float).ravel().view(np.uint8)
        while left.size:
            left = left[self._file.write(left.data) :]

    def column(self, column: int) -> NDArray[Any]:
        self._seek(column)
        return np.fromfile(self._file, float, self._shape[0] * self._shape[1]).reshape(self._shape)

    def row(self, column: int, chain: int) -> NDArray[Any]:
        self._seek(column, chain)
        return np.fromfile(self._file, float, self._shape[1])

    def _seek(self, column: int, chain: int = 0, draw: int = 0) -> None:
        self._file.seek(8 * ((column * self._shape[0] + chain) * self._shape[1] + draw))
