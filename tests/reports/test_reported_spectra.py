"""Faults with responses, bins and names that other fitters have had, each tested for its whole kind."""

import numpy as np
import plain
import pytest
from plain import UNIT_GAUSSIAN, curve, model, sample

import mach3py
from mach3py import UserError

KINDS = "linear", "cubic", "natural", "monotonic", "akima", "kochanek_bartels"
KNOTS = [-3, -1, 0, 1, 3]
BOTH_STORAGES = pytest.mark.parametrize("binned", [True, False])


@BOTH_STORAGES
@pytest.mark.parametrize("kind", KINDS)
def test_a_response_passes_through_any_number_of_knots_and_goes_on_as_stated(kind, binned):
    for knots, values in (KNOTS, [0.5, 1, 1, 1.25, 2]), ([0, 1, 3], [1, 0.5, 2]), ([0, 1], [1, 2]):
        held = curve(knots, values, kind, binned, outside="hold")
        np.testing.assert_allclose(held([-9, *knots, 9]), [values[0], *values, values[-1]])
    assert held(0.5) == 1.5
    straight = curve(KNOTS, [2, 1.5, 1.25, 1.5, 2.5], kind, binned, outside="linear")
    for end in -3, 3:
        slope = (straight(end) - straight(end * (1 - 1e-6))) / 3e-6
        assert straight(end * 1.1) == pytest.approx(straight(end) + 0.3 * slope, abs=1e-4)
    single = {"response": "a", "knots": [0], "interpolation": kind, "outside": "hold"}
    with pytest.raises(UserError, match="knots"):
        model(None, [single | ({"values": [1]} if binned else {"column": "r"})], columns={"x": [0.5], "r": [[1.0]]})


@BOTH_STORAGES
@pytest.mark.parametrize(
    ("kind", "outside", "expected"),
    [("cubic", "hold", 2), ("natural", "linear", 2.674), ("natural", "cubic", 2.631), ("cubic", "cubic", 3.583),
     ("linear", "linear", 2.5), ("linear", "hold", 2)],
)  # fmt: skip
def test_beyond_the_knots(kind, outside, expected, binned):
    assert curve(KNOTS, [1, 1, 1, 1, 2], kind, binned, outside=outside)(4) == pytest.approx(expected, abs=1e-3)
    assert curve(KNOTS, [2, 1, 1, 1, 1], kind, binned, outside=outside)(-4) == pytest.approx(expected, abs=1e-3)


@BOTH_STORAGES
def test_a_monotonic_response_follows_its_values_up_and_down(binned, rng):
    tables = [2, 1.99, 1, 0.99], [0.99, 1, 1.99, 2], [1, 2, 2, 0.5], *rng.uniform(0.1, 2, (4, 4)).tolist()
    for values in tables:
        y = curve([0, 1, 2, 3], values, "monotonic", binned)(np.linspace(0, 3, 61))
        np.testing.assert_allclose(y[::20], values, atol=2e-7)
        rises = np.diff(y).reshape(3, 20)
        assert abs(rises).sum(1) == pytest.approx(abs(np.diff(values)), abs=1e-6)  # so it never turns back


@BOTH_STORAGES
@pytest.mark.parametrize("kind", KINDS)
def test_a_falling_response_is_the_mirror_image_of_a_rising_one(kind, binned):
    values, x = np.array([3, 3.0625, 4, 4.125, 4.75]), np.linspace(-4, 4, 33)
    rising, falling, backwards = (
        curve(KNOTS, table.tolist(), kind, binned, outside="linear") for table in (values, 8 - values, values[::-1])
    )
    np.testing.assert_allclose([8 - falling(x), backwards(-x)], [rising(x)] * 2, atol=1e-6)


AT_EDGES = {"x": [-0.1, 0, 1, 2, np.inf]}
AXIS = {"variable": "x", "edges": [0, 1, 2]}


@pytest.mark.parametrize("bins", [[AXIS], {"boxes": [{"x": [0, 1]}, {"x": [1, 2]}]}], ids=["edges", "boxes"])
def test_one_rule_at_the_edges_for_simulation_data_shifts_and_projections(bins):
    shift = {"shift": "a", "variable": "x", "by": "a"}
    fit = model({"a": UNIT_GAUSSIAN}, [shift], columns=AT_EDGES, bins=bins, data={"events": {"arrays": AT_EDGES}})
    assert list(fit.predict()["s"]) == list(fit.data["s"]) == list(fit.predict({"a": -1})["s"]) == [1, 1]
    assert list(fit.predict({"a": 1})["s"]) == [1, 1] and list(fit.predict({"a": 2})["s"]) == [0, 1]
    (stack,) = mach3py.project(fit, {"2 * x": [0, 1, 2]}).samples["s"]
    assert (list(sum(stack.parts.values())), stack.outside) == ([1, 0], 1)


@pytest.mark.parametrize(
    "systematics",
    [
        [{"norm": "n", "bins": AXIS}],
        [{"norm": "n_0", "where": "0 <= x < 1"}, {"norm": "n_1", "where": "1 <= x < 2"}],
        [{"response": "n_0", "bins": AXIS, "knots": [0, 2], "values": [[1, 2], [1, 3]], "interpolation": "linear"}],
    ],
)
def test_one_rule_at_the_edges_for_systematics(systematics):
    parameters = {"n": {"size": 2, "value": [2, 3], "bounds": [0, 3]}}
    systematics = [item | ({"outside": "hold"} if "response" in item else {}) for item in systematics]
    fit = model(
        parameters, systematics, columns=AT_EDGES | {"i": range(5)}, bins={"variable": "i", "edges": [*range(6)]}
    )
    assert list(fit.predict()["s"]) == [1, 2, 3, 1, 1]


def test_an_event_that_is_not_a_number_is_never_put_in_a_bin():
    """In a file it is refused, and after a shift it is dropped."""
    columns = {"x": [*AT_EDGES["x"], np.nan]}
    for keys in {"columns": columns}, {"data": {"events": {"arrays": columns}}}:
        with pytest.raises(UserError, match="x is NaN or empty in row 5"):
            model(**keys)
    fit = model({"a": UNIT_GAUSSIAN}, [{"shift": "a", "variable": "x", "by": "0.1 * sqrt(x + a)"}])
    assert list(fit.predict({"a": -1})["s"]) == [0, 1]


@pytest.mark.parametrize("energy", [0.99, 4, 9])
def test_an_energy_off_the_oscillation_grid_is_refused(energy):
    columns = {"x": [0.5, 0.5], "true_energy": [1, energy], "flavour_from": 14, "flavour_to": 14, "is_nc": 0}
    oscillation = {"baseline_km": 295, "density_g_cm3": 0, "grid": [1, 2, 4]}
    with pytest.raises(UserError, match=f"true_energy {energy} is off the grid"):
        model(plain.FIXED_OSCILLATION, columns=columns, oscillation=oscillation)


@pytest.mark.parametrize("shape", [(2, 3), (3, 2), (2, 1, 4)])
def test_every_bin_of_several_axes_counts_once_everywhere(shape, tmp_path):
    """Each predicts 1 and holds 1, but the last holds none: -ln L is 1."""
    places, data = np.indices(shape).reshape(len(shape), -1), np.ones(shape)
    data.flat[-1] = 0
    columns = dict(zip("xyz", places, strict=False))
    bins = [{"variable": name, "edges": [*range(n + 1)]} for name, n in zip(columns, shape, strict=True)]
    fit = model({"idle": UNIT_GAUSSIAN}, columns=columns, bins=bins, data=data.tolist())
    assert fit.log_likelihood() == -1 and fit.predict()["s"].shape == shape
    assert model(columns=columns, bins=bins, data=data.ravel().tolist()).data["s"].tolist() == data.tolist()
    chain = mach3py.fit(fit, tmp_path, seed=1, chains=1, draws=200)
    assert chain.stored.read("sample_stats", "lp")[0] + chain["idle"] ** 2 / 2 == pytest.approx(-1)
    assert mach3py.scan(fit, points=3).scans[0].samples["s"] == pytest.approx(2)
    assert mach3py.optimize(fit).best.chi2 == pytest.approx(2)
    for found in mach3py.predict(fit, throws=20), mach3py.predict(chain, fit, throws=20):
        assert found.overall.data_chi2 == pytest.approx(2)
        for k, projection in enumerate(found.samples["s"].projections):
            assert list(projection.data) == [part.sum() for part in np.moveaxis(data, k, 0)]
    assert mach3py.rates(fit)["s"][:2] == (data.size, data.size - 1)


@pytest.mark.parametrize("order", [1, -1])
def test_norms_find_their_samples_by_name(order):
    config = {
        "parameters": dict([("a", {"value": 2}), ("b", {"value": 3})][::order]),
        "samples": {"A": sample([0, 1]), "B": sample([0, 1])},
        "systematics": [{"norm": "a", "samples": "A"}, {"norm": "b", "samples": "B"}][::-order],
    }
    assert mach3py.load(config).predict() == {"A": [2], "B": [3]}


@pytest.mark.parametrize(("density", "expected"), [(0, [0.06106, 0.03479]), (2.848, [0.0864, 0.0180])])
def test_oscillation_parameters_are_matched_by_name_or_role_in_any_order(density, expected, rng):
    columns = {"x": [0, 1], "true_energy": 2.5, "flavour_from": [14, -14], "flavour_to": [12, -12], "is_nc": 0}
    named = list(plain.FIXED_OSCILLATION.items())
    for entries in named, [(f"p{i}", entry | {"role": role}) for i, (role, entry) in enumerate(named)]:
        for order in range(5, -1, -1), rng.permutation(6):
            parameters, medium = dict(entries[i] for i in order), {"baseline_km": 1300, "density_g_cm3": density}
            assert model(parameters, columns=columns, oscillation=medium).predict()["s"] == pytest.approx(
                expected, abs=5e-5
            )


def test_a_matrix_and_a_chain_are_matched_by_name(tmp_path):
    """A matrix follows its own list of names, whatever the order of the config."""
    matrix, names = np.array([[4, 1, 0], [1, 1, 0], [0, 0, 9]]) / 100, ["c", "a", "b"]

    def ordered(order):
        parameters = {name: {"gaussian": {"mean": 1 + names.index(name)}} for name in order}
        systematics = [{"norm": "a", "where": "x < 1"}, {"norm": "b", "where": "x > 1"}]
        return model(parameters, systematics, {"correlations": [{"parameters": names, "covariance": matrix}]})

    step = np.array([0.1, 0.2, 0.3])
    for order in "abc", "cba":
        point = dict(zip(names, np.add([1, 2, 3], step), strict=True))
        assert ordered(order).log_prior(point) == pytest.approx(-step @ np.linalg.solve(matrix, step) / 2)
        chain = mach3py.fit(ordered(order), tmp_path / order, seed=1, chains=1, draws=1000)
        assert [chain.mean(name).value for name in names] == pytest.approx([1, 2, 3], abs=0.05)
        expected = mach3py.predict(chain, ordered(order), throws=200, budget=False).samples["s"].bins.expected.mean
        assert expected == pytest.approx([2, 3], abs=0.1)
