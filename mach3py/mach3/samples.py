"""MaCh3's sample handlers, as our samples."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mach3py.config.expressions import quoted
from mach3py.config.fields import listed
from mach3py.config.mach3_conventions import ROLES
from mach3py.errors import unknown
from mach3py.files import reading
from mach3py.mach3.documents import Document, Output
from mach3py.mach3.parameters import Systematic

STATISTICS = {
    "Poisson": "poisson",
    "Barlow-Beeston": "barlow_beeston",
    "Dembinski-Abdelmotteleb": "dembinski_abdelmotteleb",
    "IceCube": "icecube",
    "Pearson": "pearson",
}
# The unit conversions of MaCh3's engines.
NUFAST = {"phase": 1e-6 / (4 * 1.97327e-7), "matter": 1.52588e-4}
CUDAPROB3 = {"phase": 2.534 / 2, "matter": 1.52588e-4}
ENGINES = {"NuFASTLinear": NUFAST, "CUDAProb3Linear": CUDAPROB3, "Prob3ppLinear": CUDAPROB3, "CUDAProb3": CUDAPROB3}
FOUR_LAYERS = (1220, 13.0, 0.468), (3480, 11.3, 0.468), (5701, 5.0, 0.497), (6371, 3.3, 0.497)  # its PREM_4layer.dat

# A reader's `sample(settings, mode_codes)` gives keys for the sample, and under "options" its own.
SampleHook = Callable[[Document, list[int]], dict[str, Any]]


class Mode(NamedTuple):
    name: str
    codes: list[int]
    suffix: str


class Sample(NamedTuple):
    """What systematics need to know of a sample."""

    title: str
    handler: str
    modes: list[Mode]
    variables: list[str]
    spline_files: list[Path]  # by channel


def convert_handler(
    handler: Document, systematics: list[Systematic], reader: str, hook: SampleHook, output: Output
) -> list[Sample]:
    name, modes = str(handler["SampleHandlerName"]), _modes(output.open(handler["MaCh3ModeConfig"]))
    shared: dict[str, Any] = {}
    codes = {mode.name: mode.codes for mode in modes}
    if output.config.setdefault("modes", codes) != codes:
        shared["modes"] = codes
    shared["oscillation"] = _oscillation(
        handler, [s.name for s in systematics if s.kind == "Oscillation" and s.acts_on(name)], output
    )
    shared |= {"data": {"asimov": "nominal"}, "statistic": _statistic(handler, output)}
    found, samples = [], output.config.setdefault("samples", {})
    for key in handler["Samples"]:
        sample = handler.child(key)
        if (title := str(sample.get("SampleTitle", key))) in samples:
            raise sample.error("SampleTitle", f"two samples are called {title}")
        files, channels = sample.child("InputFiles"), _channels(handler, sample)
        axes = _axes(sample.child("Binning"))
        own: dict[str, Any] = {"weight": 1} | hook(sample, [mode.codes[0] for mode in modes])
        options = {"options": own.pop("options")} if "options" in own else {}
        samples[title] = {
            "events": [_source(i, channel, files, reader, output) | options for i, channel in enumerate(channels)],
            **own,
            **_selection(sample),
            "bins": axes,
            **shared,
        }
        variables = [axis["variable"] for axis in axes if "variable" in axis] or list(axes[0]["boxes"][0])
        splines = [
            Path(f"{files.get('splineprefix', '')}{c.get('splinefile', '')}{files.get('splinesuffix', '')}").resolve()
            for c in channels
        ]
        found.append(Sample(title, name, modes, variables, splines))
    return found


def _modes(file: Document) -> list[Mode]:
    entries = {str(name): file.child(name) for name in file["MaCh3Modes"]}
    return [
        Mode(name, list(entry["GeneratorMaping"]), entry.get("SplineSuffix", "")) for name, entry in entries.items()
    ]


def _channels(handler: Document, sample: Document) -> list[Document]:
    key = "SubSamples" if "SubSamples" in sample else "OscChannels"
    if isinstance(sample[key], str):  # a list that the handler's samples share
        handler.child(key)[sample[key]]
        return handler.child(key).children(sample[key])
    return sample.children(key)


def _source(index: int, channel: Document, files: Document, reader: str, output: Output) -> dict[str, Any]:
    paths = [
        output.input(f"{files['mtupleprefix']}{stem}{files['mtuplesuffix']}") for stem in listed(channel["mtuplefile"])
    ]
    constants = {"channel": index}
    if "nutype" in channel:
        constants |= {"flavour_from": int(channel["nutype"]), "flavour_to": int(channel["oscnutype"])}
    return {"file": paths[0] if len(paths) == 1 else paths, "reader": f"{reader}:read", "constants": constants}


def _selection(sample: Document) -> dict[str, str]:
    cuts = [(quoted(cut["KinematicStr"]), *cut.numbers("Bounds")) for cut in sample.children("SelectionCuts")]
    return {"select": " and ".join(f"{low!r} <= {name} < {high!r}" for name, low, high in cuts)} if cuts else {}


def _axes(binning: Document) -> list[dict[str, Any]]:
    variables = [quoted(name) for name in listed(binning["VarStr"])]
    if "Uniform" in binning and not binning.flag("Uniform"):
        boxes = np.reshape(binning.numbers("Bins"), (-1, len(variables), 2)).tolist()
        return [{"boxes": [dict(zip(variables, box, strict=True)) for box in boxes]}]
    key = "BinEdges" if "BinEdges" in binning else "VarBins"
    edges = binning[key] if isinstance(listed(binning[key])[0], list) else [binning[key]]
    try:
        return [
            {"variable": name, "edges": [float(x) for x in row]} for name, row in zip(variables, edges, strict=True)
        ]
    except (ValueError, TypeError):
        raise binning.error(key, "give one list of numbers for each variable") from None


def _statistic(handler: Document, output: Output) -> str:
    if "LikelihoodOptions" not in handler:
        return "poisson"
    options = handler.child("LikelihoodOptions")
    if (name := options.get("TestStatistic", "Barlow-Beeston")) not in STATISTICS:
        raise options.error("TestStatistic", unknown("statistic", name, STATISTICS))
    if not options.flag("UpdateW2") and name not in ("Poisson", "Pearson"):
        output.notes.append(f"{handler.file}: UpdateW2: false. Here Σw² always follows the parameters")
    return STATISTICS[name]


def _oscillation(handler: Document, parameters: list[str], output: Output) -> Any:
    if "NuOsc" not in handler:
        return "none"
    handler.child("NuOsc").skip("EqualBinningPerOscChannel")
    file = output.open(handler.child("NuOsc")["NuOscConfigFile"])
    setup = file.child("OscProbCalcerSetup")
    setup.skip("OscChannelMapping")
    file.child("General").skip("CosineZIgnored")
    if (engine := setup["ImplementationName"]) not in ENGINES:
        raise setup.error("ImplementationName", f"{engine} cannot be converted; {', '.join(ENGINES)} can")
    path, through_earth = [quoted(name) for name in parameters[len(ROLES) :]], engine == "CUDAProb3"
    if len(path) < (1 if through_earth else 2):
        needs = "the production height" if through_earth else "the baseline and the density"
        raise handler.error("NuOsc", f"after the six oscillation parameters, this handler needs {needs}")
    oscillation: dict[str, Any] = dict(zip(("baseline_km", "density_g_cm3", "electron_fraction"), path, strict=False))
    if through_earth:
        oscillation = {"earth": _earth(setup) | {"production_height_km": path[0]}}
    kind = file.child("General")["CalculationType"]
    if kind == "Binned":
        oscillation["grid"] = _grid(file.child("Binned"), "EnergyAxisHistName", output)
        if through_earth:
            oscillation["earth"]["zenith_grid"] = _grid(file.child("Binned"), "CosineZAxisHistName", output)
    elif kind != "Unbinned":
        raise file.child("General").error("CalculationType", f"{kind} cannot be converted; Binned and Unbinned can")
    return oscillation | {"constants": ENGINES[engine]}


def _earth(setup: Document) -> dict[str, Any]:
    if Path(setup["EarthModelFileName"]).name != "PREM_4layer.dat":
        raise setup.error("EarthModelFileName", "only PREM_4layer.dat is known; convert with it, then edit `shells`")
    if setup.flag("UseProductionHeightsAveraging"):
        raise setup.error("UseProductionHeightsAveraging", "convert without it, then add production_spread_km")
    keys = "outer_radius_km", "density_g_cm3", "electron_fraction"
    return {"shells": [dict(zip(keys, layer, strict=True)) for layer in FOUR_LAYERS], "detector_depth_km": 0}


def _grid(binned: Document, key: str, output: Output) -> dict[str, str]:
    import uproot

    with reading(path := Path(binned["FileName"])), uproot.open({path: None}) as grids:
        return output.table(binned[key], grids[binned[key]].axis().edges())
