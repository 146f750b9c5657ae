import numpy as np
import pandas as pd
import plain
import pytest
from plain import FIXED_OSCILLATION, OSCILLATION, check_gradient, model

from mach3py import UserError
from mach3py.oscillation.shells import prem

TWO_SHELLS = [
    {"outer_radius_km": 6371, "density_g_cm3": 4.5, "electron_fraction": 0.5},
    {"outer_radius_km": 3480, "density_g_cm3": "core", "electron_fraction": 0.47},
]


def atmospheric(energy, cos_zenith, before, after, earth=None, parameters=FIXED_OSCILLATION, more=None, **keys):
    """Each event in a bin of its own."""
    n, earth = len(energy), {"shells": "prem", "detector_depth_km": 1, "production_height_km": 15} | (earth or {})
    columns = {"x": np.arange(n), "true_energy": energy, "true_cos_zenith": cos_zenith, "is_nc": keys.pop("is_nc", 0)}
    columns |= {"flavour_from": before, "flavour_to": after}
    return model(parameters, columns=columns, edges=range(n + 1), oscillation={"earth": earth, **(more or {})}, **keys)


@pytest.mark.parametrize(("name", "depth", "height"), [("4shell", 0, 15), ("12shell", 2, 20)])
def test_against_oscprob(reference, name, depth, height):
    rows, shells = (pd.read_csv(reference / f"reference/oscillation/earth_{name}{end}.csv") for end in ("", "_model"))
    shells.columns = ["outer_radius_km", "density_g_cm3", "electron_fraction"]
    each = rows.loc[rows.index.repeat(9)]
    sign, (before, after) = 1 - 2 * each.antineutrino, np.tile(12 + 2 * np.indices((3, 3)).reshape(2, 9), len(rows))
    fit = atmospheric(
        each.energy_gev, each.cos_zenith, sign * before, sign * after,
        {"shells": shells.to_dict("records"), "detector_depth_km": depth, "production_height_km": height},
        more={"constants": {"phase": 1.2669326896926068, "matter": 1.5264932310291458e-4}},
    )  # fmt: skip
    for i, row in rows.assign(dm2_32=rows.dm2_31 - rows.dm2_21).iterrows():
        found = fit.predict(row[list(OSCILLATION)].to_dict())["s"][9 * i : 9 * i + 9]
        np.testing.assert_allclose(found, row.filter(like="oscprob"), rtol=0, atol=1e-10)


def test_prem_has_the_earths_mass_and_moment_of_inertia():
    radii, density = np.array([(shell.outer_radius_km * 1e3, float(shell.density_g_cm3) * 1e3) for shell in prem()]).T
    mass = 4 / 3 * np.pi * np.diff(radii**3, prepend=0) @ density
    assert mass == pytest.approx(5.972e24, rel=1e-3)
    assert 8 / 15 * np.pi * np.diff(radii**5, prepend=0) @ density / mass / radii[-1] ** 2 == pytest.approx(
        0.3308, abs=1e-3
    )


@pytest.mark.parametrize("averaged", [False, True])
def test_gradient_of_every_channel_and_input(averaged):
    rng, n = np.random.default_rng(1), 400
    sign, (before, after) = rng.choice([1, -1], n), rng.choice([12, 14, 16], (2, n))
    values = OSCILLATION | {"core": 11, "height": 20, "delta_cp": 1}
    fit = atmospheric(
        rng.uniform(1, 20, n), rng.uniform(-1, 0.3, n), sign * before, sign * after,
        {"shells": TWO_SHELLS, "production_height_km": "height", "production_spread_km": 10 * averaged},
        {name: {"value": value} for name, value in values.items()}, {"energy_spread": 0.05 * averaged},
        data=np.ones(n), statistic="modified_chi2", weight="1", weight_variance="9",
    )  # fmt: skip
    check_gradient(fit, {})
    changed = {"sin2_theta23": 0.4, "delta_cp": 2}  # reuses the propagation
    before_change = fit.predict(changed)["s"]
    fit.predict({"dm2_32": 2e-3})
    np.testing.assert_array_equal(fit.predict(changed)["s"], before_change)


def test_averages_over_energy_and_height():
    energy, cosine, fine = np.array([0.1, 0.3, 2, 30]), [-0.9, 0.02, -0.5, -1], np.linspace(-1, 1, 801)
    found = atmospheric(energy, cosine, 14, 14, more={"energy_spread": 0.1}).predict()["s"]
    exact = atmospheric(np.outer(energy, 1 / (1 + 0.1 * fine)).ravel(), np.repeat(cosine, 801), 14, 14).predict()["s"]
    np.testing.assert_allclose(found[1:], exact.reshape(4, -1).mean(1)[1:], atol=0.01)
    assert 0.1 < found[0] < 0.6  # hundreds of periods: no longer near either extreme

    found = atmospheric(energy, cosine, 14, 14, {"production_spread_km": 10}).predict()["s"]
    free = atmospheric(energy, cosine, 14, 14, {"production_height_km": "h"}, FIXED_OSCILLATION | {"h": {"value": 15}})
    np.testing.assert_allclose(found, np.mean([free.predict({"h": 15 + 10 * x})["s"] for x in fine], 0), atol=0.01)


@pytest.mark.parametrize("oscillate_nc", [False, True])
def test_an_event_of_several_fluxes_is_one_weight(oscillate_nc):
    events = [8.0] * 4, [-0.7] * 4
    from_e, from_mu = (atmospheric(*events, before, [12, 16, 14, 16]).predict()["s"] for before in (12, 14))
    more = {"flux": {"nue": "a * true_energy", "numu": 3}, "oscillate_nc": oscillate_nc, "where": "x != 1"}
    fit = atmospheric(
        *events, 0, [12, 0, 14, 16], None, FIXED_OSCILLATION | {"a": plain.NORM}, more, is_nc=[0, 0, 1, 1]
    )
    mixed = 16 * from_e + 3 * from_mu
    expected = np.array([mixed[0], 1, *(mixed[2:] if oscillate_nc else [3, 0])])
    np.testing.assert_allclose([fit.predict({"a": 2})["s"], fit.mc_variance({"a": 2})["s"]], [expected, expected**2])
    check_gradient(fit, {"a": 2})


def test_bad_geometry():
    with pytest.raises(UserError, match=r"true_cos_zenith must lie in \[-1, 1\]"):
        atmospheric([1.0], [120.0], 14, 14)
    with pytest.raises(UserError, match="production_height_km is 15000"):
        atmospheric([1.0], [0.5], 14, 14, {"production_height_km": 15000})
