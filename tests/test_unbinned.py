import numpy as np
import pytest
from plain import check_gradient
from scipy import stats

import mach3py
from mach3py import UserError
from mach3py.model.curvature import Linearised

PARAMETERS = {
    "s": {"value": 20, "bounds": [0, 100]},
    "mu": {"value": 4, "bounds": [1, 9]},
    "b": {"size": 3, "value": [0.5, 1, 2], "bounds": [0, 5]},
}
PEAK = "exp(-(t - mu)^2 / 0.02) / sqrt(0.02 * pi)"
EVENTS = {"run": [0, 0, 0, 1, 1], "t": [0.5, 4.1, 3.95, 10, 6], "x": [0.1, 0.5, 0.9, 0.3, 0.6]}
WINDOWS = {"run": [0, 1, 0, 2], "start": [3, 2, 0, 0], "end": [8, 10, 1, 4], "mass": [2, 1, 2, 3]}


def load(events=EVENTS, windows=WINDOWS, parameters=PARAMETERS, **keys):
    entry = {"events": {"arrays": events}, "range": {"t": [0, 10]}}
    if windows:
        entry |= {"windows": {"arrays": windows}, "range": {"t": ["start", "end"]}, "runs": "run", "per_run": "b"}
    return mach3py.load({"parameters": parameters, "unbinned": {"u": entry | keys}})


def plain_sum(s, mu, b, extended):
    total = 0
    for run in range(3):
        live = np.array(WINDOWS["run"]) == run
        start, end, mass = (np.array(WINDOWS[key])[live] for key in ("start", "end", "mass"))
        rates = mass[0] * s * stats.norm.pdf(np.array(EVENTS["t"])[np.array(EVENTS["run"]) == run], mu, 0.1) + b[run]
        integral = np.sum(
            mass * s * (stats.norm.cdf(end, mu, 0.1) - stats.norm.cdf(start, mu, 0.1)) + b[run] * (end - start)
        )
        total += np.log(rates).sum() - (integral if extended else len(rates) * np.log(integral))
    return total


@pytest.mark.parametrize("kind", ["rate", "density"])
@pytest.mark.parametrize("integral", [False, True])
def test_runs_windows_and_an_empty_run(kind, integral):
    exact = "mass * s * (exp(log_phi((end - mu) / 0.1)) - exp(log_phi((start - mu) / 0.1))) + b * (end - start)"
    fit = load(**{kind: f"mass * s * {PEAK} + b"}, integral=exact if integral else None)
    for values in {"s": 7, "mu": 3.9, "b": [0.3, 0.2, 4]}, {"s": 50, "mu": 7.9, "b": [1, 2, 3]}:
        assert fit.log_likelihood(values) == pytest.approx(plain_sum(**values, extended=kind == "rate"), abs=1e-4)
    check_gradient(fit, {"s": 7, "mu": 3.9})
    assert fit.statistics() == pytest.approx({"u": -fit.log_likelihood()})
    assert list(fit.identity.data) == ["u/0", "u/1", "u/2"]


def test_two_variables_and_no_events(tmp_path):
    parameters = {"c": {"value": 1, "bounds": [-5, 5]}}
    fit = load(EVENTS, None, parameters, range={"t": [0, 10], "x": [0, 1]}, density="1 + c * x * t")
    t, x = np.array(EVENTS["t"]), np.array(EVENTS["x"])
    assert fit.log_likelihood({"c": 0.7}) == pytest.approx(np.log((1 + 0.7 * x * t) / (10 + 0.7 * 25)).sum())
    assert fit.log_likelihood({"c": -0.15}) == -np.inf  # positive at every event, and negative in a corner
    (tmp_path / "none.csv").write_text("t\n")
    entry = {"events": tmp_path / "none.csv", "range": {"t": [0, 10]}, "rate": "c"}
    empty = mach3py.load({"parameters": parameters, "unbinned": {"u": entry}})
    assert (empty.log_likelihood({"c": 2}), empty.gradient()["c"]) == pytest.approx((-20, -10))


def test_a_column_of_each_event_needs_a_stated_integral():
    keys = {"windows": None, "density": "exp(-(t - mu)^2 / (8 * x^2)) / x", "range": {"t": ["-inf", "inf"]}}
    with pytest.raises(UserError, match="give `integral`"):
        load(**keys)
    expected = stats.norm.logpdf(EVENTS["t"], 5, 2 * np.array(EVENTS["x"])).sum()
    assert load(**keys, integral="sqrt(8 * pi)").log_likelihood({"mu": 5}) == pytest.approx(expected)


def test_curvature_is_the_information_in_the_events():
    t = np.random.default_rng(1).exponential(0.5, 4000)
    parameters = {"n": {"value": 4000, "bounds": [0, 1e5]}, "k": {"value": 2, "bounds": [1, 9]}}
    extended, plain = (load({"t": t}, None, parameters, **{key: "n * k * exp(-k * t)"}) for key in ("rate", "density"))
    x = extended.parameters.vector()
    np.testing.assert_allclose(np.diag(Linearised(extended, x).hessian), [1 / 4000, 1000], rtol=0.1)
    np.testing.assert_allclose(np.diag(Linearised(plain, x).hessian), [12e-10, 1000], rtol=0.1)


def test_replicas_follow_the_rate_in_the_live_time():
    fit, rng = load(rate="b * t"), np.random.default_rng(1)
    counts = [np.bincount(fit.simulate(None, rng)["u"]["run"].astype(int), minlength=3) for _ in range(300)]
    np.testing.assert_allclose(np.mean(counts, 0), [14, 48, 16], rtol=0.06)
    replica = fit.simulate(None, rng, 5000)["u"]
    t = replica["t"][replica["run"] == 0]
    assert stats.kstest(t, lambda t: (t.clip(0, 1) ** 2 + t.clip(3, 8) ** 2 - 9) / 56).pvalue > 0.01
    assert not ((t > 1) & (t < 3)).any()
    assert fit.events["u"]["t"].tolist() == EVENTS["t"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"events": EVENTS | {"t": [2, 4, 4, 9, 6]}}, "run 0: 1 event.* outside the range, such as at t = 2"),
        ({"events": EVENTS | {"run": [0, 0, 0, 1, 5]}}, "run 5 has events, and no window"),
        ({"windows": WINDOWS | {"start": [0.5, 2, 0, 0]}}, "overlap"),
        ({"windows": WINDOWS | {"end": [2, 10, 1, 4]}}, "end after it starts"),
        ({"windows": WINDOWS | {"run": [0, 1, 0, 7]}}, "run 7: unknown column or parameter 'b_7'"),
        ({"select": "t > 1"}, "cuts into the range"),
        ({"rate": "b * (t - 1)"}, "at the starting values it is -0.25"),
        ({"integral": "b * (start - end)"}, "`integral` is -3, and should be 3"),
        ({"rate": "1e6 * (t > pi) + b"}, "does not settle"),
        ({"density": "b"}, "only one of"),
    ],
)
def test_mistakes(keys, message):
    with pytest.raises(UserError, match=rf"unbinned\.u.*{message}"):
        load(**{"rate": "b"} | keys)


@pytest.mark.parametrize("kind", ["rate", "density"])
def test_p_values_are_uniform_for_events_from_the_model_and_small_for_others(kind):
    def p_value(events):
        fit = load(events, None, {"s": {"value": 3}}, range={"t": [0, 10], "x": [0, 1]}, **{kind: "s * t * x / 2"})
        data, replicas = np.array([fit.event_deviances(fit.vector(None), rng)["u"] for _ in range(40)]).T
        assert np.ptp(data) == 0
        return np.mean(replicas >= data)

    rng = np.random.default_rng(1)
    found = [p_value({"t": 10 * rng.random(n) ** 0.5, "x": rng.random(n) ** 0.5}) for n in rng.poisson(37.5, 25)]
    assert stats.kstest(found, "uniform").pvalue > 0.01
    assert p_value({"t": 10 * rng.random(40) ** 0.5, "x": rng.random(40) ** 2}) == 0
    too_many = p_value({"t": 10 * rng.random(100) ** 0.5, "x": rng.random(100) ** 0.5})
    assert (too_many == 0) == (kind == "rate")
