"""Event files, plug-ins and the cache of prepared events."""

import h5py
import numpy as np
import pandas as pd
import pytest
import uproot
from plain import NORM, UNIT_GAUSSIAN, check_gradient, model

import mach3py
from mach3py import UserError

COLUMNS = {"x": np.array([0.5, 1.5, 1.6]), "w": np.array([1.0, 2.0, -0.5])}


def save(path, columns=COLUMNS):
    match path.suffixes:
        case [".root"]:
            with uproot.recreate(path) as file:
                file.mktree("events", {name: (x.dtype, x.shape[1:]) for name, x in columns.items()}).extend(columns)
        case [".rntuple", ".root"]:
            with uproot.recreate(path) as file:
                file["events"] = columns
        case [".h5"]:
            with h5py.File(path, "w") as file:
                file.update(columns)
        case [".compound", ".h5"]:
            with h5py.File(path, "w") as file:
                file["events"] = np.rec.fromarrays([x.astype(">f8") for x in columns.values()], names=list(columns))
        case [".npy"]:
            np.save(path, np.rec.fromarrays(list(columns.values()), names=list(columns)))
        case [".big", ".h5"]:
            with h5py.File(path, "w") as file:
                file.create_group("events").update({name: x.astype(">f4") for name, x in columns.items()})
        case [".npz"]:
            np.savez(path, **columns)
        case _:
            pd.DataFrame(columns).to_csv(path, index=False)
    return str(path)


@pytest.mark.parametrize(
    "name", ["e.root", "e.rntuple.root", "e.h5", "e.compound.h5", "e.big.h5", "e.npz", "e.npy", "e.csv", "e.csv.bz2"]
)
def test_formats(tmp_path, name):
    fit = model(events=save(tmp_path / name), weight="w")
    assert (list(fit.predict()["s"]), list(fit.mc_variance()["s"])) == ([1, 1.5], [1, 4.25])


@pytest.mark.parametrize("name", ["e.root", "e.rntuple.root", "e.h5", "e.compound.h5", "e.npz", "e.npy", "e.csv"])
def test_a_file_without_events_among_others(tmp_path, name):
    save(tmp_path / f"0{name}", {key: column[:0] for key, column in COLUMNS.items()})
    save(tmp_path / f"1{name}"), save(tmp_path / f"2{name}")
    assert list(model(events=str(tmp_path / f"?{name}"), weight="w").predict()["s"]) == [2, 3]
    (tmp_path / f"3{name}").touch()
    with pytest.raises(UserError, match=f"3{name} has 0 bytes"):
        model(events=str(tmp_path / f"*{name}"), weight="w")


def test_a_file_counts_once_under_two_names(tmp_path):
    (tmp_path / "latest.csv").symlink_to(save(tmp_path / "e.csv"))
    with pytest.raises(UserError, match="listed twice"):
        model(events=str(tmp_path / "*.csv"))


def test_labels_with_spaces(tmp_path):
    (tmp_path / "e.tsv").write_text("kind\tx\tnote\nCC QE\t0.5\t\nCC RES\t1.5\tchecked, twice\n")
    assert list(model(events=str(tmp_path / "e.tsv"), weight="kind == 'CC QE'").predict()["s"]) == [1, 0]


@pytest.mark.parametrize("name", ["e.root", "e.h5", "e.big.h5", "e.npz"])
def test_response_columns(tmp_path, name):
    file = save(tmp_path / name, COLUMNS | {"r": np.array([[1, 2], [1, 3], [1, 1]], "f4")})
    spec = {"response": "a", "column": "r", "knots": [0, 1], "interpolation": "linear", "outside": "hold"}
    assert list(model(None, [spec], events=file).predict()["s"]) == [2, 4]


def test_lists_wildcards_constants_renaming_and_exposure(tmp_path):
    save(tmp_path / "a1.csv"), save(tmp_path / "a2.csv"), (tmp_path / "a3.csv").write_text("x,w\n")
    events = [
        {"file": str(tmp_path / "a*.csv"), "constants": {"kind": 1}, "simulated_exposure": 4e21},
        {
            "file": save(tmp_path / "b.npz", {"E": [0.5], "w": [1]}),
            "rename": {"x": "E"},
            "constants": {"kind": 2},
            "simulated_exposure": 1e21,
        },
    ]
    fit = model(None, [{"norm": "a", "where": "kind == 2"}], events=events, weight="w", exposure=2e21)
    np.testing.assert_allclose(fit.predict({"a": 5})["s"], [1 + 10, 1.5])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, r"samples.s: no such file: .*e.csv"),
        ("x,weight\n0.5,1\n", "unknown column or parameter 'w'"),
        ("x,w\n0.5,1\n0.5,nan\n", r"e.csv: the column w is NaN or empty in row 1"),
        ("x,w\n0.5,1\n,1\n", r"e.csv: the column x is NaN or empty in row 1"),
        ("x,w\n0.5,inf\n", "the weight is infinite"),
        ("x;w\n0,5;1\n", "decimal point"),
        ("x,w\n500,1\n", "no event passes"),
        ("0.5,1\n", "has no header"),
    ],
)
def test_bad_files(tmp_path, text, message):
    if text:
        (tmp_path / "e.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        model(events=str(tmp_path / "e.csv"), weight="w")


def test_counts_from_a_file(tmp_path):
    (tmp_path / "counts.txt").write_text("3\n0\n")
    assert list(model(data=str(tmp_path / "counts.txt")).data["s"]) == [3, 0]


PLUGINS = """
import numba
import numpy as np
import mach3py

def read(path, scale):
    return {"x": np.loadtxt(path) * scale}

def tilt(x, a, pivot=1):
    return (x / pivot) ** a

compiled_tilt = numba.njit(tilt)

class Tilt:
    def __init__(self, pivot):
        self.pivot = pivot
    def __call__(self, x, a):
        return tilt(x, a, self.pivot)
    def gradient(self, x, a):
        return {"a": self(x, a) * np.log(x / self.pivot)}

def stretch(x, a):
    return a * x

def two_flavours(true_energy, a):
    return 1 - a * np.sin(1 / true_energy) ** 2

class WithBackground:
    def __init__(self):
        parameters = {"n": {"size": 2, "value": 1}}
        norms = [{"norm": "n", "bins": {"variable": "x", "edges": [0, 1, 2]}}]
        bins = {"variable": "x", "edges": [0, 1, 2]}
        self.signal = mach3py.EventSample({"x": [0.5, 1.5]}, parameters, norms, bins=bins, weight=2, oscillation="none")
    def __call__(self, n, **values):
        spectrum, variance = self.signal(n=n)
        return spectrum + values["background"], variance

def broken(x, a):
    return x * (1 / int(a < 2) if a > 0 else np.nan)
"""


@pytest.fixture
def plugins(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGINS)
    return tmp_path / "mine.py"


@pytest.mark.parametrize("name", ["tilt", "compiled_tilt", "Tilt"])
def test_weight_plugins_and_their_gradients(plugins, name):
    fit = model(None, [{"weight": "a", "function": f"{plugins}:{name}", "options": {"pivot": 2}}])
    np.testing.assert_allclose(fit.predict({"a": 2})["s"], [1 / 16, 9 / 16])
    check_gradient(fit, {"a": 1.3})


def test_shift_plugin(plugins):
    spec = {"shift": "a", "variable": "x", "function": f"{plugins}:stretch", "where": "x < 1"}
    fit = model({"a": UNIT_GAUSSIAN}, [spec], columns={"x": [0.4, 0.6, 1.5]})
    assert [list(fit.predict({"a": a})["s"]) for a in (0, 1, 0.1)] == [[2, 1], [1, 2], [2, 1]]


def test_oscillation_plugin(plugins):
    columns = {"x": [0.5, 1.5], "true_energy": [0.7, 0.7], "flavour_from": 14, "flavour_to": 14, "is_nc": [0, 1]}
    fit = model(columns=columns, oscillation={"function": f"{plugins}:two_flavours"})
    np.testing.assert_allclose(fit.predict({"a": 0.5})["s"], [1 - 0.5 * np.sin(1 / 0.7) ** 2, 1])
    check_gradient(fit, {"a": 0.5})


def test_generator_built_on_an_event_sample(plugins):
    generator = {"function": f"{plugins}:WithBackground", "parameters": "back*"}
    spec = {
        "generator": generator,
        "bins": {"variable": "x", "edges": [0, 1, 2]},
        "data": [4, 9],
        "statistic": "barlow_beeston",
    }
    fit = mach3py.load({"parameters": {"n": {"size": 2, **NORM}, "background": NORM}, "samples": {"s": spec}})
    assert (list(fit.predict({"n": [2, 3]})["s"]), list(fit.mc_variance({"n": [2, 3]})["s"])) == ([5, 7], [16, 36])
    check_gradient(fit, {"n_0": 1.2})


def test_a_failing_plugin_is_named_with_its_values_and_spoils_nothing(plugins):
    fit = model(None, [{"weight": "a", "function": f"{plugins}:broken"}])
    with pytest.raises(UserError, match=r"broken raised ZeroDivisionError at mine.py:\d+.*a = 3"):
        fit.predict({"a": 3})
    with pytest.raises(UserError, match=r"returned NaN \(at a = 0"):
        fit.predict({"a": 0})
    assert list(fit.predict()["s"]) == [0.5, 1.5]


def test_the_cache_never_outlives_its_inputs(tmp_path, plugins):
    def predict(parameters=("a", "b"), interpolation="linear", scale=1):
        events = {"file": tmp_path / "x.txt", "reader": f"{plugins}:read", "options": {"scale": scale}}
        spec = {
            "response": "a",
            "knots": [0, 1, 2],
            "values": [1, 1, 3],
            "interpolation": interpolation,
            "outside": "hold",
        }
        return list(model(dict.fromkeys(parameters, NORM), [spec], events=events).predict({"a": 0.5})["s"])

    (tmp_path / "x.txt").write_text("0.5\n0.6\n")
    assert predict() == predict() == predict(parameters="ba") == [2, 0]
    assert predict(interpolation="cubic") == [1.5, 0]
    assert predict(scale=2) == [0, 2]
    (tmp_path / "x.txt").write_text("0.5\n1.6\n")
    assert predict() == [1, 1]
    plugins.write_text(PLUGINS.replace("* scale", "* scale / 2"))
    assert predict() == [2, 0]


def test_a_damaged_cache_entry_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setattr("mach3py.caches.cache_folder", lambda: tmp_path)
    model(weight=3.25)
    (entry,) = (tmp_path / "prepared").iterdir()
    entry.write_bytes(entry.read_bytes().replace(np.float64(3.25).tobytes(), np.float64(9).tobytes()))
    assert list(model(weight=3.25).predict()["s"]) == [3.25, 3.25]
