"""The `unbinned` section."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from mach3py.config.fields import Count, Expression, Name, Patterns, Spec
from mach3py.config.sample_spec import Sources
from mach3py.errors import UserError


class Unbinned(Spec):
    """Observed events, each of which is a factor of the likelihood."""

    events: Sources
    """The observed events."""
    range: Annotated[dict[Name, tuple[Expression, Expression]], Field(min_length=1)]
    """Where events could be seen, as {variable: [low, high]}. The ends are numbers, or use the columns of `windows`."""
    rate: Expression | None = None
    """The expected events per unit of the variables. The likelihood is extended: their number counts too."""
    density: Expression | None = None
    """The shape alone, which is normalised in each run."""
    windows: Sources | None = None
    """A row for each live window. Their columns can be used wherever the events' can."""
    runs: Name | None = None
    """The column, of both events and windows, that names the run. A run with a window need have no events."""
    per_run: Patterns | None = None
    """Names that stand for another parameter in each run: b is b_7 in run 7."""
    columns: dict[Name, Expression] = Field(default_factory=dict)
    """Computed columns, which may use parameters."""
    select: Expression | None = None
    """Keeps some events. Conditions on the windows' columns alone drop the other windows too."""
    integral: Expression | None = None
    """Of the rate or density over one window; by default it is found numerically."""
    points: Count | None = None
    """Of that numerical integral, for each window and variable; by default as many as it needs."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.runs and not self.windows:
            raise UserError("runs are listed by their windows, so that those without events count; give windows")
        if self.per_run and not self.runs:
            raise UserError("per_run needs `runs`, the column that names them")
        self.one_of("integral", "points", required=False)
        return self.one_of("rate", "density")
