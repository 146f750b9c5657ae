"""The parts of the mode search, against plain numpy and scipy."""

from dataclasses import replace

import numpy as np
import plain
import pytest
from mode_models import make_flat, make_model
from scipy import stats

from mach3py.inference.covariances import condition_covariance
from mach3py.inference.mixture import StudentMixture
from mach3py.inference.mode_search.catalogue import build_catalogue
from mach3py.inference.mode_search.line_scan import build_grid, scan_line
from mach3py.inference.mode_search.mode_cells import build_cells
from mach3py.inference.mode_search.partition_search import PartitionSearch
from mach3py.inference.mode_search.sampling_plan import build_proposal, build_survey
from mach3py.inference.mode_search.search_density import SearchDensity, SearchMonitor
from mach3py.model.curvature import straightening
from mach3py.model.search_space import build_search_space
from mach3py.model.target import make_target
from mach3py.samplers.sampler import Sampler
from mach3py.samplers.state import Settings


class CountingMonitor(SearchMonitor):
    point_count = 0

    def run_operation(self, operation, argument, compute):
        self.point_count += len(argument) if operation in ("values", "gradients") else 0
        return compute()


def search_modes(model, monitor=None):
    coordinates = straightening(model)
    target = make_target(model, coordinates)
    space = build_search_space(model, coordinates)
    return target, build_catalogue(SearchDensity(target, monitor), space, np.random.default_rng(1))


def test_conditioning_matches_the_inverse_of_a_precision_block(rng):
    root = rng.standard_normal((6, 6)) * np.geomspace(1e-6, 1e3, 6)
    covariance, free = root.T @ root, [0, 2, 3, 5]
    conditional, lines = condition_covariance(covariance, [4, 1])
    expected = np.linalg.inv(np.linalg.inv(covariance)[np.ix_(free, free)])
    np.testing.assert_allclose(conditional[np.ix_(free, free)], expected, rtol=1e-6)
    np.testing.assert_allclose(lines[0], covariance[4] / np.sqrt(covariance[4, 4]))
    assert not conditional[[1, 4]].any()


def test_mixture_density_matches_scipy(rng):
    factors = np.triu(rng.uniform(0.5, 1, (3, 2, 2)))
    mixture = StudentMixture.from_components(np.array([1.0, 3]), rng.normal(size=(3, 2)), factors, np.zeros(2))
    points = rng.normal(size=(20, 2))
    expected = sum(
        weight * stats.multivariate_t(centre, factor.T @ factor, df=5).pdf(points)
        for weight, centre, factor in zip(*mixture[:3], strict=True)
    )
    np.testing.assert_allclose(np.exp(mixture.compute_log_density(points)), expected)


@pytest.mark.parametrize("amplitude", [1e-4, 1, 1e4])
def test_scan_resolves_a_comb_that_its_grid_does_not(amplitude):
    def evaluate(x):
        return amplitude * (np.cos(200 * x) - 3 * (x - 0.7226) ** 2)

    scan = scan_line(evaluate, build_grid(0.1, 0, 1, np.inf, 48), 20, 0.2)
    assert scan.grid[scan.find_maxima()[0]] == pytest.approx(23 * np.pi / 100, abs=0.004)


def test_grid_over_a_vast_range_is_fine_near_its_centre_and_finite():
    grid = build_grid(2.5e-3, -999, 999, 1e-5, 33)
    assert len(grid) < 5000
    assert (grid[0], grid[-1]) == (-999, 999)
    assert np.diff(grid[abs(grid - 2.5e-3) < 4e-3]).max() == pytest.approx(1e-5)


def test_cells_tile_the_space_and_hold_their_own_modes(rng):
    positions, periods = rng.uniform(-3, 3, (40, 3)), np.array([0, 6.0, 0])
    cells = build_cells(positions, rng.uniform(0.01, 0.1, (40, 3)), periods, [(0, 0.5)])
    assert cells.classify_points(positions + periods).tolist() == list(range(40))
    points = rng.uniform(-20, 20, (5000, 3))
    modes = cells.classify_points(points)
    assert (modes >= 0).all()
    assert ((points[:, 0] < 0.5) == (positions[modes, 0] < 0.5)).all()


def test_masses_of_modes_with_unequal_widths_and_nuisances():
    """The second mode is e⁻² as high, three times as wide in x and twice as wide in y."""
    term = "where(x < 0, -((x + 3) / 0.01)^2 / 2 - (y - 1)^2 / 2, -2 - ((x - 4) / 0.03)^2 / 2 - ((y + 2) / 2)^2 / 2)"
    catalogue = search_modes(make_model({"x": make_flat(-5, 5, -3), "y": make_flat(-30, 30, 0)}, term=term))[1]
    masses = catalogue.masses
    assert np.array([mode.position for mode in masses.modes]) == pytest.approx(np.array([[-3, 1], [4, -2]]), abs=0.02)
    error = np.hypot(*masses.log_errors)
    assert error < 0.15
    assert np.diff(masses.log_masses)[0] == pytest.approx(np.log(6) - 2, abs=3 * error)


def test_curvature_is_right_within_rounding_of_a_nominal_of_0():
    model = make_model({"x": plain.UNIT_GAUSSIAN}, rate=("20 + 3 * x", 20, 2))
    curvature = make_target(model, straightening(model)).curvature
    for x in 0, 1e-13, 1e-3:
        assert curvature(np.array([x], float))[0, 0] == pytest.approx(1 + (3 / 2) ** 2, rel=1e-4)


def test_independent_pass_finds_a_mode_that_the_scans_miss(monkeypatch):
    monkeypatch.setattr(PartitionSearch, "scan_through", lambda *_: 0)
    model = make_model({"x": make_flat(-2, 2, 1), "y": make_flat(-2, 2, 1)}, a=("x * y", 1, 0.02), b=("x - y", 0, 0.02))
    catalogue = search_modes(model)[1]
    assert catalogue.is_complete
    assert np.exp(catalogue.masses.log_masses) == pytest.approx([0.5, 0.5], abs=0.1)


def test_effort_follows_the_range_over_the_width_and_not_the_cost():
    def count_points(sigma, event_count):
        columns = {"x": np.full(event_count, 0.5), "response": 1 + np.outer(np.linspace(0, 0.2, event_count), [-1, 1])}
        model = plain.model(
            {"phase": make_flat(0, 10, 1), "dial": {**plain.UNIT_GAUSSIAN, "bounds": [-1, 1]}},
            [{"response": "dial", "knots": [-1, 1], "column": "response", "interpolation": "linear"}],
            {"measurements": {"phase": {"of": "phase", "gaussian": {"mean": 5, "sigma": sigma}}}},
            edges=[0, 1],
            columns=columns,
            weight=10 / event_count,
        )
        search_modes(model, monitor := CountingMonitor())
        return monitor.point_count

    assert count_points(0.1, 20_000) == pytest.approx(count_points(0.1, 20), rel=0.1)
    assert count_points(0.001, 20) > 3 * count_points(0.1, 20)


@pytest.mark.parametrize("is_exclusive", [0, 1])
def test_moves_are_exact_under_a_poor_mixture(is_exclusive, rng):
    """The components are displaced and tilted at random, and are wide enough to be truncated on the circle."""
    parameters = {"phase": {"value": 0, "periodic": ["-pi", "pi"]}} | dict.fromkeys("abcd", plain.UNIT_GAUSSIAN)
    model = make_model(parameters, phase="2.5 * cos(2 * phase) + 0.7 * cos(phase)", nuisance=("a - sin(phase)", 0, 1))
    target, catalogue = search_modes(model)
    proposal = build_proposal(catalogue)
    lines = 3 * proposal.lines + 0.3 * rng.standard_normal(proposal.lines.shape) * (np.arange(5) > 0)
    proposal = proposal._replace(
        centres=proposal.centres + 0.5 * rng.standard_normal(proposal.centres.shape),
        lines=lines,
        inverse_factors=proposal.inverse_factors / 3,
        update_count=3,
        is_exclusive=is_exclusive,
    )
    assert proposal.coordinates.tolist() == [0]
    sampler = Sampler(replace(target, proposal=proposal, fast=()), Settings(True, warmup=200, thin=1))
    state = sampler.init(build_survey(catalogue, proposal.exclusive_coordinates), 1, 0)
    while state.warmed < sampler.warmup_rows:
        state = sampler.warm(state, 200)
    phase, nuisance = sampler.step(state, 40_000)[1].T[:2]
    grid = np.linspace(-np.pi, np.pi, 2000, endpoint=False)
    weights = np.exp(2.5 * np.cos(2 * grid) + 0.7 * np.cos(grid) - np.sin(grid) ** 2 / 4)
    checks = [(np.cos(k * phase), np.average(np.cos(k * grid), weights=weights)) for k in (1, 2)]
    for values, expected in [*checks, (np.sin(phase), 0), ((nuisance - np.sin(phase) / 2) ** 2, 0.5)]:
        assert abs(values.mean() - expected) < 4 * values.std() / np.sqrt(plain.ess_of_mean(values[None]))
