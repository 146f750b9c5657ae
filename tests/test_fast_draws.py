"""Further draws between trajectories, which move only the oscillation parameters."""

import numpy as np
import pytest
from scipy import special

import mach3py
from mach3py.config.spec import SamplerSpec
from mach3py.files import shipped
from mach3py.fitting.settings import sampler_settings, with_arguments


def load_model(**sampler):
    """δ has a von Mises distribution, and x given δ is a Gaussian around sin δ."""
    return mach3py.load(
        {
            "parameters": {"delta_cp": {"value": 1, "periodic": ["-pi", "pi"]}, "x": {"value": 0, "bounds": [-9, 9]}},
            "measurements": {
                "link": {"of": "x - sin(delta_cp)", "gaussian": {"mean": 0, "sigma": 0.7}},
                "sine": {"of": "sin(delta_cp)", "gaussian": {"mean": 1, "sigma": 1}},
                "cosine": {"of": "cos(delta_cp)", "gaussian": {"mean": 0, "sigma": 1}},
            },
            "sampler": {"chains": 2, "seed": 1, **sampler},
        }
    )


def test_further_draws_keep_the_posterior_and_hold_the_other_parameters(tmp_path):
    chain = mach3py.fit(load_model(draws_per_step=3), tmp_path, draws=9000)
    for expression, expected in ("sin_delta", special.i1(1) / special.i0(1)), ("(x - sin_delta) ^ 2", 0.49):
        value, error = chain.mean(expression)
        assert abs(value - expected) < 4 * error < 0.06
    assert not np.ptp(chain.by_chain("x").reshape(-1, 3), axis=1).any()
    assert np.ptp(chain.by_chain("delta_cp").reshape(-1, 3), axis=1).astype(bool).mean() > 0.5
    rates = chain.stored.read("sample_stats", "acceptance_rate")[:, ::3].clip(0, 1)
    assert mach3py.diagnose(chain)["acceptance"] == pytest.approx(rates.mean(1), abs=0.01)


def test_a_run_that_stops_within_a_step_continues_exactly(tmp_path):
    expected = mach3py.fit(load_model(draws_per_step=3), tmp_path / "once", draws=200)
    mach3py.fit(load_model(draws_per_step=3), tmp_path / "twice", draws=100)
    with pytest.raises(mach3py.UserError, match="began with draws_per_step = 3"):
        mach3py.fit(load_model(draws_per_step=2), tmp_path / "twice", draws=200)
    continued = mach3py.fit(load_model(), tmp_path / "twice", draws=200)
    assert np.array_equal(continued["delta_cp"], expected["delta_cp"])


def test_they_are_the_default_only_where_cheap_and_never_count_toward_draws():
    demo = mach3py.load(shipped("configs/t2k_like.yaml"))
    cases = (demo, {}), (demo, {"draws": 500}), (demo, {"method": "metropolis"}), (load_model(), {})
    settings = [sampler_settings(with_arguments(SamplerSpec(), **options), model) for model, options in cases]
    assert [item.draws_per_step for item in settings] == [4, 1, 1, 1]
