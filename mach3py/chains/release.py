"""Reads and writes data releases in the format of NuMCMCTools: angles in a tree, and priors as text."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mach3py.chains.records import Record
from mach3py.chains.root_trees import branch_reader
from mach3py.chains.stored import Stored, new_header
from mach3py.errors import UserError, listing
from mach3py.files import digest, replacing

BRANCHES = {
    "sin2_theta12": "Theta12", "sin2_theta13": "Theta13", "sin2_theta23": "Theta23",
    "dm2_21": "Deltam2_21", "dm2_32": "Deltam2_32", "delta_cp": "DeltaCP",
}  # fmt: skip
# What a prior can be stated in, in their spelling and in ours.
VARIABLES = {"x": "x", "2x": "2 * x", "abs(x)": "abs(x)"} | {
    f"{name}{power}({factor}x)": f"{name}({factor or 1} * x){power}"
    for name, power in (("sin", ""), ("sin", "^2"), ("cos", ""), ("cos", "^2"), ("cos", "^4"))
    for factor in ("", "2")
}
_ON_THE_CIRCLE = {"exp(ix)": "x", "exp(-ix)": "x"}


def branch_formula(name: str) -> str:
    """The branch that stands for a parameter, as an expression of that parameter."""
    return f"asin(sqrt({name}))" if name.startswith("sin2_theta") else name


def variable_formula(variable: str, name: str) -> str:
    return re.sub(r"\bx\b", branch_formula(name), (VARIABLES | _ON_THE_CIRCLE)[variable])


def read_release(path: Path, file: Any) -> Stored:
    kinds = file.classnames(cycle=False, recursive=False)
    trees = [key for key, kind in kinds.items() if kind in ("TTree", "ROOT::RNTuple")]
    trees = [key for key in trees if set(BRANCHES.values()) <= set(file[key].keys())]
    if len(trees) != 1:
        raise UserError(f"{path} must hold one tree with {listing(BRANCHES.values())}, and has {len(trees)}")
    titles = {str(item.member("fName")): str(item.member("fTitle")) for item in file["priors"]}
    if missing := [branch for branch in BRANCHES.values() if branch not in titles]:
        raise UserError(f"{path} states no prior for {listing(missing)}; a release needs all six")
    parameters = {name: _parameter(name, titles[branch], path) for name, branch in BRANCHES.items()}
    read_branch = branch_reader(path, file[trees[0]])
    for name, entry in parameters.items():
        if np.ptp(first := read_branch(BRANCHES[name], 1000)) == 0:
            values = _converted(name, read_branch(BRANCHES[name]))
            entry["fixed_at"] = float(values[0]) if np.ptp(values) == 0 and len(first) > 1 else None
    extra = [branch for branch in file[trees[0]].keys() if branch in titles and branch not in BRANCHES.values()]  # noqa: SIM118
    citation = str(file["citation"]) if "citation" in kinds else ""
    tables = {name: _constraint(title, path) for name, title in titles.items() if title.startswith("EmpiricalPrior")}
    header = new_header(
        parameters, [], model=digest(citation, repr(titles)), citation=citation, names=[*parameters, *extra],
        constraints=tables,
    )  # fmt: skip

    def read(_: str, name: str) -> NDArray[Any]:
        return _converted(name, read_branch(BRANCHES.get(name, name)))[None]

    return Stored(path, header, (1, file[trees[0]].num_entries), read)


def _converted(name: str, values: NDArray[Any]) -> NDArray[Any]:
    """To our parameter. The sine is as precise as the file's numbers are."""
    if name.startswith("sin2_theta"):
        return np.square(np.sin(values), dtype=float)
    values = values.astype(float)
    if name == "delta_cp" and not -np.pi <= values.min() <= values.max() < np.pi:
        return (values + np.pi) % (2 * np.pi) - np.pi
    return values


def _variable(text: str, path: Path) -> str:
    for name, branch in BRANCHES.items():
        if branch in text and (variable := text.strip().replace(branch, "x")) in VARIABLES | _ON_THE_CIRCLE:
            return variable_formula(variable, name)
    raise UserError(f"{path}: a prior is stated in '{text}', which the format does not define")


def _parameter(name: str, title: str, path: Path) -> Record:
    form, _, variable = title.partition(":")
    of, (kind, _, arguments) = _variable(variable, path), form.strip().rstrip(")").partition("(")
    entry: Record = {"group": "oscillation", "of": None if of == name else of, "title": title}
    if name.startswith("sin2_theta"):
        entry |= {"lower": 0.0, "upper": 1.0}
    elif name == "delta_cp":
        entry |= {"lower": -math.pi, "upper": math.pi, "periodic": True}
    match kind, [float(number) for number in arguments.split(",") if number.strip()]:
        case "Uniform", _:
            return entry
        case "Gaussian", [mean, sigma]:
            return entry | {"mean": mean, "sigma": sigma}
        case "BimodalGaussian", [mean1, sigma1, mean2, sigma2, *bias]:
            share = bias[0] if bias else 0.5
            peaks = (share, mean1, sigma1), (1 - share, mean2, sigma2)
            return entry | {"density": " + ".join(f"{a / s} * exp(-0.5 * (({of} - {m}) / {s})^2)" for a, m, s in peaks)}
        case "Step", [share, *boundary]:
            return entry | {"density": f"where({of} >= {boundary[0] if boundary else 0}, {1 - share}, {share})"}
    raise UserError(f"{path}: the prior '{title}' has a form that the format does not define")


def _constraint(title: str, path: Path) -> Record:
    _, *variables, default = title.split(":")
    ordering = {"NO": "normal", "IO": "inverted"}.get(variables[-1])
    of = [_variable(text, path) for text in (variables[:-1] if ordering else variables)]
    return {"of": of, "ordering": ordering, "default": bool(int(default))}


def write_release(path: Path, branches: Mapping[str, NDArray[Any]], priors: Mapping[str, str], citation: str) -> None:
    """`branches` and `priors` go by the names of the branches."""
    import uproot

    with replacing(path) as temporary, temporary.open("w+b") as raw, uproot.recreate(raw) as file:
        tree = file.mktree("mcmc", dict.fromkeys(branches, np.float64))
        for start in range(0, len(next(iter(branches.values()))), 100_000):
            tree.extend({name: values[start : start + 100_000] for name, values in branches.items()})
        file["priors"] = uproot.writing.identify.to_TList([_named(name, title) for name, title in priors.items()])
        file["citation"] = citation


def _named(name: str, title: str) -> Any:
    """A TNamed, for which uproot has no constructor."""
    from uproot import models

    named = models.TNamed.Model_TNamed.empty()
    named._bases.append(models.TObject.Model_TObject.empty())
    named._members.update(fName=name, fTitle=title)
    named._deeply_writable = True
    return named
