"""A run's folder through its life: locked, begun or resumed, finished, and perhaps continued."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from mach3py.chains import chain_file, segments
from mach3py.chains.segments import Segments
from mach3py.chains.spooling import Spool
from mach3py.chains.stored import Stored, column_keys
from mach3py.errors import UserError
from mach3py.files import locked


class RunFolder:
    """While segments exist they are the run. chain.h5 is written from them, and only then are they removed."""

    def __init__(self, path: Path) -> None:
        self.path, self.file, self.segments = path, path / chain_file.NAME, Segments(path / segments.FOLDER)
        self.preparation = path / ".mach3py-preparation.h5"  # exists only until the chains can begin

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder against other fits, and clear away what a killed one left half written."""
        if self.path.is_file():
            raise UserError(f"{self.path} is a file; a run needs a folder")
        self.path.mkdir(parents=True, exist_ok=True)
        with self._holding(self.path / ".lock"):
            leftovers = [
                path for file in (self.file, self.preparation) for path in self.path.glob(f".{file.name}.*.tmp")
            ]
            for leftover in [*leftovers, *self.segments.folder.rglob(".*.tmp")]:
                leftover.unlink()
            shutil.rmtree(self._unpacked.folder, ignore_errors=True)
            if self.segments.folder.exists() and not self.segments.exist():
                self._clear_remains()
            yield

    @contextmanager
    def locked_chains(self, chains: Iterable[int]) -> Iterator[None]:
        """Hold some chains of a run that has begun. Other processes may hold others, but none the whole folder."""
        with ExitStack() as stack:
            stack.enter_context(self._holding(self.path / ".lock", shared=True))
            for folder in map(self.segments.folder_of, chains):
                folder.mkdir(exist_ok=True)
                stack.enter_context(self._holding(folder / ".lock"))
            yield

    @contextmanager
    def _holding(self, lock: Path, shared: bool = False) -> Iterator[None]:
        with locked(lock, shared=shared, wait=False) as held:
            if not held:
                raise UserError(f"another process is writing {lock.parent}; wait for it, or choose another folder")
            yield

    def reopen(self, finished: Stored) -> None:
        """Turn a finished run back into segments. chain.h5 stays until a longer one replaces it."""
        header = {key: value for key, value in finished.header.items() if key != "convergence"}
        self._unpacked.create(header, finished.data)
        keys, spool = column_keys(header), Spool(self.path, finished.shape)
        with finished.held_open():
            for column, key in enumerate(keys):
                spool.put(column, finished.read(*key))
        for chain in range(header["chains"]):
            draws = np.array([spool.row(column, chain) for column in range(len(keys))])
            self._unpacked.append(chain, draws, chain_file.read_state(self.file, chain))
        self._unpacked.folder.rename(self.segments.folder)

    def finish(self, stored: Stored) -> None:
        states = (self.segments.resume(i)[1] for i in range(stored.shape[0]))  # one at a time: each holds a metric
        chain_file.write_chain_file(self.file, stored, states)
        self.segments.folder.rename(self._unpacked.folder)  # at once, so that a kill cannot leave half of them
        shutil.rmtree(self._unpacked.folder)

    @property
    def _unpacked(self) -> Segments:
        return Segments(self.path / ".segments.tmp")

    def _clear_remains(self) -> None:
        if any(self.segments.folder.iterdir()):
            raise UserError(f"{self.segments.folder} has no header; restore it, or choose another folder")
        self.segments.folder.rmdir()
