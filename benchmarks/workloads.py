"""Simulated fits of many shapes and sizes. Each is written once, as files, and is named by its config's path."""

import contextlib
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import yaml

import mach3py
from mach3py.config.yaml_files import dump_yaml

WORK = Path(tempfile.gettempdir()) / f"mach3py-benchmarks-{os.getuid()}"
KNOTS = np.arange(-3.0, 4)
UNIT_PRIOR = {"gaussian": {"mean": 0, "sigma": 1}, "bounds": [-3, 3]}
OSCILLATION = {
    "sin2_theta12": {"fixed_at": 0.307},
    "dm2_21": {"fixed_at": 7.53e-5},
    "sin2_theta13": {"gaussian": {"mean": 0.022, "sigma": 7e-4}},
    "sin2_theta23": {"value": 0.56, "bounds": [0.3, 0.7]},
    "dm2_32": {"value": 2.45e-3, "abs_bounds": [2e-3, 3e-3]},
    "delta_cp": {"value": -1.6, "periodic": [-np.pi, np.pi]},
}


def reference() -> Path:
    if not (folder := os.environ.get("MACH3PY_REFERENCE_DATA")):
        sys.exit("set MACH3PY_REFERENCE_DATA; see docs/development.md")
    return Path(folder).absolute()


def workload(name: str, seed: int = 1) -> Path:
    """The config of "tutorial", "t2k", or one of `BUILDERS`."""
    folder = WORK / (name if name == "tutorial" else f"{name}{seed}")
    if not (path := folder / "fit.yaml").exists():
        folder.mkdir(parents=True, exist_ok=True)
        if name in BUILDERS:
            path.write_text(dump_yaml(BUILDERS[name](folder, seed)))
        else:
            if name == "t2k":
                options = [folder, "--seed", str(seed), "--tutorial", reference() / "mach3/tutorial"]
                script = Path(__file__).with_name("t2k_scale.py")
                subprocess.run([sys.executable, script, *options], check=True, stdout=subprocess.DEVNULL)
            home, fitter = mach3_inputs(name, seed)
            with contextlib.chdir(home):
                mach3py.convert(fitter, path)
    return path


def mach3_inputs(name: str, seed: int = 1) -> tuple[Path, str]:
    """Where MaCh3 runs "tutorial" or "t2k", and its fitter config there."""
    if name == "tutorial":
        return reference() / "mach3/tutorial", "TutorialConfigs/FitterConfig.yaml"
    return WORK / f"{name}{seed}", "FitterConfig.yaml"


def _from_t2k(folder: Path, seed: int) -> dict:
    """The T2K-sized config, with its files linked into `folder`."""
    source = workload("t2k", seed)
    for name in "MC", "fit.tables.npz", "mach3_tutorial.py":
        if not (folder / name).exists():
            (folder / name).symlink_to(source.with_name(name))
    return yaml.safe_load(source.read_text())


def _save(path: Path, columns: dict) -> str:
    with h5py.File(path, "w") as file:
        file.update(columns)
    return path.name


def event_splines(folder: Path, seed: int) -> dict:
    """The T2K-sized fit, where each event has splines of its own for about 12 of the 50 parameters."""
    config, rng = _from_t2k(folder, seed), np.random.default_rng(seed)
    names = [name for name in config["parameters"] if name.startswith("spline_")]
    codes = np.array([codes[0] for codes in config["modes"].values()])
    acts = rng.permuted(np.tile(np.arange(len(names)) < 13, (codes.max() + 1, 1)), axis=1)  # by mode
    means, trends = rng.normal(0, 0.03, (2, *acts.shape))
    read = runpy.run_path(folder / "mach3_tutorial.py")["read"]
    for title, sample in config["samples"].items():
        parts = [
            np.broadcast_arrays(*(e := read(folder / s["file"]) | s["constants"]).values()) for s in sample["events"]
        ]
        events = dict(zip(e, map(np.concatenate, zip(*parts, strict=True)), strict=True))
        mode, q2 = events["mode"], events["TrueQ2"]
        for k, name in enumerate(names):  # a third of the parameters leave a quarter of their events alone
            live = acts[mode, k] & ((k % 3 > 0) | (rng.random(len(mode)) < 0.75))
            slope = live * (means[mode, k] + trends[mode, k] * np.tanh(q2) + rng.normal(0, 0.02, len(mode)))
            events[f"{name}_weights"] = np.exp(np.outer(slope, KNOTS), dtype="f4")
        sample["events"] = _save(folder / f"{title}.h5", events)
    config["parameters"] |= dict.fromkeys(names, UNIT_PRIOR)
    config["systematics"] = [item for item in config["systematics"] if "response" not in item]
    response = {"knots": KNOTS.tolist(), "interpolation": "cubic"}
    config["systematics"] += [{"response": name, "column": f"{name}_weights"} | response for name in names]
    return config


def dense_prior(folder: Path, seed: int) -> dict:
    """The T2K-sized fit, with all 741 systematic parameters in one dense block."""
    config = _from_t2k(folder, seed)
    names = [name for name, item in config["parameters"].items() if "role" not in item and "gaussian" in item]
    names = [name for name in names if "fixed_at" not in config["parameters"][name]]
    loadings = np.random.default_rng(seed).normal(size=(len(names), 30))
    np.savez(folder / "prior.npz", np.corrcoef(np.hstack([loadings, 4 * np.eye(len(names))])))
    return config | {"correlations": [{"parameters": names, "correlation": "prior.npz"}]}


def many_shifts(folder: Path, seed: int) -> dict:
    """The T2K-sized fit, with 28 shifts on every far event; 7 of them move events across a cut."""
    config = _from_t2k(folder, seed)
    for title, sample in config["samples"].items():
        sample |= {"select": "TrueQ2 < 0.8"} if title.startswith("FD") else {}
    config["systematics"] += _shifts(config["parameters"], 26, "RecoNeutrinoEnergy", "TrueQ2", "ELep", "FD_*")
    return config


def _shifts(parameters: dict, count: int, energy: str, score: str, lepton: str, samples: str) -> list[dict]:
    """Scales of parts of the energy, with three powers each as in DUNE, and of a score that is cut on."""
    parts, shifts = (energy, lepton, f"({energy} - {lepton})"), []
    for k in range(count):
        parameters[name := f"shift_{k}"] = {"gaussian": {"mean": 0, "sigma": 0.01}}
        part, power = parts[k % 3], (1, 1.5, 0.5)[k // 3 % 3]
        variable, by = (score, f"{score} * {part} ** {power - 1}") if k % 4 == 0 else (energy, f"{part} ** {power}")
        shifts.append({"shift": name, "variable": variable, "by": f"{name} * {by} * {1 + k // 9}", "samples": samples})
    return shifts


def _beam_events(rng: np.random.Generator, n: int, far: bool, peak: float) -> dict:
    energy, channel = rng.lognormal(np.log(peak), 0.45, n), rng.choice(6, n, p=[0.6, 0.1, 0.04, 0.01, 0.2, 0.05])
    before = np.array([14, -14, 12, -12, 14, -14], "i1")[channel]
    after = np.array([14, -14, 12, -12, 12, -12], "i1")[channel] if far else before
    mode, share = rng.choice(10, n, p=np.arange(10, 0, -1) / 55).astype("i1"), rng.beta(4, 2, n)
    reco = energy * rng.normal(0.95, 0.1, n).clip(0.1)
    numbers = {"true_energy": energy.clip(0.05, 39), "energy": reco, "lepton": reco * share, "y": 1 - share}
    numbers |= {"score": rng.beta(5, 1.5, n), "weight": rng.gamma(9, 1 / 9, n)}
    labels = {"flavour_from": before, "flavour_to": after, "mode": mode, "is_nc": mode > 7}
    return {name: column.astype("f4") for name, column in numbers.items()} | labels


def five_parameters(folder: Path, seed: int) -> dict:
    """Four oscillation parameters and a normalisation, on 2,000 events."""
    events = _save(folder / "events.h5", _beam_events(np.random.default_rng(seed), 2000, True, 0.6))
    sample = {"events": events, "weight": "weight", "data": {"toy": seed}}
    sample |= {"bins": {"variable": "energy", "edges": {"linear": [0.2, 1.2, 10]}}}
    sample |= {"oscillation": {"baseline_km": 295, "density_g_cm3": 2.6, "grid": {"log": [0.04, 40, 200]}}}
    return {
        "parameters": OSCILLATION | {"rate": {"gaussian": {"mean": 1, "sigma": 0.1}, "bounds": [0, 9]}},
        "samples": {f"far_{code}": sample | {"select": f"abs(flavour_to) == {code}"} for code in (12, 14)},
        "systematics": [{"norm": "rate"}],
    }


def dune_size(folder: Path, seed: int, near: int = 50_000_000, far: int = 2_700_000) -> dict:
    """50 million near and 2.7 million far events, and 300 parameters: 180 flux and 40 cross-section normalisations,
    55 binned responses, 19 shifts in the far detector, and oscillation."""
    rng, parameters, samples, systematics = np.random.default_rng(seed), dict(OSCILLATION), {}, []
    energy = {"variable": "energy", "edges": {"linear": [0.5, 8, 30]}}
    for beam in "fhc", "rhc":
        files = [_save(folder / f"near_{beam}_{k}.h5", _beam_events(rng, near // 10, False, 2.5)) for k in range(5)]
        samples[f"near_{beam}"] = {
            "events": files, "weight": "weight / 50", "select": "score > 0.4", "oscillation": "none",
            "bins": [energy, {"variable": "y", "edges": [0, 0.1, 0.2, 0.3, 0.4, 0.6, 1]}],
        }  # fmt: skip
        file = _save(folder / f"far_{beam}.h5", _beam_events(rng, far // 2, True, 2.5))
        for code in 12, 14:
            samples[f"far_{beam}_{code}"] = {
                "events": file, "weight": "weight / 100", "select": f"abs(flavour_to) == {code} and score > 0.6",
                "oscillation": {"baseline_km": 1285, "density_g_cm3": 2.85, "grid": {"log": [0.04, 40, 600]}},
                "bins": energy,
            }  # fmt: skip
        for code, count in (14, 36), (-14, 20), (12, 20), (-12, 14):
            edges = [0, *np.geomspace(1, 7, count - 1).round(3), 40]
            for k in range(count):
                parameters[name := f"flux_{beam}_{code % 100}_{k}"] = {"gaussian": {"mean": 1, "sigma": 0.08}}
                where = f"flavour_from == {code} and {edges[k]} <= true_energy < {edges[k + 1]}"
                systematics.append({"norm": name, "where": where, "samples": f"*_{beam}*"})
    for k in range(40):
        parameters[name := f"norm_{k}"] = {"gaussian": {"mean": 1, "sigma": 0.1}}
        where = f"mode == {k % 10} and flavour_to {'<>'[k // 10 % 2]} 0 and true_energy {('<', '>=')[k // 20]} 2.5"
        systematics.append({"norm": name, "where": where})
    bins = [{"variable": "true_energy", "edges": [0, 1, 1.5, 2, 2.5, 3, 4, 6, 40]}, energy | {"edges": [0, 2, 4, 99]}]
    for k in range(55):
        parameters[name := f"dial_{k}"] = UNIT_PRIOR
        values = np.exp(rng.normal(0, 0.03, (8, 3, 1)) * KNOTS).round(4).tolist()
        response = {"knots": KNOTS.tolist(), "interpolation": "cubic", "bins": bins, "values": values}
        systematics.append({"response": name, "where": f"mode == {k % 10}"} | response)
    systematics += _shifts(parameters, 19, "energy", "score", "lepton", "far_*")
    samples = {title: sample | {"data": {"asimov": "nominal"}} for title, sample in samples.items()}
    return {"parameters": parameters, "samples": samples, "systematics": systematics}


def normalisations(parameters: int = 100, events: int = 100_000, bins: int = 1000, splines: bool = False) -> dict:
    """Normalisations, half in bins of x and half in bins of y, correlated in blocks. It is held in memory.

    With `splines`, each event also has one of its own, so that none merge.
    """
    rng, half, rows = np.random.default_rng(parameters), parameters // 2, min(bins // 5, 25)
    columns, block = dict(zip("xy", rng.random((2, events)), strict=True)), min(half, 50)
    correlation = 0.8 ** abs(np.subtract.outer(range(block), range(block)))
    axes = [
        {"variable": name, "edges": {"linear": [0, 1, count]}} for name, count in (("x", bins // rows), ("y", rows))
    ]
    config = {
        "parameters": {
            f"in_{name}": {"size": half, "gaussian": {"mean": 1, "sigma": 0.1}, "bounds": [0, 9]} for name in "xy"
        },
        "correlations": [
            {"parameters": [f"in_{name}_{first + i}" for i in range(block)], "correlation": correlation}
            for name in "xy"
            for first in range(0, half, block)
        ],
        "systematics": [
            {"norm": f"in_{name}", "bins": {"variable": name, "edges": {"linear": [0, 1, half]}}} for name in "xy"
        ],
    }
    if splines:
        columns["weights"] = np.exp(np.outer(rng.normal(0, 0.03, events), KNOTS), dtype="f4")
        config["parameters"]["dial"] = UNIT_PRIOR
        response = {"response": "dial", "column": "weights", "knots": KNOTS.tolist(), "interpolation": "cubic"}
        config["systematics"].append(response)
    sample = {"events": {"arrays": columns}, "bins": axes, "weight": 1, "oscillation": "none", "data": {"toy": 1}}
    return config | {"samples": {"all": sample}}


BUILDERS = {build.__name__: build for build in (event_splines, dense_prior, many_shifts, five_parameters, dune_size)}
