"""A whole config, and its sections on parameters and sampling."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from mach3py.config.batch_spec import BatchSpec
from mach3py.config.fields import (
    Count,
    Expression,
    File,
    Name,
    Number,
    Numbers,
    Patterns,
    Positive,
    Range,
    Spec,
    Table,
    listed,
    shorthand,
)
from mach3py.config.limits import MAX_PARAMETERS
from mach3py.config.sample_spec import Covariance, Modes, Sample
from mach3py.config.sampler_spec import SamplerSpec as SamplerSpec
from mach3py.config.shape_spec import AnyPrior, JointPrior, Measurement
from mach3py.config.systematic_spec import AnySystematic
from mach3py.config.unbinned_spec import Unbinned
from mach3py.errors import UserError, located, unknown

Role = Literal["sin2_theta12", "sin2_theta13", "sin2_theta23", "dm2_21", "dm2_32", "dm2_31", "delta_cp"]


class GaussianPrior(Spec):
    mean: Numbers
    """The centre; for a vector, one for all or one each."""
    sigma: Numbers | None = None
    """May be left out if a `covariance` under `correlations` gives it."""


class Parameter(Spec):
    """One parameter, or a vector of them. The prior is flat inside the bounds unless one is given."""

    value: Numbers | None = None
    """The nominal value, at which Asimov data are made and searches begin; by default the prior's mean, else
    `fixed_at`."""
    fixed_at: Numbers | None = None
    """Holds it at this value. Asimov data stay at `value`."""
    gaussian: GaussianPrior | None = None
    """A Gaussian prior."""
    prior: AnyPrior = None
    """A prior of any other shape."""
    bounds: Range | None = None
    """Its range, ends included. `sin2_theta*` never leave [0, 1]."""
    abs_bounds: Range | None = None
    """Bounds on the absolute value, allowing both signs. A Gaussian prior is then on the absolute value too."""
    periodic: Range | None = None
    """The range of a circle. A Gaussian prior measures the short way round."""
    group: Name | None = None
    """Names a set of parameters, for scans, error budgets, penalties and plots."""
    role: Role | None = None
    """The oscillation parameter that this is, if its name is another. Both names then work everywhere."""
    size: Annotated[Count, Field(le=MAX_PARAMETERS)] | None = None
    """Makes a vector NAME_0, NAME_1, ...; value, fixed_at, mean and sigma may then be lists."""
    stepwise: bool = False
    """The likelihood changes in steps with this parameter, so gradients say nothing. Shifts are found unaided."""
    blind: bool = False
    """Keep its values, and all that is derived from them, out of summaries, plots and logs until unblinded."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.gaussian and self.prior:
            raise UserError("gaussian and prior are two priors; keep one, or give the other as a measurement")
        if self.nominal is None:
            raise UserError("give value" if self.prior else "give value, fixed_at or gaussian")
        if self.abs_bounds and self.abs_bounds[0] < 0:
            raise UserError(f"abs_bounds {list(self.abs_bounds)} cannot be negative; both signs are implied")
        if self.size and self.role:
            raise UserError("a vector cannot have a role")
        return self.one_of("bounds", "abs_bounds", "periodic", required=False)

    @property
    def nominal(self) -> tuple[float, ...] | None:
        centre = self.prior.centre if self.prior and not self.prior.of else None
        return self.value or (self.gaussian.mean if self.gaussian else self.fixed_at if centre is None else (centre,))


class Correlation(Spec):
    """Correlates Gaussian priors: a pair by `rho`, or any number by a matrix."""

    parameters: Patterns
    """In the order of the matrix: names, vectors, or patterns with *."""
    rho: Annotated[Number, Field(ge=-1, le=1)] | None = None
    """The correlation of a pair."""
    correlation: Table | None = None
    """A matrix with 1 on its diagonal."""
    covariance: Table | None = None
    """A matrix that also gives each prior its `sigma`."""
    rows: tuple[Annotated[int, Field(ge=0)], ...] | None = None
    """Use only these rows and columns of the matrix, counted from 0."""
    first_row: Annotated[int, Field(ge=0)] | None = None
    """Use only the block that starts at this row and column."""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        self.one_of("rho", "rows", "first_row", required=False)
        return self.one_of("rho", "correlation", "covariance")


class Reduction(Spec):
    """Keeps only the largest principal components of correlated Gaussian priors."""

    parameters: Patterns
    """Whole blocks of correlated parameters."""
    keep: Count | None = None
    """How many components."""
    variance: Annotated[Number, Field(gt=0, le=1)] | None = None
    """The share of the variance to keep, with each parameter measured in its own sigma."""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        return self.one_of("keep", "variance")


class OrderingPrior(Spec):
    """The prior odds of the mass orderings."""

    normal: Positive
    """The weight of the normal ordering."""
    inverted: Positive
    """That of the inverted one."""


class Config(Spec):
    """A fit."""

    include: Patterns | None = Field(default=None, exclude=True)
    """Other configs, whose sections are merged into this one."""
    parameters: dict[Name, Parameter] = Field(min_length=1)
    """All that the fit can vary, by name."""
    correlations: tuple[Correlation, ...] = ()
    """Between Gaussian priors."""
    principal_components: tuple[Reduction, ...] = ()
    """Blocks of correlated priors to sample in fewer dimensions."""
    joint_priors: tuple[JointPrior, ...] = ()
    """Tabulated priors of pairs of parameters."""
    prior_from: Annotated[tuple[File, ...], shorthand(listed, str | list[str])] = ()
    """Files written by `mach3py hand-over`. The posterior in each replaces the priors of its parameters."""
    ordering_prior: OrderingPrior | None = None
    """1:1 if not given, whatever the bounds."""
    tunes: dict[Name, dict[str, Numbers]] = Field(default_factory=dict)
    """Named points; parameters that one leaves out are at their nominal."""
    modes: Modes = Field(default_factory=dict)
    """Names for the values of the column `mode`, to use as in `mode == CCQE`."""
    samples: dict[Name, Sample] = Field(default_factory=dict)
    """The binned spectra, by name."""
    systematics: tuple[AnySystematic, ...] = ()
    """How parameters change events."""
    covariances: dict[Name, Covariance] = Field(default_factory=dict)
    """Covariances of the samples' bins, by name."""
    unbinned: dict[Name, Unbinned] = Field(default_factory=dict)
    """Lists of observed events, by name."""
    measurements: dict[Name, Measurement] = Field(default_factory=dict)
    """Outside results, by name."""
    use: Patterns | None = Field(default=None, exclude=True)
    """The samples, unbinned data and measurements that count, as names or patterns with *; by default all."""
    derived: dict[Name, Expression] = Field(default_factory=dict)
    """Functions of parameters, stored with each draw and usable in other expressions."""
    sampler: SamplerSpec = Field(default_factory=SamplerSpec)
    """For `fit`."""
    batch: BatchSpec = Field(default_factory=BatchSpec)
    """For `submit`."""

    @model_validator(mode="after")
    def _distinct_data(self) -> Self:
        names = [*self.samples, *self.unbinned, *self.measurements]
        if len(set(names)) < len(names):
            raise UserError(f"{Counter(names).most_common(1)[0][0]} names two samples or measurements; rename one")
        return self

    @model_validator(mode="after")
    def _not_too_many(self) -> Self:
        if (count := sum(item.size or 1 for item in self.parameters.values())) > MAX_PARAMETERS:
            raise UserError(f"there are {count:,} parameters, past the limit of {MAX_PARAMETERS:,}; use fewer")
        return self

    @model_validator(mode="before")
    @classmethod
    def _no_posterior(cls, given: Any) -> Any:
        if isinstance(given, dict) and "first_fit" in given:
            raise UserError("a posterior from `hand-over` is no config to fit or include; name it under prior_from")
        return given

    _source: str = PrivateAttr("config")
    _written: Any = PrivateAttr(None)

    def at(self, *keys: str | int) -> AbstractContextManager[None]:
        """A context in which errors are put down to this key of the config."""
        return located(place(self._source, self._written, keys))


def place(source: str, document: Any, keys: Sequence[str | int]) -> str:
    """`file:line: a.b.c` for a path into a document. Steps that only a shorthand's expansion has are left out."""
    path = []
    for key in keys:
        if isinstance(document, list) and isinstance(key, int) and key < len(document):
            document = document[key]
            source = next(iter(getattr(document, "places", {}).values()), source)
        elif isinstance(document, dict) and key in document:
            source, document = getattr(document, "places", {}).get(key, source), document[key]
        elif document is not None:
            continue
        path.append(str(key))
    return f"{source}: {'.'.join(path)}" if path else source


def matching(kind: str, patterns: Iterable[str], names: Iterable[str]) -> list[str]:
    """The names that the patterns match, in the patterns' order. Each must match something."""
    known, found = dict.fromkeys(names), []
    for pattern in patterns:
        matches = [pattern] if pattern in known else [name for name in known if fnmatchcase(name, pattern)]
        if not matches:
            raise unknown(kind, pattern, known)
        found += matches
    return list(dict.fromkeys(found))
