"""What a chain's posterior has absorbed: its data, its priors, and the values that it assumed."""

from collections.abc import Sequence
from typing import Any

from mach3py.files import digest
from mach3py.parameters.earlier_fits import HANDED_OVER
from mach3py.parameters.wording import describe
from mach3py.results.chain import Chain


def changed(chain: Chain) -> list[str]:
    """The free parameters whose posterior is not their prior: those that the data reach, and their partners."""
    header = chain.stored.header
    if chain.is_weighted or "constrained" not in header:
        return list(header["free"])
    names = {*header["constrained"], *(n for n in header["free"] if header["parameters"][n]["stated"] == HANDED_OVER)}
    for group in *header["correlations"].values(), *header["joint_priors"].values():
        names |= set(group["names"]) if names & set(group["names"]) else set()
    return [name for name in header["free"] if name in names]


def first_fit(chain: Chain, names: Sequence[str], ess: float) -> dict[str, Any]:
    """The section of that name in the file, but for the evidence and the ordering."""
    header, priors = chain.stored.header, dict[str, list[str]]()
    earlier, data = header.get("earlier_fits", []), dict(header.get("data_hashes", {}))
    telling = [*header.get("telling_data", []), *(name for fit in earlier for name in fit["telling"])]
    if "data_hashes" not in header:  # another program's chain, whose data are known by its draws alone
        telling.append(label := f"the data of {chain.stored.path.name}")
        data[label] = digest(chain.by_chain(names[0]))
    for step in header.get("reweights", []):
        data |= {name: digest(repr(given)) for name, given in step["changes"].get("constraints", {}).items()}
    for name in names:
        entries = header["parameters"][name], header.get("original_priors", {}).get(name)
        own = [describe(entry["mean"], entry["sigma"], entry.get("stated")) for entry in entries if entry]
        own += [header.get("unreduced_priors", {}).get(name)]
        before = [text for fit in earlier for text in fit["priors"].get(name, ())]
        priors[name] = before if entries[0].get("stated") == HANDED_OVER else sorted({text for text in own if text})
    return {
        "data": data,
        "telling": telling,
        "priors": {name: found for name, found in priors.items() if found},
        # Stages often share a seed, so their noise may add in full.
        "ess": round((float(ess) ** -0.5 + sum(fit["ess"] ** -0.5 for fit in earlier)) ** -2, 1),
        "assumed": {key: x for fit in earlier for key, x in fit["assumed"].items()} | header.get("assumed", {}),
        "left_out": [*(n for fit in earlier for n in fit["left_out"]), *(n for n in changed(chain) if n not in names)],
    }
