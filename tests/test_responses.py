import numpy as np
import plain
import pytest
from plain import check_gradient, curve, model
from scipy.interpolate import Akima1DInterpolator, CubicHermiteSpline

from mach3py import UserError

KINDS = "linear", "cubic", "natural", "monotonic", "akima", "kochanek_bartels"
KNOTS = [-3, -1, 0, 1, 3]


@pytest.mark.parametrize("binned", [True, False])
class TestBothStorages:
    @pytest.mark.parametrize("kind", ["linear", "cubic", "natural", "akima", "kochanek_bartels"])
    def test_against_scipy_with_clipping_at_zero(self, kind, binned):
        values, x = np.array([1.5, 0.02, 0.01, 1.3, 0.9]), np.linspace(-3, 3, 61)
        secants = np.diff(values) / np.diff(KNOTS)
        others = {
            "akima": Akima1DInterpolator(KNOTS, values),
            "kochanek_bartels": CubicHermiteSpline(
                KNOTS, values, np.r_[secants[0], (secants[1:] + secants[:-1]) / 2, secants[-1]]
            ),
        }
        expected = (
            np.maximum(others[kind](x), 0)
            if kind in others
            else [plain.response(kind, KNOTS, [values], a)[0] for a in x]
        )
        np.testing.assert_allclose(curve(KNOTS, list(values), kind, binned)(x), expected, atol=2e-7)


@pytest.mark.parametrize("outside", ["hold", "linear", "cubic"])
@pytest.mark.parametrize("a", [-3.4, 0.3])
def test_gradient_of_a_product_with_responses_at_zero(outside, a):
    rng, n = np.random.default_rng(1), 3000
    tables = {kind: rng.uniform(-0.3, 2, (n, 5)) for kind in KINDS}
    specs = [
        {"response": kind, "knots": KNOTS, "column": kind + "_w", "interpolation": kind, "outside": outside}
        for kind in KINDS
    ]
    columns = {"x": rng.uniform(0, 2, n)} | {kind + "_w": table for kind, table in tables.items()}
    check_gradient(
        model(dict.fromkeys(KINDS, plain.UNIT_GAUSSIAN), specs, columns=columns),
        dict.fromkeys(KINDS, a),
        tolerance=1e-4,
    )


def test_single_precision_leaves_no_noise_in_the_likelihood():
    rng, n = np.random.default_rng(2), 200_000
    x, table = rng.uniform(0, 2, n), np.exp(rng.normal(0.03, 0.03, (n, 1)) * KNOTS)
    spec = {"response": "a", "knots": KNOTS, "column": "r", "interpolation": "cubic"}
    fit = model({"a": {"value": 0, "bounds": [-3, 3]}}, [spec], columns={"x": x, "r": table}, weight=500)
    for a in 0.001, 0.004:  # a few widths of the posterior, with 1e8 events predicted
        m, d = np.histogram(x, [0, 1, 2], weights=500 * plain.response("cubic", KNOTS, table, a))[0], fit.data["s"]
        assert fit.log_likelihood({"a": a}) == pytest.approx(-(m - d + d * np.log(d / m)).sum(), abs=1e-5)


def test_leaving_the_knots_must_be_stated():
    with pytest.raises(UserError, match=r"a can leave its knots \[0, 1\]"):
        model(
            {"a": plain.UNIT_GAUSSIAN},
            [{"response": "a", "knots": [0, 1], "values": [1, 2], "interpolation": "linear"}],
        )
    with pytest.raises(UserError, match="beyond its knots"):
        curve([0, 1], [1, 2], "linear", True)(1.5)
