"""Densities and highest-density sets of awkward shapes, against exact answers."""

import numpy as np
import pytest
from scipy import stats

from mach3py import Chain
from mach3py.results.density.grid import find_peaks, interpolate_grid
from mach3py.results.density.local_fits import LocalFits
from mach3py.results.density.points import Points, _search_edges
from mach3py.results.density.windows import Windows
from mach3py.results.marginal import Domain

CIRCLE = {"lower": 0, "upper": 2 * np.pi, "periodic": True}


def build_chain(values, weights=None, **prior):
    return Chain.from_draws({"x": values}, weights, {"x": prior})


def draw_mixture(rng, count, shares, means, widths):
    components = rng.choice(len(shares), count, p=shares)
    return rng.normal(np.take(means, components), np.take(widths, components))


def draw_band(rng, count):
    """Return a parabola of thickness 0.01, whose 90% region has the area of the unit Gaussian's times that."""
    x = rng.normal(size=count)
    return x, 0.3 * x**2 + rng.normal(0, 0.01, count)


def test_a_local_fit_recovers_a_tilted_gaussian_that_bounds_cut():
    precision = np.array([[2.0, -1.2], [-1.2, 1.5]])
    cells = (np.arange(200) + 0.5) / 50
    coordinates = np.stack(np.meshgrid(cells, cells - 1), -1).reshape(-1, 2)
    densities = np.exp(-np.einsum("pi,ij,pj->p", coordinates, precision, coordinates) / 2)
    points = Points(coordinates, coordinates, coordinates, densities[:, None] / 50**2, np.zeros(len(densities), int))
    windows = Windows(np.zeros((1, 2)), 3 * np.eye(2)[None], (Domain(0), Domain(-1)))
    fits = LocalFits(windows, points)
    assert fits.fit_moments(fits.block_moments)[0, 0] == pytest.approx([0, 0, 0, -9, 10.8, -6.75], abs=0.01)


def test_the_lookup_of_bins_agrees_with_a_binary_search(rng):
    values = np.concatenate([rng.standard_cauchy(50_000), rng.integers(-3, 3, 20_000)])
    edges = np.unique(rng.choice(values, 900))
    assert np.array_equal(_search_edges(edges, values), np.searchsorted(edges, values))


def test_interpolation_and_peaks_are_exact_on_an_uneven_grid(rng):
    grid = [np.sort(rng.uniform(-3, 3, 40)), np.sort(rng.uniform(-3, 3, 30))]
    x, y = np.meshgrid(*grid, indexing="ij")
    points = rng.uniform(-2, 2, (50, 2))
    assert interpolate_grid(grid, x * y + 2 * x, points) == pytest.approx(points[:, 0] * (points[:, 1] + 2))
    quadratic = -((x - 0.3) ** 2) - (x - 0.3) * (y + 0.7) - (y + 0.7) ** 2
    peaks = find_peaks(grid, np.stack([quadratic, x - (y - 1) ** 2]))
    assert pytest.approx(np.array([[0.3, -0.7], [grid[0][-1], 1]]), abs=1e-5) == peaks.T


def test_a_narrow_mode_far_from_a_wide_one_gets_its_own_width(rng):
    interval = build_chain(draw_mixture(rng, 20_000, [0.5, 0.5], [0, 1e4], [1e-3, 1])).interval("x", 0.9)
    wide = stats.norm.isf(0.1)  # the narrow mode is held whole
    narrow = 1e-3 * np.sqrt(wide**2 + 2 * np.log(1e3))
    assert interval[0] == pytest.approx((-narrow, narrow), rel=0.08)
    assert interval[1] == pytest.approx((1e4 - wide, 1e4 + wide), abs=0.05)


def test_a_minor_mode_ends_in_a_tail_and_its_contours_close(rng):
    for _ in range(5):
        x = draw_mixture(rng, 1000, [0.1, 0.9], [0.46, 0.57], [0.013, 0.014])
        chain = Chain.from_draws({"x": x, "y": rng.normal(size=1000)}, parameters={"x": {"lower": 0, "upper": 1}})
        (curve,) = chain.curves("x")
        assert curve.x[0] < x.min() and curve.density[0] < 1e-6
        region = chain.region("x", "y", 0.95)
        assert np.concatenate(region.contours)[:, 0].min() > region.grid[0][0]


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, count: rng.integers(0, 10, count) + rng.normal(0, 0.03, count),
        lambda rng, count: np.where(rng.random(count) < 0.85, rng.normal(0, 1e-3, count), rng.uniform(-5, 5, count)),
        lambda rng, count: 10 ** rng.uniform(-4, 3, count),
    ],
    ids=["comb", "spike on a plateau", "decades"],
)
def test_a_set_holds_its_level_of_fresh_draws(rng, draw):
    fresh = draw(rng, 50_000)
    intervals = [build_chain(draw(rng, 1000)).interval("x", 0.95) for _ in range(30)]
    contents = np.array([interval.contains(fresh).mean() for interval in intervals])
    assert contents.mean() == pytest.approx(0.95, abs=0.005)
    assert contents.std() / np.mean([interval.content.error for interval in intervals]) == pytest.approx(1, abs=0.45)


def test_errors_include_the_bias_at_a_steep_side(rng):
    shape = stats.skewnorm(-12)
    grid = np.linspace(-4, 1, 50_001)
    order = np.argsort(-shape.pdf(grid))
    expected = grid[order[: np.searchsorted(shape.pdf(grid)[order].cumsum() * 1e-4, 0.95)]].max()
    intervals = [build_chain(shape.rvs(1000, rng)).interval("x", 0.95) for _ in range(50)]
    deviations = [(interval[-1][1] - expected) / interval.errors[-1][1] for interval in intervals]
    assert 0.6 < np.sqrt(np.mean(np.square(deviations))) < 1.4


@pytest.mark.parametrize(
    ("draw", "prior"),
    [
        (lambda rng: np.append(rng.normal(size=2999), 1e12), {}),
        (lambda rng: 1e9 + rng.normal(size=3000), {}),
        (lambda rng: rng.standard_cauchy(3000) ** 3, {}),
        (lambda rng: 1 - 10 ** rng.uniform(-9, 0, 3000), {"upper": 1}),
        (lambda rng: rng.normal(0, 1e-4, 3000), CIRCLE),
    ],
    ids=["outlier", "offset", "heavy tails", "decades from a bound", "across the ends of a circle"],
)
def test_a_curve_integrates_to_one(rng, draw, prior):
    (curve,) = build_chain(draw(rng), **prior).curves("x")
    assert np.trapezoid(curve.density, curve.x) == pytest.approx(1, abs=0.02)


def test_a_gap_around_zero_is_two_bounds(rng):
    draws = rng.choice([-1, 1], 20_000) * (1 + rng.exponential(size=20_000))
    chain = build_chain(draws, lower=-50, upper=50, gap=1)
    end = pytest.approx(1 + np.log(10), abs=0.15)
    negative, positive = chain.interval("x", 0.9)
    assert (-negative[0], negative[1], positive[0], positive[1]) == (end, -1, 1, end)
    assert chain.interval("abs(x)", 0.9)[0] == (1, end)


def test_expressions_and_conditions_have_bounds(rng):
    chain = build_chain(1 + rng.exponential(size=4000), lower=1)
    assert chain.interval("3 - 2 * x", 0.9)[0][1] == 1
    assert chain.where("2 < x <= 5").interval("x", 0.9)[0][0] == 2
    assert chain.where("x < 5").interval("x", 0.9, "lower")[0][1] == 5


def test_a_thin_curved_band_gets_its_area_and_content(rng):
    region = Chain.from_draws(dict(zip("xy", draw_band(rng, 10_000), strict=True))).region("x", "y", 0.9)
    assert region.area.value == pytest.approx(0.01 * np.pi * stats.chi2(2).ppf(0.9), rel=0.06)
    assert region.contains(*draw_band(rng, 100_000)).mean() == pytest.approx(0.9, abs=0.012)


def test_a_region_of_a_quantity_and_its_multiple_still_holds_its_level(rng):
    fresh = rng.normal(size=20_000)
    region = build_chain(rng.normal(size=3000)).region("x", "2 * x", 0.68)
    assert region.contains(fresh, 2 * fresh).mean() == pytest.approx(0.68, abs=0.04)
