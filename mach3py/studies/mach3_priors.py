"""A mean and a covariance as a parameter file of MaCh3's."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mach3py.config.yaml_files import dump_yaml, read_yaml
from mach3py.errors import UserError, listing
from mach3py.packing import Array
from mach3py.parameters.correlations import split_covariance
from mach3py.parameters.parameter import Parameter

WIDEST = 1e6  # sigmas, for a bound that is infinite


def mach3_text(items: Sequence[Parameter], mean: Array, covariance: Array, like: Sequence[Path]) -> str:
    """The entries of the files `like`, with new priors for these parameters. Without any, the priors alone."""
    (sigma, correlation), names = split_covariance(covariance), [item.name for item in items]
    entries = {name: entry for path in like for name, entry in _entries(path).items()}
    if like and (missing := [name for name in names if name not in entries]):
        raise UserError(
            f"{listing(like)} has no {listing(missing)}; give all the files that the fit was converted from"
        )
    for name, entry in entries.items():
        partners = [other for pair in entry.get("Correlations") or () for other in pair if other in names]
        if partners and name not in names:
            raise UserError(f"{name} is correlated with {listing(partners)} in MaCh3's files; hand it over too")
    for i, item in enumerate(items):
        reach = mean[i] + WIDEST * sigma[i] * np.array([-1, 1])
        bare: dict[str, Any] = {
            "Names": {"FancyName": item.name, "ParameterName": item.name},
            "ParameterGroup": item.group or "Xsec",
            "ParameterBounds": np.clip([item.lower, item.upper], *reach).tolist(),
            "ParameterValues": {"Generated": item.nominal},
            "StepScale": {"MCMC": 1.0},
        }
        entry = entries.setdefault(item.name, bare)
        entry["ParameterValues"] = entry.get("ParameterValues", {}) | {"PreFitValue": float(mean[i])}
        entry |= {"Error": float(sigma[i]), "FlatPrior": False}
        entry["Correlations"] = [{other: float(correlation[i, j])} for j, other in enumerate(names) if j != i]
    note = "" if like else "# Each entry still needs its Type, and the keys that say what it acts on.\n"
    document = {"Systematics": [{"Systematic": entry} for entry in entries.values()]}
    return f"# A posterior's mean and covariance, written by mach3py hand-over.\n{note}{dump_yaml(document)}"


def _entries(path: Path) -> dict[str, Any]:
    document = json.loads(json.dumps(read_yaml(path)))  # plain, and with no parts shared
    try:
        return {str(item["Systematic"]["Names"]["FancyName"]): item["Systematic"] for item in document["Systematics"]}
    except (KeyError, TypeError):
        raise UserError(f"{path} is no parameter file of MaCh3's; give one with a list of Systematics") from None
