"""The `systematics` section."""

from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Tag, model_validator

from mach3py.config.fields import (
    Expression,
    Knots,
    Patterns,
    Spec,
    Table,
)
from mach3py.config.plugin_spec import Function
from mach3py.config.sample_spec import Axes
from mach3py.errors import UserError

Interpolation = Literal["linear", "cubic", "natural", "monotonic", "akima", "kochanek_bartels"]


class Systematic(Spec):
    """What narrows every systematic."""

    samples: Patterns | None = None
    """The samples that it acts on; * matches any text. Without it, all that have events."""
    where: Expression | None = None
    """The events that it acts on, by their unshifted columns."""
    allow_empty: bool = False
    """Accept that it reaches no event."""


class Norm(Systematic):
    """Multiplies weights by a parameter."""

    norm: str
    """The parameter."""
    bins: Axes | None = None
    """With a vector of parameters: one for each of these bins, the last axis running fastest."""


class Response(Systematic):
    """Multiplies weights by a function of a parameter, interpolated between knots and clipped at 0."""

    response: str
    """The parameter."""
    knots: Knots
    """The parameter's values at which the response is given, increasing."""
    interpolation: Interpolation
    """Between the knots. `cubic` is not-a-knot, as ROOT's TSpline3."""
    outside: Literal["hold", "linear", "cubic"] | None = None
    """Beyond the knots: hold the last value, go on in a straight line, or continue the last cubic. Required if the
    parameter can get there."""
    column: Patterns | None = None
    """Event by event: a column shaped (events, knots), or one column per knot."""
    bins: Axes | None = None
    """Binned: the bins of `values`, in unshifted variables. Events outside them do not respond."""
    values: Table | None = None
    """Shaped (*bins, knots)."""
    slopes: Table | None = None
    """Shaped (*bins, knots - 1, 2): the slopes at both ends of each interval, replacing those of `interpolation`."""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if self.column and (self.bins or self.slopes):
            raise UserError("bins and slopes go with values, not with column")
        return self.one_of("column", "values")


class Computed(Systematic, Function):
    """A systematic that is given by an expression or a plug-in."""

    by: Expression | None = None
    """An expression of parameters and unshifted columns."""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        return self.one_of("by", "function")


class Weight(Computed):
    """Multiplies weights by any function of columns and parameters."""

    weight: str
    """The parameter."""


class Shift(Computed):
    """Adds any function of columns and parameters to a column."""

    shift: str
    """The parameter."""
    variable: str
    """The column that is shifted."""


def _kind(given: Any) -> str | None:
    keys = given if isinstance(given, dict) else getattr(type(given), "model_fields", ())
    return next((kind for kind in ("norm", "response", "weight", "shift") if kind in keys), None)


def parameter_of(systematic: Systematic) -> str:
    """The parameter that a systematic names first."""
    return getattr(systematic, _kind(systematic) or "")


AnySystematic = Annotated[
    Annotated[Norm, Tag("norm")]
    | Annotated[Response, Tag("response")]
    | Annotated[Weight, Tag("weight")]
    | Annotated[Shift, Tag("shift")],
    Discriminator(
        _kind,
        custom_error_type="systematic",
        custom_error_message="a systematic names its parameter with norm, response, weight or shift",
    ),
]
