"""The wheel: what it holds and asks for, and that it works away from the checkout."""

import ast
import os
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
import yaml
from hatchling.builders.wheel import WheelBuilder

import mach3py
from mach3py.config.loading import load_config

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


def test_the_wheel_holds_the_package_and_the_examples_and_nothing_else(unpacked):
    expected = files_in(ROOT / "mach3py") | {n / path for n in ("configs", "samples") for path in files_in(ROOT / n)}
    assert files_in(unpacked / "mach3py") == {path for path in expected if "__pycache__" not in path.parts}
    assert (unpacked / "mach3py/py.typed").exists()
    (installed,) = metadata.distributions(path=[str(unpacked)])
    assert installed.version == mach3py.__version__ == yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"]
    assert [point.load().__name__ for point in installed.entry_points] == ["main"]


def test_the_requirements_are_what_is_imported(unpacked):
    nodes = [node for path in unpacked.rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))]
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    outside = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names - {"mach3py"}
    owners = metadata.packages_distributions()
    imported = {owners[name][0].lower().replace("_", "-") for name in outside}
    assert imported == {re.match(r"[\w-]+", line)[0] for line in PROJECT["dependencies"]}


def test_the_wheel_works_outside_the_checkout(unpacked, tmp_path, command):
    """Without kernels, which would be compiled again."""
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(unpacked), "PYTHONDONTWRITEBYTECODE": "1"}}
    place = subprocess.check_output([sys.executable, "-c", "import mach3py; print(mach3py.__file__)"], **elsewhere)
    assert Path(place.decode()).is_relative_to(unpacked)
    command("init", "mine", **elsewhere)
    assert (tmp_path / "mine/t2k_like.py").read_text() == (ROOT / "samples/t2k_like.py").read_text()
    assert "delta_cp" in load_config(tmp_path / "mine/fit.yaml").parameters
    assert "flux" in command("summarize", ROOT / "tests/formats/biased", **elsewhere).stdout
