from dataclasses import replace

import numpy as np
import pytest
import uproot
from scipy import stats

import mach3py
from mach3py import Chain, UserError, open_chain, summarize


def gaussian(mean, sigma):
    return {"gaussian": {"mean": mean, "sigma": sigma}}


def assert_moments(chain, name, mean, sd):
    for (value, error), expected in (chain.mean(name), mean), (chain.sd(name), sd):
        assert abs(value - expected) < 4 * error < 0.15 * sd


def product(*normals):
    precision = sum(1 / sigma**2 for _, sigma in normals)
    return sum(mean / sigma**2 for mean, sigma in normals) / precision, precision**-0.5


@pytest.fixture
def from_prior(rng):
    prior = {"mean": 0.022, "sigma": 0.0007}
    return Chain.from_draws({"sin2_theta13": rng.normal(0.022, 0.0007, 50_000)}, parameters={"sin2_theta13": prior})


def test_the_old_prior_is_divided_out(from_prior):
    same = from_prior.reweight(priors={"sin2_theta13": gaussian(0.022, 0.0007)})
    assert same.weights == pytest.approx(1, abs=1e-12)
    assert_moments(same, "sin2_theta13", 0.022, 0.0007)
    assert_moments(
        from_prior.reweight(priors={"sin2_theta13": gaussian(0.0223, 0.0005)}), "sin2_theta13", 0.0223, 0.0005
    )


def test_reweights_stack_through_files_and_leave_the_original(beam, tmp_path):
    file = beam().save(tmp_path / "run")
    before, chain = file.read_bytes(), open_chain(file)
    constraint = {"constraints": {"reactor": {"of": "sin2_theta13", **gaussian(0.022, 0.001)}}}
    chain.reweight(constraint, priors={"norm": gaussian(1.05, 0.05)}, flat_in="sin(delta_cp)").save(tmp_path / "first")
    last = {"priors": {"norm": gaussian(1, 0.2), "delta_cp": "flat"}}
    stacked = open_chain(tmp_path / "first").reweight(last)
    assert stacked.weights == pytest.approx(chain.reweight(constraint | last).weights)
    assert len(summarize(stacked, "norm")["reweights"]) == 2
    assert file.read_bytes() == before and np.all(chain.weights == 1)


def test_flat_in_another_variable_has_its_jacobian(beam, rng):
    chain = beam((100_000,), delta_cp=rng.uniform(-np.pi, np.pi, 100_000)).reweight(flat_in="sin_delta")
    assert_moments(chain, "sin_delta", 0, 1 / np.sqrt(3))
    report = chain.stored.header["reweights"][0]
    assert report["efficiency"] == pytest.approx(8 / np.pi**2, rel=0.01) and report["pareto_k"] < 0
    assert report["ess"] == pytest.approx(100_000 * 8 / np.pi**2, rel=0.25)


def test_a_gaussian_prior_in_another_variable(beam, rng):
    chain = beam((200_000,), sin2_theta13=rng.uniform(0, 0.1, 200_000))
    assert_moments(
        chain.reweight(priors={"sin2_theta13": {"of": "sin2_2theta13", **gaussian(0.2, 0.03)}}),
        "sin2_2theta13",
        0.2,
        0.03,
    )


def test_a_gaussian_prior_goes_the_short_way_round(beam, rng):
    delta = np.append([3.0, -3.0], rng.uniform(-np.pi, np.pi, 9998))
    weights = beam((10_000,), delta_cp=delta).reweight(priors={"delta_cp": gaussian(3.0, 0.3)}).weights
    assert np.log(weights[0] / weights[1]) == pytest.approx(0.4455, abs=1e-4)


def test_correlated_priors_are_divided_out_jointly(rng):
    matrix = np.array([[1, 0.6], [0.6, 1]])
    draws = dict(zip("ab", rng.multivariate_normal([0, 0], matrix, 200_000).T, strict=True))
    stored = Chain.from_draws(draws, parameters={name: {"mean": 0, "sigma": 1} for name in draws}).stored
    chain = Chain(
        replace(stored, header=stored.header | {"correlations": {"0": {"names": ["a", "b"], "matrix": matrix}}})
    )
    first = chain.reweight(priors={"a": gaussian(0.3, 0.4)})
    assert_moments(first, "b", 0.6 * 0.3, np.sqrt(0.64 + 0.36 * 0.16))
    both = first.reweight(priors={"b": gaussian(0, 0.5)})
    assert both.covariance().covariance == pytest.approx(np.diag([0.16, 0.25]), abs=0.004)


def test_the_ordering_prior_moves_the_probability_and_not_the_bayes_factor(beam):
    before = summarize(chain := beam(), "norm")["ordering"]
    after = summarize(chain.reweight(ordering_prior={"normal": 1, "inverted": 9}), "norm")["ordering"]
    assert after["bayes_factor"] == pytest.approx(before["bayes_factor"]) and after["prior_odds"] == pytest.approx(
        1 / 9
    )
    assert after["normal"] == pytest.approx(before["normal"] / (before["normal"] + 9 * before["inverted"]))


def test_a_prior_on_the_absolute_splitting_keeps_the_odds(beam):
    chain = beam((100_000,), priors={"dm2_32": {"lower": -6e-3, "gap": None}})
    found = summarize(chain.reweight(priors={"dm2_32": {"of": "abs(dm2_32)", **gaussian(2.5e-3, 1e-4)}}), "norm")[
        "ordering"
    ]
    # The flat prior was twice as thin on the inverted side, and the peaks are equally far from the new mean.
    assert found["prior_odds"] == 1 and abs(found["bayes_factor"] - 1.5) < 4 * found["bayes_factor_error"]


def test_gaussian_constraints_by_ordering(beam):
    constraints = {
        "no": {"of": "dm2_32", "ordering": "normal", **gaussian(2.45e-3, 5e-5)},
        "io": {"of": "dm2_32", "ordering": "inverted", **gaussian(-2.5e-3, 1e-4)},
    }
    chain = beam((100_000,)).reweight(constraints=constraints)
    factor = chain.bayes_factor("dm2_32 > 0")
    expected = 3 * stats.norm.pdf(0, 0, np.hypot(5e-5, 5e-5)) / stats.norm.pdf(5e-5, 0, np.hypot(5e-5, 1e-4))
    assert abs(factor.value - expected) < 4 * factor.error
    assert_moments(chain.ordering("inverted"), "dm2_32", *product((-2.55e-3, 5e-5), (-2.5e-3, 1e-4)))
    with pytest.raises(UserError, match="none is for the inverted ordering"):
        beam().reweight(constraints={"no": constraints["no"]})


@pytest.mark.parametrize("layout", ["grid", "scattered", "line", "histogram"])
def test_tables_match_the_function_that_made_them(beam, rng, tmp_path, layout):
    x, y = np.meshgrid(np.linspace(0.01, 0.035, 101), np.linspace(0.7, 1.4, 90) ** 1.1, indexing="ij")
    x = x + (layout == "scattered") * rng.normal(0, 1e-6, x.shape)
    chi2 = lambda x, y: ((x - 0.022) / 0.0015) ** 2 + (layout != "line") * ((y - 1) / 0.1) ** 2  # noqa: E731
    file, rows = tmp_path / "table.txt", np.column_stack([x.ravel(), y.ravel(), chi2(x, y).ravel()])
    np.savetxt(file, rng.permutation(rows[::90, ::2] if layout == "line" else rows))
    if layout == "histogram":
        edges = np.linspace(0.01, 0.035, 102), np.linspace(0.7, 1.4, 91)
        with uproot.recreate(file := tmp_path / "table.root") as root:
            root["chi2"] = chi2(*np.meshgrid(*((e[1:] + e[:-1]) / 2 for e in edges), indexing="ij")), *edges
    chain = beam().reweight(
        constraints={"c": {"of": ["sin2_theta13", "norm"][: 2 - (layout == "line")], "table": file}}
    )
    expected = np.exp(-chi2(chain["sin2_theta13"], chain["norm"]) / 2)
    assert chain.weights == pytest.approx(expected / expected.mean(), rel=0.006)


def test_daya_bay(beam, rng, reference):
    n, table = 400_000, reference / "data/daya_bay/delta_chi2_both_orderings.csv"
    flat = beam(
        (n,), sin2_theta13=rng.uniform(0.016, 0.028, n), dm2_32=rng.choice([-1, 1], n) * rng.uniform(2.1e-3, 2.9e-3, n)
    )
    surface = {"of": ["sin2_2theta13", "abs(dm2_32)"], "table": table}
    both = {
        key: surface | {"name": f"delta_chi2_{key}", "ordering": name}
        for key, name in (("no", "normal"), ("io", "inverted"))
    }
    chain = flat.reweight(constraints=both)
    for name, centre in ("normal", 2.466e-3), ("inverted", -2.571e-3):
        assert chain.ordering(name).interval("dm2_32")[0] == pytest.approx((centre - 6e-5, centre + 6e-5), abs=5e-6)
    assert chain.interval("sin2_2theta13")[0] == pytest.approx((0.0826, 0.0874), abs=2e-4)
    with pytest.raises(UserError, match="may need abs"):
        flat.reweight(constraints={"db": surface | {"of": ["sin2_2theta13", "dm2_32"], "name": "delta_chi2_no"}})


@pytest.mark.parametrize("version", ["tutorial", "tutorial-v2.6-yaml"])
def test_mach3s_yaml(beam, reference, version, tmp_path, monkeypatch):
    folder = reference / "mach3" / version / "TutorialConfigs/ReweightingConfigs"
    chain = beam((100_000,))
    assert_moments(
        chain.reweight(folder / "PDG_2023_1D.yaml"), "sin2_theta13", *product((0.023, 0.002), (0.022, 0.0007))
    )
    monkeypatch.chdir(tmp_path)
    edges = np.linspace(0.01, 0.035, 201), np.linspace(2e-3, 3e-3, 201)
    x, y = np.meshgrid(*((e[1:] + e[:-1]) / 2 for e in edges), indexing="ij")
    with uproot.recreate("DayaBay_2DConstraint.root") as file:  # simulated: MaCh3's tutorial does not ship it
        for suffix, centre in ("NO", 2.4e-3), ("IO", 2.6e-3):
            file[f"DayaBay_2DGraph_{suffix}"] = ((x - 0.022) / 0.001) ** 2 + ((y - centre) / 1e-4) ** 2, *edges
    inverted = chain.reweight(folder / "DayaBay_2D.yaml").ordering("inverted")
    assert_moments(inverted, "dm2_32", *product((-2.55e-3, 5e-5), (-2.6e-3, 1e-4)))


def test_reweighting_to_the_reactor_constraint_equals_a_fit_with_it(tmp_path):
    reactor = {"of": "4 * sin2_theta13 * (1 - sin2_theta13)", **gaussian(0.0851, 0.0024)}
    config = {
        "parameters": {"sin2_theta13": {"value": 0.022, "bounds": [0, 0.1]}, "flux": gaussian(1, 0.1)},
        "measurements": {"beam": {"of": "flux * sin2_theta13", **gaussian(0.024, 0.002)}},
    }
    without = mach3py.fit(mach3py.load(config), tmp_path / "without", seed=1, draws=5000)
    config["measurements"]["reactor"] = reactor
    fitted = mach3py.fit(mach3py.load(config), tmp_path / "with", seed=2, draws=5000)
    chain = without.reweight(constraints={"reactor": reactor})
    for name in "sin2_theta13", "flux":
        for a, b in (chain.mean(name), fitted.mean(name)), (chain.sd(name), fitted.sd(name)):
            assert abs(a.value - b.value) < 4 * np.hypot(a.error, b.error) < 0.1 * fitted.sd(name).value


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"priors": {"norm": gaussian(1.35, 0.03)}}, "hardly went"),
        ({"priors": {"sin2_theta12": "flat"}}, "hardly went"),
        ({"priors": {"sin2_theta12": gaussian(0.307, 0.1)}}, "hardly went"),
        ({"constraints": {"c": {"of": "sin2_theta13", **gaussian(0.04, 0.002)}}}, "hardly went"),
        ({"constraints": {"c": {"likelihood": "norm > 5"}}}, "rules out every draw"),
        ({"constraints": {"c": {"likelihood": "1 - norm"}}}, "negative"),
        ({"priors": {"sin2_theta23": {"bounds": [0, 1]}}}, "bounds are wider"),
        ({"constraints": {"c": {"of": "dm2_21", **gaussian(7e-5, 1e-6)}}}, "was fixed"),
        ({"priors": {"dm2_21": "flat"}}, "only a free parameter"),
        ({"priors": {"nrom": "flat"}}, "did you mean 'norm'"),
        ({"prior": {}}, "did you mean 'priors'"),
        ({"flat_in": "jarlskog"}, "one free parameter"),
        ({}, "nothing is changed"),
    ],
)
def test_refusals(beam, changes, message):
    with pytest.raises(UserError, match=message):
        beam().reweight(changes)


def test_a_narrow_constraint_inside_the_chain_is_accepted(beam):
    chain = beam((200_000,)).reweight(constraints={"c": {"of": "norm", **gaussian(1.0, 1e-4)}})
    assert_moments(chain, "norm", 1.0, 1e-4)


def test_an_unvisited_ordering_cannot_be_favoured(beam):
    chain = beam(dm2_32=abs(beam().by_chain("dm2_32")))
    with pytest.raises(UserError, match="favours the inverted ordering, where the chain never went"):
        chain.reweight(ordering_prior={"normal": 1, "inverted": 100})


def test_a_table_that_stops_inside_the_posterior_is_refused(beam, tmp_path):
    (tmp_path / "t.csv").write_text("x,chi2\n0.9,9\n1.0,1\n1.03,0\n")
    with pytest.raises(UserError, match="lies beyond it"):
        beam().reweight(constraints={"c": {"of": "norm", "table": tmp_path / "t.csv"}})
