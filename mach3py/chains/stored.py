"""What every source of draws offers: a header, and columns that are read on demand."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mach3py.chains.records import Record
from mach3py.errors import UserError, unknown

FORMAT_VERSION = 1
LOG_WEIGHT = "log_weight"  # the statistic that makes draws weighted
FREE_AND_FLAT = {
    "nominal": None, "fixed_at": None, "lower": -math.inf, "upper": math.inf, "gap": None, "periodic": False,
    "mean": None, "sigma": None, "group": None, "blind": False,
}  # fmt: skip


@dataclass(frozen=True)
class Stored:
    """`read(group, name)` gives a column of "posterior" or "sample_stats", shaped (chain, draw).

    The header's `names` and `statistics` list those columns; docs/chain-format.md describes the rest.
    """

    path: Path
    header: Record
    shape: tuple[int, int]
    read: Callable[[str, str], NDArray[Any]]
    data: dict[str, NDArray[Any]] = field(default_factory=dict)
    finished: bool = True
    held_open: Callable[[], AbstractContextManager[object]] = nullcontext
    """Inside this, reading many columns is quicker."""
    identity: str = ""
    """Differs between any two chains that may come to have one path, but not when a run is lengthened."""
    merged_files: tuple[Path, ...] = ()

    @property
    def files(self) -> tuple[Path, ...]:
        """Those that the draws are read from."""
        return self.merged_files or (self.path,)

    def weights(self) -> NDArray[np.float64] | None:
        """Of all draws end to end, with a mean of 1; None if the chain is not weighted."""
        if LOG_WEIGHT not in self.header["statistics"]:
            return None
        logs = self.read("sample_stats", LOG_WEIGHT).ravel()
        if not np.isfinite(logs.max()):
            raise UserError(f"{self.path}: the weights must be finite, not negative, and not all zero")
        weights = np.exp(logs - logs.max())
        return weights / weights.mean()


def check_version(header: Record, path: Path) -> Record:
    if header["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"{path} has format {header['format_version']}, and this mach3py reads {FORMAT_VERSION}; upgrade it"
        )
    return header


def refuse_replaced(path: Path) -> UserError:
    return UserError(f"{path} has been replaced by another chain since it was opened; open it again")


def get_draws_per_step(header: Record) -> int:
    """Return how many draws a chain holds for each trajectory."""
    return header["sampler"].get("draws_per_step", 1)


def column_keys(header: Record) -> list[tuple[str, str]]:
    """Every (group, name), in the order of a segment's rows."""
    return [("posterior", name) for name in header["names"]] + [("sample_stats", name) for name in header["statistics"]]


def new_header(parameters: Mapping[str, Mapping[str, Any]], statistics: Sequence[str], **rest: Any) -> Record:
    """The header of draws that `fit` did not make. A parameter is free and flat unless its entry says otherwise."""
    entries = {name: FREE_AND_FLAT | dict(entry) for name, entry in parameters.items()}
    return {
        "format_version": FORMAT_VERSION, "model": None, "seed": None, "sampler": {}, "aliases": {}, "correlations": {},
        "normal_ordering_prior": None, "names": list(entries), "parameters": entries, "statistics": list(statistics),
        "free": [name for name, entry in entries.items() if entry["fixed_at"] is None],
        "blind": [name for name, entry in entries.items() if entry["blind"]],
    } | rest  # fmt: skip


def in_memory(
    draws: Mapping[str, ArrayLike], weights: ArrayLike | None, parameters: Mapping[str, Mapping[str, Any]], **rest: Any
) -> Stored:
    """Arrays shaped (draw,) or (chain, draw), as a chain."""
    columns = {("posterior", name): np.array(values, float, ndmin=2) for name, values in draws.items()}
    if weights is not None:
        with np.errstate(all="ignore"):
            columns["sample_stats", LOG_WEIGHT] = np.log(np.array(weights, float, ndmin=2))
    shapes = {values.shape for values in columns.values()}
    if len(shapes) != 1 or len(shape := next(iter(shapes))) != 2 or not shape[1]:
        raise UserError(f"the draws and weights must share one shape, (draw,) or (chain, draw); found {sorted(shapes)}")
    for name, entry in parameters.items():
        if name not in draws:
            raise unknown("parameter", name, draws)
        for key in entry.keys() - FREE_AND_FLAT.keys():
            raise unknown("key", key, FREE_AND_FLAT)
    entries = {name: parameters.get(name, {}) for name in draws}
    header = new_header(entries, [] if weights is None else [LOG_WEIGHT], **rest)
    return Stored(Path("draws"), header, (shape[0], shape[1]), lambda group, name: columns[group, name])
