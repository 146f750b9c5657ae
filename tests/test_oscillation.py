import numpy as np
import pandas as pd
import plain
import pytest
from plain import FIXED_OSCILLATION, OSCILLATION, check_gradient, model

import mach3py
from mach3py import UserError

OSCPROB = {"phase": 1.2669326896926068, "matter": 1.5264932310291458e-4}
VACUUM = {"baseline_km": 1300, "density_g_cm3": 0}


def far(energy, before, after, is_nc=0, parameters=FIXED_OSCILLATION, oscillation=VACUUM, **keys):
    """Each event in a bin of its own."""
    n = len(energy)
    columns = {"x": np.arange(n), "true_energy": energy, "flavour_from": before, "flavour_to": after, "is_nc": is_nc}
    return model(parameters, columns=columns, edges=range(n + 1), oscillation=oscillation, **keys)


@pytest.mark.parametrize("table", ["vacuum", "constant_t2k", "constant_nova", "constant_dune"])
@pytest.mark.parametrize(("constants", "tolerance"), [(OSCPROB, 1e-10), ({}, 1e-4)])
def test_against_oscprob(reference, table, constants, tolerance):
    rows = pd.read_csv(reference / f"reference/oscillation/{table}.csv")
    found = [
        mach3py.probabilities(
            row.energy_gev, **{name: getattr(row, name) for name in OSCILLATION if name != "dm2_32"},
            dm2_32=row.dm2_31 - row.dm2_21, baseline_km=row.baseline_km, density_g_cm3=row.density_gcm3,
            electron_fraction=row.ye, antineutrino=row.antineutrino, **constants,
        ).ravel()
        for row in rows.itertuples()
    ]  # fmt: skip
    np.testing.assert_allclose(found, rows.filter(like="oscprob"), rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    "odd",
    [{}, {"dm2_21": 0}, {"dm2_32": 0}, {"dm2_21": 0, "dm2_32": 0}, {"dm2_32": -7.53e-5}, {"sin2_theta13": 0},
     {"sin2_theta13": 1, "sin2_theta12": 0}, {"dm2_32": -2.5e-3}, {"dm2_32": 7.53e-5}],
)  # fmt: skip
@pytest.mark.parametrize("density", [0, 11])
def test_against_the_matrix_exponential_through_resonances_and_degeneracies(odd, density):
    energy = np.geomspace(0.05, 500, 300)
    for sign in 1, -1:
        found = mach3py.probabilities(
            energy, **OSCILLATION | odd, baseline_km=3000, density_g_cm3=density, antineutrino=sign < 0
        )
        np.testing.assert_allclose(
            found, plain.probabilities(energy, sign, OSCILLATION | odd, 3000, density), atol=1e-11
        )


def test_neutral_currents_count_once_and_asimov_data_oscillate():
    survival, appearance = plain.probabilities([2.0], 1, OSCILLATION, 1300, 0)[0, 1, [1, 0]]
    events = [2.0] * 3, 14, [14, 14, 12], [0, 1, 1]
    fit = far(*events)
    np.testing.assert_allclose([fit.predict()["s"], fit.data["s"]], [[survival, 1, 0]] * 2)
    assert fit.log_likelihood() == 0
    np.testing.assert_allclose(
        far(*events, oscillation=VACUUM | {"oscillate_nc": True}).data["s"], [survival, survival, appearance]
    )


def test_grid_takes_the_middle_of_a_bin_and_refuses_events_off_it():
    on_grid = VACUUM | {"grid": [1, 2, 4]}
    expected = plain.probabilities([1.5, 3, 3], 1, OSCILLATION, 1300, 0)[:, 1, 1]
    np.testing.assert_allclose(far([1, 2, 3.9], 14, 14, oscillation=on_grid).predict()["s"], expected)
    with pytest.raises(UserError, match="true_energy 4 is off the grid"):
        far([1, 4], 14, 14, oscillation=on_grid)


@pytest.mark.parametrize("dm2_31", [2.5e-3, -2.4e-3])
@pytest.mark.parametrize("dm2_21", [7.5e-5, 1e-9])
def test_gradient_of_every_channel_and_input(dm2_31, dm2_21):
    rng = np.random.default_rng(3)
    sign, (before, after) = rng.choice([1, -1], 200), rng.choice([12, 14, 16], (2, 200))
    values = OSCILLATION | {"length": 1300, "rho": 2.8, "ye": 0.5, "dm2_31": dm2_31, "dm2_21": dm2_21, "theta23": 0.8}
    parameters = {name: {"value": value} for name, value in values.items() if name not in ("dm2_32", "sin2_theta23")}
    fit = far(
        rng.uniform(0.3, 30, 200), sign * before, sign * after, parameters=parameters, weight=100, data=np.ones(200),
        oscillation={"baseline_km": "length", "density_g_cm3": "rho", "electron_fraction": "ye"},
        sections={"derived": {"sin2_theta23": "sin(theta23) ^ 2"}},
    )  # fmt: skip
    check_gradient(fit, {})
    first = fit.predict({"ye": 0.4})["s"]
    np.testing.assert_array_equal(fit.predict({"ye": 0.4})["s"], first)  # nothing is rescaled twice
    np.testing.assert_allclose(fit.predict({"rho": 2.8 * 0.8})["s"], first, atol=1e-10)


@pytest.mark.parametrize(
    ("events", "message"),
    [
        (([1.0], 14, -12), "of one sign; found 14 -> -12"),
        (([1.0], 2, 1), "must be ±12"),
        (([0.0], 14, 14), "must be positive"),
    ],
)
def test_bad_events(events, message):
    with pytest.raises(UserError, match=message):
        far(*events)
