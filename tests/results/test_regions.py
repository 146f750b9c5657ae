import numpy as np
import pytest
from scipy import stats

from mach3py import Chain, UserError


def gaussian(rng, n, rho):
    return rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], n).T


@pytest.mark.parametrize("rho", [0, -0.6, 0.99])
@pytest.mark.parametrize("level", [0.6827, 0.9, 0.99])
def test_a_gaussian_gives_its_ellipse(rng, rho, level):
    x, y = gaussian(rng, 200_000, rho)
    region, radius2 = Chain.from_draws({"x": x, "y": 1e-5 * y}).region("x", "y", level), stats.chi2(2).ppf(level)
    (outline,) = region.contours
    u, v = outline.T * [[1], [1e5]]
    assert np.sqrt((u * u - 2 * rho * u * v + v * v) / (1 - rho**2)) == pytest.approx(np.sqrt(radius2), rel=0.04)
    assert region.area.value == pytest.approx(np.pi * radius2 * np.sqrt(1 - rho**2) * 1e-5, rel=0.02)
    assert all(abs(value) < 4 * error for value, error in region.mode)


def test_quoted_errors_cover(rng, sticky):
    fresh, pulls = gaussian(rng, 100_000, 0), []
    for _ in range(40):
        region = Chain.from_draws({"x": sticky((4, 1500), 0.5), "y": sticky((4, 1500), 0.5)}).region("x", "y", 0.9)
        area, content = np.pi * stats.chi2(2).ppf(0.9), region.contains(*fresh).mean()
        pulls.append([(region.area.value - area) / region.area.error, (content - 0.9) / region.content.error])
    assert np.sqrt(np.mean(np.square(pulls), 0)) == pytest.approx(1, abs=0.35)


def test_a_region_in_a_corner(rng):
    draws = dict(zip("xy", abs(gaussian(rng, 100_000, 0)), strict=True))
    region = Chain.from_draws(draws, parameters={"x": {"lower": 0}, "y": {"lower": 0}}).region("x", "y", 0.9)
    assert region.area.value == pytest.approx(np.pi * stats.chi2(2).ppf(0.9) / 4, rel=0.015)
    assert region.contains([0, -0.01], 0).tolist() == [True, False]


def test_a_region_wraps_round_pi(rng, beam):
    x, y = gaussian(rng, 100_000, 0)
    region = beam(x.shape, delta_cp=np.angle(np.exp(1j * (3 + 0.3 * x))), norm=y).region("delta_cp", "norm", 0.9)
    assert len(region.contours) == 2
    assert region.area.value == pytest.approx(0.3 * np.pi * stats.chi2(2).ppf(0.9), rel=0.015)
    assert region.contains([-3, np.pi, 3, 0], 0).tolist() == [True, True, True, False]


def test_joint_sets_share_one_height_and_separate_ones_do_not(beam):
    chain = beam((200_000,))
    # Gaussians of one width with shares 3:1 leave out equal probabilities at one height, here 5% each.
    joint, areas = (
        chain.joint_regions("abs(dm2_32)", "norm", 0.9),
        -2 * np.pi * 5e-5 * 0.05 * np.log([0.05 / 0.75, 0.05 / 0.25, 0.1]),
    )
    assert [joint[name].content.value for name in joint] == pytest.approx([0.7, 0.2], abs=0.005)
    separate = chain.ordering("inverted").region("dm2_32", "norm", 0.9)
    assert [region.area.value for region in (*joint.values(), separate)] == pytest.approx(areas, rel=0.025)
    assert chain.region("dm2_32", "norm", 0.9).area.value == pytest.approx(areas[:2].sum(), rel=0.025)
    intervals = chain.joint_intervals("norm", 0.9)
    half = {name: np.ptp(interval[0]) / 2 / 0.05 for name, interval in intervals.items()}
    assert half["normal"] ** 2 - half["inverted"] ** 2 == pytest.approx(2 * np.log(3), rel=0.04)
    assert len(chain.joint_intervals("norm", 0.2)["inverted"]) == 0


def test_a_fixed_parameter_has_no_region(beam):
    with pytest.raises(UserError, match=r"dm2_21 is 7\.53e-05 in every draw"):
        beam().region("dm2_21", "norm")
