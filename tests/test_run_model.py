import shutil

import numpy as np
import pytest

import mach3py
from mach3py import UserError
from mach3py.studies.run_model import model_of

PLUGIN = "def counts(rate):\n    return [rate, 2 * rate]\n"
CONFIG = """
parameters:
  rate: {value: 5, bounds: [0, .inf], gaussian: {mean: 5, sigma: 3}}
samples:
  both: {generator: "counts.py:counts", bins: {variable: x, edges: [0, 1, 2]}, data: [4, 11]}
"""
SHORT = {"sampler.warmup": 20, "sampler.chains": 1}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "counts.py").write_text(PLUGIN)
    (tmp_path / "fit.yaml").write_text(CONFIG)
    return tmp_path


def fitted(model, folder):
    return mach3py.fit(model, folder / "run", draws=10, seed=1, progress=lambda _: None)


def test_a_model_is_rebuilt_from_its_run_with_the_data_that_it_had(folder):
    model = mach3py.load(folder / "fit.yaml", SHORT).with_data({"both": [7, 9]})
    chain = fitted(model, folder)
    (folder / "fit.yaml").unlink()
    assert model_of(chain).log_likelihood({"rate": 3.0}) == model.log_likelihood({"rate": 3.0})


def test_a_changed_plugin_is_not_run(folder):
    chain = fitted(mach3py.load(folder / "fit.yaml", SHORT), folder)
    (folder / "counts.py").write_text(f"open({str(folder / 'ran')!r}, 'w').close()\n" + PLUGIN)
    with pytest.raises(UserError, match=r"counts\.py is not the one that the fit ran"):
        model_of(chain)
    assert not (folder / "ran").exists()


def test_moved_inputs_need_the_config_and_another_model_is_refused(folder):
    chain = fitted(mach3py.load(folder / "fit.yaml", SHORT), folder)
    (moved := folder / "moved").mkdir()
    for name in "counts.py", "fit.yaml":
        shutil.move(folder / name, moved)
    with pytest.raises(UserError, match="no longer there"):
        model_of(chain)
    assert model_of(chain, moved / "fit.yaml").identity.model == chain.stored.header["model"]
    with pytest.raises(UserError, match="another model"):
        model_of(chain, mach3py.load(moved / "fit.yaml", {"parameters.rate.gaussian.sigma": 2}))


def test_other_programs_draws_have_no_model():
    with pytest.raises(UserError, match="not made by `fit`"):
        model_of(mach3py.Chain.from_draws({"x": np.arange(9.0)}))
