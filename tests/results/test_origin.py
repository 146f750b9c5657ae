"""A chain stays tied to the file and the conditions that it came from, and no output replaces an input."""

import shutil

import numpy as np
import pytest
import uproot

from mach3py import UserError, export, merge, open_chain, report, summarize
from mach3py.chains.chain_file import write_chain_file
from mach3py.chains.rearranging import cut
from mach3py.chains.segments import Segments

FIT_STATE = [{"x": np.zeros(1)}]


def test_merge_refuses_different_conditions_and_accepts_the_same_in_other_words(beam, tmp_path):
    conditions = "norm > 1", "1<norm", "norm < 1", "true"
    files = [beam((2, 300), seed).where(text).save(tmp_path / f"{seed}.h5") for seed, text in enumerate(conditions)]
    merged = merge(files[:2])
    assert merged["norm"][merged.weights > 0].min() > 1
    for other in files[2:]:
        with pytest.raises(UserError, match="saved under norm > 1, and"):
            merge([files[0], other])


@pytest.mark.parametrize("keeps_inode", [False, True])
def test_an_open_chain_refuses_a_file_that_has_replaced_its_own(beam, tmp_path, keeps_inode):
    original = beam((2, 300))
    file = original.save(tmp_path / "a.h5")
    chain = open_chain(file)
    file.touch()
    assert np.array_equal(chain["norm"], original["norm"])
    other = beam((2, 300), norm=np.zeros((2, 300))).save(tmp_path / "b.h5")
    shutil.copyfile(other, file) if keeps_inode else other.replace(file)
    with pytest.raises(UserError, match="replaced by another chain"):
        chain["delta_cp"]


def test_an_open_fit_survives_being_lengthened_but_not_being_replaced(beam, tmp_path):
    lengthened = beam((2, 600)).stored
    file = tmp_path / "chain.h5"
    first_half = type(lengthened)(file, lengthened.header, (2, 300), lambda *key: lengthened.read(*key)[:, :300])
    write_chain_file(file, first_half, FIT_STATE)
    chain = open_chain(file)
    write_chain_file(file, lengthened, FIT_STATE)
    assert np.array_equal(chain.by_chain("norm"), lengthened.read("posterior", "norm")[:, :300])
    write_chain_file(file, cut(lengthened, 10), FIT_STATE)
    with pytest.raises(UserError, match="replaced by another chain"):
        chain["delta_cp"]


def test_a_running_chain_refuses_another_run_that_finished_in_its_directory(beam, tmp_path):
    running = beam((1, 300), header={"chains": 1})
    segments = Segments(tmp_path / "segments")
    segments.create(running.stored.header, {})
    segments.append(0, np.array([running[name] for name in running.stored.header["names"]]), {})
    chain = open_chain(tmp_path)
    shutil.rmtree(segments.folder)
    write_chain_file(tmp_path / "chain.h5", beam((1, 300), seed=2).stored, FIT_STATE)
    with pytest.raises(UserError, match="replaced by another chain"):
        chain["norm"]


def test_an_open_release_and_a_long_merge_refuse_replaced_files(beam, tmp_path):
    export(beam((2, 300)), tmp_path / "release.root")
    release = open_chain(tmp_path / "release.root")
    export(beam((2, 300), seed=2), tmp_path / "release.root", force=True)
    files = [beam((1, 50), seed).save(tmp_path / f"{seed}.h5") for seed in range(7)]
    merged = merge(files)
    beam((1, 50), seed=9).save(files[1], force=True)
    for chain in release, merged:
        with pytest.raises(UserError, match="replaced by another chain"):
            chain["delta_cp"]


def test_an_open_chain_keeps_its_file_when_the_working_directory_changes(beam, tmp_path, monkeypatch):
    for seed in 1, 2:
        beam((2, 300), seed).save(tmp_path / str(seed))
    monkeypatch.chdir(tmp_path / "1")
    chain = open_chain("chain.h5")
    monkeypatch.chdir(tmp_path / "2")
    assert np.array_equal(chain["norm"], beam((2, 300), 1)["norm"])


@pytest.mark.parametrize("name", ["chain.hdf5", "chain.csv", "release.root"])
def test_no_output_replaces_a_chain_whatever_its_suffix(beam, cli, tmp_path, name):
    file = tmp_path / name
    export(beam((2, 300)), file) if name.endswith("root") else beam((2, 300)).save(tmp_path / "a.h5").rename(file)
    content = file.read_bytes()
    (tmp_path / "link.tex").symlink_to(file)
    for write in (
        lambda: cli("summarize", file, "--csv", file, "--force"),
        lambda: cli("summarize", file, "--latex", tmp_path / "link.tex", "--force"),
        lambda: cli("covariance", file, "--csv", file, "--force"),
        lambda: report(file, file, force=True),
        lambda: export(file, file, force=True),
    ):
        with pytest.raises(UserError, match="never replaced"):
            write()
    assert file.read_bytes() == content


def test_a_merged_chain_replaces_none_of_its_files(beam, tmp_path):
    files = [beam((2, 300), seed).save(tmp_path / f"{seed}.h5") for seed in range(2)]
    with pytest.raises(UserError, match="never replaced"):
        merge(files).where("norm > 1").save(files[1], force=True)


def test_a_command_replaces_no_text_file_that_it_has_read(cli, tmp_path):
    config = tmp_path / "optimize.json"
    config.write_text('{"parameters": {"x": {"gaussian": {"mean": 0, "sigma": 1}}}}')
    with pytest.raises(UserError, match="is an input of this command"):
        cli("optimize", config, "-o", tmp_path, "--force")
    assert config.read_text().startswith('{"parameters"')


def test_a_release_replaces_an_earlier_one(beam, tmp_path):
    for draw_count in 300, 200:
        export(beam((1, draw_count)), tmp_path / "release.root", force=True)
    with uproot.open(tmp_path / "release.root") as file:
        assert file["mcmc"].num_entries == 200


def test_constraints_for_one_ordering_apply_once_it_is_selected(beam, tmp_path):
    table = tmp_path / "normal.csv"
    table.write_text(
        "dm2_32,delta_chi2\n" + "".join(f"{x},{((x - 2.5e-3) / 5e-5) ** 2}\n" for x in np.arange(200, 300) * 1e-5)
    )
    constraints = {"reactor": {"of": "dm2_32", "table": table, "ordering": "normal"}}
    with pytest.raises(UserError, match="inverted ordering"):
        beam().reweight(constraints=constraints)
    chain = beam().ordering("normal").reweight(constraints=constraints, ordering_prior={"normal": 1, "inverted": 3})
    assert chain.mean("dm2_32").value == pytest.approx(2.475e-3, abs=2e-6)
    saved = open_chain(chain.save(tmp_path / "new"))
    assert saved.mean("dm2_32").value == pytest.approx(chain.mean("dm2_32").value)
    assert summarize(saved, "norm")["notes"].count("given that dm2_32 > 0") == 1
