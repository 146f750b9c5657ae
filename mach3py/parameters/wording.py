"""Priors in words."""

import textwrap
from collections.abc import Mapping
from typing import Any

LONGEST = 60  # characters of a shape, which may hold a whole table


def describe(mean: float | None, sigma: float | None, stated: str | None) -> str | None:
    """A parameter's own prior, as a text to recognise it by; None if it is flat."""
    return f"gaussian {mean:.6g} ± {sigma:.4g}" if sigma else stated


def prior_in_words(entry: Mapping[str, Any]) -> str:
    """For a reader, from a parameter's entry in a chain's header."""
    flat_in, gap = (entry.get("shape") or {}).get("flat_in"), entry["gap"]
    stated = "" if flat_in else (entry.get("stated") or "").replace(":true", "").replace('"', "")
    stated = stated.removeprefix("{").removesuffix("}").replace(":", ": ").replace(",", ", ")
    forms = describe(entry["mean"], entry["sigma"], textwrap.shorten(stated, LONGEST)), entry.get("density")
    variable = f" in {of}" if (of := entry.get("of") or flat_in) else ""
    bounds = f"[{entry['lower']:g}, {entry['upper']:g}]" if gap is None else f"±[{gap:g}, {entry['upper']:g}]"
    return f"{' × '.join(filter(None, forms)) or 'flat'}{variable} on {bounds}"
