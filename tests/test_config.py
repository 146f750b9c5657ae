import json
import runpy
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import yaml
from plain import model

import mach3py
from mach3py import UserError
from mach3py.config.loading import load_config
from mach3py.config.spec import Config

ROOT = Path(__file__).parent.parent


@pytest.fixture
def write(tmp_path):
    def write(text, name="fit.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


def test_yaml_is_read_as_physicists_mean_it(write):
    text = "parameters:\r\n  NO: {value: 3e-3, bounds: [-pi, '1e1']}\r\n  on: {fixed_at: 1_000}\r\n"
    parameters = load_config(write(b"\xef\xbb\xbf" + text.encode())).parameters
    assert parameters["NO"].value == (0.003,)
    assert parameters["on"].fixed_at == (1000,)


def test_quoted_numbers_and_numbers_as_names(write):
    def config(q):
        sample = f"events: e.csv, weight: {q}1{q}, oscillation: none, bins: {{variable: x, edges: [{q}0{q}, {q}1{q}]}}"
        return load_config(write(f"""
            parameters: {{a: {{value: {q}1e-3{q}, size: {q}2{q}, group: {q}2020{q}, blind: {q}NO{q}}}}}
            modes: {{QE: {q}1{q}}}
            samples: {{s: {{{sample}, data: {{toy: {q}3{q}}}}}}}
            sampler: {{seed: {q}1{q}, draws: {q}1e4{q}}}
        """))  # fmt: skip

    quoted, plain = (config(q).model_dump(exclude={"samples": {"s": {"weight"}}}) for q in ("'", ""))
    assert quoted == plain
    assert (plain["parameters"]["a"]["blind"], plain["sampler"]["draws"]) == (False, 10_000)


@pytest.mark.parametrize(
    "text",
    [
        "delta_cp: {value: -90, periodic: [-pi, pi]}",
        "delta_cp: {value: 0, periodic: [-180, 180]}",
        "delta_cp: {value: 0, bounds: [0, 360]}",
        "delta_cp: {value: 0, periodic: [0, 2]}",
        "dcp: {role: delta_cp, value: 0, fixed_at: 270, periodic: [-pi, pi]}",
        "delta_cp: {value: 0}\ntunes: {t: {delta_cp: 195}}",
        "delta_cp: {value: 0}\nmeasurements: {m: {of: delta_cp, gaussian: {mean: 195, sigma: 40}}}",
        "theta13: {value: 8.6}\nderived: {sin2_theta13: sin(theta13)^2}",
        "sin2_theta23: {value: 45}",
    ],
)
def test_degrees_get_a_message(write, text):
    with pytest.raises(UserError, match=r"fit.yaml:\d: .*(radians|degrees)"):
        load_config(write(f"parameters:\n  {text}"))


def test_degrees_with_their_conversion_and_wide_bounds_pass(write):
    text = """
        parameters: {delta_cp: {value: -90 * pi / 180, bounds: [-999, 999]}, theta13: {value: 8.6}}
        derived: {sin2_theta13: sin(theta13 * pi / 180)^2}
    """
    assert mach3py.load(write(text)).parameters["delta_cp"].nominal == pytest.approx(-np.pi / 2)
    with pytest.raises(UserError, match="looks like degrees"):
        mach3py.scan(mach3py.load(write(text)), {"delta_cp": [-90, 0, 90]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("parameters:\n  a: {value: 1}\n  a: {value: 2}", r"fit.yaml:3: .*'a' is repeated"),
        (
            "parameters:\n  a:\n    value: 1\n    bonds: [0, 2]",
            r"fit.yaml:4: parameters.a.bonds: .*did you mean 'bounds'",
        ),
        ("parameter: {}", "did you mean 'parameters'"),
        ("parameters: {a: {value: 1 GeV}}", r"parameters.a.value: '1 GeV' is not a number"),
        ("parameters: {a: {value: .nan}}", "not a number"),
        ("parameters: {a: {value: 1, bounds: [2, 0]}}", "must increase"),
        (
            "parameters: {a: {value: 3, bounds: [0, 2]}}",
            r"parameters.a: the nominal value 3 is outside the bounds \[0, 2\]",
        ),
        ("parameters: {a: {bounds: [0, 2]}}", "give value, fixed_at or gaussian"),
        ("parameters: {a: {value: 1}}\nsystematics: [{where: x}]", "systematics.0: a systematic names its parameter"),
        ("parameters: {a: {value: 1}}\nsystematics: [{norm: b}]", "systematics.0: unknown parameter 'b'"),
        (
            "parameters: {a: {value: 1}}\nsamples: {s: {events: e.csv, bins: {variable: x, edges: [0, 1]}, data: [1]}}",
            "give weight",
        ),
        ("parameters: {a: {value: 1}}\nderived: {b: c, c: b}", "defined by itself"),
        ("parameters:\n\ta: 1", "fit.yaml:2: not valid YAML"),
        ("parameters: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("", "a config is a mapping"),
        ("parameters: {a: {value:\xa01}}", "no-break space"),
        (b"parameters: {\xe9: {value: 1}}", "save it as plain UTF-8"),
        ("include: fit.yaml", "includes itself"),
    ],
)
def test_mistakes_get_one_message(write, text, message):
    with pytest.raises(UserError, match=message):
        mach3py.load(write(text))


def test_includes_merge_and_paths_follow_their_file(write):
    write("x\n0.5\n", "near/events.csv")
    write("parameters: {a: {value: 2}}\nsystematics: [{norm: a}]", "shared.yaml")
    sample = "{events: events.csv, weight: 1, oscillation: none, data: [1], bins: {variable: x, edges: [0, 1]}}"
    write(f"include: ../shared.yaml\nparameters: {{b: {{value: 1}}}}\nsamples: {{s: {sample}}}", "near/near.yaml")
    fit = mach3py.load(write("include: [near/near.yaml, shared.yaml]\nsamples: {s: {exposure: 10}}"))
    assert fit.predict()["s"] == [20]  # the norm that is included twice acts once


def test_includes_must_agree(write):
    write("parameters: {a: {value: 1}}", "one.yaml")
    write("parameters: {a: {value: 2}}", "two.yaml")
    with pytest.raises(UserError, match=r"parameters.a is defined differently in .*one.yaml:1 and .*two.yaml:1"):
        load_config(write("include: [one.yaml, two.yaml]"))


def test_set_changes_one_place_only(write):
    path = write("parameters:\n  a: &p {value: 1, bounds: [0, 5]}\n  b: *p\n  c.d: {value: 1}")
    changes = ["parameters.a.bounds.1=9e0", "parameters.b.bounds=null", "parameters.c.d.value=2", "sampler.seed=0"]
    config = load_config(path, changes)
    assert [p.bounds for p in config.parameters.values()] == [(0, 9), None, None]
    assert (config.parameters["c.d"].value, config.sampler.seed) == ((2,), 0)
    with pytest.raises(UserError, match=r"--set: sampler.chans: .*did you mean 'chains'"):
        load_config(path, ["sampler.chans=2"])
    assert load_config(path, ["sampler.draws=null"]).sampler.draws is None
    for absent in "parameters.a.bonds", "parameters.c*":
        with pytest.raises(UserError, match="nothing to remove"):
            load_config(path, [f"{absent}=null"])


def test_the_schema_and_the_reference_are_current_and_describe_every_key():
    schema = Config.model_json_schema()
    entries = {"Config": schema} | schema["$defs"]
    keys = [(name, key, part) for name, entry in entries.items() for key, part in entry["properties"].items()]
    assert [f"{name}.{key}" for name, key, part in keys if not part.get("description")] == []
    pages = runpy.run_path(ROOT / "docs/generate.py")["pages"]()
    assert pages["config-reference.md"].count("\n| `") == len(keys)
    stale = [name for name, text in pages.items() if (ROOT / "docs" / name).read_text("utf-8") != text]
    assert not stale, "run: python docs/generate.py"


def test_the_schema_accepts_the_examples():
    schema = json.loads((ROOT / "docs/config.schema.json").read_text("utf-8"))
    for path in (ROOT / "configs").glob("*.yaml"):
        jsonschema.validate(yaml.safe_load(path.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"parameters": {"a": {"valu": 1}}}, schema)


def test_the_manuals_config_loads_as_written(tmp_path):
    import h5py

    rng, n = np.random.default_rng(1), 2000
    energy = rng.uniform(0.3, 2, n)
    columns = {"true_energy": energy, "lepton_energy": 0.8 * energy, "cos_lepton": rng.uniform(0.7, 1, n)}
    columns |= {"flavour_from": [14] * n, "flavour_to": [14] * n, "is_nc": [False] * n, "mode": rng.integers(1, 3, n)}
    with h5py.File(tmp_path / "far_numu.h5", "w") as file:
        file.update(
            columns | {"mc_weight": np.full(n, 0.1), "axial_mass_weights": np.tile([0.7, 0.9, 1, 1.1, 1.3], (n, 1))}
        )
    (tmp_path / "fit.yaml").write_text((ROOT / "docs/config.md").read_text().split("```yaml")[1].split("```")[0])
    fit = mach3py.load(tmp_path / "fit.yaml")
    np.testing.assert_allclose(fit.predict({"axial_mass": 1})["far_numu"], 1.1 * fit.data["far_numu"], rtol=1e-7)
    pull = (4 * 0.022 * 0.978 - 0.0851) / 0.0024
    assert fit.log_likelihood({}) == pytest.approx(-(pull**2) / 2 - np.log(0.0024 * np.sqrt(2 * np.pi)))
    assert fit.log_prior({"ccqe_norm": 1.1}) == pytest.approx(-0.5)


def test_tunes_and_fixed_values():
    fit = model({"a": {"value": 2, "fixed_at": 3}}, [{"norm": "a"}], {"tunes": {"high": {"a": 5}}})
    assert list(fit.data["s"]) == [2, 2]  # fixed_at does not change Asimov data
    assert [fit.predict(point)["s"][0] for point in (None, "high", {"a": 7})] == [3, 5, 7]
    with pytest.raises(UserError, match="unknown tune 'hgih'; did you mean 'high'"):
        fit.predict("hgih")
