"""Credible levels: how they are written, and which ones a chain can support."""

import math
import re

from mach3py.errors import UserError

Level = float | str

LEAST_BEYOND = 10  # effective draws on each side of a credible set's edge


class Unsupported(UserError):
    """The chain is too short for what was asked."""


def probability_of(level: Level) -> float:
    """0.9, "90%" and 90 are the same. "2sigma" and "2σ" are 95.45%, in any number of dimensions."""
    value = math.nan
    if match := re.fullmatch(r"(\d*\.?\d+(?:e-\d+)?) *(%|σ|sigmas?|)", str(level).strip()):
        number, unit = float(match[1]), match[2]
        value = number / 100 if unit == "%" or (not unit and number >= 10) else number
        value = math.erf(number / math.sqrt(2)) if unit not in ("", "%") else value
    if not 0 < value < 1:
        raise UserError(f"'{level}' is not a credible level; write one such as 0.9, 90% or 2sigma")
    return value


def level_name(probability: float) -> str:
    for sigmas in range(1, 7):
        if math.isclose(1 - probability, math.erfc(sigmas / math.sqrt(2)), rel_tol=1e-6):
            return f"{sigmas}σ"
    return f"{100 * probability:.8g}%"


def supports(probability: float, ess: float) -> bool:
    return ess * min(probability, 1 - probability) >= LEAST_BEYOND


def unsupported(probability: float, ess: float, length: int, what: str) -> Unsupported:
    """The refusal of a level whose edge too few draws would place. `length` is that of each chain now."""
    needed = LEAST_BEYOND / min(probability, 1 - probability)
    return Unsupported(
        f"the {level_name(probability)} level of {what} needs {needed:,.0f} effective samples, and there are "
        f"{ess:,.0f}; run to about {math.ceil(length * needed / ess):,} draws a chain (now {length:,})"
        + ", or fit with --tail"
        * (probability > 0.99)
    )
