"""Puts the chains of several runs of one model side by side."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mach3py.chains.rearranging import amended, starts_after
from mach3py.chains.spooling import Spool
from mach3py.chains.stored import LOG_WEIGHT, Stored, column_keys, refuse_replaced
from mach3py.config.expressions import parse
from mach3py.errors import UserError, listing
from mach3py.files import digest

MOST_OPEN = 4  # runs, each with a header of many MB; more are copied to a temporary file, one after another


def merged(
    paths: Sequence[Path], opener: Callable[[Path], Stored],
    burn_in: int | Sequence[int] | None = None, thin: int = 1, trim: bool = False,
) -> Stored:  # fmt: skip
    """`burn_in` is one number, or one for each run, or one for each chain. `trim` cuts all to the shortest's length."""
    if not paths or thin < 1:
        raise UserError(f"give at least one run, and a thinning of 1 or more; found {len(paths)} and {thin}")
    identities: dict[Path, str] = {}

    @lru_cache(MOST_OPEN)
    def opened(path: Path) -> Stored:
        run = opener(path)
        if identities.setdefault(path, run.identity) != run.identity:
            raise refuse_replaced(path)
        return run

    first = opened(paths[0])
    runs, origins = _outlines(first, map(opened, paths))
    starts = [starts_after(run, part) for run, part in zip(runs, _burn_ins(runs, burn_in), strict=True)]
    kept = [[range(start, run.shape[1], thin) for start in own] for run, own in zip(runs, starts, strict=True)]
    lengths = [len(draws) for own in kept for draws in own]
    length = min(lengths)
    if length < max(lengths) and not trim:
        raise UserError(
            f"the chains would have {length} to {max(lengths)} draws, and a file holds one length; lengthen the short "
            f"runs, or keep the last {length} draws of each with --trim"
        )
    cuts = listing(sorted({start for own in starts for start in own}))
    note = f"merged from {listing(run.path for run in runs)}, with burn-in {cuts} and thinning {thin}"
    shared = set.intersection(*(set(run.header["statistics"]) for run in runs))
    header = amended(
        first.header, note, chains=len(lengths), origins=origins, seed=None, burn_in=0,
        statistics=[name for name in first.header["statistics"] if name in shared],
        blind=sorted({name for run in runs for name in run.header.get("blind", [])}),
    )  # fmt: skip
    columns = {key: column for column, key in enumerate(column_keys(header))}

    def part(run: int, key: tuple[str, str]) -> NDArray[Any]:
        pairs = zip(opened(paths[run]).read(*key), kept[run], strict=True)
        return np.stack([draws[own[-length] : own.stop : thin] for draws, own in pairs])

    @cache
    def spooled() -> Spool:
        spool, chain = Spool(None, (len(lengths), length)), 0
        for run, path in enumerate(paths):
            with opened(path).held_open():
                for key, column in columns.items():
                    spool.put(column, part(run, key), chain)
            chain += len(kept[run])
        return spool

    def read(group: str, name: str) -> NDArray[Any]:
        if len(paths) > MOST_OPEN:
            return spooled().column(columns[group, name])
        return np.concatenate([part(run, (group, name)) for run in range(len(paths))])

    return Stored(
        first.path, header, (len(lengths), length), read, first.data, merged_files=tuple(run.path for run in runs)
    )


def _outlines(first: Stored, runs: Iterable[Stored]) -> tuple[list[Stored], list[str]]:
    """Checks each run against the first, and keeps no draws and little of its header. Also gives `_origins`."""
    outlines, seen = [], dict[str, Path]()
    for run in runs:
        conditions = [stored.header.get("where", []) for stored in (first, run)]
        if set(map(parse, conditions[0])) != set(map(parse, conditions[1])):
            own, other = (" and ".join(texts) or "no condition" for texts in conditions)
            raise UserError(
                f"{first.path} was saved under {own}, and {run.path} under {other}, so they are different posteriors; "
                "merge the runs first, and then select"
            )
        if differences := _differences(first, run):
            raise UserError(
                f"{first.path} and {run.path} are fits of different models: they differ in {listing(differences)}"
            )
        for origin in _origins(run):
            if origin in seen:
                raise UserError(
                    f"{seen[origin]} and {run.path} hold the same chain; leave one out, or fit with other seeds"
                )
            seen[origin] = run.path
        header = {key: run.header[key] for key in run.header.keys() & {"burn_in", "statistics", "blind"}}
        outlines.append(Stored(run.path, header, run.shape, lambda *_: np.empty((0, 0))))
    return outlines, list(seen)


def _burn_ins(runs: Sequence[Stored], burn_in: int | Sequence[int] | None) -> Sequence[Any]:
    counts = [run.shape[0] for run in runs]
    if burn_in is None or (given := np.ravel(burn_in)).size == 1:
        return [burn_in] * len(runs)
    if len(given) not in (len(runs), sum(counts)):
        raise UserError(
            f"{len(given)} burn-ins are given; give one, or {len(runs)} (by run) or {sum(counts)} (by chain)"
        )
    return np.split(given, len(runs) if len(given) == len(runs) else np.cumsum(counts)[:-1])


def _differences(one: Stored, other: Stored) -> list[str]:
    a, b = one.header, other.header
    if set(a["names"]) != set(b["names"]):
        return ["their parameters"]
    priors = [{name: entry | {"blind": False} for name, entry in header["parameters"].items()} for header in (a, b)]
    matrices = [[(x["names"], x["matrix"].tobytes()) for x in header["correlations"].values()] for header in (a, b)]
    same = {
        "the priors' correlations": matrices[0] == matrices[1],
        "the ordering prior": a["normal_ordering_prior"] == b["normal_ordering_prior"],
        "their weighting": (LOG_WEIGHT in a["statistics"]) == (LOG_WEIGHT in b["statistics"]),
        "their data": one.data.keys() == other.data.keys()
        and all(np.array_equal(x, other.data[k]) for k, x in one.data.items()),
    }
    found = [f"the prior of {name}" for name, entry in priors[0].items() if entry != priors[1].get(name)]
    found += [what for what, equal in same.items() if not equal]
    return found or ["their configs or inputs"] * (a["model"] != b["model"])


def _origins(run: Stored) -> list[str]:
    """A name for each chain, which lengthening, thinning and merging do not change."""
    header = run.header
    if "origins" in header:
        return header["origins"]
    if header["seed"] is not None:
        return [digest(repr((header["seed"], header["sampler"], chain))) for chain in range(run.shape[0])]
    draws = run.read("posterior", (header["free"] or header["names"])[0])
    return [digest(row[np.flatnonzero(np.diff(row, prepend=np.inf))[:16]]) for row in draws]
