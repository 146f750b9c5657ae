"""The shapes that priors and measurements can have."""

from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from mach3py.config.fields import Expression, Number, Positive, Spec, Table, shorthand
from mach3py.config.plugin_spec import Function
from mach3py.errors import UserError, unknown


class Gaussian(Spec):
    mean: Number
    """The centre."""
    sigma: Positive
    """The Gaussian's standard deviation."""


class FlatTopped(Gaussian):
    half_width: Annotated[Number, Field(ge=0)]
    """Half the width of the flat part."""


class Asymmetric(Spec):
    """Two half Gaussians of one height."""

    mode: Number
    """Where the density peaks."""
    sigma_below: Positive
    """The width below the mode."""
    sigma_above: Positive
    """The width above the mode."""


class Tabulated(Spec):
    """Values in one variable, or on a grid in two, which are interpolated linearly."""

    rows: Table | None = None
    """One row for each point: the variables, then the value."""
    x: Table | None = None
    """The points of the first variable, or the edges of a histogram's bins."""
    y: Table | None = None
    """The same for the second variable."""
    values: Table | None = None
    """One for each point or bin, shaped (x, y)."""
    holds: Literal["density", "log_density", "delta_chi2"]
    """What the values are."""
    beyond: Literal["hold", "exclude"] | None = None
    """Outside the table the last value holds, or the density is 0. A measurement must say; a prior excludes."""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if (self.x is None) != (self.values is None) or (self.y and not self.x):
            raise UserError("give rows, or else x (and y) with values")
        return self.one_of("rows", "values")


class Shape(Spec):
    gaussian: Gaussian | None = None
    """A normal distribution."""
    gaussian_flat: FlatTopped | None = None
    """A Gaussian convolved with a flat distribution."""
    plateau: FlatTopped | None = None
    """As in Rfit: constant within the half width, with Gaussian sides."""
    asymmetric_gaussian: Asymmetric | None = None
    """A peak with a width on each side."""
    scipy: Annotated[dict[str, dict[str, Number]], Field(min_length=1, max_length=1)] | None = None
    """A continuous distribution of scipy.stats with its arguments, as in {beta: {a: 2, b: 8}}."""
    table: Tabulated | None = None
    """Tabulated values, such as a published Δχ² curve."""

    @property
    def kind(self) -> str | None:
        return next((key for key in Shape.model_fields if getattr(self, key)), None)

    @property
    def centre(self) -> float | None:
        """Of the shapes that state one."""
        symmetric = self.gaussian or self.gaussian_flat or self.plateau
        return symmetric.mean if symmetric else self.asymmetric_gaussian.mode if self.asymmetric_gaussian else None


class Prior(Shape):
    """A prior of any shape. It is normalised within the parameter's bounds."""

    of: Expression | None = None
    """The function of the parameter that the shape is stated in; the Jacobian is supplied."""
    flat_in: Expression | None = None
    """A function of the parameter."""
    density: Expression | None = None
    """An expression of the parameter, which need not be normalised."""
    log_uniform: Literal[True] | None = None
    """Flat in the logarithm."""
    haar: Literal[True] | None = None
    """The invariant measure of U(3), for a mixing angle or the phase."""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        self.one_of(*Shape.model_fields, "flat_in", "density", "log_uniform", "haar")
        if self.of and not self.kind:
            raise UserError("`of` goes with a shape such as gaussian or table; for a flat one, write flat_in")
        return self


def _prior(given: Any) -> Any:
    if isinstance(given, str) and given not in (words := ("flat", "log_uniform", "haar")):
        raise unknown("prior", given, words)
    return given if not isinstance(given, str) else None if given == "flat" else {given: True}


AnyPrior = Annotated[Prior | None, shorthand(_prior, Literal["flat", "log_uniform", "haar"] | Prior | None)]


class JointPrior(Spec):
    """The prior of two parameters together."""

    parameters: tuple[str, str]
    """The two names, in the order of the table's variables."""
    table: Tabulated
    """Their density."""


Measured = Annotated[
    Annotated[Expression, Tag("[one]")] | Annotated[tuple[Expression, Expression], Tag("[two]")],
    Discriminator(lambda given: "[two]" if isinstance(given, list | tuple) else "[one]"),
]


class Measurement(Function, Shape):
    """An outside result, as a term of the likelihood: a shape, an expression, or a plug-in's log density."""

    of: Measured | None = None
    """What is measured; two expressions for a table in two variables."""
    log_likelihood: Expression | None = None
    """The term itself, as an expression of parameters."""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        self.one_of(*Shape.model_fields, "log_likelihood", "function")
        if (self.of is None) != (self.kind is None):
            raise UserError(f"give of and {self.kind or 'a shape such as gaussian'} together")
        if len(self.variables) > 1 and not self.table:
            raise UserError("only a table takes two variables; give one")
        if self.table and not self.table.beyond:
            raise UserError("say what holds outside the table, with beyond: hold or exclude")
        return self

    @property
    def variables(self) -> tuple[str, ...]:
        return (self.of,) if isinstance(self.of, str) else self.of or ()

    def observed(self, name: str) -> Any:
        """Its numbers, without the model of them. All that is known of a plug-in's are its name and its options."""
        return (self.kind, getattr(self, self.kind)) if self.kind else self.log_likelihood or (name, self.options)
