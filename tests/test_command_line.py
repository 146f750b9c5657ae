import json
import subprocess
import sys

import numpy as np
import pytest
from plain import check_gradient

import mach3py


@pytest.fixture(scope="module")
def example(tmp_path_factory, command):
    folder = tmp_path_factory.mktemp("example")
    command("init", folder, "--example", "t2k_like")
    return folder / "fit.yaml"


def test_help_waits_for_no_heavy_library():
    code = "import sys, mach3py.cli.main; print(*{'numpy', 'numba', 'pydantic', 'matplotlib'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip() == ""


def test_rates_add_up_and_follow_the_exposure(example, command):
    samples = json.loads(command("rates", example, "--json", "--set", "samples.far_fhc_numu.exposure=3.94e21").stdout)[
        "samples"
    ]
    for name, spectrum in mach3py.load(example).predict().items():
        totals = samples[name]["total"], *(sum(samples[name][key].values()) for key in ("by_mode", "by_channel"))
        np.testing.assert_allclose(totals, spectrum.sum() * (2 if name == "far_fhc_numu" else 1))
    assert "numu -> nue" in command("rates", example).stdout


def test_the_examples_gradient(example):
    fit, rng = mach3py.load(example), np.random.default_rng(1)
    values = {
        name: fit.parameters[name].nominal + rng.normal(0, 0.1) * fit.parameters[name].scale
        for name in fit.parameters.free
    }
    check_gradient(fit, values, skip=fit.rough, tolerance=1e-4)


def test_mistakes_exit_2_with_one_line(example, command, tmp_path):
    (tmp_path / "fit.yaml").write_text("mine")
    for arguments in (
        ("rates", tmp_path / "missing.yaml"),
        ("rates", example, "--set", "sampler"),
        ("fit", example, "-o", tmp_path / "run", "--sampler", "nuts"),
        ("fit", example, "-o", tmp_path / "run", "--chains", 0),
        ("fit", example, "-o", tmp_path / "fit.yaml"),
        ("init", tmp_path),
        ("init", tmp_path, "--example", "t2k"),
    ):
        assert len(command(*arguments, code=2).stderr.splitlines()) == 1
    assert (tmp_path / "fit.yaml").read_text() == "mine"


def test_a_huge_table_is_printed_whole(capsys):
    from mach3py.cli.printing import print_table

    rows = [[f"[b]{i}", *map(str, range(i, i + 150))] for i in range(150)]
    print_table("title", header := ["", *(f"p{k}" for k in range(150))], rows)
    lines = capsys.readouterr().out.splitlines()
    assert [line.split() for line in lines] == [["title"], header[1:], *rows]
    assert len({len(line) for line in lines[1:]}) == 1
