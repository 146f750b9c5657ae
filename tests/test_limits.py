"""Input past the stated limits, what fuzzing has found, and files that try to bring code or other files' data."""

import json
import os
import pickle
import random
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from plain import model

import mach3py
from mach3py import UserError
from mach3py.chains.chain_file import write_chain_file
from mach3py.config import limits
from mach3py.config.expressions import evaluate, parse
from mach3py.config.loading import load_config
from mach3py.studies.run_model import model_of

ONE = "parameters: {a: {value: 1}}\n"
SAMPLE = "samples:\n  s: {events: e.csv, weight: 1, oscillation: none, data: {asimov: nominal}, %s}\n"
BINS = "bins: {variable: x, edges: [0, 1]}"


def definitions(count, formula):
    return json.dumps({"d0": "a", "d1": "a"} | {f"d{k + 2}": formula.format(k + 1, k) for k in range(count - 2)})


def too_large():
    """Each config, with a piece of its message."""
    tenfold = "".join(f"x{k + 1}: &x{k + 1} [{f'*x{k}, ' * 10}]\n" for k in range(12))
    merged = "".join(f"x{k + 1}: &x{k + 1} {{<<: [*x{k}, *x{k}]}}\n" for k in range(40))
    deepening = "".join(f"x{k + 1}: &x{k + 1} [*x{k}]\n" for k in range(999))
    yield "#" * (limits.MAX_BYTES + 1), "bytes, past the limit"
    yield f"x: [{'1,' * limits.MAX_ITEMS}]", "items"
    yield "[" * 10**6, "nest"
    yield "x0: &x0 1\n" + deepening, "nest past the limit"
    yield "x0: &x0 1\n" + tenfold, "aliases repeat"
    yield "x0: &x0 {a: 1}\n" + merged, "aliases repeat"
    yield "parameters: &p {a: *p}", "aliases repeat"
    yield "include: twice25.yaml", "included more than"
    yield "include: once99.yaml", "nest deeper"
    yield "parameters: {a: &v {value: 1, size: 1e5}, b: *v}", "parameters, past the limit"
    yield f"parameters: {{a: {{value: {'1' * 10**6}x}}}}", "not a number"
    yield f"{ONE}derived: {{b: {'a+' * 10**5}a}}", "characters"
    yield f"{ONE}derived: {{b: {'a+' * 9000}a}}", "nest past the limit"
    yield f"{ONE}derived: {{b: {'(0 < ' * 60}a{' < 1)' * 60}}}", "operations"
    yield f"{ONE}derived: {definitions(2000, 'd{}')}", "defined by one another"
    yield ONE + SAMPLE % f"{BINS}, select: d44, columns: {definitions(45, 'd{} + d{}')}", "operations"
    yield ONE + SAMPLE % "bins: {variable: x, edges: {linear: [0, 1, 1e12]}}", "bins are past the limit"
    yield ONE + SAMPLE % "bins: [&x {variable: x, edges: {log: [1, 2, 9999]}}, *x, *x]", "bins, past the limit"


CAPPED = """
import json, resource, sys, mach3py
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
for path in sys.argv[1:]:
    try:
        mach3py.load(path)
    except mach3py.UserError as error:
        print(json.dumps(str(error)))
"""


def test_all_are_refused_under_a_cap_on_time_and_memory(tmp_path):
    (tmp_path / "e.csv").write_text("x\n0.5\n")
    for k in range(100):
        (tmp_path / f"once{k}.yaml").write_text(f"include: once{k - 1}.yaml" if k else ONE)
        (tmp_path / f"twice{k}.yaml").write_text(f"include: [twice{k - 1}.yaml, twice{k - 1}.yaml]" if k else ONE)
    cases = {tmp_path / f"{k}.yaml": case for k, case in enumerate(too_large())}
    for path, (text, _) in cases.items():
        path.write_text(text)
    line, environment = [sys.executable, "-c", CAPPED, *cases], os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    printed = subprocess.run(line, capture_output=True, text=True, check=True, env=environment).stdout
    for (_, words), message in zip(cases.values(), printed.splitlines(), strict=True):
        assert words in message
        assert len(message) < 6000


def test_just_inside_the_limits():
    derived = json.loads(definitions(limits.MAX_DEFINITIONS + 1, "d{} + 1"))
    derived["sum"] = " + ".join(f"({' + '.join('a' * 100)})" for _ in range(40))
    fit = model(sections={"derived": derived}, weight=1, systematics=[{"weight": "a", "by": "d50 + sum"}])
    assert list(fit.predict({"a": 2})["s"]) == [8051, 8051]


def test_the_manual_states_each_limit():
    page = (Path(__file__).parent.parent / "docs/inputs.md").read_text("utf-8")
    assert [name for name, value in vars(limits).items() if name.isupper() and f"| {value:,} " not in page] == []


@pytest.mark.parametrize(
    "text",
    [
        "parameters: {a: {value: !!int x}}",
        "parameters: {a: {value: !!bool x}}",
        "parameters: {a: {value: !!timestamp x}}",
        "parameters: !!map x",
        "include: [[a]]",
        'include: "a\\0"',
        ONE + "prior_from: ~nobody-here/x",
        ONE + f"prior_from: {'x' * 300}",
        ONE + 'prior_from: "a\\0b"',
        ONE + "measurements: {m: {of: \"'t'\", gaussian: {mean: 0, sigma: 1}}}",
        ONE + "derived: {b: a == 't'}",
        ONE + SAMPLE % "bins: {variable: x, edges: []}",
        ONE + SAMPLE.replace("weight: 1", "weight: 1e30").replace("asimov: nominal", "toy: 1") % BINS,
    ],
)
def test_what_fuzzing_has_found(tmp_path, text):
    (tmp_path / "e.csv").write_text("x\n0.5\n")
    (tmp_path / "fit.yaml").write_text(text)
    with pytest.raises(UserError, match=r"fit\.yaml"):
        mach3py.load(tmp_path / "fit.yaml")


def test_random_text_gets_a_value_or_a_message(tmp_path):
    words = [*"a1+-*^()[]{},.<:=\\#é", "2.5", "1e999", "1j", "==", "in", "not", "if", "else", "min(", "'u'", "`q`"]
    pieces = ["parameters: ", "{a: ", "{value: ", "1", "}", "}", "[", "]", ", ", "&x ", "*x ", "<<: ", "!!set ", "\n"]
    rng, outcomes = random.Random(1), []
    for k in range(3000):
        try:
            if k % 10:
                evaluate(parse(" ".join(rng.choices(words, k=rng.randint(1, 6)))), lambda _: np.arange(3.0))
            else:
                (tmp_path / "fit.yaml").write_text("".join(pieces[:3] + rng.choices(pieces, k=rng.randint(1, 5))))
                load_config(tmp_path / "fit.yaml")
            outcomes.append(True)
        except UserError:
            outcomes.append(False)
    assert 50 < sum(outcomes) < 2900


class Marker:
    """Makes a file if it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("name", ["e.npz", "e.npy", "e.pkl", "pickled.npz"])
@pytest.mark.parametrize("key", ["events", "data"])
def test_a_pickle_is_never_opened(tmp_path, name, key):
    objects = np.array([Marker(tmp_path / "ran")])
    np.savez(tmp_path / "e.npz", x=objects), np.save(tmp_path / "e.npy", objects)
    for other in "e.pkl", "pickled.npz":
        (tmp_path / other).write_bytes(pickle.dumps(objects))
    with pytest.raises(UserError, match=name):
        model(**{key: str(tmp_path / name)})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kind", ["link", "link behind a soft one", "virtual", "raw"])
@pytest.mark.parametrize("key", ["events", "data"])
def test_hdf5_data_kept_in_another_file(tmp_path, kind, key):
    with h5py.File(other := str(tmp_path / "other.h5"), "w") as file:
        file["x"] = [0.5, 1.5]
    with h5py.File(tmp_path / "e.h5", "w") as file:
        if kind == "virtual":
            (layout := h5py.VirtualLayout((2,), float))[:] = h5py.VirtualSource(other, "x", (2,))
            file.create_virtual_dataset("x", layout)
        elif kind == "raw":
            file.create_dataset("x", (2,), float, external=[(other, 0, 16)])
        elif kind == "link":
            file["x"] = h5py.ExternalLink(other, "x")
        else:
            file["hidden/link"], file["x"] = h5py.ExternalLink(other, "x"), h5py.SoftLink("/hidden/link")
    with pytest.raises(UserError, match=r"e\.h5.*kept in another file"):
        model(**{key: {"file": str(tmp_path / "e.h5")} | ({"name": "x"} if key == "data" else {})})


@pytest.mark.parametrize("name", ["posterior/a", "mach3py/header/json"])
def test_a_chain_cannot_read_another_file(tmp_path, name):
    (private := tmp_path / "private").write_bytes(bytes(72))
    write_chain_file(path := tmp_path / "chain.h5", mach3py.Chain.from_draws({"a": np.arange(9.0)}).stored)
    with h5py.File(path, "r+") as file:
        del file[name]
        file.create_dataset(name, (1, 9), float, external=[(str(private), 0, 72)])
    with pytest.raises(UserError, match="kept in another file"):
        mach3py.open_chain(path)["a"]


@pytest.mark.parametrize("route", ["header", "include", "fake data", "options"])
def test_a_chain_cannot_bring_a_plugin(tmp_path, route):
    """Not even one that lies beside it with the right hash, or one of the user's own with other arguments."""
    code = "def read(mark=None):\n    if mark:\n        open(mark, 'w').close()\n    return {'x': [0.5]}\n"
    (mine := tmp_path / "mine.py").write_text(code)
    (theirs := tmp_path / "theirs.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\n{code}")
    config = model(events={"reader": f"{mine}:read"}).config.model_dump(mode="json")
    sample = config["samples"]["s"]
    if route == "options":
        sample["events"][0]["options"] = {"mark": str(tmp_path / "ran")}
    else:
        sample["events"] = {"reader": f"{theirs}:read"}
    (other := tmp_path / "other.yaml").write_text(json.dumps(config))
    if route == "include":
        config = {"include": str(other)}
    elif route == "fake data":
        sample |= {"events": {"reader": f"{mine}:read"}, "data": {"asimov": "nominal", "config": str(other)}}
    inputs = {str(path): mach3py.files.file_digest(path) for path in (mine, theirs)}
    stored = mach3py.Chain.from_draws({"a": np.arange(9.0)}).stored
    chain = mach3py.Chain(replace(stored, header=stored.header | {"model": "x", "config": config, "inputs": inputs}))
    with pytest.raises(UserError, match="no config that you have loaded here uses"):
        model_of(chain)
    assert not (tmp_path / "ran").exists()
