import numpy as np
import pytest
from plain import check_gradient, model

import mach3py
from mach3py import UserError
from mach3py.config.expressions import OPERATIONS, evaluate, parse
from mach3py.formulas.interpreter import MNEMONICS
from mach3py.formulas.intervals import limits

# Between them these use every operation. x is a column in (0.1, 0.9), and a and b are parameters.
FORMULAS = {
    "a * x + b / x - -a": lambda a, b, x: a * x + b / x + a,
    "(a + x) ^ b + (b * x) ** 2 + 2 ** (a * x)": lambda a, b, x: (a + x) ** b + (b * x) ** 2 + 2 ** (a * x),
    "sqrt(a + x) * exp(b * x)": lambda a, b, x: np.sqrt(a + x) * np.exp(b * x),
    "log(a * x) + log10(b + x)": lambda a, b, x: np.log(a * x) + np.log10(b + x),
    "sin(a * x) + cos(b + x)": lambda a, b, x: np.sin(a * x) + np.cos(b + x),
    "tan(a * x) + tanh(b * x)": lambda a, b, x: np.tan(a * x) + np.tanh(b * x),
    "asin(a * x) + arccos(b * x)": lambda a, b, x: np.arcsin(a * x) + np.arccos(b * x),
    "atan(a / x) + atan2(a * x, b - x)": lambda a, b, x: np.arctan(a / x) + np.arctan2(a * x, b - x),
    "min(a, x) + 2 * max(b, x) + abs(x - a)": lambda a, b, x: np.minimum(a, x) + 2 * np.maximum(b, x) + abs(x - a),
    "clip(x * a, 0.1, b / 3) + b * x": lambda a, b, x: np.clip(x * a, 0.1, b / 3) + b * x,
    "where(a < x <= b, a, 3 * b * x)": lambda a, b, x: np.where((a < x) & (x <= b), a, 3 * b * x),
    "a * x if x != a and not x >= b else 0": lambda a, b, x: a * x * (x < b),
    "(x > a or x == b) + sign(x - b) * a": lambda a, b, x: (x > a) + np.sign(x - b) * a,
    "floor(9 * a * x) * b + (x + a) % b": lambda a, b, x: np.floor(9 * a * x) * b + (x + a) % b,
    "where(x > 0.5, sqrt(a * (x - 0.5)), b)": lambda a, b, x: np.where(x > 0.5, np.sqrt(a * abs(x - 0.5)), b),
    "-(x * exp(a * b)) + a * x": lambda a, b, x: -x * np.exp(a * b) + a * x,
}
X = np.random.default_rng(1).uniform(0.1, 0.9, 700)


def test_the_interpreter_knows_every_operation():
    assert set(OPERATIONS) == set(MNEMONICS[10:])


@pytest.mark.parametrize("text", FORMULAS)
def test_compiled_values_and_derivatives(text):
    values, parameters = {"a": 0.41, "b": 0.73}, {name: {"value": 0.5, "bounds": [0.2, 1]} for name in "ab"}
    expected = FORMULAS[text](x=X, **values)
    np.testing.assert_allclose(evaluate(parse(text), (values | {"x": X}).get), expected, rtol=1e-13, atol=1e-14)
    fit = model(parameters, [{"weight": "a", "by": f"10 + ({text})"}], columns={"x": X}, edges=[0, 0.3, 0.6, 1])
    np.testing.assert_allclose(
        fit.predict(values)["s"], np.histogram(X, [0, 0.3, 0.6, 1], weights=10 + expected)[0], rtol=1e-12
    )
    check_gradient(fit, values)


@pytest.mark.parametrize("text", [*FORMULAS, "1 / (x - a)", "(x - a) ** 2", "sqrt(x - a)"])
def test_intervals_hold_every_value(text):
    rng, node = np.random.default_rng(2), parse(text)
    low, high = limits(node, {"a": (0.35, 0.45), "b": (0.7, 0.72)}, lambda part: evaluate(part, {"x": X}.get))
    for a, b in rng.uniform([0.35, 0.7], [0.45, 0.72], (50, 2)):
        value = evaluate(node, {"a": a, "b": b, "x": X}.get)
        assert np.where(np.isnan(value), np.isinf(low), (low <= value) & (value <= high)).all()


def test_names_text_and_membership():
    columns = {"2p2h": np.array([1, 2, 3]), "kind": np.array(["a^b", "c", "d"])}
    assert list(evaluate(parse("`2p2h` not in (1, 3) or kind == 'a^b'"), columns.get)) == [True, True, False]
    assert evaluate(parse("-2 ^ 2 * 3"), {}.get) == -12


@pytest.mark.parametrize(
    "text",
    ["__import__('os').getcwd()", "x.__class__()", "[y for y in x]", "lambda: 1", "x[0]", "a & b", "a && b", "(",
     "sinn(x)", "min(x)", "-" * 5000 + "1", "x+" * 20_000 + "1", "1" * 5000,
     "'text'", "2 * 'text'", "a > 1  # first\nand b > 1"],
)  # fmt: skip
def test_anything_else_is_refused(text):
    with pytest.raises(UserError):
        parse(text)


@pytest.mark.parametrize("by", ["where(a == 'x', 1, 2)", "a * label", "1 + (a < label)"])
def test_text_cannot_meet_a_parameter(by):
    sample = {"events": {"arrays": {"e": [0.5], "label": ["x"]}}, "bins": {"variable": "e", "edges": [0, 1]}}
    sample |= {"weight": 1, "oscillation": "none", "data": [1]}
    with pytest.raises(mach3py.UserError, match="the text 'x' meets a parameter"):
        mach3py.load(
            {"parameters": {"a": {"value": 1}}, "samples": {"s": sample}, "systematics": [{"weight": "a", "by": by}]}
        )
