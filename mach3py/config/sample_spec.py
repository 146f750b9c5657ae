"""The `samples` and `covariances` sections."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Discriminator, Field, Tag, model_validator

from mach3py.config.fields import (
    Expression,
    File,
    Name,
    Number,
    Numbers,
    Options,
    Patterns,
    PluginName,
    Positive,
    Range,
    Spec,
    Table,
    TableSpec,
    listed,
    shorthand,
)
from mach3py.config.oscillation_spec import Oscillation
from mach3py.config.plugin_spec import Function
from mach3py.errors import UserError

Statistic = Literal[
    "poisson", "barlow_beeston", "dembinski_abdelmotteleb", "icecube", "pearson", "modified_chi2", "covariance"
]
Modes = dict[Name, Annotated[tuple[int, ...], shorthand(listed, int | list[int])]]
Point = Annotated[
    Annotated[str, Tag("[name]")] | Annotated[dict[str, Numbers], Tag("[values]")],
    Discriminator(lambda given: "[values]" if isinstance(given, dict) else "[name]"),
]


class Source(Spec):
    """Events from files that are all read in the same way."""

    file: Annotated[tuple[File, ...], shorthand(listed, str | list[str])] = ()
    """One or more .h5, .root, .npz, .npy or text files; * matches any text, and ? one character."""
    tree: str | None = None
    """The ROOT tree or HDF5 group, where the file has several."""
    reader: PluginName | None = None
    """A plug-in that returns the columns. It is called with each file, or once if there is none."""
    options: Options = Field(default_factory=dict)
    """Keyword arguments of the reader. Those whose last word is `file` or `folder` become paths."""
    arrays: dict[str, Any] | None = Field(default=None, exclude=True)
    """The columns themselves, for configs built in Python."""
    rename: dict[str, str] = Field(default_factory=dict)
    """{our name: the file's name}."""
    constants: dict[str, Number] = Field(default_factory=dict)
    """Columns with one value for all these events."""
    simulated_exposure: Positive | None = None
    """The exposure that these files together stand for; weights are divided by it."""

    @model_validator(mode="after")
    def _has_events(self) -> Self:
        if not (self.file or self.reader or self.arrays):
            raise UserError("give file, reader or both")
        if self.options and not self.reader:
            raise UserError("options are for a reader; name one or remove them")
        return self


def _sources(given: Any) -> Any:
    return [{"file": item} if isinstance(item, str | Path) else item for item in listed(given)]


Sources = Annotated[tuple[Source, ...], Field(min_length=1), shorthand(_sources, str | Source | list[str | Source])]


class Axis(Spec):
    """One axis of a binning: a variable with edges, or a list of boxes in several variables."""

    variable: Expression | None = None
    """A column, or an expression of columns; it follows shifts."""
    edges: Table | None = None
    """Increasing; each bin is [low, high)."""
    boxes: Annotated[tuple[dict[Expression, Range], ...], Field(min_length=1)] | None = None
    """One bin per box, as {variable: [low, high]}; a variable that a box leaves out is unlimited."""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if (self.variable is None) != (self.edges is None):
            raise UserError("give variable and edges together")
        return self.one_of("edges", "boxes")


Axes = Annotated[tuple[Axis, ...], Field(min_length=1), shorthand(listed, Axis | list[Axis])]


class Toy(Spec):
    """Poisson-fluctuated data."""

    seed: int = Field(ge=0)
    """Each sample draws from a stream of its own, so they may share one."""
    at: Point = "nominal"
    """A tune's name, or parameter values."""


class Data(Spec):
    """What the prediction is compared with."""

    asimov: Point | None = None
    """The unrounded prediction at a tune, at `nominal`, or at these parameter values."""
    toy: Annotated[Toy, shorthand(lambda x: {"seed": x} if isinstance(x, int | str) else x, int | Toy)] | None = None
    """Poisson draws around the prediction. A number alone is the seed."""
    counts: Table | None = None
    """One number per bin, with axes in the order of `bins`, or flat with the last axis fastest."""
    events: Sources | None = None
    """Observed events, selected and binned as the simulation is."""
    weight: Expression | None = None
    """How many observed events each row of `events` stands for."""
    config: File | None = None
    """With `asimov` or `toy`: another config, whose sample of the same name makes the prediction."""

    @property
    def is_observed(self) -> bool:
        return bool(self.counts or self.events)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.config and self.asimov is None and not self.toy:
            raise UserError("config goes with asimov or toy; add `asimov: nominal`")
        if self.weight and not self.events:
            raise UserError("weight goes with events")
        return self.one_of("asimov", "toy", "counts", "events")


def _data(given: Any) -> Any:
    is_table = isinstance(given, str | Path | list | tuple | np.ndarray) or (
        isinstance(given, dict) and "file" in given
    )
    return {"counts": given} if is_table else given


def _oscillation(given: Any) -> Any:
    if isinstance(given, str) and given.lower() != "none":
        raise UserError(f"'{given}' is not an oscillation; write none, or {{baseline_km: ..., density_g_cm3: ...}}")
    return None if isinstance(given, str) else given


class Generator(Function):
    """A plug-in that makes a whole sample: parameters in, spectrum and optionally Σw² out."""

    function: PluginName
    """As file.py:name or package.module:name."""


class Sample(Spec):
    """One spectrum, with its prediction and its data."""

    events: Sources | None = None
    """The simulated events. A text alone is a `file`."""
    generator: (
        Annotated[Generator, shorthand(lambda x: {"function": x} if isinstance(x, str) else x, str | Generator)] | None
    ) = None
    """In place of `events`. A text alone is its `function`."""
    weight: Expression | None = None
    """Each event's weight; required with `events`."""
    weight_variance: Expression | None = None
    """What each event adds to Σw², where that is not its weight squared; as for a background measured from data."""
    exposure: Positive | None = None
    """Multiplies the prediction; in the unit of `simulated_exposure`, such as POT."""
    columns: dict[Name, Expression] = Field(default_factory=dict)
    """Computed columns, which follow shifts of the columns they are made from."""
    modes: Modes | None = None
    """Replaces the config's `modes` for this sample."""
    select: Expression | None = None
    """A condition that events must meet; it follows shifts."""
    bins: Axes
    """The axes of the spectrum."""
    oscillation: Annotated[Oscillation | None, shorthand(_oscillation, Literal["none"] | Oscillation | None)] = None
    """Required with `events`; `none` for a near detector."""
    data: Annotated[Data, shorthand(_data, Data | TableSpec | str | list[Any])]
    """What was observed, or stands in for it. A table alone is `counts`."""
    statistic: Statistic = "poisson"
    """Compares the prediction with the data; `covariance` needs an entry under `covariances`."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        self.one_of("events", "generator")
        if self.generator:
            if self.weight or self.oscillation or ((self.columns or self.select) and not self.data.events):
                raise UserError("weight, oscillation, columns and select apply to events, not to a generator")
        elif self.weight is None:
            raise UserError("give weight: a column, an expression, or 1")
        elif "oscillation" not in self.model_fields_set:
            raise UserError("give oscillation: {baseline_km: ..., density_g_cm3: ...}, or none for a near detector")
        elif len(missing := {source.simulated_exposure is None for source in self.events or ()}) > 1:
            raise UserError("give simulated_exposure for all entries of events, or for none")
        elif missing == {False} and self.exposure is None:
            raise UserError("give exposure too, to which simulated_exposure is scaled")
        return self


class Covariance(Spec):
    """A χ² over the bins of samples whose statistic is `covariance`."""

    samples: Patterns
    """In the order of the matrix."""
    matrix: Table
    """With a row for each bin of those samples."""
    order: Literal["last_axis_fastest", "first_axis_fastest"] | None = None
    """How a sample's bins are flattened; required if one has several axes. MaCh3 runs the first fastest."""
    scale: Literal["absolute", "fraction_of_data", "fraction_of_nominal"]
    """Whether the matrix is in events squared, or is multiplied by the data or the nominal prediction."""
    add_data_variance: bool
    """Add the observed counts to the diagonal, as their statistical variance."""
