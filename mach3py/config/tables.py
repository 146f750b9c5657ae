"""Reads arrays of numbers from configs, text tables and binary files."""

import io
import re
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mach3py.config.fields import TableSpec
from mach3py.config.limits import MAX_EQUAL_BINS
from mach3py.config.text_layout import layout_of
from mach3py.errors import UserError, listing, located, unknown
from mach3py.files import reading

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
MAX_BINS = 10_000_000
_VALUES = re.compile(r"chi[_^]?(2|sq)|χ|likelihood|density", re.IGNORECASE)


def read_table(spec: TableSpec, as_edges: bool = False) -> NDArray[np.float64]:
    """The numbers of a table, none of them NaN. With `as_edges`, a histogram stands for its edges."""
    if spacing := spec.linear or spec.log:
        if spacing[2] > MAX_EQUAL_BINS:
            raise UserError(f"{spacing[2]} bins are past the limit of {MAX_EQUAL_BINS:,}; use fewer")
        edges = (np.linspace if spec.linear else np.geomspace)(spacing[0], spacing[1], spacing[2] + 1)
        return np.array([float(f"{edge:.15g}") for edge in edges])  # so that 0.3 is the 0.3 that a user would type
    if spec.file is None:
        try:
            values = np.array(spec.values, float)
        except (ValueError, TypeError, OverflowError):
            raise UserError("the table must hold only numbers, in rows of equal length") from None
    else:
        with reading(spec.file):
            values = np.array(_read_file(spec.file, spec.name, as_edges), float)
    if np.isnan(values).any():
        position = np.argwhere(np.isnan(np.atleast_1d(values)))[0].tolist()
        raise UserError(f"{spec.file or 'the table'} has a missing value or NaN at {position}, counted from 0")
    return values


def read_edges(spec: TableSpec) -> NDArray[np.float64]:
    edges = np.squeeze(read_table(spec, as_edges=True))
    if edges.ndim != 1 or len(edges) < 2 or not (edges[1:] > edges[:-1]).all():
        raise UserError(f"the edges [{listing(edges.ravel())}] must be two or more numbers that increase strictly")
    return edges


def shaped(values: NDArray[np.float64], shape: tuple[int, ...], what: str) -> NDArray[np.float64]:
    """Finite values in this shape. A flat list is taken with the last axis running fastest."""
    lengths = [n for n in values.shape if n != 1]
    if values.size != np.prod(shape) or (len(lengths) > 1 and lengths != [n for n in shape if n != 1]):
        raise UserError(f"the table has shape {values.shape}, but {what} need {shape}")
    if not np.isfinite(values).all():
        raise UserError("the table holds an infinite value")
    return values.reshape(shape)


def choose(kind: str, name: str | None, names: Iterable[str], path: Path, key: str) -> str:
    """The named object in a file, or the only one."""
    names = list(names)
    if name is None and len(names) != 1:
        raise UserError(f"{path} holds {listing(names) or f'no {kind}'}; name the {kind} with `{key}:`")
    if name is not None and name not in names:
        raise UserError(f"{path}: {unknown(kind, name, names)}")
    return name or names[0]


def read_text(path: Path, events: bool = False) -> Any:
    """A pandas frame of a text table, whose columns are 0, 1, ... if unnamed.

    The columns of `events` are checked only when they are used.
    """
    import pandas as pd
    from pandas.io.common import get_handle

    with located(path):
        try:
            with get_handle(path, "r", encoding="utf-8-sig", compression="infer") as opened:
                separator, width, header, rows = layout_of([line.rstrip("\r\n") for line in opened.handle])
        except UnicodeDecodeError:
            raise UserError("this is not UTF-8 text; save it as that, or as a .root, .h5, .npz or .npy file") from None
        if repeated := [name for name, count in Counter(header or ()).items() if name and count > 1]:
            raise UserError(f"two columns are called {repeated[0]}; rename one")
        frame = pd.read_csv(
            io.StringIO("\n".join(rows.values())), sep=r"\s+" if separator == " " else separator, header=None,
            usecols=range(width), comment="#", skipinitialspace=True, low_memory=False,
        ) if rows else pd.DataFrame(columns=range(width))  # fmt: skip
        if len(frame) != len(rows):
            raise UserError("a quote is not closed on its line; remove it")
        frame = frame.set_axis(header, axis=1).drop(columns="", errors="ignore") if header else frame
        if not events:
            _check_numbers(frame.set_axis(list(rows)))
    return frame


def _check_numbers(frame: Any) -> None:
    """The frame's index is the line number."""
    if frame.empty:
        raise UserError("there are no numbers in it")
    if frame.shape[1] > 1 and [bool(_VALUES.search(str(name))) for name in frame.columns[[0, -1]]] == [True, False]:
        raise UserError(f"{frame.columns[0]} is the first column; put the variables first, and their values last")
    for _, column in frame.select_dtypes(exclude="number").items():
        labels_or_numbers(column.to_numpy(str), lambda row: f"line {frame.index[row]}")


def labels_or_numbers(cells: NDArray[np.str_], place: Callable[[int], str]) -> NDArray[Any]:
    """Labels stay text, but a column of numbers with a few stray words is a mistake. `place` names a row."""
    if _are_labels(cells := np.char.strip(cells)):
        return cells
    with suppress(ValueError):
        return cells.astype(float)
    numbers = np.empty(cells.shape)  # cell by cell, to name the one at fault
    for position, cell in np.ndenumerate(cells):
        try:
            numbers[position] = float(cell)
        except ValueError:
            remedy = "write numbers as in -1234.5e-3, with a decimal point and no units, and put # before remarks"
            raise UserError(f"{place(position[0])}: '{cell}' is not a number; {remedy}") from None
    return numbers


def _are_labels(cells: NDArray[np.str_]) -> bool:
    return bool(np.char.isdigit(np.char.lstrip(cells, "+-−. ").astype("U1")).mean() <= 0.5)


def column_names(spec: TableSpec) -> list[Any]:
    """Those of the table's columns of numbers, if it is a whole text table."""
    if spec.file is None or spec.name or spec.file.suffix.lower() in (".npy", ".npz", ".root", *HDF5_SUFFIXES):
        return []
    return list(_without_labels(read_text(spec.file)).columns)


def _without_labels(frame: Any) -> Any:
    texts = frame.select_dtypes(exclude="number")
    return frame.drop(columns=[name for name in texts if _are_labels(texts[name].to_numpy(str))])


def _read_file(path: Path, name: str | None, edges: bool) -> Any:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return np.load(path, allow_pickle=False)
    if suffix == ".npz":
        with np.load(path, allow_pickle=False) as archive:
            return archive[choose("array", name, archive.files, path, "name")]
    if suffix in HDF5_SUFFIXES:
        import h5py

        from mach3py.hdf5_files import member

        with h5py.File(path, locking=False) as file:
            return member(file, name if name and name in file else choose("dataset", name, file, path, "name"))[()]
    if suffix == ".root":
        import uproot

        with uproot.open({path: None}) as file:
            stored = file[choose("object", name, dict.fromkeys(file.keys(cycle=False)), path, "name")]
            return _root_edges(stored) if edges else _root_values(stored)
    frame = read_text(path).rename(columns=str)
    return _without_labels(frame) if name is None else frame[choose("column", name, frame.columns, path, "name")]


def _root_edges(stored: Any) -> Any:
    if stored.classname.startswith("TH1"):
        return stored.axis().edges()
    return stored.edges() if stored.classname == "TAxis" else _root_values(stored)


def _root_values(stored: Any) -> Any:
    """The contents of a histogram, TVectorT, TMatrixT or TMatrixTSym."""
    if stored.classname.startswith("TVectorT"):
        return stored.member("fElements")
    if not stored.classname.startswith("TMatrixT"):
        return stored.values()
    rows, columns, elements = (stored.member(key) for key in ("fNrows", "fNcols", "fElements"))
    if len(elements) == rows * columns:
        return np.reshape(elements, (rows, columns))
    upper = np.zeros((rows, columns))
    upper[np.triu_indices(rows)] = elements
    return upper + np.triu(upper, 1).T
