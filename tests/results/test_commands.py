import csv
import re
import runpy
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import mach3py
from mach3py import UserError
from mach3py.plots import gallery

AWKWARD = r"=<b>a&b $\x{$ 100%_"


@pytest.fixture(scope="module")
def run(beam, tmp_path_factory):
    return beam().save(tmp_path_factory.mktemp("run")).parent


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text.append(data)


def test_summarize(cli, run, beam):
    summary, draws = cli("summarize", run, "--json", "--probability", "sin_delta < 0"), beam()["norm"]
    entry = summary["parameters"]["norm"]
    assert (entry["mean"], entry["sd"]) == pytest.approx((draws.mean(), draws.std()))
    assert entry["ess"] == pytest.approx(10_000, rel=0.15) and entry["mean_error"] == pytest.approx(5e-4, rel=0.15)
    assert entry["intervals"]["2σ"]["pieces"] == [pytest.approx([0.92, 1.12], abs=0.005)]
    assert summary["ordering"]["normal"] == pytest.approx(np.mean(beam()["dm2_32"] > 0)) and summary["converged"]
    assert summary["hypotheses"]["sin_delta < 0"]["prior"] == pytest.approx(0.5, abs=1e-4)
    assert cli("summarize", run).endswith("\nconverged\n")
    assert "NOT CONVERGED" in cli("summarize", run, "--burn-in", 2490, "-p", "xsec")
    inverted = cli("summarize", run, "--where", "dm2_32 < 0", "-p", "abs(dm2_32)", "--json")
    assert inverted["parameters"]["abs(dm2_32)"]["mean"] == pytest.approx(2.55e-3, rel=0.002)


def test_the_commands_chain_together(cli, run, beam, tmp_path):
    other = beam(seed=2).save(tmp_path / "other")
    assert cli("merge", run, other, "-o", tmp_path / "all", "--thin", 2, "--json")["chains"] == 8
    changes = "--ordering-prior", "1:3", "--prior", "norm: flat", "--constraint", "c: {likelihood: norm}"
    done = cli("reweight", tmp_path / "all", "-o", tmp_path / "new", *changes, "--json")
    assert done["ess"] < done["ess_before"] and done["pareto_k"] < 0.7
    assert cli("summarize", tmp_path / "new", "--json")["ordering"]["normal"] == pytest.approx(0.5, abs=0.03)
    assert cli("export", tmp_path / "new", "-o", tmp_path / "a.root", "--json")["draws"] == 10_000
    assert cli("diagnose", tmp_path / "a.root", "--json")["verdict"] == "converged"
    assert "ordering crossings" in cli("diagnose", run)


def test_regions_and_matrices_as_data(cli, run, tmp_path):
    options = "--level", 0.9, "--orderings", "separate", "--csv", tmp_path / "contours.csv", "--json"
    regions = cli("region", run, "norm", "abs(dm2_32)", *options)["regions"]
    rows = list(csv.DictReader((tmp_path / "contours.csv").read_text().splitlines()))
    outline = [[float(row["norm"]), float(row["abs(dm2_32)"])] for row in rows if row["ordering"] == "inverted"]
    assert outline == regions[1]["contours"][0] and np.mean(outline, 0) == pytest.approx([1.02, 2.55e-3], rel=0.01)
    assert "inverted" in cli("region", run, "norm", "delta_cp", "--orderings", "joint")
    assert cli("covariance", run, "-p", "norm", "--json")["covariance"] == [[pytest.approx(0.05**2, rel=0.05)]]
    assert "never change: dm2_21" in cli("covariance", run, "-p", "dm2_*", "--correlation")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-p", "nrom"], "did you mean 'norm'"),
        (["--burn-in", 2500], "each chain has 2500 draws"),
        (["--level", "5sigma"], "run to about"),
    ],
)
def test_mistakes_exit_2_with_one_line(command, run, options, message):
    done = command("summarize", run, *options, code=2)
    assert message in done.stderr and len(done.stderr.splitlines()) == 1 and not done.stdout


def test_every_kind_of_plot_and_the_report(cli, run):
    files = mach3py.plot(run, run / "plots", formats=["png"])
    assert {file.stem.split("_")[0] for file in files} == set(gallery.KINDS)
    with pytest.raises(UserError, match="--force"):
        cli("plot", run)
    page = Page(mach3py.report(run, run / "report.html", drawn={file.stem: file.read_bytes() for file in files}))
    links = [value for _, attributes in page.tags for key, value in attributes.items() if key in ("src", "href")]
    assert sum(link.startswith("data:image/png") for link in links) == len(files)
    assert all(link.startswith(("data:", "#")) for link in links) and "converged" in page.text


def test_overlays(cli, run, beam, tmp_path):
    other = beam().reweight(flat_in="sin_delta").save(tmp_path / "other")
    cli(
        "plot",
        run,
        other,
        "--label",
        "_$a",
        "--label",
        "b",
        "-p",
        "delta_cp",
        "-p",
        "norm",
        "--format",
        "pdf",
        "-o",
        tmp_path,
    )
    assert {"triangle.pdf", "polar_delta_cp.pdf", "priors_xsec.pdf"} < {file.name for file in tmp_path.iterdir()}
    assert (tmp_path / "triangle.pdf").read_bytes().startswith(b"%PDF")


def test_a_single_draw_of_one_ordering_gives_no_interval(beam, tmp_path):
    splitting = abs(beam().by_chain("dm2_32"))
    splitting[0, 100] *= -1
    chain = beam(dm2_32=splitting)
    entry = mach3py.summarize(chain)["by_ordering"]["inverted"]["delta_cp"]
    assert not entry["intervals"] and np.isnan(entry["mean_error"])
    assert len(mach3py.plot(chain, tmp_path, only=["norm", "dm2_32"], kinds=["region", "log"], formats=["png"])) == 5


def test_blind_parameters_are_not_drawn(beam):
    chain = beam(priors={"delta_cp": {"blind": True}, "dm2_32": {"blind": True}})
    stems = " ".join(sheet.stem for sheet in gallery.sheets({"": chain}))
    assert "sin2_theta23" in stems and not re.search("delta|dm2|jarlskog|unitarity|separate|joint", stems)


def test_the_example_scripts(run, tmp_path, monkeypatch, capsys):
    for name, output in ("intervals", ""), ("compare_priors", "overlays"), ("own_figure", "own.png"):
        monkeypatch.setattr(sys, "argv", [name, str(run), str(tmp_path / output)])
        runpy.run_path(str(Path(__file__).parents[2] / f"scripts/examples/{name}.py"))
    assert re.search(r"P\(normal ordering\) = 0\.7[45]\d\(\d\)", capsys.readouterr().out)
    assert (tmp_path / "own.png").exists() and (tmp_path / "overlays/posterior_jarlskog.pdf").exists()


def test_the_demo_leaves_other_files_alone(cli, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(UserError, match="is not the demo's"):
        cli("demo", tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["report.html"]
