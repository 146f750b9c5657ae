"""A running fit on disk: for each chain, a folder of numbered files that are renamed into place and never changed.

A segment holds new draws and the sampler's state after them, so the two cannot disagree. Its name holds its hash.
"""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xxhash
from numpy.typing import NDArray

from mach3py.chains.records import Record, read_record, write_record
from mach3py.chains.spooling import Spool
from mach3py.chains.stored import Stored, check_version, column_keys
from mach3py.errors import UserError
from mach3py.files import file_digest, reading, replacing, sync
from mach3py.hdf5_files import member

FOLDER = "segments"
BLOCK_NUMBERS = 1 << 24  # columns are read in blocks of about this many numbers
MOST_PASSES = 4  # over all segments, one for each block; beyond this a spool is quicker


class Segments:
    """The folder of a run's segments."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def exist(self) -> bool:
        return any(self.folder.glob("header-*.h5"))

    def folder_of(self, chain: int) -> Path:
        return self.folder / f"chain{chain}"

    def create(self, header: Record, data: Mapping[str, NDArray[Any]]) -> None:
        self.folder.mkdir(exist_ok=True)
        sync(self.folder.parent)
        self._write(
            self.folder / "header",
            {"header": header, "data": {str(i): x for i, x in enumerate(data.values())}, "samples": [*data]},
        )

    def replace_header(self, header: Record) -> None:
        """Write `header` and then remove the earlier one, so that a kill leaves at least one of them."""
        earlier = list(self.folder.glob("header-*.h5"))
        self.create(header, self.header()[1])
        if len(list(self.folder.glob("header-*.h5"))) > len(earlier):
            for path in earlier:
                path.unlink()

    def header(self) -> tuple[Record, dict[str, NDArray[Any]]]:
        """The header, and the data by sample."""
        with self._open(path := next(self.folder.glob("header-*.h5")), verify=True) as file:
            record = read_record(file)
        return check_version(record["header"], path), {
            name: record["data"][str(i)] for i, name in enumerate(record["samples"])
        }

    def append(self, chain: int, draws: NDArray[Any], state: Record) -> None:
        """Add draws, shaped (column, draw). Parts of the state that are left out are as in the segment before."""
        if not (number := len(self._files(chain))):
            self.folder_of(chain).mkdir(exist_ok=True)
            sync(self.folder)
        self._write(self.folder_of(chain) / f"{number:06}", {"draws": draws, "state": state})

    def length(self, chain: int) -> int | None:
        """How many draws a chain has saved; None if it has saved nothing, not even in warm-up."""
        return sum(map(self._length, files)) if (files := self._files(chain)) else None

    def resume(self, chain: int) -> tuple[int, Record]:
        """How many draws a chain has, and its latest state; empty if it has not begun. Every segment is checked."""
        draws, state = 0, Record()
        for path in self._files(chain):
            with self._open(path, verify=True) as file:
                draws += file["draws"].shape[1]
                state |= read_record(file["state"])
        return draws, state

    def stored(self, draws: int | None = None, spool: bool = False) -> Stored:
        """The first `draws` draws of every chain; by default as many as all of them have. Every segment is checked.

        Memory holds one block of columns. `spool` allows a temporary copy on disk, if there are many blocks.
        """
        header, data = self.header()
        files = [{path: self._length(path, True) for path in self._files(i)} for i in range(header["chains"])]
        length = min(sum(lengths.values()) for lengths in files) if draws is None else draws
        keys = column_keys(header)
        rows, per_block = (
            {key: row for row, key in enumerate(keys)},
            max(1, BLOCK_NUMBERS // (len(files) * length or 1)),
        )
        last: dict[int, NDArray[Any]] = {}
        passes = count(1)
        spooled: list[Spool] = []

        def read(group: str, name: str) -> NDArray[Any]:
            block, row = divmod(rows[group, name], per_block)
            if block not in last and not spooled:
                last.clear()
                if spool and next(passes) > MOST_PASSES:
                    spooled.append(self._spool(files, length))
            if spooled:
                return spooled[0].column(rows[group, name])
            if block not in last:
                part = slice(block * per_block, min((block + 1) * per_block, len(keys)))
                last[block] = np.stack([self._rows(lengths, part)[:, :length] for lengths in files], 1)
            return last[block][row]

        return Stored(self.folder.parent, header, (len(files), length), read, data, finished=False)

    def _files(self, chain: int) -> list[Path]:
        files = sorted(self.folder_of(chain).glob("[0-9]*-*.h5"))
        for number, path in enumerate(files):
            if int(path.name.split("-")[0]) != number:
                raise UserError(
                    f"{self.folder}: segment {number} of chain {chain} is missing or there twice; restore it, or "
                    f"remove {path.name} and that chain's later segments to resume from before it"
                )
        return files

    def _length(self, path: Path, verify: bool = False) -> int:
        with self._open(path, verify) as file:
            return file["draws"].shape[1]

    def _spool(self, files: list[dict[Path, int]], length: int) -> Spool:
        spool = Spool(self.folder.parent, (len(files), length))
        for chain, lengths in enumerate(files):
            done = 0
            for piece in self._pieces(lengths):
                for column, draws in enumerate(piece[:, : length - done]):
                    spool.put(column, draws, chain, done)
                done = min(done + piece.shape[1], length)
        return spool

    def _rows(self, lengths: dict[Path, int], part: slice) -> NDArray[Any]:
        return np.concatenate([np.empty((part.stop - part.start, 0)), *self._pieces(lengths, part)], 1)

    def _pieces(self, lengths: dict[Path, int], part: slice = slice(None)) -> Iterator[NDArray[Any]]:
        for path in (path for path, length in lengths.items() if length):
            with self._open(path) as file:
                yield member(file, "draws")[part]

    def _write(self, stem: Path, record: Record) -> None:
        content = io.BytesIO()  # built in memory: a full disk is then a plain OSError, with HDF5 out of the way
        with h5py.File(content, "w") as file:
            write_record(file, record)
        with replacing(Path(f"{stem}-{xxhash.xxh3_128_hexdigest(content.getbuffer())}.h5")) as temporary:
            temporary.write_bytes(content.getbuffer())

    @contextmanager
    def _open(self, path: Path, verify: bool = False) -> Iterator[h5py.File]:
        if verify and not path.stem.endswith(file_digest(path, afresh=True)):
            raise UserError(
                f"{path} is damaged; restore it, or remove it and that chain's later segments to resume from before it"
            )
        with reading(path), h5py.File(path, locking=False) as file:
            yield file
