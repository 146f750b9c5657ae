"""Simulated chains with known posteriors."""

from importlib import metadata

import numpy as np
import pytest
from scipy.signal import lfilter


@pytest.fixture
def sticky(rng):
    """Standard normal chains whose neighbouring draws have the correlation rho."""

    def make(shape, rho):
        noise = rng.normal(size=(*shape[:-1], shape[-1] + 500)) * np.sqrt(1 - rho**2)
        return lfilter([1], [1, -rho], noise)[..., 500:]

    return make


@pytest.fixture(scope="session")
def shipped_release():
    """The 1.5 million draws that come with the numcmctools package."""
    return next(file.locate() for file in metadata.files("numcmctools") if file.name == "testchaindata.root")
