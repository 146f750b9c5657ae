"""Faults with priors and weights that other fitters have had, each tested for its whole kind."""

import csv
import math

import numpy as np
import pytest
import uproot
from matplotlib.collections import Collection
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch
from plain import UNIT_GAUSSIAN, check_gradient

import mach3py
from mach3py import Chain, UserError, open_chain, summarize
from mach3py.plots import gallery, mixing, style


def load(parameters, **sections):
    return mach3py.load({"parameters": parameters, **sections})


def gaussian(mean, sigma):
    return {"gaussian": {"mean": mean, "sigma": sigma}}


@pytest.mark.parametrize("width", [1e-15, 1.8e-6, 1e9])
def test_a_width_of_any_size_is_untouched_by_a_singular_block_in_its_matrix(width, rng):
    directions, matrix = rng.normal(0, 0.05, (6, 3)), np.diag([width**2, *[0] * 6])
    matrix[1:, 1:] = directions @ directions.T
    parameters = {"small": {"gaussian": {"mean": 40 * width}}, "flux": {"size": 6, "gaussian": {"mean": 1}}}
    fit = load(parameters, correlations=[{"parameters": ["small", "flux"], "covariance": matrix}])
    assert fit.log_prior({"small": 41 * width}) == pytest.approx(-0.5, abs=1e-12)
    assert len(fit.parameters.free) == 4
    assert fit.log_prior({"flux": 1 + directions @ [1, 2, 0]}) == pytest.approx(-2.5)
    assert fit.parameters.draw(rng, 4000)[0].std() / width == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("unit", [1e-15, 1e9])
def test_no_result_depends_on_a_parameters_unit(unit, tmp_path):
    """In that unit x = 40 ± 1 and y = 0 ± 1, and x + y is measured as 43 ± 1: then x = 41 ± √⅔."""
    measurement = {"m": {"of": f"x / {unit} + y", **gaussian(43, 1)}}
    fit, sd = load({"x": gaussian(40 * unit, unit), "y": UNIT_GAUSSIAN}, measurements=measurement), math.sqrt(2 / 3)
    best = mach3py.optimize(fit).best
    assert [best.values["x"] / unit, best.errors["x"] / unit] == pytest.approx([41, sd], abs=2e-3)
    assert mach3py.evidence(fit, seed=1).log_evidence == pytest.approx(-1.5 - math.log(6 * math.pi) / 2, abs=0.04)
    for sampler, draws in ("hamiltonian", 4000), ("metropolis", 40_000):
        chain = mach3py.fit(fit, tmp_path / sampler, seed=1, chains=1, draws=draws, sampler=sampler)
        assert np.ravel(chain.interval("x").pieces) / unit == pytest.approx([41 - sd, 41 + sd], abs=0.15)
        assert chain.covariance().correlation[0, 1] == pytest.approx(-0.5, abs=0.06)
    narrower = chain.reweight(priors={"x": gaussian(40 * unit, unit / 2**0.5)})
    assert narrower.mean("x").value / unit == pytest.approx(40.6, abs=0.06)


def test_the_same_prior_again_changes_nothing_in_a_file_or_a_release(beam, rng, tmp_path):
    draws, prior = rng.normal(0.022, 7e-4, (4, 2500)), gaussian(0.022, 7e-4)
    chain = beam(sin2_theta13=draws, priors={"sin2_theta13": prior["gaussian"]})
    mach3py.export(chain, release := tmp_path / "release.root")
    for source in chain, open_chain(chain.save(tmp_path / "run")), open_chain(release):
        same = source.reweight(priors={"sin2_theta13": prior})
        assert same.weights == pytest.approx(1, abs=1e-9)
        assert same.sd("sin2_theta13").value == pytest.approx(7e-4, rel=0.03)


@pytest.mark.parametrize(
    "entry",
    [
        {"bounds": [1, 3], **gaussian(2.5, 0.8)},
        {"periodic": [1, 3], **gaussian(2.9, 0.6)},
        {"value": 2, "bounds": [1, 3], "prior": {"flat_in": "x^3"}},
        {"value": 2, "bounds": [1, 3], "prior": "log_uniform"},
    ],
)
def test_a_fits_own_prior_of_any_kind_is_divided_out(entry, tmp_path):
    chain = mach3py.fit(load({"x": entry}), tmp_path, seed=1, chains=1, draws=20_000)
    flat = chain.reweight(priors={"x": "flat"})
    shares = [np.histogram(each["x"], 4, (1, 3), weights=each.weights)[0] / len(each) for each in (chain, flat)]
    assert shares[0] != pytest.approx(0.25, abs=0.05)
    assert shares[1] == pytest.approx(0.25, abs=0.025)


def test_four_weighted_draws():
    chain = Chain.from_draws({"dm2_32": [2e-3, 3e-3, -2e-3, -3e-3]}, [3, 3, 1, 1])
    ordering = summarize(chain)["ordering"]
    assert (ordering["normal"], ordering["bayes_factor"], ordering["prior_odds"]) == pytest.approx((0.75, 3, 1))


def numbers(item):
    if hasattr(item, "_asdict"):
        item = item._asdict()
    if isinstance(item, dict):
        item = [value for key, value in item.items() if key not in ("ess", "r_hat")]
    if isinstance(item, list | tuple | np.ndarray):
        return [number for part in item for number in numbers(part)]
    return [item] if isinstance(item, float) else []


@pytest.fixture(scope="module")
def weighted_and_repeated(beam):
    counts = np.random.default_rng(1).integers(0, 3, 3000)
    counts *= 1 + (beam((3000,))["norm"] > 1) + (beam((3000,))["dm2_32"] < 0)
    weighted = beam((3000,), weights=counts * 0.37)
    columns = {name: weighted[name].repeat(counts) for name in weighted.stored.header["names"]}
    return weighted, beam((counts.sum(),), **columns)


def test_a_weighted_chain_gives_the_numbers_of_one_with_its_rows_repeated(weighted_and_repeated):
    def results(chain):
        summary = summarize(chain, ["sin2_theta23", "dm2_32", "delta_cp", "jarlskog"])
        found = [summary[key] for key in ("parameters", "hypotheses", "by_ordering")]
        found += [chain.joint_regions("delta_cp", "norm", 0.9), chain.covariance().covariance]
        found += [chain.bayes_factor("norm > 1.05"), mach3py.savage_dickey(chain, "norm", 1)]
        return numbers([*found, chain.curves("delta_cp", [0.9]), chain.interval("norm", 0.9, "central")])

    found, expected = map(results, weighted_and_repeated)
    assert len(expected) > 1000
    assert found == pytest.approx(expected, rel=1e-6, abs=1e-12)


def test_a_weighted_chain_gives_the_figures_of_one_with_its_rows_repeated(weighted_and_repeated):
    def drawn(sheet):
        with style.styled():
            figure = sheet.draw()
        parts = [line.get_xydata() for line in figure.findobj(Line2D)]
        parts += [patch.get_path().vertices for patch in figure.findobj(PathPatch)]
        for item in figure.findobj(Collection):
            parts += [path.vertices for path in item.get_paths()] + [item.get_array()] * (item.get_array() is not None)
        return np.concatenate([np.ravel(part) for part in parts])

    ours, theirs = ({sheet.kind: sheet for sheet in gallery.sheets({"": chain})} for chain in weighted_and_repeated)
    assert ours.keys() == theirs.keys() >= set(gallery.KINDS) - {"shapes"}
    for kind in ours.keys() - {"traces", "autocorrelation"}:  # whose axes count rows
        np.testing.assert_allclose(drawn(ours[kind]), drawn(theirs[kind]), rtol=1e-5, atol=1e-9, err_msg=kind)


@pytest.mark.parametrize("how", ["weights", "where"])
def test_traces_and_autocorrelations_follow_weights_and_conditions(rng, how):
    """Half of each chain sticks at a value that has no weight."""
    x = np.where(np.arange(4000) % 400 < 200, -9.0, rng.normal(size=(2, 4000)))
    chain = Chain.from_draws({"x": x}, (x > -9) * (1.0 + 2 * (x > 0)) if how == "weights" else None)
    chain = chain.where("x > -9") if how == "where" else chain
    dots = [(item.get_offsets()[:, 1], item.get_sizes()) for item in mixing.traces(chain, ["x"]).axes[0].collections]
    values, areas = map(np.concatenate, zip(*dots, strict=True))
    assert values.min() > -9
    assert np.average(values > 0, weights=areas) == pytest.approx(chain.probability("x > 0").value, abs=0.02)
    assert abs(mixing.autocorrelation(chain, ["x"]).axes[0].lines[0].get_ydata()[10]) < 0.1


def test_files_and_predictions_follow_weights(cli, tmp_path):
    events = {"events": {"arrays": {"e": np.zeros(1)}}, "weight": 100, "bins": {"variable": "e", "edges": [0, 1]}}
    sections = {"samples": {"s": events | {"oscillation": "none", "data": [100]}}, "systematics": [{"norm": "n"}]}
    fit = load({"n": {"value": 1, "bounds": [0, 3]}}, **sections)
    chain = mach3py.fit(fit, tmp_path / "run", seed=1, chains=1, draws=4000)
    new = open_chain(chain.reweight(constraints={"c": {"of": "n", **gaussian(1.2, 0.1)}}).save(tmp_path / "new"))
    assert (mean := np.average(new["n"], weights=new.weights)) > 1.08
    cli("summarize", tmp_path / "new", "--csv", table := tmp_path / "a.csv")
    assert float(list(csv.reader(table.read_text().splitlines()))[1][3]) == pytest.approx(mean)
    predicted = mach3py.predict(new, fit, budget=False).samples["s"].total.expected.mean
    assert [predicted / 100, new.unweighted["n"].mean()] == pytest.approx([mean] * 2, abs=0.01)


def test_periodic_values_and_priors_wrap():
    fit = load(
        {"a": {"value": 2, "periodic": [1, 3]}, "d": {"periodic": ["-pi", "pi"], "gaussian": {"mean": 3, "sigma": 0.3}}}
    )
    np.testing.assert_allclose(fit.parameters.vector({"a": 0.5, "d": 7}), [2.5, 0.7168], atol=1e-4)
    assert fit.log_prior({"d": -3}) == pytest.approx(-0.4455, abs=1e-4)
    check_gradient(fit, {"d": -3})


@pytest.mark.parametrize("low", [-math.pi, 0, 3.1])
def test_no_result_depends_on_where_a_circle_is_cut(low, tmp_path):
    def near(angles, expected, tolerance):
        inside = np.all((low <= np.asarray(angles)) & (np.asarray(angles) <= low + math.tau))
        return inside and abs(np.angle(np.exp(1j * np.subtract(angles, expected)))).max() < tolerance

    fit = load({"d": {"periodic": [low, low + math.tau], **gaussian(low + (3 - low) % math.tau, 0.3)}})
    assert near(fit.parameters.draw(np.random.default_rng(1), 1000), 3, 1.5)
    best = mach3py.optimize(fit).best
    assert near(best.values["d"], 3, 1e-3) and best.errors["d"] == pytest.approx(0.3, abs=1e-3)
    assert mach3py.evidence(fit, seed=1).log_evidence == pytest.approx(0, abs=0.03)
    for sampler, draws in ("hamiltonian", 8000), ("metropolis", 30_000):
        chain = mach3py.fit(fit, tmp_path / sampler, seed=1, chains=1, draws=draws, sampler=sampler)
        assert near(chain["d"], 3, 2) and near(chain.mean("d").value, 3, 0.02)
        assert chain.sd("d").value == pytest.approx(0.3, abs=0.02)
        for kind in "highest_density", "central":
            ((start, end),) = chain.interval("d", "1sigma", kind)
            assert near([start, end], [2.7, 3.3], 0.05) and (start > end) == (low != 0)


def test_a_parameter_that_leaves_a_matrix_does_not_narrow_the_others(rng):
    """With unit widths and a correlation of 0.8, the conditional width would make one unit cost 1.389."""
    parameters, matrix = {"a": UNIT_GAUSSIAN, "flat": {"value": 0, "bounds": [-9, 9]}}, [[1, 0.8], [0.8, 1]]
    for key in "covariance", "correlation":
        with pytest.raises(UserError, match="flat cannot be correlated"):
            load(parameters, correlations=[{"parameters": ["a", "flat"], key: matrix}])
    larger = 0.2 * np.eye(3) + 0.8
    for part in {"rows": [0, 2]}, {"first_row": 1}:
        fit = load(
            parameters | {"b": UNIT_GAUSSIAN}, correlations=[{"parameters": ["a", "b"], "covariance": larger, **part}]
        )
        assert fit.log_prior({"a": 1, "b": 0.8, "flat": 3}) == pytest.approx(-0.5)


def test_small_priors_keep_all_their_digits_wherever_they_are_written(beam, cli, rng, tmp_path):
    prior = {"mean": 7.53123456789e-5, "sigma": 1.81234567891e-6}
    draws = rng.normal(*prior.values(), (4, 2500))
    file = beam(dm2_21=draws, priors={"dm2_21": prior | {"fixed_at": None}}).save(tmp_path)
    mach3py.export(file, release := tmp_path / "release.root")
    with uproot.open(release) as root:
        assert "Gaussian(7.53123456789e-05, 1.81234567891e-06):Deltam2_21" in [
            x.member("fTitle") for x in root["priors"]
        ]
    for source in file, release:
        entry = open_chain(source).stored.header["parameters"]["dm2_21"]
        assert {key: entry[key] for key in prior} == prior
    printed = cli("summarize", file, "-p", "dm2_21", "--csv", table := tmp_path / "a.csv")
    assert float(list(csv.reader(table.read_text().splitlines()))[1][3]) == pytest.approx(draws.mean(), rel=1e-12)
    assert "7.53" in printed and "1.8" in printed
