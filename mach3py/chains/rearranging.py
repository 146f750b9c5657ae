"""Views of stored draws: cut, thinned, resampled or weighted. None changes its source."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mach3py.chains.records import Record
from mach3py.chains.stored import LOG_WEIGHT, Stored
from mach3py.errors import UserError


def amended(header: Record, *notes: str, **changes: Any) -> Record:
    """The header of other draws than its own, to which its verdict on convergence does not apply."""
    kept = {key: value for key, value in header.items() if key != "convergence"}
    return kept | {"notes": [*header.get("notes", []), *notes]} | changes


def starts_after(stored: Stored, burn_in: int | Sequence[int] | None) -> list[int]:
    """The first draw of each chain that is kept. Without a burn-in, a source that stores its warm-up chooses one."""
    count, length = stored.shape
    starts = [int(n) for n in np.ravel(stored.header.get("burn_in", 0) if burn_in is None else burn_in)]
    if len(starts) not in (1, count):
        raise UserError(
            f"{stored.path} has {count} chain(s), and {len(starts)} burn-ins are given; give one, or one each"
        )
    for start in starts:
        if not 0 <= start < length:
            raise UserError(
                f"{stored.path}: the burn-in is {start}, and each chain has {length} draws; give 0 to {length - 1}"
            )
    return starts * (count // len(starts))


def cut(stored: Stored, start: int, thin: int = 1) -> Stored:
    """Every `thin`-th draw of each chain, from `start` on."""
    if thin < 1:
        raise UserError(f"thin is {thin}; give 1 or more")
    if start == 0 and thin == 1:
        return replace(stored, header=stored.header | {"burn_in": 0})
    notes = [f"the first {start} draws of each chain are left out as burn-in"] * bool(start)
    notes += [f"one draw in {thin} is kept"] * (thin > 1)
    return replace(
        stored,
        header=amended(stored.header, *notes, burn_in=0),
        shape=(stored.shape[0], len(range(start, stored.shape[1], thin))),
        read=lambda group, name: stored.read(group, name)[:, start::thin],
    )


def systematic_rows(weights: NDArray[Any], count: int) -> NDArray[Any]:
    """This many rows in their order, each as often as its weight says (systematic resampling)."""
    total = np.cumsum(weights)
    return np.searchsorted(total, (np.arange(count) + 0.5) * (total[-1] / count))


def resampled(stored: Stored, weights: NDArray[Any] | None, length: int | None = None) -> Stored:
    """Unweighted draws in their old order, each repeated in proportion to its weight.

    By default there are as many as have any weight.
    """
    if weights is None:
        return stored
    count = stored.shape[0]
    length = length or max(int(np.count_nonzero(weights)) // count, 1)
    rows = systematic_rows(weights, count * length)
    return replace(
        stored,
        header=amended(stored.header, statistics=[name for name in stored.header["statistics"] if name != LOG_WEIGHT]),
        shape=(count, length),
        read=lambda group, name: stored.read(group, name).ravel()[rows].reshape(count, length),
    )


def weighted(stored: Stored, log_factors: Callable[[], NDArray[Any]], header: Record) -> Stored:
    """The same draws under a new header, with their weights multiplied. The factors are found when first needed."""
    before = LOG_WEIGHT in stored.header["statistics"]

    @cache
    def log_weights() -> NDArray[Any]:
        return log_factors().reshape(stored.shape) + (stored.read("sample_stats", LOG_WEIGHT) if before else 0)

    def read(group: str, name: str) -> NDArray[Any]:
        return log_weights() if (group, name) == ("sample_stats", LOG_WEIGHT) else stored.read(group, name)

    statistics = stored.header["statistics"] + [LOG_WEIGHT] * (not before)
    return replace(stored, header=amended(header, statistics=statistics), read=read)
