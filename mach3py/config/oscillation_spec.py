"""A sample's `oscillation`."""

from typing import Annotated, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from mach3py.config.fields import (
    Expression,
    Number,
    Positive,
    Spec,
    Table,
)
from mach3py.config.plugin_spec import Function
from mach3py.errors import UserError

PHASE_CONSTANT = 1.266932679
MATTER_CONSTANT = 1.52649324e-4


class Constants(Spec):
    """The unit conversions of the oscillation formula."""

    phase: Positive = PHASE_CONSTANT
    """The vacuum phase is this × Δm² [eV²] × L [km] / E [GeV]; from CODATA 2018's ħc."""
    matter: Positive = MATTER_CONSTANT
    """The matter term 2EV [eV²] is this × Ye × ρ [g/cm³] × E [GeV]; from CODATA 2018's G_F and N_A."""


class Shell(Spec):
    """A uniform layer of the Earth."""

    outer_radius_km: Positive
    """From the Earth's centre."""
    density_g_cm3: Expression
    """A number, a parameter or an expression of parameters."""
    electron_fraction: Expression
    """Electrons per nucleon; likewise."""


class Earth(Spec):
    """Paths from the atmosphere, which counts as vacuum, through spherical shells."""

    shells: Annotated[
        Annotated[Literal["prem"], Tag("[name]")] | Annotated[tuple[Shell, ...], Field(min_length=1), Tag("[list]")],
        Discriminator(lambda given: "[name]" if isinstance(given, str) else "[list]"),
    ]
    """`prem` for 14 shells that follow the Preliminary Reference Earth Model, or your own, from the centre outwards."""
    detector_depth_km: Annotated[Number, Field(ge=0)]
    """Below the outermost shell's surface."""
    production_height_km: Expression
    """Above that surface; it may be a parameter."""
    production_spread_km: Annotated[Number, Field(ge=0)] = 0
    """Average over heights that are uniform within this distance of the production height."""
    zenith_grid: Table | None = None
    """Edges in cos(zenith), used as `grid` is."""


class Oscillation(Function):
    """Oscillation in constant density, through the Earth, or by a plug-in function."""

    baseline_km: Expression | None = None
    """A number, a parameter or an expression of parameters, as are the next two."""
    density_g_cm3: Expression | None = None
    """0 for vacuum."""
    electron_fraction: Expression = "0.5"
    """Electrons per nucleon."""
    earth: Earth | None = None
    """In place of a baseline and a density."""
    grid: Table | None = None
    """Energy edges in GeV: events take the probability at the middle of their bin, which lets them merge. Without it,
    at their own energy."""
    energy_spread: Annotated[Number, Field(ge=0, lt=1)] = 0
    """Average over 1/E within this fraction of its value, to smooth oscillations that are too fast to resolve. Where
    that spans more than four periods, four are averaged."""
    flux: dict[Literal["nue", "numu", "nutau"], Expression] | None = None
    """In place of `flavour_from`: each event is weighted by the sum over these flavours of flux × probability."""
    where: Expression | None = None
    """The events that are neutrinos. The others are left as they are."""
    oscillate_nc: bool = False
    """Oscillate neutral-current events too."""
    constants: Constants = Field(default_factory=Constants)
    """To match another program's."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.baseline_km is not None and self.density_g_cm3 is None:
            raise UserError("give density_g_cm3 too; 0 is vacuum")
        if self.baseline_km is None and self.model_fields_set & {"density_g_cm3", "electron_fraction"}:
            raise UserError("density_g_cm3 and electron_fraction go with baseline_km")
        if self.function and (self.flux or self.energy_spread):
            raise UserError("flux and energy_spread do not apply to a function")
        return self.one_of("baseline_km", "earth", "function")
