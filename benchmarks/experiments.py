"""Oscillation through the Earth, and the fits that need it."""

import contextlib
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import WORK, Peer, against, at_most, cpu_seconds, peer, reference, run_command, sample, within
from steps import evaluations

import mach3py
from mach3py.config.yaml_files import dump_yaml, read_yaml
from mach3py.model.evaluator import Evaluator
from mach3py.oscillation.atmosphere import Atmosphere, through_earth
from mach3py.packing import Packed
from mach3py.spectra.workspace import Workspace
from mach3py.workflows.examples import write_example

RECORDED_NUFAST_EARTH_NS = {4: 214.0, 12: 415.0}
VALUES = {
    "sin2_theta12": 0.307,
    "sin2_theta13": 0.022,
    "sin2_theta23": 0.55,
    "dm2_21": 7.53e-5,
    "dm2_32": 2.45e-3,
    "delta_cp": -1.6,
}


def earth_point(count: int, depth: float, height: float) -> float:
    axes = np.geomspace(1, 100, 100), (np.arange(100) + 0.5) / 100 - 1, [12, 14, 16], [12, 14, 16]
    names = "true_energy", "true_cos_zenith", "flavour_from", "flavour_to"
    events = {name: column.ravel() for name, column in zip(names, np.meshgrid(*axes), strict=True)} | {"is_nc": 0}
    table = pd.read_csv(reference() / f"reference/oscillation/earth_{count}shell_model.csv")
    shells = table.set_axis(["outer_radius_km", "density_g_cm3", "electron_fraction"], axis=1).to_dict("records")
    earth = {"shells": shells, "detector_depth_km": depth, "production_height_km": height}
    spectrum = {"events": {"arrays": events}, "weight": 1, "oscillation": {"earth": earth}, "data": [1]}
    spectrum["bins"] = {"variable": "true_energy", "edges": [0, 999]}
    model = mach3py.load(
        {"parameters": {name: {"value": x} for name, x in VALUES.items()}, "samples": {"all": spectrum}}
    )
    memory, evaluator = Workspace(model.prepared, (), ()).memory, Evaluator(model.parameters, model.prepared)
    evaluator(model.parameters.vector())
    memory.table[:] = evaluator.table
    packed = Packed(Atmosphere(model.prepared.probabilities.paths, model.prepared.probabilities.rotations, memory))
    return cpu_seconds(lambda: through_earth(packed.words, True), 30) / 1e4


def earth_points() -> None:
    for count, depth, height in (4, 0, 15), (12, 2, 20):
        ours = earth_point(count, depth, height)
        name, nanoseconds = peer("NuFast-Earth", RECORDED_NUFAST_EARTH_NS[count], count)
        against(f"nine probabilities through {count} shells", ours, Peer(name, nanoseconds / 1e9), 2)


def whole_tutorial() -> None:
    with contextlib.chdir(reference() / "mach3/tutorial"), tempfile.TemporaryDirectory() as folder:
        handlers = [f"TutorialConfigs/Samples/SampleHandler_Tutorial{end}.yaml" for end in ("", "_ND", "_ATM")]
        systematics = read_yaml(Path("TutorialConfigs/FitterConfig.yaml"))["General"]["Systematics"]
        general = {
            "TutorialSamples": handlers,
            "Systematics": {key: systematics[key] for key in ("XsecCovFile", "XsecFix")},
        }
        Path(folder, "fitter.yaml").write_text(dump_yaml({"General": general}))
        mach3py.convert(Path(folder, "fitter.yaml"), Path(folder, "fit.yaml"))
        ms = sample(mach3py.load(Path(folder, "fit.yaml")), 1000, method="metropolis", warmup=1000)[0]
    against("tutorial with its near and atmospheric samples: a step", ms / 1e3, Peer("MaCh3, recorded", 0.7), 100)


def deepcore() -> None:
    with tempfile.TemporaryDirectory() as folder:
        config = write_example(Path(folder), "deepcore", reference() / "data")
        seconds = run_command("fit", config, "-o", Path(folder, "run"), "--seed", 1, MACH3PY_CACHE=folder).seconds
        within("DeepCore: raw files to 1,000 effective samples, two cores, with compilation", seconds, 300)
        WORK.mkdir(exist_ok=True)
        (WORK / "deepcore.h5").write_bytes(Path(folder, "run/chain.h5").read_bytes())
        value, both = evaluations(mach3py.load(config))
    name, milliseconds = peer("PISA", 570)
    against("DeepCore: a likelihood", value, Peer(name, milliseconds / 1e3), 20)
    at_most("DeepCore: a gradient", both, Peer("a likelihood", value), 3)


if __name__ == "__main__":
    earth_points()
    whole_tutorial()
    deepcore()
