"""chain.h5: a finished run, in ArviZ's layout."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from mach3py import __version__
from mach3py.chains.hdf5_output import new_hdf5
from mach3py.chains.rearranging import resampled
from mach3py.chains.records import Record, read_record, write_record
from mach3py.chains.stored import FORMAT_VERSION, LOG_WEIGHT, Stored, check_version, refuse_replaced
from mach3py.errors import UserError
from mach3py.files import digest, get_stamp, reading
from mach3py.hdf5_files import member

NAME = "chain.h5"
OWN = "mach3py"
_TYPES = {"diverging": np.int8, "n_steps": np.int64}


def write_chain_file(path: Path, stored: Stored, states: Iterable[Record] = ()) -> None:
    """Write one column at a time, then rename the file into place. `states` let the chains be continued."""
    with new_hdf5(path) as (file, check):
        file.attrs["mach3py_format_version"] = FORMAT_VERSION
        if verdict := stored.header.get("convergence"):
            file.attrs["converged"] = int(verdict["converged"])
        prefix = _prefix(stored.header)
        if prefix:  # `posterior` is always the posterior, also to a reader that knows nothing of weights
            _write_group(file, "posterior", resampled(stored, stored.weights(), stored.shape[1]), "posterior", check)
        for title in "posterior", "sample_stats":
            _write_group(file, prefix + title, stored, title, check)
        group = _group(file, "observed_data")
        for name, counts in stored.data.items():
            _variable(group, name, counts, [_scale(group, f"{name}_dim_{i}", n) for i, n in enumerate(counts.shape)])
        write_record(file.create_group(f"{OWN}/header"), stored.header | {"samples": list(stored.data)})
        for chain, state in enumerate(states):
            write_record(file.create_group(f"{OWN}/state/{chain}"), state)
            check()


def _prefix(header: Record) -> str:
    return "weighted_" if LOG_WEIGHT in header["statistics"] else ""


def _write_group(file: h5py.File, title: str, stored: Stored, source: str, check: Callable[[], None]) -> None:
    group, statistics = _group(file, title), source == "sample_stats"
    scales = [_scale(group, name, length) for name, length in zip(("chain", "draw"), stored.shape, strict=True)]
    for name in stored.header["statistics" if statistics else "names"]:
        kind = _TYPES.get(name, float) if statistics else float
        _variable(group, name, stored.read(source, name).astype(kind, copy=False), scales)
        check()
    if statistics and "diverging" in group:
        group["diverging"].attrs["dtype"] = "bool"


def _group(file: h5py.File, title: str) -> h5py.Group:
    group = file.create_group(title, track_order=True)
    group.attrs.update(
        created_at=datetime.now(UTC).isoformat(), inference_library=OWN, inference_library_version=__version__
    )
    return group


def _scale(group: h5py.Group, name: str, length: int) -> h5py.Dataset:
    scale = group.create_dataset(name, data=np.arange(length), track_order=True)
    scale.make_scale(name)
    return scale


def _variable(group: h5py.Group, name: str, values: NDArray[Any], scales: Sequence[h5py.Dataset]) -> None:
    chunks = (1, min(values.shape[1], 1 << 17)) if values.ndim == 2 and values.shape[1] > 4096 else values.shape
    variable = group.create_dataset(name, data=values, chunks=chunks, fletcher32=True)
    for axis, scale in zip(variable.dims, scales, strict=True):
        axis.attach_scale(scale)


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    """Through a Python file, which takes no lock and cannot clash with ArviZ holding the same one open."""
    with reading(path), path.open("rb") as raw, h5py.File(raw) as file:
        yield file


def read_chain_file(path: Path) -> Stored:
    """Columns are read when they are needed, and refused if another chain has taken the file's name by then."""
    stamp = get_stamp(path) if path.exists() else None
    with _opened(path) as file:
        if OWN not in file:
            raise UserError(f"{path} is not a mach3py chain; give a run's folder, its {NAME}, or a ROOT chain")
        header = check_version(read_record(member(file, f"{OWN}/header")), path)
        shape = len(file["posterior/chain"]), len(file["posterior/draw"])
        data = {name: member(file, f"observed_data/{name}")[()] for name in header.pop("samples")}
        identity = _identify(file, header)
    location = path.absolute()  # the working directory can change
    prefix = _prefix(header)
    held_readers: list[Callable[[str, str], NDArray[Any]]] = []

    @contextmanager
    def open_checked() -> Iterator[h5py.File]:
        nonlocal stamp
        with ExitStack() as stack:
            with reading(location):
                raw = stack.enter_context(location.open("rb"))
                file = stack.enter_context(h5py.File(raw))
                if get_stamp(raw.fileno()) != stamp:
                    is_same = OWN in file and _identify(file, read_record(file[f"{OWN}/header"])) == identity
                    if not is_same or len(file["posterior/chain"]) < shape[0] or len(file["posterior/draw"]) < shape[1]:
                        raise refuse_replaced(path)
                    stamp = get_stamp(raw.fileno())
            yield file

    def read_column(file: h5py.File, group: str, name: str) -> NDArray[Any]:
        with reading(location):
            return member(file, f"{prefix}{group}/{name}")[: shape[0], : shape[1]]  # the run may have grown since

    @contextmanager
    def held_open() -> Iterator[None]:
        with open_checked() as file:
            held_readers.append(lru_cache(1)(partial(read_column, file)))  # a summary asks twice for each column
            try:
                yield
            finally:
                held_readers.pop()

    def read(group: str, name: str) -> NDArray[Any]:
        if held_readers:
            return held_readers[0](group, name)
        with open_checked() as file:
            return read_column(file, group, name)

    return Stored(path, header, shape, read, data, held_open=held_open, identity=identity)


def identify_fit(header: Record) -> str:
    """Return a hash of what decides a fit's draws on one machine."""
    return digest(repr([header[key] for key in ("model", "seed", "sampler", "names")]))


def _identify(file: h5py.File, header: Record) -> str:
    """A fit is known by its first draw too. Any other chain is never rewritten, so the time of its creation will do."""
    if f"{OWN}/state" not in file:
        return digest(identify_fit(header), file["posterior"].attrs["created_at"])
    columns = (member(file, f"{_prefix(header)}posterior/{name}") for name in header["free"][:1])
    return digest(identify_fit(header), *(column[0, :1] for column in columns))


def holds_fit(path: Path) -> bool:
    """The file is the output of `fit`, and not made from other chains."""
    with _opened(path) as file:
        return f"{OWN}/state" in file


def holds_derived_chain(path: Path) -> bool:
    """The file is a chain that was made from other chains, and so can be made again."""
    with _opened(path) as file:
        return OWN in file and f"{OWN}/state" not in file


def read_state(path: Path, chain: int) -> Record:
    with _opened(path) as file:
        return read_record(member(file, f"{OWN}/state/{chain}"))
