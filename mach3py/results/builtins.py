"""Quantities that follow from the oscillation parameters, as expressions of them."""

import math

from mach3py.results.marginal import Domain

ROLES = "sin2_theta12", "sin2_theta13", "sin2_theta23", "dm2_21", "dm2_32", "dm2_31", "delta_cp"
ANGLES = "12", "13", "23"
FLAVOURS = "e", "mu", "tau"

# The names that MaCh3's and NuMCMCTools' files use.
SPELLINGS = {"delm2_12": "dm2_21", "delm2_23": "dm2_32", "Deltam2_21": "dm2_21", "Deltam2_32": "dm2_32"}
SPELLINGS |= {"DeltaCP": "delta_cp", "JarlskogInvariant": "jarlskog"}
SPELLINGS |= {f"sin2th_{ij}": f"sin2_theta{ij}" for ij in ANGLES} | {f"Theta{ij}": f"theta{ij}" for ij in ANGLES}

_S12, _S13, _S23 = (f"sin2_theta{ij}" for ij in ANGLES)
_C12, _C13, _C23 = (f"(1 - sin2_theta{ij})" for ij in ANGLES)
_PRODUCT = f"sqrt({_S12} * {_C12} * {_S23} * {_C23} * {_S13})"
_JARLSKOG = f"{_PRODUCT} * {_C13} * sin(delta_cp)"
_CROSS = f"2 * {_PRODUCT} * cos(delta_cp)"
_SQUARES = [  # |U|² in the PDG's convention, by flavour and mass state
    [f"{_C12} * {_C13}", f"{_S12} * {_C13}", _S13],
    [
        f"{_S12} * {_C23} + {_C12} * {_S23} * {_S13} + {_CROSS}",
        f"{_C12} * {_C23} + {_S12} * {_S23} * {_S13} - {_CROSS}",
        f"{_S23} * {_C13}",
    ],
    [
        f"{_S12} * {_S23} + {_C12} * {_C23} * {_S13} - {_CROSS}",
        f"{_C12} * {_S23} + {_S12} * {_C23} * {_S13} + {_CROSS}",
        f"{_C23} * {_C13}",
    ],
]


def _apex(name: str, one: list[str], other: list[str]) -> dict[str, str]:
    """ρ + iη = -t₁/t₂, where t₁ + t₂ + t₃ = 0 says that two rows or two columns of U are orthogonal."""
    first, base, third = (f"(({a}) * ({b}))" for a, b in zip(one, other, strict=True))
    return {f"rho_{name}": f"({first} + {base} - {third}) / (2 * {base})", f"eta_{name}": f"-{_JARLSKOG} / {base}"}


_CYCLE = (0, 1), (1, 2), (2, 0)
_SIDES = {f"{FLAVOURS[a]}_{FLAVOURS[b]}": (_SQUARES[a], _SQUARES[b]) for a, b in _CYCLE}
_SIDES |= {f"{i + 1}{j + 1}": ([row[i] for row in _SQUARES], [row[j] for row in _SQUARES]) for i, j in _CYCLE}
TRIANGLES = tuple(_SIDES)
PMNS = {f"abs_u_{a}{i + 1}": f"sqrt({row[i]})" for a, row in zip(FLAVOURS, _SQUARES, strict=True) for i in range(3)}
FORMULAS = {
    "dm2_31": "dm2_32 + dm2_21", "dm2_32": "dm2_31 - dm2_21", "abs_dm2_32": "abs(dm2_32)", "abs_dm2_31": "abs(dm2_31)",
    "sin_delta": "sin(delta_cp)", "cos_delta": "cos(delta_cp)", "jarlskog": _JARLSKOG,
    **{f"sin2_2theta{ij}": f"4 * sin2_theta{ij} * (1 - sin2_theta{ij})" for ij in ANGLES},
    **{f"theta{ij}": f"asin(sqrt(sin2_theta{ij}))" for ij in ANGLES},
    **PMNS,
    **{key: formula for name, sides in _SIDES.items() for key, formula in _apex(name, *sides).items()},
}  # fmt: skip
SUMMARISED = "dm2_32", "dm2_31", "abs_dm2_32", "sin2_2theta13", "sin_delta", "jarlskog"
DOMAINS = {name: Domain(0, 1) for name in FORMULAS if name.startswith(("sin2_2", "abs_u"))}
DOMAINS |= {f"theta{ij}": Domain(0, math.pi / 2) for ij in ANGLES}
