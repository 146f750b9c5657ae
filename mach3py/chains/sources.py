"""Finds the draws at a path, whatever wrote them, and the place for new ones."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from mach3py.chains import chain_file, segments
from mach3py.chains.release import read_release
from mach3py.chains.root_trees import open_root
from mach3py.chains.stored import Stored, refuse_replaced
from mach3py.errors import UserError
from mach3py.files import check_not_input, reading


def open_stored(path: Path) -> Stored:
    """A run's folder, finished or not; a chain.h5; a chain of MaCh3; or a NuMCMCTools release."""
    if (running := segments.Segments(path / segments.FOLDER)).exist():
        stored = _running(running, path / chain_file.NAME)
    elif path.is_dir():
        if not (path / chain_file.NAME).exists():
            raise UserError(f"{path} holds no run; give the folder that `fit -o` wrote")
        stored = chain_file.read_chain_file(path / chain_file.NAME)
    elif not path.exists():
        raise UserError(f"no such run or chain: {path}; give the folder that `fit -o` wrote, or a chain file")
    else:
        stored = _read_file(path)
    if not stored.shape[1]:
        wait = "" if stored.finished else " yet; wait until every chain has saved some after its warm-up"
        raise UserError(f"{path} has no draws{wait}")
    return stored


def _running(running: segments.Segments, file: Path) -> Stored:
    """The run may finish while it is read. Its segments then go, and the file begins with the same draws."""
    try:
        stored = running.stored()
    except (UserError, StopIteration):
        if running.exist():
            raise
        return chain_file.read_chain_file(file)

    def read(group: str, name: str) -> NDArray[Any]:
        try:
            return stored.read(group, name)
        except UserError:
            if running.exist():
                raise
        finished = chain_file.read_chain_file(file)
        if chain_file.identify_fit(finished.header) != identity or finished.shape[1] < stored.shape[1]:
            raise refuse_replaced(stored.path)
        return finished.read(group, name)[: stored.shape[0], : stored.shape[1]]

    identity = chain_file.identify_fit(stored.header)
    return replace(stored, read=read, identity=identity)


def _read_file(path: Path) -> Stored:
    with reading(path), path.open("rb") as raw:
        if (start := raw.read(4)) == b"\x89HDF":
            return chain_file.read_chain_file(path)
        if start != b"root":
            raise UserError(f"{path} is neither an HDF5 nor a ROOT file; give a run's folder, or a chain file")
        file = open_root(path)
        if file.file.fEND > (size := path.stat().st_size):
            raise UserError(f"{path} is truncated: {size} of {file.file.fEND} bytes; copy it again")
        if "priors" in file:
            return replace(read_release(path, file), identity=str(file.file.uuid))
        if "posteriors" in file:
            from mach3py.chains.mach3_chain import read_mach3_chain

            return replace(read_mach3_chain(path, file), identity=str(file.file.uuid))
    raise UserError(f"{path} has neither MaCh3's tree `posteriors` nor NuMCMCTools' list `priors`, so it is no chain")


def destination(path: Path, force: bool, sources: Iterable[Path]) -> Path:
    """The file for a new chain: `path` if it ends in .h5, else chain.h5 in that folder. A fit is never replaced."""
    file = path if path.suffix == ".h5" else path / chain_file.NAME
    running = file.name == chain_file.NAME and (file.parent / segments.FOLDER).exists()
    check_not_input(file, (source / chain_file.NAME if source.is_dir() else source for source in sources))
    if running or (file.exists() and not chain_file.holds_derived_chain(file)):
        raise UserError(f"{path} holds a fit or other data, and is never replaced; choose another output")
    if file.exists() and not force:
        raise UserError(f"{file} exists; choose another output, or replace it with --force")
    return file
