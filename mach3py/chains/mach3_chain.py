"""Reads the ROOT file that a MaCh3 fit writes, with the priors from the configs inside it."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mach3py.chains.records import Record
from mach3py.chains.root_trees import branch_reader
from mach3py.chains.stored import LOG_WEIGHT, Stored, new_header
from mach3py.config.mach3_conventions import ROLES, flag
from mach3py.config.yaml_files import parse_yaml
from mach3py.errors import UserError, listing
from mach3py.files import digest

TREE = "posteriors"
BURN_IN = 0.2  # MaCh3 stores its warm-up


def read_mach3_chain(path: Path, file: Any) -> Stored:
    keys, read_branch = file.keys(cycle=False), branch_reader(path, file[TREE])
    configs = [key for key in keys if key.startswith("CovarianceFolder/Config_")]
    if not configs:
        raise UserError(f"{path} has no CovarianceFolder/Config_*, which holds the names and priors of its parameters")
    general = _yaml(file, "MaCh3_Config", path).get("General", {}) if "MaCh3_Config" in keys else {}
    fixed = general.get("Systematics", {}).get("XsecFix") or []
    known, branches, parameters, oscillation = set(file[TREE].keys()), {}, {}, []
    blocks: Record = {}
    for key in configs:
        entries = {
            str(e["Names"]["FancyName"]): e for e in (i["Systematic"] for i in _yaml(file, key, path)["Systematics"])
        }
        for i, (name, entry) in enumerate(entries.items()):
            spellings = name, entry["Names"].get("ParameterName"), f"param_{i}", f"xsec_{i}"
            if not (branch := next((s for s in spellings if s in known), None)):
                raise UserError(f"{path}: the tree `{TREE}` has no branch for the parameter {name}")
            branches["posterior", name], parameters[name] = branch, _parameter(entry)
            if flag(entry, "FixParam") or name in fixed:
                parameters[name]["fixed_at"] = float(read_branch(branch, 1)[0])
            oscillation += [name] * (entry.get("Type") == "Oscillation")
        blocks |= _correlations(entries, parameters, str(len(blocks)))
    statistics = {"lp": "LogL", "acceptance_rate": "accProb", LOG_WEIGHT: _weight_branch(path, known)}
    branches |= {("sample_stats", name): branch for name, branch in statistics.items() if branch in known}

    # In a merged file the steps begin again with each chain.
    steps = read_branch("step").astype(int)
    ends = np.append(np.flatnonzero(np.diff(steps) <= 0) + 1, len(steps))
    length = int(np.diff(ends, prepend=0).min())
    notes = [f"its chains differ in length, so the last {length} draws of each are used"] * (
        length * len(ends) < len(steps)
    )
    notes += [f"weighted by the branch {statistics[LOG_WEIGHT]}"] * bool(statistics[LOG_WEIGHT])

    def read(group: str, name: str) -> NDArray[Any]:
        values = read_branch(branches[group, name])
        values = np.stack([values[end - length : end] for end in ends], dtype=float)
        with np.errstate(all="ignore"):
            return {"lp": np.negative, LOG_WEIGHT: np.log}.get(name if group != "posterior" else "", np.asarray)(values)

    samples = [key for key in keys if key.startswith("SampleFolder/")]
    data = {key.split("/data_")[1]: np.asarray(file[key].values(), float) for key in samples if "/data_" in key}
    texts = [_text(file, key) for key in samples if "/Config_" in key]
    header = new_header(
        parameters, [name for group, name in branches if group == "sample_stats"],
        aliases={role: name for role, name in zip(ROLES, oscillation, strict=False) if role != name},
        correlations=blocks, model=digest(*texts),
        sampler={"method": f"MaCh3 {general.get('FittingAlgorithm', '')}".strip()},
        burn_in=int(BURN_IN * length), notes=notes,
    )  # fmt: skip
    return Stored(path, header, (len(ends), length), read, data)


def _text(file: Any, key: str) -> str:
    return "\n".join(map(str, file[key].member("fLines")))


def _yaml(file: Any, key: str, path: Path) -> Any:
    return parse_yaml(_text(file, key), f"{path}:{key}", path.parent)


def _parameter(entry: Record) -> Record:
    circle = (entry.get("SpecialProposal") or {}).get("CircularBounds")
    lower, upper = map(float, circle or entry.get("ParameterBounds") or (-math.inf, math.inf))
    centre, group = float(entry["ParameterValues"]["PreFitValue"]), entry.get("ParameterGroup")
    prior = {} if flag(entry, "FlatPrior") else {"mean": centre, "sigma": float(entry["Error"])}
    return {
        "nominal": centre,
        "lower": lower,
        "upper": upper,
        "periodic": bool(circle),
        "group": group and str(group),
    } | prior


def _correlations(entries: dict[str, Record], parameters: dict[str, Record], key: str) -> Record:
    """One block, of the Gaussian priors. MaCh3 conditions them on their flat partners, and so does this."""
    index = {name: i for i, name in enumerate(name for name in entries if entries[name].get("Correlations"))}
    matrix = np.eye(len(index))
    for name, i in index.items():
        for other, rho in (item for pair in entries[name]["Correlations"] for item in pair.items()):
            if other != name:
                matrix[i, index[other]] = float(rho)
    names = [name for name in index if "sigma" in parameters[name]]
    if len(names) < len(index):
        rows = [index[name] for name in names]
        matrix = np.linalg.inv(np.linalg.inv(matrix)[np.ix_(rows, rows)])
        widths = np.sqrt(np.diag(matrix))
        matrix /= np.outer(widths, widths)
        for name, width in zip(names, widths, strict=True):
            parameters[name]["sigma"] *= float(width)
    return {key: {"names": names, "matrix": matrix}} if len(names) > 1 else {}


def _weight_branch(path: Path, known: set[str]) -> str:
    found = ["Weight"] if "Weight" in known else sorted(name for name in known if name.startswith("Weight_"))
    if len(found) > 1:
        raise UserError(
            f"{path} has several weights, {listing(found)}; reweight the original chain with mach3py instead"
        )
    return found[0] if found else ""
