import subprocess
import sys

import numpy as np
import pytest

from mach3py import Chain, UserError, diagnose, export, open_chain, summarize
from mach3py.results import covariance
from mach3py.results.builtins import FLAVOURS


def test_builtins_match_the_complex_mixing_matrix(beam):
    chain = beam((50,))
    (s12, s13, s23), phase = (np.sqrt(chain[f"sin2_theta{ij}"]) for ij in (12, 13, 23)), np.exp(1j * chain["delta_cp"])
    (c12, c13, c23), o, i = np.sqrt(1 - np.square([s12, s13, s23])), 0 * s12, 1 + 0 * s12
    rotations = (
        [[i, o, o], [o, c23, s23], [o, -s23, c23]],
        [[c13, o, s13 / phase], [o, i, o], [-s13 * phase, o, c13]],
        [[c12, s12, o], [-s12, c12, o], [o, o, i]],
    )
    u = np.einsum("abn,bcn,cdn->adn", *rotations)
    assert chain["jarlskog"] == pytest.approx((u[0, 0] * u[1, 1] * u[0, 1].conj() * u[1, 0].conj()).imag)
    assert chain["sin2_2theta13"] == pytest.approx(np.sin(2 * np.arcsin(s13)) ** 2)
    assert chain["dm2_31"] == pytest.approx(chain["dm2_32"] + 7.53e-5)
    for a, flavour in enumerate(FLAVOURS):
        assert np.array([chain[f"abs_u_{flavour}{k}"] for k in (1, 2, 3)]) == pytest.approx(abs(u[a]))
        b = (a + 1) % 3
        for name, t in (f"{flavour}_{FLAVOURS[b]}", u[a] * u[b].conj()), (f"{a + 1}{b + 1}", u[:, a] * u[:, b].conj()):
            assert chain[f"rho_{name}"] + 1j * chain[f"eta_{name}"] == pytest.approx(-t[0] / t[1])


def test_where_selects_draws_and_weights_together(beam, rng):
    chain = beam(weights=rng.random((4, 2500)))
    part, rows = chain.where("dm2_32 > 0").where("norm < 1"), (chain["dm2_32"] > 0) & (chain["norm"] < 1)
    assert np.array_equal(part["delta_cp"], chain["delta_cp"][rows]) and len(part) == rows.sum()
    assert part.weights == pytest.approx(chain.weights[rows] / chain.weights[rows].mean())
    assert part.mean("norm").value == pytest.approx(np.average(chain["norm"][rows], weights=chain.weights[rows]))


def test_changing_a_column_does_not_change_the_chain(beam):
    chain = beam()
    chain["norm"][:] = 0
    assert chain["norm"].min() > 0.5


@pytest.mark.parametrize("panel", [10**9, 25_000])
def test_covariance_matches_numpy_and_its_errors_are_right(rng, monkeypatch, panel):
    monkeypatch.setattr(covariance, "PANEL", panel)
    draws, weights = rng.multivariate_normal(np.zeros(25), 0.6 + 0.4 * np.eye(25), 10_000).T, rng.random(10_000)
    found = Chain.from_draws({f"x{i}": x for i, x in enumerate(draws)}, weights).covariance()
    assert found.covariance == pytest.approx(np.cov(draws, aweights=weights, ddof=0))
    pairs, root = np.triu_indices(25, 1), np.sqrt(weights @ weights) / weights.sum()
    assert found.correlation_error[pairs].mean() == pytest.approx((1 - 0.36) * root, rel=0.2)
    assert found.covariance_error[pairs].mean() == pytest.approx(np.sqrt(1 + 0.36) * root, rel=0.2)


def test_blind_parameters_stay_out(beam, tmp_path):
    beam(priors={"delta_cp": {"blind": True}, "dm2_32": {"blind": True}}).reweight(flat_in="theta23").save(tmp_path)
    chain = open_chain(tmp_path)
    summary = summarize(chain)
    assert not {"delta_cp", "sin_delta", "jarlskog", "abs_u_mu1", "dm2_32", "dm2_31"} & summary["parameters"].keys()
    assert "abs_u_e1" in summary["parameters"] and summary["ordering"] is None and not summary["by_ordering"]
    assert list(summary["hypotheses"]) == ["upper_octant", "lower_octant"] and list(diagnose(chain)["crossings"]) == [
        "octant"
    ]
    assert "delta_cp" not in chain.covariance().names
    for leak in (
        lambda: chain["jarlskog"], lambda: chain.by_chain("delta_cp"), lambda: chain.where("dm2_32 > 0"),
        lambda: summarize(chain, "delta_cp"), lambda: chain.reweight(flat_in="sin_delta"),
        lambda: chain.reweight(ordering_prior={"normal": 1, "inverted": 2}), lambda: export(chain, tmp_path / "a.root"),
    ):  # fmt: skip
        with pytest.raises(UserError, match="is blind"):
            leak()
    assert "jarlskog" in summarize(open_chain(tmp_path, unblind=True))["parameters"]


def test_unknown_names_and_code_are_refused(beam):
    with pytest.raises(UserError, match="did you mean 'delta_cp'"):
        beam()["delta_pc"]
    with pytest.raises(UserError, match="jarlskog needs delta_cp"):
        beam(delta_cp=None)["jarlskog"]
    with pytest.raises(UserError, match="not allowed"):
        beam()["__import__('os').getcwd()"]
    with pytest.raises(UserError, match="not a finite number"):
        beam().mean("log(dm2_32)")


def test_results_need_no_numba(beam, tmp_path):
    script = "import sys, mach3py; mach3py.summarize(mach3py.open_chain(sys.argv[1]).reweight(flat_in='sin_delta'))"
    subprocess.run(
        [sys.executable, "-c", f"{script}; assert 'numba' not in sys.modules", beam().save(tmp_path)], check=True
    )
