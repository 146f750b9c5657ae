"""DUNE's far detector, from the GLoBES files of its Technical Design Report. This is simulation, not data.

DUNE Collaboration, arXiv:2103.04797; cite it with Eur. Phys. J. C 80, 978. Only what these files use of GLoBES's
language is understood.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mach3py import find_file

Array = NDArray[Any]

MAIN_FILE = "DUNE_GLoBES.glb"
SOURCE = "the ancillary files of https://arxiv.org/abs/2103.04797"
FLAVOURS = "emt"
# Events per kt and year: cross sections in 1e-42 m², nucleons per kt, protons per year, and the flux's 1300 km.
NORMALISATION = 1e-42 * 6.02214e32 * 1.1e21 * (1300 / 1284.9) ** 2


def rule(folder: Path, name: str) -> pd.DataFrame:
    """A row for each channel of one rule, true energy and reconstructed bin, weighted per kt and year."""
    main = find_file(folder, MAIN_FILE, SOURCE)
    text = _with_includes(main, main.parent)
    true_width, reco_width = (_numbers(_value(text, key)) for key in ("$sampling_stepsize", "$binsize"))
    true, reco = (np.cumsum(width) - width / 2 for width in (true_width, reco_width))
    settings, parts = _block(text, "rule", name), []
    for role, short in ("signal", "sig"), ("background", "bg"):
        channels, errors = (
            re.findall(r"#(\w+)", _value(settings, key)) for key in (f"@{role}", f"@sys_on_multiex_errors_{short}")
        )
        for channel, error in zip(channels, errors, strict=True):
            definition = _block(text, "channel", channel)
            beam, sign, before, after, current, smearing = re.findall(r"[\w+-]+", _value(definition, "@channel"))
            bar, (before, after) = sign == "-", (FLAVOURS.index(flavour[-1]) for flavour in (before, after))
            flux = _table(main, _value(_block(text, "nuflux", beam), "@flux_file"), true)[before + 3 * bar]
            cross_section = _table(main, _value(_block(text, "cross", current), "@cross_file"), np.log10(true))[
                after + 3 * bar
            ]
            efficiency = _numbers(
                _value(text, re.findall(r"%\w+", _value(definition, "@post_smearing_efficiencies"))[0])
            )
            rates = NORMALISATION * flux * cross_section * true * true_width
            weight = efficiency[: len(reco), None] * _smearing(_block(text, "energy", smearing), len(true)) * rates
            i, j = np.nonzero(weight)
            codes = {
                key: (12 + 2 * flavour) * (-1 if bar else 1)
                for key, flavour in (("flavour_from", before), ("flavour_to", after))
            }
            labels = {"is_nc": current == "NC", "mode": role, "uncertainty": error}
            parts.append(
                pd.DataFrame(
                    {"reco_energy": reco[i], "true_energy": true[j], "weight": weight[i, j], **codes, **labels}
                )
            )
    return pd.concat(parts)


def _with_includes(path: Path, folder: Path) -> str:
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", path.read_text(), flags=re.DOTALL)
    return re.sub(r'include\s+"(.*?)"', lambda match: _with_includes(folder / match[1], folder), text)


def _block(text: str, kind: str, name: str) -> str:
    return re.findall(rf"\b{kind}\(#{name}\)\s*<(.*?)>", text, re.DOTALL)[-1]  # a later one replaces an earlier


def _value(text: str, key: str) -> str:
    return re.findall(rf"{re.escape(key)}\s*=\s*(.*)", text)[0]


def _numbers(text: str) -> Array:
    return np.array(re.findall(r"[-+\d.eE]+", text), float)


def _table(main: Path, quoted: str, points: Array) -> Array:
    """The six flavours of a flux or cross-section file, interpolated linearly, and 0 outside it."""
    x, *columns = np.loadtxt(main.parent / quoted.strip().strip('"')).T
    return np.array([np.interp(points, x, column, 0, 0) for column in columns])


def _smearing(block: str, true_bins: int) -> Array:
    """Each row is {first true bin, last true bin, values}."""
    rows = [_numbers(row) for row in re.findall(r"\{(.*?)\}", block, re.DOTALL)]
    return np.array([np.pad(row[2:], (int(row[0]), true_bins - 1 - int(row[1]))) for row in rows])
