"""The config that makes a fit's fake data."""

from pathlib import Path

from mach3py.config.loading import load_config
from mach3py.config.sample_spec import Data
from mach3py.config.spec import Config


def generating_config(path: str | Path) -> Config:
    """The config at `path` without its own data, so that it may include the config that it makes data for."""
    config, plain = load_config(path), {"data": Data(asimov="nominal"), "statistic": "poisson"}
    samples = {name: sample.model_copy(update=plain) for name, sample in config.samples.items()}
    return config.model_copy(update={"samples": samples, "covariances": {}})
