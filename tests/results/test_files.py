import shutil
import warnings

import h5py
import numpy as np
import pytest
import uproot

from mach3py import UserError, diagnose, export, merge, open_chain, summarize
from mach3py.chains.chain_file import write_chain_file
from mach3py.chains.segments import Segments

with warnings.catch_warnings(action="ignore"):
    import arviz
    import numcmctools


@pytest.fixture
def mach3_file(reference):
    return reference / "mach3/chains/beam_2000_steps.root"


def test_nothing_is_overwritten(beam, tmp_path):
    file = beam().save(tmp_path / "run")
    with pytest.raises(UserError, match="exists"):
        beam(seed=2).save(tmp_path / "run")
    with pytest.raises(UserError, match="never replaced"):
        open_chain(file, burn_in=5).save(file, force=True)
    write_chain_file(tmp_path / "fit.h5", beam().stored, [{"x": np.zeros(1)}])
    with pytest.raises(UserError, match="never replaced"):
        beam().save(tmp_path / "fit.h5", force=True)


def test_a_running_chain_is_read_and_survives_the_end_of_the_run(beam, tmp_path):
    whole = beam((2, 900), header={"chains": 2})
    (segments := Segments(tmp_path / "segments")).create(whole.stored.header, {})
    with pytest.raises(UserError, match="no draws yet"):
        open_chain(tmp_path)
    rows = np.array([whole.by_chain(name) for name in whole.stored.header["names"]])
    for chain, part in (0, slice(300)), (0, slice(300, 800)), (1, slice(600)):
        segments.append(chain, rows[:, chain, part], {})
    summary, late = summarize(tmp_path), open_chain(tmp_path)
    assert (summary["draws"], summary["finished"]) == (600, False) and "not finished" in summary["notes"][0]
    assert summary["parameters"]["norm"]["mean"] == pytest.approx(whole.by_chain("norm")[:, :600].mean())
    write_chain_file(tmp_path / "chain.h5", whole.stored)
    shutil.rmtree(segments.folder)
    assert np.array_equal(late.by_chain("norm"), whole.by_chain("norm")[:, :600])


def test_arviz_sees_the_posterior_even_of_a_weighted_chain(beam, tmp_path):
    plain = beam()
    weighted = plain.reweight(ordering_prior={"normal": 1, "inverted": 3})
    for name, chain in ("plain", plain), ("weighted", weighted):
        with warnings.catch_warnings(action="ignore"):
            data = arviz.from_netcdf(chain.save(tmp_path / name))
            assert data.posterior["dm2_32"].dims == ("chain", "draw") and arviz.rhat(data.posterior)["norm"] < 1.01
        assert (data.posterior["dm2_32"] > 0).mean() == pytest.approx(chain.probability("dm2_32 > 0").value, abs=0.01)
    assert open_chain(tmp_path / "weighted").weights == pytest.approx(weighted.weights)


def test_a_saved_selection_stays_selected(beam, tmp_path):
    part = beam().ordering("inverted")
    assert open_chain(part.save(tmp_path)).mean("dm2_32") == pytest.approx(part.mean("dm2_32"))


def test_damaged_files_give_a_message(beam, tmp_path):
    chain_file, release = beam().save(tmp_path), tmp_path / "release.root"
    export(chain_file, release)
    for file in chain_file, release:
        for keep in 0, 0.001, 0.5, 0.99:
            (damaged := tmp_path / f"cut{file.suffix}").write_bytes(
                file.read_bytes()[: int(keep * file.stat().st_size)]
            )
            with pytest.raises(UserError, match=r"cut\.(h5|root)"):
                summarize(damaged)
    with h5py.File(chain_file) as file:
        place = file["posterior/norm"].id.get_chunk_info(0).byte_offset
    with chain_file.open("r+b") as raw:
        raw.seek(place + 100)
        raw.write(b"damage")
    with pytest.raises(UserError, match="cannot read"):
        open_chain(chain_file)["norm"]


def test_a_mach3_chain(mach3_file):
    with uproot.open(mach3_file) as file:
        branches = file["posteriors"].arrays(library="np")
    chain = open_chain(mach3_file, burn_in=0)
    for name, branch in ("Norm_Param_1", "param_1"), ("sin2_theta23", "sin2th_23"), ("delm2_23", "delm2_23"):
        assert np.array_equal(chain[name], branches[branch])
    summary = summarize(chain)
    assert summary["ordering"]["normal"] == pytest.approx(np.mean(branches["delm2_23"] > 0))
    assert summary["ordering"]["prior_odds"] == 1 and not summary["converged"] and summary["parameters"]["Ye"]["fixed"]
    assert chain.stored.header["parameters"]["Norm_Param_1"]["sigma"] == 0.18 and len(chain.free) == 16
    assert diagnose(chain)["acceptance"] == pytest.approx([branches["accProb"].mean()])
    assert np.array_equal(open_chain(mach3_file)["delta_cp"], branches["delta_cp"][400:])
    with pytest.raises(UserError, match="same chain"):
        merge([mach3_file, mach3_file])


def theirs(path, variable, bins, span, constraints):
    with warnings.catch_warnings(action="ignore"):
        stack = numcmctools.PlotStack(numcmctools.MCMCSamples(path, "mcmc"))
        for name, own in zip(variable, span, strict=True):
            stack.add_plot([name], [], constraints, bins, own)
        stack.fill_plots()
        stack.make_intervals([0.9])
    return stack.plots


@pytest.mark.parametrize("constraints", [[], None])
def test_intervals_agree_with_numcmctools(shipped_release, constraints):
    spans = {"DeltaCP_pipi": (-np.pi, np.pi), "Theta23": (0.65, 0.95), "Theta13": (0.135, 0.165)}
    chain = open_chain(shipped_release, constraints=constraints)
    for name, plot in zip(spans, theirs(shipped_release, spans, 100, spans.values(), constraints), strict=True):
        inside = plot.hist >= plot.prob_levels[0]
        ends = plot.edges[0][np.flatnonzero(inside != np.roll(inside, 1))]
        ours = np.sort(np.ravel(chain.interval(name.removesuffix("_pipi"), 0.9).pieces))
        assert ours == pytest.approx(ends, abs=np.diff(plot.edges[0])[0])


def test_export_is_read_by_numcmctools_and_by_us(beam, tmp_path):
    chain = beam().reweight(flat_in="sin_delta", ordering_prior={"normal": 3, "inverted": 1})
    export(chain, file := tmp_path / "release.root", "A simulated experiment")
    (plot,) = theirs(file, ["Deltam2_32"], 2, [(-1, 1)], None)
    assert plot.hist[1] == pytest.approx(chain.probability("dm2_32 > 0").value, abs=0.01)
    with uproot.open(file) as root:
        assert [item.member("fTitle") for item in root["priors"]] == [
            "Gaussian(0.307, 0.013):sin^2(Theta12)", "Uniform:sin^2(Theta13)", "Uniform:sin^2(Theta23)",
            "Uniform:Deltam2_21", "Step(0.25):Deltam2_32", "Uniform:sin(DeltaCP)",
        ]  # fmt: skip
    back = open_chain(file)
    assert back["sin2_theta23"] == pytest.approx(chain.unweighted["sin2_theta23"]) and back.priors.normal == 0.75
    assert "dm2_21" not in back.free and summarize(back)["notes"] == ["cite as: A simulated experiment"]
    same = back.reweight(priors={"sin2_theta12": {"gaussian": {"mean": 0.307, "sigma": 0.013}}}, flat_in="sin_delta")
    assert same.weights == pytest.approx(1)
    with pytest.raises(UserError, match="cannot state the prior of delta_cp"):
        export(beam().reweight(flat_in="delta_cp + sin_delta"), tmp_path / "other.root")
