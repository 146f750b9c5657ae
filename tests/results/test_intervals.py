import numpy as np
import pytest
from scipy import optimize, stats

from mach3py import Chain, UserError, summarize
from mach3py.results.levels import probability_of
from mach3py.results.weights import Estimate

CIRCLE = {"lower": -np.pi, "upper": np.pi, "periodic": True}


def one(values, **prior):
    return Chain.from_draws({"x": values}, parameters={"x": prior})


def shortest(distribution, level):
    width = lambda p: distribution.ppf(p + level) - distribution.ppf(p)  # noqa: E731
    p = optimize.minimize_scalar(width, bounds=(0, 1 - level), options={"xatol": 1e-10}).x
    return distribution.ppf([p, p + level])


def assert_ends(interval, expected, most_error):
    assert np.shape(interval.pieces) == np.shape(expected)
    assert np.max(interval.errors) < most_error
    assert np.all(abs(np.subtract(interval.pieces, expected)) <= 4 * np.array(interval.errors) + 1e-7)


@pytest.mark.parametrize("level", [0.6827, 0.9, 0.9973])
@pytest.mark.parametrize("distribution", [stats.norm(7e-5, 2e-6), stats.gamma(3), stats.expon(), stats.beta(4, 1)])
def test_highest_density_matches_analytic(rng, distribution, level):
    low, high = distribution.support()
    chain = one(distribution.rvs(400_000, rng), lower=low, upper=high)
    assert_ends(chain.interval("x", level), [shortest(distribution, level)], 0.05 * distribution.std())


def test_an_interval_reaches_a_bound_exactly_and_an_undeclared_edge_nearly(rng):
    draws = rng.exponential(size=20_000)
    assert one(draws, lower=0).interval("x", 0.9)[0][0] == 0
    assert one(draws).interval("x", 0.9)[0][0] == pytest.approx(0, abs=1e-3)


def test_a_steep_edge_is_not_blurred(rng):
    shape = stats.exponnorm(20)
    assert_ends(one(shape.rvs(20_000, rng)).interval("x", 0.68), [shortest(shape, 0.68)], 0.5)


def test_heavy_tails_do_not_blur_the_peak(rng):
    assert_ends(one(rng.standard_cauchy(200_000)).interval("x", 0.5), [(-1, 1)], 0.03)


def test_narrow_peaks_far_apart_give_two_pieces(rng):
    chain = one(rng.choice([-2.5e-3, 2.5e-3], 100_000) + rng.normal(0, 1e-5, 100_000))
    assert_ends(chain.interval("x", "2sigma"), [(-2.52e-3, -2.48e-3), (2.48e-3, 2.52e-3)], 3e-7)


def test_noise_does_not_break_up_a_single_peak(rng):
    assert all(
        len(one(rng.normal(size=3000)).interval("x", level)) == 1 for level in (0.68, 0.95, 0.99) for _ in range(15)
    )


@pytest.mark.parametrize("kind", ["highest_density", "central"])
def test_intervals_wrap_round_pi(rng, kind):
    chain, half = one(rng.vonmises(3.0, 4, 100_000), **CIRCLE), stats.vonmises(4).ppf(0.95)
    interval = chain.interval("x", 0.9, kind)
    assert_ends(interval, [(3 - half, 3 + half - 2 * np.pi)], 0.02)
    assert np.pi in interval and -3.0 in interval and 3 + 2 * np.pi in interval and 0 not in interval
    assert chain.mean("x").value == pytest.approx(3.0, abs=0.006)
    assert chain.sd("x").value == pytest.approx(np.sqrt(stats.vonmises(4).expect(np.square)), rel=0.01)


@pytest.mark.parametrize("level", [0.68, 0.9973, 0.9999])
def test_an_interval_of_a_flat_phase_still_holds_its_level(rng, level):
    interval = one(rng.uniform(-np.pi, np.pi, 200_000), **CIRCLE).interval("x", level)
    assert interval.contains(np.linspace(-np.pi, np.pi, 100_000)).mean() == pytest.approx(level, abs=0.005)


def test_values_are_wrapped_into_their_range():
    assert one([0.5] * 4, lower=1, upper=3, periodic=True).mean("x").value == 2.5
    assert one([7.0] * 4, **CIRCLE).mean("x").value == pytest.approx(0.7168, abs=1e-4)


def test_central_and_one_sided(rng):
    chain, exact = one(rng.exponential(size=100_000), lower=0), stats.expon().ppf
    assert_ends(chain.interval("x", "90%", "central"), [exact([0.05, 0.95])], 0.03)
    assert_ends(chain.interval("x", 0.9, "upper"), [(0, exact(0.9))], 0.02)
    assert chain.interval("x", 0.9, "lower")[0] == (pytest.approx(exact(0.1), abs=0.004), np.inf)
    with pytest.raises(UserError, match="periodic"):
        one(rng.vonmises(0, 1, 1000), **CIRCLE).interval("x", 0.9, "upper")


@pytest.mark.parametrize("case", ["skewed", "circle", "weighted"])
def test_quoted_errors_cover(sticky, case):
    """Over many autocorrelated chains, the distance from the truth in quoted errors is about 1."""
    shape = stats.vonmises(1.5) if case == "circle" else stats.gamma(5)
    grid = np.linspace(-5.5, 5.5, 500)
    quantiles, pulls = shape.ppf(stats.norm.cdf(grid)), []
    shift = 3.0 if case == "circle" else 0
    sd = np.sqrt(shape.expect(np.square)) if case == "circle" else shape.std()
    ends = shape.ppf([0.05, 0.95])
    truth = np.array([shape.mean(), sd, shape.median(), *(ends if shift else shortest(shape, 0.9)), *ends]) + shift
    truth[1] -= shift
    for _ in range(100):
        z = sticky((4, 4000), 0.7) + (0.5 if case == "weighted" else 0)
        weights = np.exp(-0.5 * z) if case == "weighted" else None
        chain = Chain.from_draws({"x": np.interp(z, grid, quantiles) + shift}, weights, {"x": CIRCLE if shift else {}})
        found = [chain.mean("x"), chain.sd("x"), chain.median("x")]
        for kind in "highest_density", "central":
            found += zip((interval := chain.interval("x", 0.9, kind))[0], interval.errors[0], strict=True)
        values, errors = np.transpose(found)
        pulls.append(((values - truth + np.pi) % (2 * np.pi) - np.pi) / errors)
    assert np.sqrt(np.mean(np.square(pulls), 0)) == pytest.approx(1, abs=0.3)


def test_a_discrete_quantity_gives_its_likeliest_values(rng):
    chain = one(rng.poisson(2.5, 5000))
    assert chain.interval("x", 0.6).pieces == ((1, 1), (2, 2), (3, 3)) and chain.mode("x").value == 2


def test_mode(rng):
    value, error = one(rng.gamma(3, size=200_000)).mode("x")
    assert abs(value - 2) < 3 * error < 0.2


def test_a_level_beyond_the_chain_is_refused_with_the_length_needed(sticky):
    chain = one(sticky((2, 2000), 0.9))
    with pytest.raises(UserError, match=r"3σ level of x needs 3,704 effective samples.* about (\d\d,\d{3}) draws"):
        chain.interval("x", "3sigma")
    with pytest.raises(UserError, match="3σ"):
        summarize(chain, levels=["3sigma"])
    short = summarize(one(sticky((2, 400), 0.8)))["parameters"]["x"]
    assert (list(short["intervals"]), list(short["refused"])) == (["1σ"], ["2σ"])


def test_levels():
    assert [probability_of(level) for level in (0.9, "90%", 90, "0.9")] == [0.9] * 4
    assert probability_of("2σ") == probability_of("2 sigma") == pytest.approx(1 - 2 * stats.norm.sf(2))
    for bad in 0, 1, 2, "100%", "high", -0.5, np.nan:
        with pytest.raises(UserError, match="not a credible level"):
            probability_of(bad)


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (0.55123, 0.0013, "0.5512(13)"),
        (2.4864e-3, 8e-7, "2.4864(8)e-3"),
        (-0.006, 0.009, "-0.006(9)"),
        (1234.5, 30, "1234(30)"),
    ],
)
def test_errors_are_written_on_the_last_digits(value, error, text):
    assert str(Estimate(value, error)) == text
