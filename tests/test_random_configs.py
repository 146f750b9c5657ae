"""Configs of random structure against a plain reading of the manual, event by event in numpy."""

from fnmatch import fnmatch

import numpy as np
import plain
import pytest
from scipy.interpolate import Akima1DInterpolator, CubicSpline, make_interp_spline
from scipy.special import xlogy

import mach3py

CUTS = "mode == 1", "mode != 2", "x < 0.6", "y >= 0.3", "true_energy > 1.1", "flavour_to > 0", "x + y < 1.2"
IN_EVERY_SAMPLE = {"x": 0.4, "y": 0.4, "mode": 1, "true_energy": 1.2, "flavour_from": 14, "flavour_to": 14}
WEIGHTS = "true_energy ** {0}", "1 + {0} * x", "exp({0} * (y - x))", "1 + {0} ** 2 * mode", "1 + {0} * {1} * y"
SHIFTS = "{0}", "{0} * x", "{0} * true_energy - {0} ** 2", "{0} * {1} * y"
AXES = {"x": (0, 1), "y": (0, 1), "z": (0, 2), "x - y": (-1, 1), "true_energy": (0.3, 3)}
SPLINES = {
    "linear": lambda knots, y: make_interp_spline(knots, y, 1),
    "cubic": CubicSpline,
    "natural": lambda knots, y: CubicSpline(knots, y, bc_type="natural"),
    "akima": lambda knots, y: Akima1DInterpolator(knots, y, extrapolate=True),
}


class Maker:
    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.parameters = {k: {"gaussian": {"mean": x, "sigma": 0.05 * abs(x)}} for k, x in plain.OSCILLATION.items()}
        n = self.pick([3, 40, 700, 2500])
        sign, (before, after) = rng.choice([1, -1], n), rng.choice([12, 14, 16], (2, n))
        self.events = {
            "x": rng.random(n), "y": rng.random(n), "mode": rng.integers(1, 4, n), "is_nc": rng.random(n) < 0.2,
            "true_energy": rng.uniform(0.3, 3, n), "flavour_from": sign * before, "flavour_to": sign * after,
            "w": rng.normal(1, self.pick([0.1, 0.6]), n),
        }  # fmt: skip
        for name, first in IN_EVERY_SAMPLE.items():
            self.events[name][0] = first
        if rng.random() < 0.3:  # events that lie on edges, and that merge
            self.events |= {name: self.events[name].round(1) for name in ("x", "y", "true_energy")}
        self.samples = {name: self.sample() for name in ["nd", "fd_a", "fd_b"][: rng.integers(1, 4)]}
        systematics = [self.systematic(f"p{i}") for i in range(rng.integers(0, 10))]
        self.config = {"parameters": self.parameters, "samples": self.samples, "systematics": systematics}
        self.scalars = {
            name + f"_{i}" * ("size" in entry): entry
            for name, entry in self.parameters.items()
            for i in range(entry.get("size", 1))
        }
        names = rng.permutation(list(self.scalars))[:3].tolist()
        self.config["correlations"] = [{"parameters": names, "correlation": np.corrcoef(rng.normal(size=(3, 9)))}]

    def pick(self, items):
        return list(items)[self.rng.integers(len(items))]

    def maybe(self, key, value, chance=0.5):
        return {key: value} if self.rng.random() < chance else {}

    def cut(self):
        return " and ".join(self.pick(CUTS) for _ in range(self.rng.integers(1, 3)))

    def axes(self, most):
        def edges(low, high):
            inner = np.unique(self.rng.uniform(low, high, self.rng.integers(1, 6)).round(self.pick([1, 9])))
            return np.unique([low - self.pick([0, 1]), *inner, high]).tolist()

        names = self.rng.permutation(list(AXES))[: self.rng.integers(1, most + 1)].tolist()
        return [{"variable": name, "edges": edges(*AXES[name])} for name in names]

    def sample(self):
        beam = {"baseline_km": self.pick([295, 1300]), "density_g_cm3": self.pick([0, 2.8])}
        beam |= self.maybe("grid", np.geomspace(0.25, 3.1, self.pick([2, 30]))) | self.maybe("oscillate_nc", True, 0.2)
        bins = self.axes(3)
        return {
            "events": {"arrays": self.events}, "weight": self.pick(["w", "w * x + 1", "2"]), "bins": bins,
            "columns": {"z": "x + y * y"}, "oscillation": self.pick(["none", beam, beam]),
            "statistic": self.pick(["poisson", "pearson", "modified_chi2"]), "data": np.zeros(shape_of(bins)).tolist(),
        } | self.maybe("select", self.pick(CUTS))  # fmt: skip

    def systematic(self, name):
        kind, rng = self.pick(["norm", "norms", "weight", "shift", "binned", "by event"]), self.rng
        own = [key for key, entry in self.parameters.items() if key.startswith("p") and "size" not in entry]
        name = self.pick(own) if own and kind != "norms" and rng.random() < 0.25 else name  # one with several effects
        prior = {"mean": float(kind.startswith("norm")), "sigma": 0.05 if kind == "shift" else 0.2}
        self.parameters.setdefault(name, {"gaussian": prior} | self.maybe("fixed_at", prior["mean"] + 0.07, 0.15))
        entry = self.maybe("where", self.cut()) | self.maybe("samples", self.pick([*self.samples, "*d*"]))
        entry["allow_empty"], other = True, self.pick([*own, name])
        if kind == "norm":
            return entry | {"norm": name}
        if kind == "weight":
            return entry | {"weight": name, "by": self.pick(WEIGHTS).format(name, other)}
        if kind == "shift":
            return entry | {"shift": name, "variable": self.pick("xyz"), "by": self.pick(SHIFTS).format(name, other)}
        shape = shape_of(bins := self.axes(2))
        if kind == "norms":
            self.parameters[name] = {"gaussian": prior, "size": int(np.prod(shape))}
            return entry | {"norm": name, "bins": bins}
        knots = np.cumsum(rng.uniform(0.1, 0.3, rng.integers(3, 7))) - 0.5
        entry |= {"response": name, "knots": knots.tolist(), "interpolation": self.pick(SPLINES)}
        entry["outside"] = self.pick(["hold", "linear", "cubic"])
        if kind == "binned":
            return entry | {"bins": bins, "values": rng.uniform(0.1, 2, (*shape, len(knots)))}
        table = rng.uniform(0.1, 2, (n := len(self.events["x"]), len(knots)))
        table = np.where(rng.random((n, 1)) < self.pick([0, 0.7]), 1, table).astype("f4")
        self.events[column := f"column{len(self.events)}"] = table
        return entry | {"column": column}


def shape_of(axes):
    return [len(axis["edges"]) - 1 for axis in axes]


def value(text, names):
    return np.prod([eval(part, {"exp": np.exp}, names) + 0.0 * names["x"] for part in text.split(" and ")], 0)


def bin_of(axes, names):
    """Flat, and -1 outside."""
    places = np.array([np.searchsorted(axis["edges"], value(axis["variable"], names), "right") - 1 for axis in axes])
    shape = shape_of(axes)
    inside = ((places >= 0) & (shape > places.T).T).all(0)
    return np.where(inside, np.ravel_multi_index(tuple(places), shape, "clip"), -1), shape


def response(entry, table, x):
    spline = SPLINES[entry["interpolation"]](entry["knots"], table.T.astype(float))
    end = np.clip(x, entry["knots"][0], entry["knots"][-1])
    found = {"hold": spline(end), "linear": spline(end) + (x - end) * spline(end, 1), "cubic": spline(x)}
    return np.maximum(found[entry["outside"]], 0)


def oscillated(beam, e, v):
    energy = e["true_energy"]
    if "grid" in beam:
        energy = ((beam["grid"][1:] + beam["grid"][:-1]) / 2)[np.digitize(energy, beam["grid"]) - 1]
    (energies, signs), rows = np.unique([energy, np.sign(e["flavour_to"])], axis=1, return_inverse=True)
    p = plain.probabilities(energies, signs, v, beam["baseline_km"], beam["density_g_cm3"])
    p = p[rows, abs(e["flavour_from"]) // 2 - 6, abs(e["flavour_to"]) // 2 - 6]
    return p if beam.get("oscillate_nc") else np.where(e["is_nc"], e["flavour_to"] == e["flavour_from"], p)


def spectrum(config, title, v):
    """Σw and Σw²."""
    sample = config["samples"][title]
    e = sample["events"]["arrays"] | v
    e["z"] = value(sample["columns"]["z"], e)
    w, shifts = value(sample["weight"], e), dict.fromkeys("xyz", 0)
    w *= 1 if sample["oscillation"] == "none" else oscillated(sample["oscillation"], e, v)
    for entry in (entry for entry in config["systematics"] if fnmatch(title, entry.get("samples", "*"))):
        reached, (place, shape) = (
            value(entry.get("where", "1"), e),
            bin_of(entry["bins"], e) if "bins" in entry else (0, 1),
        )
        if "shift" in entry:
            shifts[entry["variable"]] += reached * value(entry["by"], e)
            continue
        if "weight" in entry:
            factor = value(entry["by"], e)
        elif "column" in entry:
            factor = response(entry, e[entry["column"]], v[entry["response"]])
        elif "values" in entry:
            factor = np.r_[response(entry, entry["values"].reshape(np.prod(shape), -1), v[entry["response"]]), 1][place]
        elif "bins" in entry:
            factor = np.array([*(v[f"{entry['norm']}_{i}"] for i in range(np.prod(shape))), 1])[place]
        else:
            factor = v[entry["norm"]]
        w *= np.where(reached, factor, 1)
    e |= {name: e[name] + shifts[name] for name in "xy"}
    e["z"] = value(sample["columns"]["z"], e) + shifts["z"]
    place, shape = bin_of(sample["bins"], e)
    kept = (place >= 0) & (value(sample.get("select", "1"), e) > 0)
    return np.array([np.bincount(place[kept], x[kept], np.prod(shape)).reshape(shape) for x in (w, w * w)], float)


def statistic(kind, d, m, s):
    """Where the prediction is positive."""
    return {"poisson": m - d + xlogy(d, d / m), "pearson": (d - m) ** 2 / (2 * m)}.get(
        kind, (d - m) ** 2 / (2 * (m + s))
    )


def log_prior(config, scalars, v):
    z = {name: (v[name] - p["gaussian"]["mean"]) / p["gaussian"]["sigma"] for name, p in scalars.items()}
    ((names, matrix),) = map(dict.values, config["correlations"])
    block = np.array([z.pop(name) for name in names])
    return -(block @ np.linalg.solve(matrix, block) + sum(x * x for x in z.values())) / 2


@pytest.mark.parametrize("seed", [*range(25), *(pytest.param(k, marks=pytest.mark.slow) for k in range(25, 100))])
def test_a_random_config(seed):
    maker = Maker(seed)
    config, scalars, rng = maker.config, maker.scalars, maker.rng
    fit = mach3py.load(config)
    point = {name: p.get("fixed_at", p["gaussian"]["mean"]) for name, p in scalars.items()}
    for share, size in (0, 0), (1, 1), (0.3, 0.05), (0.3, 4), (0.1, 1), (1, 0.7):  # moving a few tests what is kept
        for name in (name for name in fit.parameters.free if rng.random() < share):
            point[name] = rng.normal(*np.multiply([*scalars[name]["gaussian"].values()], [1, size]))
        expected = {title: spectrum(config, title, point) for title in config["samples"]}
        for title, (m, s) in expected.items():
            np.testing.assert_allclose(fit.predict(point)[title], m, rtol=2e-5, atol=2e-6 * np.sqrt(s.max()) + 1e-12)
            np.testing.assert_allclose(fit.mc_variance(point)[title], s, rtol=4e-5, atol=1e-6 * s.max())
        assert fit.log_prior(point) == pytest.approx(log_prior(config, scalars, point))

    fit = fit.with_data(data := {title: rng.poisson(m.clip(0)) for title, (m, _) in expected.items()})
    if all((m >= 0).all() for m, _ in expected.values()):
        for title, (m, s) in expected.items():
            terms = statistic(config["samples"][title]["statistic"], *(x[m > 0] for x in (data[title], m, s)))
            assert fit.statistics(point)[title] == pytest.approx(terms.sum(), rel=1e-4, abs=1e-4)
        assert fit.log_likelihood(point) == pytest.approx(-sum(fit.statistics(point).values()))
        stairs = " ".join(entry["by"] for entry in config["systematics"] if "shift" in entry)
        plain.check_gradient(fit, point, [name for name in point if name in stairs.split()], 1e-3)
