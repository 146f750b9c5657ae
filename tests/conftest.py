import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from mach3py import Chain
from mach3py.cli.main import app

PRIORS = {
    "sin2_theta12": {"mean": 0.307, "sigma": 0.013, "lower": 0, "upper": 1},
    "sin2_theta13": {"lower": 0, "upper": 0.1},
    "sin2_theta23": {"lower": 0.3, "upper": 0.7},
    "dm2_21": {"fixed_at": 7.53e-5},
    "dm2_32": {"lower": -3e-3, "upper": 3e-3, "gap": 2e-3},
    "delta_cp": {"lower": -np.pi, "upper": np.pi, "periodic": True},
    "norm": {"mean": 1.0, "sigma": 0.1, "group": "xsec"},
}


@pytest.fixture(scope="session")
def reference():
    """The folder of other people's files, which are not part of the project."""
    if not (folder := os.environ.get("MACH3PY_REFERENCE_DATA")):
        pytest.skip("MACH3PY_REFERENCE_DATA is not set")
    return Path(folder).absolute()


@pytest.fixture(scope="session")
def command():
    """Runs `mach3py ARGUMENTS` in a new process, and checks its exit code."""

    def run(*arguments, code=0, **options):
        line = [sys.executable, "-m", "mach3py", *map(str, arguments)]
        done = subprocess.run(line, capture_output=True, text=True, check=False, **options)
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture(scope="session")
def beam():
    """A beam experiment's posterior, 75% normal. Keywords replace columns."""

    def make(shape=(4, 2500), seed=1, weights=None, priors=None, header=None, **columns):
        rng = np.random.default_rng(seed)
        draws = {
            "sin2_theta12": rng.normal(0.307, 0.013, shape),
            "sin2_theta13": rng.normal(0.023, 0.002, shape),
            "sin2_theta23": rng.normal(0.52, 0.03, shape),
            "dm2_21": np.full(shape, 7.53e-5),
            "dm2_32": np.where(rng.random(shape) < 0.75, 2.45e-3, -2.55e-3) + rng.normal(0, 5e-5, shape),
            "delta_cp": rng.vonmises(-2, 1.5, shape),
            "norm": rng.normal(1.02, 0.05, shape),
        }
        draws = {name: values for name, values in (draws | columns).items() if values is not None}
        entries = {name: PRIORS.get(name, {}) | (priors or {}).get(name, {}) for name in draws}
        stored = Chain.from_draws(draws, weights, entries, 0.5).stored
        return Chain(replace(stored, header=stored.header | {"seed": seed} | (header or {})))

    return make


@pytest.fixture(scope="session")
def cli():
    """Runs a command in this process, and returns its output: parsed, if it is JSON."""

    def run(*arguments):
        done = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout) if "--json" in arguments else done.stdout

    return run
