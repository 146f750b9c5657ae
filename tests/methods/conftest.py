import pytest

import mach3py


@pytest.fixture(scope="session")
def fit(tmp_path_factory):
    """Fits a model in a folder of its own."""
    return lambda model, **options: mach3py.fit(model, tmp_path_factory.mktemp("run"), **options)
