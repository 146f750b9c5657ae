"""The examples of docs/priors.md, and the figure of shaped priors."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import mach3py
from mach3py.plots import gallery

BLOCKS = re.findall(r"```yaml\n(.*?)```", (Path(__file__).parents[2] / "docs/priors.md").read_text("utf-8"), re.S)


def load(block, folder):
    (folder / "fit.yaml").write_text(block, "utf-8")
    return mach3py.load(folder / "fit.yaml")


@pytest.mark.parametrize("block", BLOCKS, ids=range(len(BLOCKS)))
def test_each_config_loads(block, tmp_path):
    model = load(block, tmp_path)
    assert math.isfinite(model.log_likelihood() + model.log_prior() + model.parameters.log_normaliser)


def test_shaped_priors_are_drawn_and_put_into_words(fit, tmp_path):
    chain = fit(load(BLOCKS[0], tmp_path), draws=300, seed=1)
    (sheet,) = (sheet for sheet in gallery.sheets({"": chain}) if sheet.kind == "priors")
    panels = {axes.get_xlabel(): axes for axes in sheet.draw().axes if axes.axison}
    heights, edges, _ = panels["share"].patches[0].get_data()
    assert len(panels) == len(chain.free)
    np.testing.assert_allclose(heights, np.diff(stats.beta.cdf(edges, 2, 8)) / np.diff(edges), atol=0.1)
    assert (
        chain.priors.in_words("rate * share")
        == "share: scipy: {beta: {a: 2.0, b: 8.0}} on [0, 1], rate: log_uniform on [0.01, 100]"
    )
