"""Imports point down the table of docs/architecture.md, and plug-ins use only public names."""

import ast
import re
from pathlib import Path

import mach3py

ROOT = Path(__file__).parents[1]


def imports(path):
    """The modules of ours that a file imports, anywhere in it."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom | ast.Import):
            names = (".".join(filter(None, [getattr(node, "module", None), item.name])) for item in node.names)
            yield from (name.split(".")[1] for name in names if name.startswith("mach3py."))


def test_imports_run_one_way():
    order = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/architecture.md").read_text("utf-8"), re.M)
    files = sorted(ROOT.glob("mach3py/*/**/*.py"))
    packages = {path: path.relative_to(ROOT).parts[1] for path in files}
    assert set(order) == set(packages.values())
    files += [path for path in ROOT.glob("mach3py/*.py") if not path.name.startswith("_")]
    above = {name: order[:k] for k, name in enumerate(order)} | {"mach3py": order}
    assert [
        (path.name, name) for path in files for name in imports(path) if name in above[packages.get(path, "mach3py")]
    ] == []


def test_shipped_plugins_and_scripts_use_only_public_names():
    files = [*ROOT.glob("samples/*.py"), *ROOT.glob("scripts/examples/*.py")]
    assert {name for path in files for name in imports(path)} <= set(dir(mach3py))
