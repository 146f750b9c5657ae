"""MaCh3's parameter files, as our parameters, correlations and tunes."""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mach3py.config.mach3_conventions import ROLES
from mach3py.errors import listing, unknown
from mach3py.mach3.documents import Document, Output

MOST_PAIRS = 10


class Systematic(NamedTuple):
    name: str
    kind: str
    entry: Document

    @property
    def patterns(self) -> list[str]:
        return self.entry.get("SampleNames") or ["*"]

    def acts_on(self, *names: str) -> bool:
        """One of these handlers or samples is among its SampleNames."""
        return any(matches(pattern, name) for pattern in self.patterns for name in names)


def matches(pattern: str, name: str) -> bool:
    return bool(re.fullmatch(re.escape(pattern).replace(r"\*", ".*"), name, re.IGNORECASE))


def read_systematics(files: list[Document]) -> list[Systematic]:
    found: dict[str, Systematic] = {}
    for entry in (item.child("Systematic") for file in files for item in file.children("Systematics")):
        name, kind = str(entry.child("Names")["FancyName"]), entry["Type"]
        entry.skip("Names")
        if kind not in (kinds := ("Norm", "Spline", "Functional", "Oscillation")):
            raise entry.error("Type", unknown("type", kind, kinds))
        if name in found:
            raise entry.error("Names", f"{name} is defined twice")
        found[name] = Systematic(name, kind, entry)
    return list(found.values())


def convert_parameters(systematics: list[Systematic], settings: Document, output: Output) -> None:
    fixed = [str(name) for name in settings.get("XsecFix") or []]
    for name in set(fixed) - {item.name for item in systematics}:
        raise settings.error("XsecFix", unknown("parameter", name, [item.name for item in systematics]))
    oscillation = [item.name for item in systematics if item.kind == "Oscillation"]
    roles, start = dict(zip(oscillation, ROLES, strict=False)), settings.get("XsecTune")
    parameters, tunes = output.config["parameters"], output.config.setdefault("tunes", {})
    for name, _, entry in systematics:
        values = {tune: entry.child("ParameterValues").number(tune) for tune in entry["ParameterValues"]}
        centre, sigma = entry.child("ParameterValues").number("PreFitValue"), entry.number("Error")
        if start and start not in values:
            raise entry.error("ParameterValues", unknown("tune", start, values))
        value = values[start] if start else centre
        parameters[name] = spec = {"value": value, **_bounds(entry)}
        if not entry.flag("FlatPrior"):
            spec["gaussian"] = {"mean": centre, "sigma": sigma}
        if entry.flag("FixParam") or name in fixed:
            spec["fixed_at"] = value
        if group := entry.get("ParameterGroup"):
            spec["group"] = group
        if roles.get(name, name) != name:
            spec["role"] = roles[name]
        for tune, number in values.items():
            tunes.setdefault(tune, {}).update({name: number} if number != value else {})
    output.config["correlations"] = list(_correlations(systematics, output))
    if (splitting := parameters.get(oscillation[4]) if len(oscillation) > 4 else None) and "gaussian" not in splitting:
        low, high = splitting.get("bounds", (0, 0))
        if low < 0 < high and high != -low and "fixed_at" not in splitting:  # MaCh3's odds follow from the bounds
            output.config["ordering_prior"] = {"normal": high, "inverted": -low}


def _bounds(entry: Document) -> dict[str, Any]:
    bounds = entry.numbers("ParameterBounds") if "ParameterBounds" in entry else [-math.inf, math.inf]
    special = entry.child("SpecialProposal", optional=True)
    if "CircularBounds" in special:
        return {"periodic": special.numbers("CircularBounds")}
    return {"bounds": bounds}


def _correlations(systematics: list[Systematic], output: Output) -> Iterator[dict[str, Any]]:
    index = {item.name: i for i, item in enumerate(systematics)}
    matrix = np.eye(len(index))
    for name, _, entry in systematics:
        for pair in entry.get("Correlations") or []:
            for other, rho in pair.items():
                if other not in index:
                    raise entry.error("Correlations", unknown("parameter", other, index))
                if other != name:
                    matrix[index[name], index[other]] = float(rho)
    for i, j in np.argwhere(abs(matrix - matrix.T) > 1e-6):
        problem = f"{systematics[j].name} has {matrix[i, j]:g} here and {matrix[j, i]:g} there; give both the same"
        raise systematics[i].entry.error("Correlations", problem)
    correlated = np.count_nonzero(matrix, 1) > 1
    flat = np.array(["gaussian" not in output.config["parameters"][name] for name in index])
    if names := [name for name, i in index.items() if correlated[i] and flat[i]]:
        output.notes.append(
            f"correlations of the flat {listing(names)}: MaCh3 lets them tighten their partners' priors"
        )
    rows = np.flatnonzero(correlated & ~flat)
    matrix, names = matrix[np.ix_(rows, rows)], [systematics[i].name for i in rows]
    if len(pairs := np.argwhere(np.triu(matrix, 1))) > MOST_PAIRS:
        yield {"parameters": names, "correlation": output.table("correlations", matrix)}
    else:
        yield from ({"parameters": [names[i], names[j]], "rho": float(matrix[i, j])} for i, j in pairs)
