"""A seeded generator of simulated problems with many modes, each as a config and as its exact posterior.

The truth, exposure, nominal values, parametrization and number of nuisances are random. One problem in five also has
a costly sample that shares no parameter with the rest. Oscillations are in vacuum, so that numpy can follow them.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from mode_quadrature import Axis, ExactPosterior, Likelihood
from scipy.special import ndtr

import mach3py

PHASE = 1.2669326794  # Δm² L / 4E for eV², km and GeV
NOMINAL = {
    "sin2_theta12": 0.307,
    "sin2_theta13": 0.022,
    "sin2_theta23": 0.55,
    "dm2_21": 7.53e-5,
    "dm2_32": 2.45e-3,
    "delta_cp": 0.0,
}
CONTROL_EVENTS = 50_000
STERILE_SURVIVAL = "1 - {} * 0.5 * (1 - cos(2.534 * dm2_41 * ratio) * exp(-0.5 * (0.1 * dm2_41 * ratio)^2))"


@dataclass(frozen=True)
class Problem:
    """If `has_orderings`, the first axis has the inverted ordering as its side 0 and the normal one as its side 1."""

    title: str
    config: dict
    axes: tuple[Axis, Axis]
    likelihood: Likelihood

    @cached_property
    def exact(self):
        return ExactPosterior(self.axes, self.likelihood)

    @property
    def has_orderings(self):
        return len(self.axes[0].edges) == 2


def generate_problem(seed):
    """Return problem number `seed`. Consecutive seeds take turns at the families."""
    rng = np.random.default_rng([13, seed])
    family = list(FAMILIES)[seed % len(FAMILIES)]
    config, axes, predict, truth = FAMILIES[family](rng)
    rates = predict(*np.array(truth)[:, None, None])[0]
    norm_count = int(rng.choice([0, 1, 3, 10]))
    blocks = np.array_split(np.arange(len(rates)), norm_count) if norm_count else []
    sigma = rng.choice([0.01, 0.03, 0.1])
    for bins in blocks:
        rates[bins] *= rng.normal(1, sigma)
    counts = rates if rng.random() < 0.25 else rng.poisson(rates).astype(float)
    config["samples"]["far"] |= {
        "weight": "mc_weight",
        "bins": {"variable": "bin", "edges": list(range(len(rates) + 1))},
        "data": {"counts": counts.tolist()},
        "statistic": "poisson",
    }
    config.setdefault("systematics", [])
    for index, bins in enumerate(blocks):
        config["parameters"][f"norm{index}"] = {"gaussian": {"mean": 1, "sigma": sigma}, "bounds": [0, np.inf]}
        config["systematics"].append(
            {"norm": f"norm{index}", "samples": "far", "where": f"{bins[0]} < bin < {bins[-1] + 1}"}
        )
    has_control = rng.random() < 0.2
    if has_control:
        _add_control_sample(config, rng)
    title = f"{seed} {family}, {norm_count} norms" + (", control sample" if has_control else "")
    return Problem(title, config, axes, Likelihood(predict, counts, blocks, sigma))


def check_fit(problem, chain):
    """Return the ways in which the probabilities of `chain` differ from the exact ones by more than their errors."""
    exact, errors = problem.exact, []
    for index, axis in enumerate(problem.axes):
        for level in 0.05, 0.25, 0.5, 0.75, 0.95:
            cut = exact.find_quantile(index, level)
            expected = exact.compute_cdf(index, cut)
            actual = np.mean(chain[axis.name] < axis.convert(cut))
            if abs(actual - expected) > 0.01 + 4.5 * np.sqrt(expected * (1 - expected) / chain.convergence.ess):
                errors.append(f"P({axis.name} < {axis.convert(cut):.5g}) is {actual:.3f}, not {expected:.3f}")
    for side, sign in enumerate("<>" if problem.has_orderings else ""):
        log_expected = exact.compute_log_probability_of_side(side)
        actual = chain.probability(f"{problem.axes[0].name} {sign} 0")
        tolerance = 4.5 * np.fmax(actual.error, np.sqrt(np.exp(log_expected) / chain.convergence.ess))
        if actual.bound == "upper":
            is_right = log_expected < np.log(actual.value)
        elif (np.sign(chain[problem.axes[0].name]) == 2 * side - 1).any():
            is_right = abs(actual.value - np.exp(log_expected)) < 0.005 + tolerance
        else:
            is_right = abs(np.log(actual.value) - log_expected) < 0.1 + 4.5 * actual.error / actual.value
        if not is_right:
            errors.append(f"P({problem.axes[0].name} {sign} 0) is {actual}, not {np.exp(log_expected):.3g}")
    return errors


def measure_chi2_excess(problem, best_fits):
    """Return how far the exact χ² at the best fit of the worse ordering lies above that ordering's exact minimum."""
    excesses = []
    for side, edges in enumerate(problem.axes[0].edges):
        points = np.array([[fit.values[axis.name] for axis in problem.axes] for fit in best_fits.fits if fit.values])
        points = points[np.sign(points[:, 0]) == np.sign(edges.mean())] if problem.has_orderings else points
        chi2 = problem.exact.compute_chi2(points).min() if len(points) else np.inf
        excesses.append(chi2 - problem.exact.find_min_chi2(side))
    return max(excesses)


def load_model(problem):
    return mach3py.load(problem.config | {"sampler": {"cores": 1}})


def compute_probability(values, length_over_energy, initial, final, sign):
    """Return the vacuum probability from flavour `initial` to `final` (0 is e, 1 is μ), with `sign` -1 for ν̄."""
    values = NOMINAL | values
    s12, s13, s23 = (np.sqrt(values[f"sin2_theta{pair}"]) for pair in (12, 13, 23))
    c12, c13, c23 = (np.sqrt(1 - sine**2) for sine in (s12, s13, s23))
    phase = s13 * np.exp(1j * sign * values["delta_cp"])
    rows = (
        (c12 * c13, s12 * c13, np.conj(phase)),
        (-s12 * c23 - c12 * s23 * phase, c12 * c23 - s12 * s23 * phase, s23 * c13),
    )
    masses = 0, values["dm2_21"], values.get("dm2_31", values["dm2_32"] + values["dm2_21"])
    amplitude = np.conj(rows[initial][0]) * rows[final][0] + sum(
        np.conj(rows[initial][k]) * rows[final][k] * np.exp(-2j * PHASE * masses[k] * length_over_energy)
        for k in (1, 2)
    )
    return amplitude.real**2 + amplitude.imag**2


def compute_sterile_survival(ratio, dm2_41, amplitude):
    """Return the survival probability at L/E = `ratio`, averaged over a 4% resolution. Configs use it as a plug-in."""
    phase = dm2_41 * ratio
    return 1 - amplitude * 0.5 * (1 - np.cos(2.534 * phase) * np.exp(-0.5 * (0.1 * phase) ** 2))


def _build_oscillation_problem(free, axes, truth, baseline, channels):
    """Return a family's result. `channels` has (energies in GeV, response matrix, initial, final, sign) for each."""
    names = [axis.name for axis in axes]

    def predict(*values):
        point = dict(zip(names, values, strict=True))
        spectra = (
            compute_probability(point, baseline / energies, *rest) @ matrix for energies, matrix, *rest in channels
        )
        return np.concatenate(list(spectra), -1)

    events, first_bin = [], 0
    for energies, matrix, initial, final, sign in channels:
        rows, columns = np.nonzero(matrix)
        flavours = np.outer([sign * (12 + 2 * initial), sign * (12 + 2 * final), 0], np.ones(len(rows)))
        events.append([energies[rows], first_bin + columns + 0.5, matrix[rows, columns], *flavours])
        first_bin += matrix.shape[1]
    keys = "true_energy", "bin", "mc_weight", "flavour_from", "flavour_to", "is_nc"
    arrays = dict(zip(keys, np.concatenate(events, 1), strict=True))
    derived = free.pop("derived", {})
    replaced = {*free, *derived, *(["dm2_32"] if "dm2_31" in free else [])}
    config = {
        "parameters": {name: {"fixed_at": value} for name, value in NOMINAL.items() if name not in replaced} | free,
        "derived": derived,
        "samples": {
            "far": {"events": {"arrays": arrays}, "oscillation": {"baseline_km": baseline, "density_g_cm3": 0}}
        },
    }
    return config, axes, predict, truth


def _build_response(flux, visible, resolution, edges, event_count):
    matrix = np.diff(ndtr((edges - visible[:, None]) / resolution[:, None]), axis=1)
    return np.where(matrix > 1e-3, matrix, 0) * (flux / flux.sum() * event_count)[:, None]


def _build_reactor_channel(resolution, point_count, bin_count, event_count):
    energies = np.linspace(1.85, 8.0, point_count)  # MeV
    positron = energies - 1.293
    flux = np.exp(-0.16 * energies - 0.091 * energies**2) * positron * np.sqrt(positron**2 - 0.511**2)
    visible = energies - 0.78
    edges = np.linspace(1.0, 7.3, bin_count + 1)
    matrix = _build_response(flux, visible, resolution * np.sqrt(visible), edges, event_count)
    return energies * 1e-3, matrix, 0, 0, -1


def _build_beam_channel(final, sign, bin_count, event_count):
    energies = np.linspace(0.3, 1.3, 40)
    flux = np.exp(-0.5 * ((energies - 0.62) / 0.17) ** 2)
    matrix = _build_response(flux, energies, 0.1 * energies, np.linspace(0.3, 1.1, bin_count + 1), event_count)
    return energies, matrix, 1, final, sign


def _draw_splitting(rng, cell_count):
    """Return the config entries of the atmospheric splitting in one of four forms, its axis, and a true value."""
    form = rng.choice(["dm2_32", "dm2_31", "signed", "derived"])
    nominal = rng.choice([-1, 1]) * rng.uniform(2.3e-3, 2.7e-3)
    name = "dm2_31" if form == "dm2_31" else "dm2_32"
    lower = 2e-3 if form in ("dm2_32", "dm2_31") else 0
    edges = np.linspace(lower, 3e-3, round(cell_count * (3e-3 - lower) / 1e-3) + 1)
    entries = {name: {"value": nominal, "abs_bounds": [2e-3, 3e-3]}}
    if form == "signed":
        entries = {name: {"value": nominal, "bounds": [-3e-3, 3e-3]}}
    elif form == "derived":
        entries = {"splitting": {"value": 1e3 * nominal, "bounds": [-3, 3]}, "derived": {name: "splitting / 1000"}}
    return entries, Axis(name, (-edges[::-1], edges)), rng.choice([-1, 1]) * rng.uniform(2.2e-3, 2.8e-3)


def _draw_flat(rng, name, lower, upper, cell_count):
    entries = {name: {"value": rng.uniform(lower, upper), "bounds": [lower, upper]}}
    return entries, Axis(name, (np.linspace(lower, upper, cell_count + 1),))


def _draw_log_flat(rng, name, lower, upper, edges):
    entry = {"value": lower * (upper / lower) ** rng.random(), "bounds": [lower, upper], "prior": "log_uniform"}
    return {name: entry}, Axis(name, (np.log(edges),), is_logarithmic=True)


def _generate_juno(rng, angle="sin2_theta13", bounds=(0.005, 0.05)):
    splitting, first_axis, true_splitting = _draw_splitting(rng, 60)
    mixing, second_axis = _draw_flat(rng, angle, *bounds, 8)
    channel = _build_reactor_channel(0.03, 300, 120, 10 ** rng.uniform(4.3, 6))
    truth = true_splitting, NOMINAL[angle] * rng.uniform(0.9, 1.1)
    return _build_oscillation_problem(splitting | mixing, (first_axis, second_axis), truth, 52.5, [channel])


def _generate_lma_dark(rng):
    return _generate_juno(rng, "sin2_theta12", (0.05, 0.95))


def _generate_kamland(rng):
    if rng.random() < 0.5:
        splitting, first_axis = _draw_flat(rng, "dm2_21", 1e-5, 4e-4, 200)
    else:
        splitting, first_axis = _draw_log_flat(rng, "dm2_21", 1e-6, 4e-4, np.geomspace(1e-6, 4e-4, 800))
    mixing, second_axis = _draw_flat(rng, "sin2_theta12", 0, rng.choice([0.5, 1]), 10)
    channel = _build_reactor_channel(0.065, 150, 20, 10 ** rng.uniform(2.3, 4))
    truth = rng.uniform(4e-5, 2e-4), rng.uniform(0.15, 0.45)
    return _build_oscillation_problem(splitting | mixing, (first_axis, second_axis), truth, 180, [channel])


def _generate_beam(rng, second, second_axis, true_value):
    splitting, first_axis, true_splitting = _draw_splitting(rng, 10)
    count = 10 ** rng.uniform(3, 5.5)
    channels = [
        _build_beam_channel(1, 1, 12, count),
        _build_beam_channel(0, 1, 3, count),
        _build_beam_channel(0, -1, 3, count / 3),
    ]
    truth = true_splitting, true_value
    return _build_oscillation_problem(splitting | second, (first_axis, second_axis), truth, 295, channels)


def _generate_bimodal_delta(rng):
    entries = {"delta_cp": {"value": rng.uniform(-3, 3), "periodic": [-np.pi, np.pi]}}
    truth = np.arcsin(rng.uniform(-0.7, 0.7))
    return _generate_beam(rng, entries, Axis("delta_cp", (np.linspace(-np.pi, np.pi, 33),)), truth)


def _generate_near_maximal(rng):
    return _generate_beam(rng, *_draw_flat(rng, "sin2_theta23", 0.3, 0.7, 20), rng.uniform(0.47, 0.55))


def _generate_sterile(rng, has_signal=True):
    """Δm² is log-flat over seven decades. The amplitude is log-flat, flat, or that of a flat angle."""
    edges = np.r_[np.geomspace(1e-4, 1, 60), np.linspace(1, 30, 400)[1:-1], np.geomspace(30, 1e3, 20)]
    splitting, first_axis = _draw_log_flat(rng, "dm2_41", 1e-4, 1e3, edges)
    form = rng.choice(["log-flat", "flat", "angle"])
    if form == "log-flat":
        mixing, second_axis = _draw_log_flat(rng, "amplitude", 1e-4, 1, np.geomspace(1e-4, 1, 25))
    else:
        name, upper = ("amplitude", 1) if form == "flat" else ("theta", np.pi / 4)
        mixing = _draw_flat(rng, name, 0, upper, 1)[0]
        second_axis = Axis(name, (np.r_[0, np.geomspace(1e-4, upper, 25)],))
    ratios = np.linspace(0.85, 3.95, 30)  # L/E in km/GeV
    event_count = 10 ** rng.uniform(3.5, 6)
    rates = np.exp(-0.5 * ((ratios - 2) / 0.9) ** 2)
    rates *= event_count / rates.sum()

    def predict(dm2_41, value):
        return rates * compute_sterile_survival(ratios, dm2_41, np.sin(2 * value) ** 2 if form == "angle" else value)

    amplitude = min(rng.uniform(8, 40) / np.sqrt(event_count), 0.8) * has_signal
    truth = 10 ** rng.uniform(-0.3, 0.85), np.arcsin(np.sqrt(amplitude)) / 2 if form == "angle" else amplitude
    weight = {"weight": "dm2_41", "samples": "far"}
    if rng.random() < 0.25:
        weight["function"] = f"{Path(__file__).absolute()}:compute_sterile_survival"
    else:
        weight["by"] = STERILE_SURVIVAL.format("amplitude")
    arrays = {"ratio": ratios, "mc_weight": rates, "bin": np.arange(len(rates)) + 0.5}
    config = {
        "parameters": splitting | mixing,
        "derived": {"amplitude": "sin(2 * theta)^2"} if form == "angle" else {},
        "systematics": [weight],
        "samples": {"far": {"events": {"arrays": arrays}, "oscillation": "none"}},
    }
    return config, (first_axis, second_axis), predict, truth


def _add_control_sample(config, rng):
    """Add a sample with event-by-event responses to two parameters of its own."""
    knots = np.array([-3.0, 0, 3])
    arrays = {"x": np.zeros(CONTROL_EVENTS), "response": 1 + rng.uniform(0, 0.3, (CONTROL_EVENTS, 1)) * knots}
    config["samples"]["control"] = {
        "events": {"arrays": arrays},
        "weight": 20 / CONTROL_EVENTS,
        "bins": {"variable": "x", "edges": [-1, 1]},
        "oscillation": "none",
        "data": {"counts": [20]},
        "statistic": "poisson",
    }
    for name in "dial0", "dial1":
        config["parameters"][name] = {"gaussian": {"mean": 0, "sigma": 1}, "bounds": [-3, 3]}
        response = {"response": name, "knots": knots.tolist(), "column": "response", "interpolation": "linear"}
        config["systematics"].append(response | {"samples": "control"})


FAMILIES = {
    "JUNO-like": _generate_juno,
    "KamLAND-like": _generate_kamland,
    "LMA-dark": _generate_lma_dark,
    "sterile signal": _generate_sterile,
    "sterile limit": lambda rng: _generate_sterile(rng, has_signal=False),
    "bimodal δCP": _generate_bimodal_delta,
    "near-maximal mixing": _generate_near_maximal,
}
