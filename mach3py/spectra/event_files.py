"""Opens files of events, or runs their readers, as named columns that are read on demand."""

import glob
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mach3py.config.plugins import find_plugin, running
from mach3py.config.sample_spec import Source
from mach3py.config.tables import HDF5_SUFFIXES, choose, read_text
from mach3py.errors import UserError
from mach3py.files import reading

Read = Callable[[str, slice], Any]
Columns = tuple[list[str], Read, int]  # the names, their reader, and the number of events


class Part(NamedTuple):
    """The events of one file, or `size` of them from the row `first`."""

    label: str
    names: list[str]
    read_rows: Read
    size: int
    first: int = 0
    is_last: bool = True

    def read(self, name: str) -> Any:
        """The last piece of a file is read to its end, so that a column that is too long shows."""
        return self.read_rows(name, slice(self.first, None if self.is_last else self.first + self.size))

    def pieces(self, most: int) -> Iterator["Part"]:
        """Even pieces of at most so many events."""
        ends = np.linspace(0, self.size, max(1, -(-self.size // most)) + 1).round().astype(int).tolist()
        for first, end in pairwise(ends):
            yield self._replace(size=end - first, first=first, is_last=end == self.size)


def files_of(source: Source) -> list[Path]:
    """A source's files, with wildcards expanded in sorted order."""
    found = []
    for path in source.file:
        pattern = glob.escape(str(path)).replace("[*]", "*").replace("[?]", "?")
        found += [path] if path.exists() else [Path(name) for name in sorted(glob.glob(pattern))] or [path]  # noqa: PTH207
    for path, count in Counter(path.resolve() for path in found).items():
        if count > 1:
            raise UserError(f"{path} is listed twice, and its events would count twice")
    return found


class Opener:
    """Opens sources. Each reader runs once, however many samples share it."""

    def __init__(self) -> None:
        self._read: dict[str, list[Part]] = {}

    def parts(self, source: Source, stack: ExitStack) -> list[Part]:
        """The source's parts, readable until `stack` closes."""
        if source.arrays is not None:
            return [_in_memory("the arrays", source.arrays)]
        if source.reader is None:
            return [_open(path, source.tree, stack) for path in files_of(source)]
        key = repr((source.reader, source.file, source.options))
        if key not in self._read:
            paths: Sequence[Path | None] = files_of(source)
            self._read[key] = [_run_reader(source.reader, path, source.options) for path in paths or [None]]
        return self._read[key]


def _run_reader(reader: str, path: Path | None, options: Mapping[str, Any]) -> Part:
    function = find_plugin(reader)
    if path and not path.exists():
        raise UserError(f"no such file: {path}; check the path (in a config, paths are relative to the config)")
    with running(reader):
        columns = function(*([path] if path else []), **options)
    if not hasattr(columns, "keys"):
        raise UserError(f"the reader {reader} returned {type(columns).__name__}, and must return columns by name")
    return _in_memory(f"{path}, as read by {Path(reader).name}" if path else reader, columns)


def _in_memory(label: str, columns: Mapping[str, Any]) -> Part:
    arrays = {str(name): np.asarray(columns[name]) for name in columns}

    def read(name: str, rows: slice) -> Any:
        return arrays[name][rows if arrays[name].ndim else ()]

    return Part(label, list(arrays), read, _length(array.shape for array in arrays.values()))


def _length(shapes: Any) -> int:
    """The number of events: the most common length, since a file may hold other arrays too."""
    lengths = [shape[0] for shape in shapes if shape]
    return max(lengths, key=lambda n: (lengths.count(n), n), default=0)


def _open(path: Path, tree: str | None, stack: ExitStack) -> Part:
    with reading(path):
        names, read, size = _columns(path, tree, stack)

    def guarded(name: str, rows: slice) -> Any:
        with reading(path):
            return read(name, rows)

    return Part(str(path), names, guarded, size)


def _columns(path: Path, tree: str | None, stack: ExitStack) -> Columns:
    if not path.stat().st_size:
        raise UserError(f"{path} has 0 bytes, as a failed job or export leaves; make it again, or remove it")
    suffix = path.suffix.lower()
    if suffix == ".root":
        return _root_columns(path, tree, stack)
    if suffix in HDF5_SUFFIXES:
        return _hdf5_columns(path, tree, stack)
    if suffix == ".npz":
        return _in_memory("", stack.enter_context(np.load(path, allow_pickle=False)))[1:4]
    if suffix == ".npy":
        if not (records := np.load(path, allow_pickle=False)).dtype.names:
            raise UserError(f"{path} has no names for its columns; save a structured array, or a .npz file")
        return _in_memory("", {name: records[name] for name in records.dtype.names})[1:4]
    frame = read_text(path, events=True)
    if not all(isinstance(name, str) for name in frame.columns):
        raise UserError(f"{path} has no header; name its {frame.shape[1]} column(s) in a line above the numbers")
    return _in_memory("", frame)[1:4]


def _root_columns(path: Path, tree: str | None, stack: ExitStack) -> Columns:
    import uproot

    file = stack.enter_context(uproot.open({path: None}, array_cache=None, handler=uproot.MemmapSource))
    if not file.keys():
        raise UserError(f"{path} holds nothing, as a job that was killed leaves it; make it again, or remove it")
    trees = dict.fromkeys(file.keys(cycle=False, filter_classname=["TTree", "TNtuple*", "*RNTuple"]))
    table = file[choose("tree", tree, trees, path, "tree")]

    def branch(name: str, rows: slice) -> Any:  # not `arrays`, which would evaluate the file's aliases as Python
        return table[name].array(entry_start=rows.start, entry_stop=rows.stop, library="np")

    return table.keys(), branch, table.num_entries


def _hdf5_columns(path: Path, tree: str | None, stack: ExitStack) -> Columns:
    import h5py

    from mach3py.hdf5_files import member

    table = file = stack.enter_context(h5py.File(path, locking=False))
    if tree:
        table = member(file, tree if tree in file else choose("group", tree, file, path, "tree"))
    else:
        items = {name: member(file, name) for name in file}
        if tables := [name for name, item in items.items() if isinstance(item, h5py.Group) or item.dtype.names]:
            table = items[choose("group", None, tables, path, "tree")] if len(tables) == len(items) else file
    if isinstance(table, h5py.Dataset):
        return list(table.dtype.names or ()), lambda name, rows: table.fields(name)[rows], len(table)
    datasets = {name: item for name in table if isinstance(item := member(table, name), h5py.Dataset)}
    size = _length(item.shape for item in datasets.values())
    return list(datasets), lambda name, rows: datasets[name][rows if datasets[name].ndim else ()], size
