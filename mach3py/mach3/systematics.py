"""MaCh3's norm, spline and functional parameters, as our systematics."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from mach3py.config.expressions import quoted
from mach3py.errors import listing, unknown
from mach3py.mach3.documents import Document, Output
from mach3py.mach3.parameters import Systematic, matches
from mach3py.mach3.samples import Mode, Sample
from mach3py.mach3.splines import INTERPOLATIONS, SplineFile

FILTERS = {"TargetNuclei": "target", "NeutrinoFlavour": "flavour_to", "NeutrinoFlavourUnosc": "flavour_from"}
Entry = dict[str, Any]


def convert_systematics(
    systematics: list[Systematic], samples: list[Sample], formulas: Mapping[str, list[Entry]], output: Output
) -> None:
    """`formulas` gives what each functional parameter does, since MaCh3 has that in C++."""
    converted = output.config["systematics"] = []
    with ExitStack() as stack:
        responses = _Responses(stack, output)
        for item in (item for item in systematics if item.kind != "Oscillation"):
            merged: dict[str, Entry] = {}  # samples that are treated alike share an entry
            for sample in (sample for sample in samples if item.acts_on(sample.handler, sample.title)):
                if item.kind == "Spline":
                    entries: Iterable[Entry] = responses.of(item, sample)
                elif item.kind == "Norm":
                    entries = [{"norm": item.name, **_where(_filters(item.entry, sample.modes))}]
                else:
                    entries = _functional(item, sample, formulas)
                for entry in entries:
                    merged.setdefault(repr(entry), entry | {"samples": []})["samples"].append(sample.title)
            for entry in merged.values():
                converted.append({k: v for k, v in entry.items() if k != "samples" or len(v) < len(samples)})
            if not merged:
                output.notes.append(f"{item.name} acts on no sample, as in MaCh3; it keeps its prior")
    _note_names([item for item in systematics if item.kind != "Oscillation"], samples, output)


def _note_names(systematics: list[Systematic], samples: list[Sample], output: Output) -> None:
    """Say where SampleNames do something else than their author may think."""
    by_title = (i.name for i in systematics if any(i.acts_on(s.title) and not i.acts_on(s.handler) for s in samples))
    if names := ", ".join(by_title):
        output.notes.append(f"applied by sample title, where MaCh3 v2.4 looks only at the handler's name: {names}")
    unmatched: dict[str, list[str]] = {}
    for item in systematics:
        for pattern in item.patterns:
            if not any(matches(pattern, name) for sample in samples for name in (sample.handler, sample.title)):
                unmatched.setdefault(pattern, []).append(item.name)
    output.notes += [f"SampleNames {key} matches no sample, in {listing(users)}" for key, users in unmatched.items()]


def _one_of(column: str, values: Iterable[object]) -> str:
    words = [str(value) for value in values]
    return f"{column} == {words[0]}" if len(words) == 1 else f"{column} in ({', '.join(words)})"


def _where(conditions: list[str]) -> Entry:
    return {"where": " and ".join(conditions)} if conditions else {}


def _modes_at(entry: Document, modes: list[Mode]) -> list[Mode]:
    for index in (indices := [int(index) for index in entry.get("Mode") or []]):
        if not 0 <= index < len(modes):
            raise entry.error("Mode", f"there is no mode {index}; the mode file lists {len(modes)}")
    return [modes[index] for index in indices]


def _filters(entry: Document, modes: list[Mode]) -> list[str]:
    chosen = _modes_at(entry, modes)
    conditions = [_one_of("mode", (quoted(mode.name) for mode in chosen))] if chosen else []
    conditions += [_one_of(column, map(int, entry[key])) for key, column in FILTERS.items() if entry.get(key)]
    for cut in entry.children("KinematicCuts"):
        for variable in cut.content:  # these cuts are (low, high], unlike those of a selection
            ranges = np.reshape(cut.numbers(variable), (-1, 2)).tolist()
            either = " or ".join(f"{low!r} < {quoted(variable)} <= {high!r}" for low, high in ranges)
            conditions.append(f"({either})" if len(ranges) > 1 else either)
    return conditions


def _functional(item: Systematic, sample: Sample, formulas: Mapping[str, list[Entry]]) -> Iterator[Entry]:
    if item.name not in formulas:
        raise item.entry.error("Type", f"the reader's FUNCTIONAL does not say what {item.name} does; add it there")
    for formula in formulas[item.name]:
        conditions = _filters(item.entry, sample.modes) + ([f"({formula['where']})"] if "where" in formula else [])
        yield {"shift" if "variable" in formula else "weight": item.name, **formula, **_where(conditions)}


class _Responses:
    """Reads each set of splines once, however many samples and channels use it."""

    def __init__(self, stack: ExitStack, output: Output) -> None:
        self._stack, self._output = stack, output
        self._files: dict[Path, SplineFile] = {}
        self._tables: dict[object, Entry] = {}

    def of(self, item: Systematic, sample: Sample) -> Iterator[Entry]:
        by_suffix: dict[str, list[str]] = {}
        for mode in _modes_at(item.entry.child("SplineInformation"), sample.modes):
            by_suffix.setdefault(mode.suffix, []).append(quoted(mode.name))
        for path in dict.fromkeys(sample.spline_files) if by_suffix else ():
            if path not in self._files:
                self._files[path] = SplineFile(path, self._stack)
            # A spline's bin is by true energy and the sample's own variables, with 0 for one that it lacks.
            variables = ["true_energy", *sample.variables, "0"][:3]
            axes = zip(variables, self._files[path].edges, strict=True)
            bins = [{"variable": variable, "edges": edges.tolist()} for variable, edges in axes]
            channels = [i for i, other in enumerate(sample.spline_files) if other == path]
            narrowed = [_one_of("channel", channels)] if len(channels) < len(sample.spline_files) else []
            for suffix, names in by_suffix.items():
                where = _where([_one_of("mode", names), *narrowed])
                yield {"response": item.name, **where, **self._table(item, path, suffix), "bins": bins}

    def _table(self, item: Systematic, path: Path, suffix: str) -> Entry:
        if (key := (item.name, path, suffix)) not in self._tables:
            about = item.entry.child("SplineInformation")
            if (kind := about.get("InterpolationType", "TSpline3")) not in INTERPOLATIONS:
                raise about.error("InterpolationType", unknown("interpolation", kind, INTERPOLATIONS))
            low, high = (
                about.number(k) if k in about else x
                for k, x in (("SplineKnotLowBound", -math.inf), ("SplineKnotUpBound", math.inf))
            )
            knots, values, slopes = self._files[path].read(
                about["SplineName"], suffix, INTERPOLATIONS[kind], (low, high)
            )
            self._tables[key] = {
                "knots": knots.tolist(),
                "interpolation": INTERPOLATIONS[kind],
                "outside": "cubic",
                "values": self._output.table(item.name, values),
            } | ({} if slopes is None else {"slopes": self._output.table(f"{item.name}_slopes", slopes)})
        return self._tables[key]
