"""Slow, obvious versions of the kernels, and small models to try them on."""

import numpy as np
from arviz_stats.base import array_stats
from scipy.interpolate import CubicSpline
from scipy.linalg import expm

import mach3py

OSCILLATION = {
    "sin2_theta12": 0.307,
    "sin2_theta13": 0.022,
    "sin2_theta23": 0.55,
    "dm2_21": 7.53e-5,
    "dm2_32": 2.45e-3,
    "delta_cp": -np.pi / 2,
}
FIXED_OSCILLATION = {name: {"fixed_at": value} for name, value in OSCILLATION.items()}
UNIT_GAUSSIAN = {"gaussian": {"mean": 0, "sigma": 1}}
NORM = {"gaussian": {"mean": 1, "sigma": 0.1}, "bounds": [0, np.inf]}


def sample(edges=(0, 1, 2), columns=None, **keys):
    """A near-detector sample of events in the variable x."""
    arrays = {name: np.array(values) for name, values in (columns or {"x": [0.5, 1.5]}).items()}
    usual = {"weight": 1, "oscillation": "none", "data": {"asimov": "nominal"}}
    return {"events": {"arrays": arrays}, "bins": [{"variable": "x", "edges": list(edges)}], **usual, **keys}


def model(parameters=None, systematics=(), sections=None, **keys):
    """A model of one `sample`, called s."""
    config = {"parameters": parameters or {"a": NORM}, "samples": {"s": sample(**keys)}}
    return mach3py.load(config | {"systematics": list(systematics)} | (sections or {}))


def probabilities(energy, sign, v, baseline, density, fraction=0.5):
    """P[event, from, to] by the matrix exponential."""
    s12, s13, s23 = np.sqrt([v["sin2_theta12"], v["sin2_theta13"], v["sin2_theta23"]])
    c12, c13, c23 = np.sqrt(1 - np.array([s12, s13, s23]) ** 2)
    phase = np.exp(1j * v["delta_cp"])
    u = np.array([[1, 0, 0], [0, c23, s23], [0, -s23, c23]]) @ [
        [c13, 0, s13 / phase],
        [0, 1, 0],
        [-s13 * phase, 0, c13],
    ]
    u = u @ [[c12, s12, 0], [-s12, c12, 0], [0, 0, 1]]
    vacuum = u @ np.diag([0, v["dm2_21"], v["dm2_21"] + v["dm2_32"]]) @ u.conj().T
    energy, sign = (np.broadcast_to(x, np.shape(energy))[:, None, None] for x in (energy, sign))
    matter = sign * 1.52649324e-4 * density * fraction * energy * np.diag([1, 0, 0])
    hamiltonian = np.where(sign > 0, vacuum, vacuum.conj()) + matter
    return abs(expm(-2j * 1.266932679 * baseline / energy * hamiltonian)).transpose(0, 2, 1) ** 2


def response(kind, knots, values, x):
    if kind == "linear":
        return np.maximum([np.interp(x, knots, row) for row in values], 0)
    ends = {"cubic": "not-a-knot", "natural": "natural"}[kind]
    return np.maximum(CubicSpline(knots, values, axis=1, bc_type=ends)(x), 0)


def check_gradient(fit, values, skip=(), tolerance=1e-5):
    """Compare `gradient` with central differences, in units of each parameter's scale."""
    gradient = fit.gradient(values)

    def posterior(name, step):
        moved = values | {name: values.get(name, fit.parameters[name].start) + step}
        return fit.log_likelihood(moved) + fit.log_prior(moved)

    names = [name for name in fit.parameters.free if name not in skip]
    scales = np.array([min(fit.parameters[n].scale, 0.1 * abs(fit.parameters[n].start) or np.inf) for n in names])
    differences = [
        (posterior(n, 1e-5 * s) - posterior(n, -1e-5 * s)) / 2e-5 for n, s in zip(names, scales, strict=True)
    ]
    assert names
    np.testing.assert_allclose([gradient[name] for name in names] * scales, differences, rtol=tolerance, atol=tolerance)


def ess_of_mean(draws):
    return float(array_stats.ess((draws - draws.mean()) / draws.std(), method="mean"))


def curve(knots, values, kind, binned, **more):
    """The response of one event, as a function."""
    table = {"values": values} if binned else {"column": "r"}
    spec = {"response": "a", "knots": knots, "interpolation": kind, **table, **more}
    fit = model(
        {"a": {"value": knots[0], "bounds": [knots[0], knots[-1]]}}, [spec], columns={"x": [0.5], "r": [values]}
    )
    return np.vectorize(lambda a: fit.predict({"a": a})["s"][0])


def one_bin(statistic, data):
    """The model of one bin whose prediction is the parameter m, and whose Σw² is s."""
    spec = {"generator": f"{__file__}:given", "bins": {"variable": "x", "edges": [0, 1]}, "statistic": statistic}
    parameters = {"m": {"value": 1}, "s": {"value": 1}}
    return mach3py.load({"parameters": parameters, "samples": {"bin": spec | {"data": [data]}}})


def given(m, s):
    return [m], [s]
