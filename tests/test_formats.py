"""Runs of format 1, which every later release must open and resume.

`biased` is finished. In `stopped` one chain has draws and the other is in warm-up. Run as a script, this file makes
both anew; do that only for a format that has not been released.
"""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import h5py
import numpy as np
import pytest

import mach3py
from mach3py import UserError
from mach3py.chains.chain_file import read_state
from mach3py.chains.records import read_record, write_record
from mach3py.fitting import checkpoints
from mach3py.samplers.sampler import Sampler

FORMATS = Path(__file__).with_name("formats")
DRAWS = 30


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """As a later release meets them."""
    monkeypatch.setitem(checkpoints.environment(), "mach3py", "later")
    return shutil.copytree(FORMATS, tmp_path / "formats")


def first_chain(run):
    """Its draws of `flux`, read as docs/chain-format.md says."""
    if (run / "chain.h5").exists():
        with h5py.File(run / "chain.h5") as file:
            return file["weighted_posterior" if "weighted_posterior" in file else "posterior"]["flux"][0]
    parts = []
    for path in sorted(run.glob("segments/chain0/*.h5")):
        with h5py.File(path) as file:
            parts.append(file["draws"][6])
    return np.concatenate(parts)


def test_a_finished_run_opens(copy):
    chain = mach3py.open_chain(copy / "biased")
    np.testing.assert_array_equal(chain.by_chain("flux")[0], first_chain(copy / "biased"))
    np.testing.assert_array_equal(chain.stored.data["far"], [50, 4, 50])
    bias, delta = chain.stored.header["bias"], chain["delta_cp"]
    weights = np.exp(
        -np.choose(chain["dm2_32"] < 0, [np.interp(delta, b["points"], b["values"]) for b in bias.values()])
    )
    np.testing.assert_allclose(chain.weights, weights / weights.mean())
    mean = mach3py.summarize(chain)["parameters"]["flux"]["mean"]
    assert mean == pytest.approx(np.average(chain["flux"], weights=weights))


def test_a_stopped_run_opens(copy):
    found = mach3py.status(copy / "stopped")
    assert (found.state, found.draws.by_chain, found.draws.seed) == ("stopped", [DRAWS, 0], 1)


@pytest.mark.parametrize("name", ["biased", "stopped"])
def test_a_run_goes_on(copy, name):
    """New draws depend on the CPU, so they are checked against the model and not against stored ones."""
    before, model = first_chain(copy / name), mach3py.load(copy / "fit.yaml")
    with pytest.raises(UserError, match="another model"):
        mach3py.fit(mach3py.load(copy / "fit.yaml", ["parameters.flux.group=flux"]), copy / name, draws=2 * DRAWS)
    chain = mach3py.fit(model, copy / name, draws=2 * DRAWS)
    np.testing.assert_array_equal(chain.by_chain("flux")[0, :DRAWS], before)
    assert np.ptp(chain.by_chain("flux")[:, DRAWS:], axis=1).all()
    rows = [dict(zip(chain.free, row, strict=True)) for row in np.transpose([chain[name] for name in chain.free])]
    lp = chain.stored.read("sample_stats", "lp").ravel()
    np.testing.assert_allclose([model.log_likelihood(row) + model.log_prior(row) for row in rows], lp, atol=1e-5)
    latest = read_state(chain.stored.path, 0)["environments"][-1]
    assert (latest["from_draw"], latest["environment"]["mach3py"]) == (DRAWS, "later")


def test_a_release_with_more_keys_knows_the_model(copy):
    """Here the run is made to lack a key, and to have another hash for it."""
    with h5py.File(copy / "biased/chain.h5", "r+") as file:
        header = read_record(file["mach3py/header"]) | {"model": "another"}
        del header["config"]["parameters"]["flux"]["group"], file["mach3py/header"]
        write_record(file.create_group("mach3py/header"), header)
    with pytest.raises(UserError, match="another model"):
        mach3py.fit(mach3py.load(copy / "fit.yaml", ["parameters.flux.group=flux"]), copy / "biased", draws=DRAWS + 1)
    assert len(mach3py.fit(copy / "fit.yaml", copy / "biased", draws=DRAWS + 1)) == 2 * (DRAWS + 1)


def make(folder):
    config, warm, ended = folder / "fit.yaml", Sampler.warm, []

    def first_chain_and_a_little(sampler, state, rows):
        if ended and state.warmed:
            raise KeyboardInterrupt
        if (state := warm(sampler, state, rows)).warmed == sampler.warmup_rows:
            ended.append(True)
        return state

    mach3py.fit(config, folder / "biased", draws=DRAWS, tail="delta_cp", both_orderings=True)
    with suppress(KeyboardInterrupt), patch.object(Sampler, "warm", first_chain_and_a_little):
        mach3py.fit(config, folder / "stopped", draws=DRAWS)


if __name__ == "__main__":
    for name in "biased", "stopped":
        shutil.rmtree(FORMATS / name, ignore_errors=True)
    with tempfile.TemporaryDirectory() as temporary:  # a header names the folders of its inputs
        make(made := shutil.copytree(FORMATS, Path(temporary, "formats")))
        shutil.copytree(made, FORMATS, ignore=shutil.ignore_patterns(".lock"), dirs_exist_ok=True)
