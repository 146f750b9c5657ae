"""Whatever a user calls a parameter, a sample, a mode or a group, every output shows it as text."""

import csv
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib.figure import Figure
from plain import NORM

import mach3py
from mach3py.config.expressions import quoted
from mach3py.plots.comparison import plot_comparison
from mach3py.results.latex import to_latex
from mach3py.results.outputs import file_stem
from mach3py.results.tables import Table, to_csv

MARKUP, FORMULA, HIDDEN, GREEK = '=<b>a&b "{{7*7}}"', r"$\x{$ 100%_#", "_nd [bold]*", "Δm² é 中"
NAMES = MARKUP, FORMULA, HIDDEN, GREEK
GROUP, COLUMN = f"..{FORMULA}<i>", f"E {FORMULA}"


@pytest.fixture(scope="module")
def model():
    events = {"arrays": {COLUMN: np.array([0.5, 1.5, 0.5, 1.5]), "mode": np.array([1, 1, 2, 2])}}
    sample = {"events": events, "weight": 20, "oscillation": "none", "data": {"asimov": "nominal"}}
    sample["bins"] = {"variable": quoted(COLUMN), "edges": [0, 1, 2]}
    return mach3py.load({
        "parameters": dict.fromkeys(NAMES, NORM | {"bounds": [0, 2], "group": GROUP}),
        "modes": {FORMULA: 1, HIDDEN: 2},
        "samples": {MARKUP: sample, HIDDEN: sample},
        "systematics": [{"norm": name} for name in NAMES],
    })  # fmt: skip


@pytest.fixture(scope="module")
def run(model, tmp_path_factory):
    mach3py.fit(model, folder := tmp_path_factory.mktemp("names") / "a <run> $1", seed=1, chains=2, draws=300)
    return folder


@pytest.fixture
def written(monkeypatch):
    """All the text that saved figures hold, as matplotlib has set it. Formulas are left out."""
    texts, save = [], Figure.savefig

    def saving(figure, *arguments, **options):
        save(figure, *arguments, **options | {"dpi": 20})
        shown = [item for item in figure.findobj(lambda item: hasattr(item, "_preprocess_math")) if item.get_visible()]
        texts.extend(
            text for text, is_math in (item._preprocess_math(item.get_text()) for item in shown) if not is_math
        )

    monkeypatch.setattr(Figure, "savefig", saving)
    return texts


def check_files(files, folder):
    assert all(file.parent == folder and re.fullmatch(r"[a-z0-9_]+\.png", file.name) for file in files)
    assert sorted(files) == sorted(folder.iterdir())


def test_the_terminal_and_csv(cli, run, tmp_path):
    for command in "summarize", "covariance":
        printed = cli(command, run)
        cli(command, run, "--csv", file := tmp_path / f"{command}.csv")
        assert all(name in printed for name in NAMES)
        rows = list(csv.reader(file.read_text("utf-8").splitlines()))
        assert {row[0] for row in rows[1:]} == {f"'{MARKUP}", FORMULA, HIDDEN, GREEK}


@pytest.mark.parametrize("text", ["=1+1", "+1", "-A1", "@SUM(A1)", " =1", "\t=1", "\r=1"])
def test_no_cell_is_a_spreadsheets_formula(text):
    written = to_csv(Table("", [text, 'a,\n"b'], [[text, -1.5]]))
    shown = "'" + text.replace("\r", " ")
    assert list(csv.reader(written.splitlines(True))) == [[shown, 'a,\n"b'], [shown, "-1.5"]]


def test_latex(cli, run, tmp_path):
    cli("summarize", run, "--kind", "upper", "--latex", tmp_path / "summary.tex")
    text = (tmp_path / "summary.tex").read_text("utf-8")
    assert r"\$\textbackslash{}x\{\$ 100\%\_\# & " in text and r"$\Delta$m${}^2$ \'{e} (U+4E2D) & " in text
    assert all(line.isascii() for line in text.splitlines() if not line.startswith("%"))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles_without_packages_whatever_the_characters(cli, run, beam, tmp_path):
    cli("summarize", run, "--kind", "upper", "--latex", tmp_path / "names.tex")
    cli("summarize", beam().save(tmp_path), "--latex", tmp_path / "beam.tex")
    characters = [chr(code) for block in (range(0x400), range(0x2000, 0x2300)) for code in block]
    every = (Table(c, ["", c], [[c + c, f"-1{c}-2"]]) for c in characters)
    (tmp_path / "every.tex").write_text(to_latex(every, [f"{c}\\fails" for c in characters]), "utf-8")
    inputs = r"\input{names}\input{beam}\input{every}"
    (tmp_path / "all.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{inputs}\end{{document}}")
    line = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "all"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, check=False)
    assert not done.returncode, done.stdout[-600:]
    assert b"Missing character" not in (tmp_path / "all.log").read_bytes()


def test_figures_of_a_chain_and_the_report(run, written, tmp_path):
    files = mach3py.plot(run, tmp_path / "plots", formats=["png"])
    check_files(files, tmp_path / "plots")
    assert {*NAMES, GROUP} <= {text.strip() for text in written}
    tags, texts, page = [], [], HTMLParser()
    page.handle_starttag, page.handle_data = lambda *tag: tags.append(tag), texts.append
    drawn = {file.stem: file.read_bytes() for file in files}
    page.feed(mach3py.report(run, tmp_path / "report.html", drawn=drawn).read_text("utf-8"))
    assert {*NAMES, GROUP} <= {text.strip() for text in texts}
    assert not {"b", "i", "run", "script"} & {tag for tag, _ in tags}
    images = [dict(attributes) for tag, attributes in tags if tag == "img"]
    assert all(image.keys() == {"alt", "src"} for image in images) and any(MARKUP in image["alt"] for image in images)


def test_labels_of_overlays_and_comparisons(model, run, written, tmp_path):
    chain = mach3py.open_chain(run)
    mach3py.plot(dict.fromkeys(NAMES, chain), tmp_path, only=[GREEK], kinds=["posterior"], formats=["png"])
    assert set(NAMES) <= {text.strip() for text in written}
    written.clear()
    plot_comparison(mach3py.compare(dict.fromkeys(NAMES, model), seed=1), tmp_path / "odds.png")
    assert set(NAMES) <= {text.strip() for text in written}


@pytest.mark.parametrize(
    ("study", "names"),
    [
        (mach3py.project, [MARKUP, HIDDEN, FORMULA]),
        (lambda model: mach3py.scan(model, points=3), NAMES),
        (lambda model: mach3py.vary(model, [FORMULA]), [MARKUP, HIDDEN, quoted(COLUMN)]),
        (lambda model: mach3py.predict(model, throws=20), [MARKUP, HIDDEN, quoted(COLUMN)]),
        (mach3py.optimize, NAMES),
        (lambda model: mach3py.profile(model, [MARKUP, FORMULA], points=3), [MARKUP, FORMULA]),
        (lambda model: mach3py.toys(model, count=4, only=[GROUP]), NAMES),
    ],
    ids=["project", "scan", "vary", "predict", "optimize", "profile", "toys"],
)
def test_figures_of_studies(model, study, names, written, tmp_path):
    check_files(mach3py.plot_study(study(model), tmp_path, formats=["png"]), tmp_path)
    assert set(names) <= {text.strip() for text in written}


def test_a_legend_keeps_a_name_that_begins_with_an_underscore(model, written, tmp_path):
    mach3py.plot_study(mach3py.scan(model, [GREEK], points=3), tmp_path, formats=["png"])
    assert sum(text.strip() == HIDDEN for text in written) == 1


def test_different_names_never_share_a_file_even_where_case_does_not_count():
    names = ["a", "A", "a ", "a_", "../a", "a" * 300, "a" * 301, "δ", "θ", "-rf", *NAMES]
    stems = [file_stem(name) for name in names]
    assert len(set(stems)) == len(names) and all(re.fullmatch("[a-z0-9_]{1,70}", stem) for stem in stems)
