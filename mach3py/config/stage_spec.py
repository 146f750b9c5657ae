"""The file in which one fit's posterior is handed to the next."""

from pathlib import Path

from pydantic import Field

from mach3py.config.fields import Name, Number, Numbers, Positive, Spec, Table
from mach3py.config.loading import validated
from mach3py.config.spec import Correlation, Parameter
from mach3py.config.yaml_files import read_yaml
from mach3py.errors import UserError


class FirstFit(Spec):
    """What a posterior has absorbed, in its own fit and in any before that."""

    data: dict[str, str]
    """The hash of each sample and measurement."""
    telling: tuple[str, ...] = ()
    """Those with so many numbers that no other data have the same by chance."""
    priors: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """By parameter; flat ones are left out."""
    assumed: dict[str, Number] = Field(default_factory=dict)
    """The fixed parameters that its likelihood depended on."""
    left_out: tuple[str, ...] = ()
    """Parameters that the data have changed, and that are not handed over."""
    ess: Positive
    """The effective draws behind the density, with the noise of earlier fits counted."""
    log_evidence: Number | None = None
    error: Number | None = None
    normal_ordering: Number | None = None
    """Its posterior probability."""


class Component(Spec):
    weight: Positive
    mean: Numbers
    covariance: Table


class HandedOver(Spec):
    """Either the parameters have Gaussian priors with `correlations`, or together they follow the `mixture`."""

    first_fit: FirstFit
    parameters: dict[Name, Parameter] = Field(min_length=1)
    correlations: tuple[Correlation, ...] = ()
    mixture: tuple[Component, ...] = ()


def read_handed_over(path: Path) -> HandedOver:
    if not isinstance(document := read_yaml(path), dict) or "first_fit" not in document:
        raise UserError(f"{path} was not written by `mach3py hand-over`; give a file that was")
    return validated(HandedOver, document, str(path))
