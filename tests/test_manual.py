"""The manual's links lead somewhere, its commands are well formed, and its examples run."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer

import mach3py
from mach3py.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page):
    """(language, text) of each block of code."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def lines(text):
    """The words of each line of a shell block."""
    found = (shlex.split(line, comments=True) for line in text.replace("\\\n", " ").replace(" && ", "\n").splitlines())
    return [words for words in found if words]


def follow(page, names, skip=()):
    """Run a page's commands and Python in order, in this process, but for commands with a word in `skip`."""
    for language, text in blocks(ROOT / page):
        if language == "python":
            exec(text, names)
        for program, *words in lines(text) if language in ("sh", "") else ():
            if program == "cd":
                os.chdir(*words)
            elif program == "mach3py" and not set(skip) & set(words):
                assert not app(words, standalone_mode=False), words


@every_page
def test_links_and_commands(page):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\(([^):]+)\)", page.read_text("utf-8"))):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
    commands = typer.main.get_command(app).commands
    for language, text in blocks(page):
        for program, *words in lines(text) if language in ("sh", "") else ():
            if program == "mach3py":
                known = {name for option in commands[words[0]].params for name in option.opts + option.secondary_opts}
                own = words[: words.index("--")] if "--" in words else words
                assert {word.partition("=")[0] for word in own if re.match(r"--?[a-z]", word)} <= known, words


def test_the_readme_lists_every_page_and_the_api_every_name():
    readme, api = ((ROOT / name).read_text("utf-8") for name in ("README.md", "docs/api.md"))
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []
    assert [name for name in dir(mach3py) if f"`{name}`" not in api or not getattr(mach3py, name).__doc__] == []
    for kind in mach3py.Model, mach3py.Chain:
        rows = api.partition(f"## `{kind.__name__}`")[2].partition("##")[0]
        names = {name for cell in re.findall(r"^\| (`.*?) \|", rows, re.M) for name in re.findall(r"`(\w+)`", cell)}
        assert names - {"parameters"} <= set(dir(kind))


@pytest.mark.slow
def test_the_tutorial_and_the_pages_that_use_its_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow("docs/tutorial.md", names := {"values": {"delta_cp": 0}})
    for name in "RUN", "RUN1":
        shutil.copytree("run", name, ignore=shutil.ignore_patterns("plots"))
    mach3py.fit(names["model"], "RUN2", seed=2, chains=1, draws=len(names["chain"].by_chain("delta_cp")[0]))
    follow("docs/likelihood.md", names)
    follow("docs/results.md", names | {"x": "sin2_theta23", "y": "delta_cp"})
    follow(
        "docs/checks.md", names, skip=("toys", "contour", "fake.yaml")
    )  # these take minutes, or a file of the user's
    for page in "docs/reweighting.md", "docs/plots.md":
        follow(page, names)
    assert Path("RUN/report.html").stat().st_size > 100_000


@pytest.mark.slow
@pytest.mark.parametrize("page", [page.name for page in PAGES if page.parent.name == "methods"])
def test_a_worked_example(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow(f"docs/methods/{page}", {"mach3py": mach3py})
    assert list(tmp_path.glob("**/*.png"))
