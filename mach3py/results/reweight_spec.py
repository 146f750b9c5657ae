"""What a reweighting changes, as validated from keywords, our YAML or MaCh3's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from mach3py.config.fields import Expression, File, Name, Range, Spec, listed, shorthand
from mach3py.config.loading import validated
from mach3py.config.shape_spec import Gaussian
from mach3py.config.spec import OrderingPrior
from mach3py.config.yaml_files import read_yaml
from mach3py.errors import UserError, located, unknown

Expressions = Annotated[tuple[Expression, ...], shorthand(listed, Expression | list[Expression])]


class NewPrior(Spec):
    """Replaces a parameter's prior. With neither `gaussian` nor `density` it is flat."""

    of: Expression | None = None
    """The function of the parameter that the prior is stated in; the Jacobian is supplied."""
    gaussian: Gaussian | None = None
    density: Expression | None = None
    """An expression of the parameter, which need not be normalised."""
    bounds: Range | None = None
    """Narrower bounds on the parameter."""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        return self.one_of("gaussian", "density", required=False)


class Constraint(Spec):
    """An outside result, which multiplies the posterior."""

    of: Annotated[Expressions, Field(max_length=2)] = ()
    gaussian: Gaussian | None = None
    table: File | None = None
    """Text whose first columns are the variables, or a ROOT file with a graph or histogram."""
    name: str | None = None
    """The table's column of values, or the object in the ROOT file."""
    holds: Literal["delta_chi2", "likelihood"] = "delta_chi2"
    likelihood: Expression | None = None
    ordering: Literal["normal", "inverted"] | None = None

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        self.one_of("gaussian", "table", "likelihood")
        if len(self.of) not in ((1,) if self.gaussian else (1, 2) if self.table else (0,)):
            raise UserError("`of` names one variable for a gaussian, one or two for a table, and none for a likelihood")
        return self


class Changes(Spec):
    priors: dict[Name, Annotated[NewPrior, shorthand(lambda given: {} if given == "flat" else given, Any)]] = Field(
        default_factory=dict
    )
    flat_in: Expressions = ()
    """Each is a function of one parameter, whose prior becomes flat in it."""
    constraints: dict[Name, Constraint] = Field(default_factory=dict)
    ordering_prior: OrderingPrior | None = None


def read_changes(source: str | Path | Mapping[str, Any] | None, sections: Mapping[str, Any]) -> Changes:
    document, label = source or {}, "reweight"
    if isinstance(source, str | Path):
        document, label = read_yaml(Path(source)), str(source)
    if not isinstance(document, dict):
        raise UserError(f"{label}: write a mapping with priors, flat_in, constraints or ordering_prior")
    if "ReweightMCMC" in document:
        document = _from_mach3(document["ReweightMCMC"], label)
    for key in document.keys() & sections.keys():
        raise UserError(f"{label} has `{key}`, and so do the options; give it in one place")
    changes = validated(Changes, {**document, **sections} if sections else document, label)
    if changes == Changes():
        raise UserError(f"{label}: nothing is changed; give priors, flat_in, constraints or ordering_prior")
    return changes


def _from_mach3(entries: Any, label: str) -> dict[str, Any]:
    """A Gaussian replaces the prior, and a graph of χ² is a constraint."""
    found: dict[str, Any] = {"priors": {}, "constraints": {}}
    for key, entry in entries.items() if isinstance(entries, dict) else ():
        with located(f"{entries.places[key]}: ReweightMCMC.{key}"):
            try:
                if str(entry.get("Enabled", True)).lower() not in ("false", "no", "off"):
                    _add_mach3_entry(key, entry, found)
            except UserError:
                raise
            except (KeyError, TypeError, ValueError, AttributeError) as error:
                raise UserError(
                    f"ReweightVar or ReweightPrior is missing or does not suit the type ({error})"
                ) from None
    return found


def _add_mach3_entry(key: str, entry: Any, found: dict[str, Any]) -> None:
    names, prior, kind = listed(entry["ReweightVar"]), entry["ReweightPrior"], entry.get("ReweightType", "Gaussian")
    if kind == "Gaussian":
        for name, (mean, sigma) in zip(names, np.reshape(prior, (-1, 2)).tolist(), strict=True):
            if name in found["priors"]:
                raise UserError(f"{name} is given two priors; keep one")
            found["priors"][name] = {"gaussian": {"mean": mean, "sigma": sigma}}
        return
    if kind not in (kinds := ("TGraph", "TGraph2D")):
        raise unknown("ReweightType", kind, ("Gaussian", *kinds))
    beside = prior["file"].folder / prior["file"]
    table = {"table": beside if beside.exists() else Path(prior["file"])}  # MaCh3 looks in the working folder
    if kind == "TGraph":
        found["constraints"][key] = table | {"of": names, "name": prior["graph_name"]}
        return
    splitting, angle = names  # whatever MaCh3's examples say, it reads the graph's x as the angle
    if (chosen := prior.get("hierarchy") or "auto") not in (choices := ("auto", "NO", "IO")):
        raise unknown("hierarchy", chosen, choices)
    for ordering, suffix in ("normal", "NO"), ("inverted", "IO"):
        graph = table | {"of": [angle, f"abs({splitting})"], "name": f"{prior['graph_name']}_{suffix}"}
        found["constraints"][f"{key}_{suffix}"] = (graph if chosen in ("auto", suffix) else {"likelihood": 0}) | {
            "ordering": ordering
        }
