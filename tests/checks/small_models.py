"""Models whose answers are known in closed form, or are cheap to find by brute force."""

import numpy as np

import mach3py

ENERGY = (np.arange(400) + 0.5) / 400
EDGES = np.linspace(0, 1, 9)


def measured(parameters, **measurements):
    """Each measurement is (expression, mean, sigma)."""
    terms = {
        name: {"of": of, "gaussian": {"mean": mean, "sigma": sigma}} for name, (of, mean, sigma) in measurements.items()
    }
    return mach3py.load({"parameters": parameters, "measurements": terms})


def bounded_gaussian(x):
    return measured({"mu": {"value": 1, "bounds": [0, "inf"]}}, x=("mu", x, 1))


def linear():
    """a + b = 3 ± 0.5, with a flat and b = 1 ± 1.2: a = 2 ± 1.3."""
    return measured({"a": {"value": 0}, "b": {"gaussian": {"mean": 1, "sigma": 1.2}}}, total=("a + b", 3, 0.5))


def counting_config(data=None, **sample):
    """A falling signal over a flat background, in one sample of 8 bins and one of 2 × 3."""
    events = {"energy": np.tile(ENERGY, 2), "mode": np.repeat([1, 2], 400), "side": np.arange(800) % 3}
    events["w"] = np.r_[2 * np.exp(-2 * ENERGY), np.full(400, 0.5)]
    common = {"events": {"arrays": events}, "weight": "w", "oscillation": "none", "data": data or {"asimov": "nominal"}}
    return {
        "parameters": {
            "signal": {"value": 1, "bounds": [0, 3], "group": "physics"},
            "background": {"gaussian": {"mean": 1, "sigma": 0.2}, "bounds": [0.5, 3], "group": "detector"},
        },
        "modes": {"signal_like": 1, "flat": 2},
        "samples": {
            "line": common | {"bins": {"variable": "energy", "edges": EDGES}} | sample,
            "plane": common
            | {"bins": [{"variable": "energy", "edges": [0, 0.5, 1]}, {"variable": "side", "edges": [0, 1, 2, 3]}]},
        },
        "systematics": [{"norm": "signal", "where": "mode == 1"}, {"norm": "background", "where": "mode == 2"}],
    }


def counting(data=None, overrides=(), **sample):
    return mach3py.load(counting_config(data, **sample), overrides)


def chi2(model, values):
    return -2 * (model.log_likelihood(values) + model.log_prior(values) - model.likelihood.measurements.normalisation)
