"""A chain as a data release for NuMCMCTools, which knows no weights and only some forms of prior."""

from pathlib import Path

import numpy as np

from mach3py.chains.release import BRANCHES, VARIABLES, branch_formula, variable_formula, write_release
from mach3py.errors import UserError
from mach3py.results.chain import Chain, open_chain
from mach3py.results.outputs import claim


def export(chain: Chain | str | Path, path: str | Path, citation: str | None = None, force: bool = False) -> int:
    """Write the six oscillation parameters and their priors, and return the number of draws. Weights are resampled."""
    chain, path = chain if isinstance(chain, Chain) else open_chain(chain), Path(path)
    branches = {branch: chain.unweighted[branch_formula(name)] for name, branch in BRANCHES.items()}
    priors = {branch: _title(chain, name) for name, branch in BRANCHES.items()}
    header = chain.stored.header
    constraints = [*header.get("config", {}).get("measurements", {})]
    constraints += [name for step in header.get("reweights", []) for name in step["changes"].get("constraints", {})]
    text = citation or header.get("citation") or "A posterior sampled with mach3py."
    text += f" Already included in the draws: {', '.join(constraints)}." if constraints else ""
    write_release(claim(path, force, chain.stored.files, is_release=True), branches, priors, text)
    return len(chain.unweighted)


def _title(chain: Chain, role: str) -> str:
    branch, splitting = BRANCHES[role], role == "dm2_32"
    name = chain.priors.splitting if splitting else chain.columns.canonical(role)
    entry, normal = chain.stored.header["parameters"].get(name), chain.priors.normal
    refusal = UserError(
        f"the release format cannot state the prior of {name}; reweight to a flat or Gaussian one first"
    )
    if not entry or not name:
        raise refusal
    if entry.get("title") and not (splitting and "reweights" in chain.stored.header):
        return entry["title"]
    variable = (
        "sin^2(x)"
        if role.startswith("sin2_theta")
        else "abs(x)"
        if entry["gap"] is not None and entry["sigma"]
        else "x"
    )
    if entry["fixed_at"] is not None:
        return f"Uniform:{variable.replace('x', branch)}"
    shifted = splitting and chain.columns.role(name) == "dm2_31"
    if shape := entry.get("shape"):
        entry = entry | {"of": shape.get("flat_in"), "density": not shape.get("flat_in") or entry["gap"] is not None}
    if entry.get("density") or (shifted and (entry["sigma"] or entry.get("of"))):
        raise refusal
    if of := entry.get("of"):
        points = chain.draws(name)[:: len(chain) // 50 + 1]
        formulas = {key: variable_formula(key, role) for key in VARIABLES} | {None: of}
        values = {key: chain.columns.function(chain.columns.tree(text), name)(points) for key, text in formulas.items()}
        if not (variable := next((key for key in VARIABLES if np.allclose(values[key], values[None], 1e-9, 0)), "")):
            raise refusal
    form = f"Gaussian({entry['mean']!r}, {entry['sigma']!r})" if entry["sigma"] else "Uniform"
    if splitting and normal is not None and normal not in (0, 0.5, 1):
        if not entry["sigma"]:
            form, variable = f"Step({1 - normal!r})", "x"
        elif variable == "abs(x)":
            mean, sigma = entry["mean"], entry["sigma"]
            form, variable = f"BimodalGaussian({mean!r}, {sigma!r}, {-mean!r}, {sigma!r}, {normal!r})", "x"
    return f"{form}:{variable.replace('x', branch)}"
