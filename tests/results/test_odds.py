import numpy as np
import pytest
from scipy import stats

from mach3py import Chain, UserError, summarize
from mach3py.results.odds import Probability
from mach3py.results.tables import hypothesis_table


def test_bayes_factors_divide_out_the_priors(beam):
    chain = beam((100_000,), priors={"sin2_theta23": {"lower": 0.4}}, header={"normal_ordering_prior": 0.2})
    upper, found = stats.norm(0.52, 0.03).sf(0.5), summarize(chain, "norm")["hypotheses"]
    odds = lambda p: p / (1 - p)  # noqa: E731
    for name, posterior, prior in (
        ("normal", 0.75, 0.2),
        ("upper_octant", upper, 2 / 3),
        ("inverted_lower_octant", 0.25 * (1 - upper), 0.8 / 3),
    ):
        entry = found[name]
        assert entry["prior"] == pytest.approx(prior)
        assert abs(entry["probability"] - posterior) < 4 * entry["error"] < 0.01
        assert abs(entry["bayes_factor"] - odds(posterior) / odds(prior)) < 4 * entry["bayes_factor_error"]


def test_the_bayes_factor_of_any_condition(beam):
    chain = beam((100_000,))
    posterior, prior = (
        np.diff(d.cdf([-np.inf, 0.95, 1.1, np.inf])) for d in (stats.norm(1.02, 0.05), stats.norm(1, 0.1))
    )
    value, error, _ = chain.bayes_factor("norm > 1.1", "norm < 0.95")
    assert abs(value - posterior[2] / posterior[0] / (prior[2] / prior[0])) < 4 * error < 0.1 * value
    assert chain.priors.odds("sin_delta > 0.5 and dm2_32 < 0", "true").value == pytest.approx(1 / 6, rel=0.02)
    with pytest.raises(UserError, match="cannot be normalised"):
        Chain.from_draws({"x": np.arange(100)}).bayes_factor("x > 50")


def test_prior_odds_follow_correlations(beam):
    block = {"names": ["sin2_theta12", "norm"], "matrix": np.array([[1, 0.5], [0.5, 1]])}
    chain = beam(header={"correlations": {"0": block}})
    assert chain.priors.odds("sin2_theta12 > 0.307 and norm > 1", "true").value == pytest.approx(1 / 3, rel=0.02)


def test_quoted_errors_cover(sticky):
    pulls, edge = [], stats.norm.ppf(0.2)
    for _ in range(200):
        chain = Chain.from_draws({"dm2_32": (sticky((2, 3000), 0.9) - edge) * 1e-3})
        p, factor = chain.probability("dm2_32 > 0"), chain.bayes_factor("dm2_32 > 0", prior_odds=1)
        pulls.append([(p.value - 0.8) / p.error, (factor.value - 4) / factor.error])
    assert np.sqrt(np.mean(np.square(pulls), 0)) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("sign", [1, -1])
def test_an_ordering_that_was_never_visited_gives_a_bound(beam, sticky, sign):
    chain = beam(dm2_32=sign * (2.5e-3 + 3e-5 * sticky((4, 2500), 0.8)))
    summary = summarize(chain)
    ordering = summary["ordering"]
    assert ordering["bound"] == ("lower" if sign > 0 else "upper")
    assert min(ordering["normal"], ordering["inverted"]) == pytest.approx(
        3 / summary["parameters"]["dm2_32"]["ess"], rel=0.5
    )
    assert ordering["bayes_factor"] == pytest.approx(ordering["normal"] / ordering["inverted"])
    with pytest.raises(UserError, match=r"no draw has .* below"):
        chain.ordering("inverted" if sign > 0 else "normal")


def test_an_ordering_that_the_prior_excludes_is_exact(beam, rng):
    chain = beam(dm2_32=rng.normal(2.5e-3, 3e-5, (4, 2500)), header={"normal_ordering_prior": 1.0})
    ordering = summarize(chain)["ordering"]
    assert (ordering["normal"], ordering["bound"], ordering["bayes_factor"]) == (1, None, None)


def test_dm2_31_and_other_names_stand_in(beam):
    plain = beam()
    chain = beam(dm2_32=None, big=plain.by_chain("dm2_31"), header={"aliases": {"dm2_31": "big"}})
    assert chain["dm2_32"] == pytest.approx(plain["dm2_32"], rel=1e-12)
    assert summarize(chain, "big")["ordering"] == summarize(plain, "norm")["ordering"]


def test_a_number_is_no_condition(beam):
    with pytest.raises(UserError, match="not a condition"):
        beam().where("dm2_32")


@pytest.mark.parametrize(
    ("factor", "expected"),
    [
        (Probability(11, 0.5), "weak, for"),
        (Probability(1 / 13, 0.001), "moderate, against"),
        (Probability(1.5, 0.05), "inconclusive, for"),
        (Probability(1.03, 0.04), "inconclusive"),
        (Probability(4, 3), "inconclusive"),
        (Probability(1, 0), "inconclusive"),
        (Probability(20, np.nan, "lower"), "at least moderate, for"),
        (Probability(20, np.nan, "upper"), ""),
    ],
)
def test_summaries_use_the_scale_of_evidence_and_claim_no_direction_within_the_error(factor, expected):
    entry = {"probability": 0.5, "error": 0.01, "prior": 0.5, "bound": factor.bound}
    entry |= {"bayes_factor": factor.value, "bayes_factor_error": factor.error}
    assert hypothesis_table({"normal": entry}).rows[0][-1] == expected
