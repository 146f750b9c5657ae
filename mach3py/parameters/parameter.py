"""One scalar parameter, as resolved from its spec."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mach3py.config import spec
from mach3py.errors import UserError


@dataclass(frozen=True)
class Parameter:
    """Its values lie in [lower, upper], and not inside (-gap, gap)."""

    name: str
    nominal: float
    fixed_at: float | None
    lower: float
    upper: float
    gap: float | None  # not None if the bounds, and any Gaussian prior, are on the absolute value
    periodic: bool
    mean: float | None
    sigma: float | None
    group: str | None
    stepwise: bool
    blind: bool
    stated: str | None = None  # a prior other than the config's own Gaussian or flat one, in words
    shape: dict[str, Any] | None = None  # of a prior that is neither flat nor Gaussian; see docs/chain-format.md

    @property
    def start(self) -> float:
        """Its value when nothing else is said."""
        return self.nominal if self.fixed_at is None else self.fixed_at

    @property
    def period(self) -> float:
        return self.upper - self.lower if self.periodic else 0.0

    @property
    def improper(self) -> bool:
        """Its prior has no finite integral."""
        if self.shape:
            return self.shape["width"] is None
        return self.sigma is None and math.isinf(self.upper - self.lower)

    @property
    def scale(self) -> float:
        """A first guess at its width."""
        width = (self.upper - (self.lower if self.gap is None else self.gap)) / math.sqrt(12)
        own = self.sigma or (self.shape["width"] if self.shape else None)
        return min(width, own or (width if math.isfinite(width) else abs(self.nominal) or 1))

    def wrap(self, value: Any) -> Any:
        """A periodic value, brought into [lower, upper)."""
        return value - self.period * ((value - self.lower) // self.period) if self.periodic else value

    def allows(self, value: Any) -> Any:
        return self.periodic or (self.lower <= value) & (value <= self.upper) & (abs(value) >= (self.gap or 0))

    def pull(self, value: float) -> float:
        """The distance from its Gaussian prior's mean, in sigmas."""
        assert self.mean is not None and self.sigma
        distance = (value if self.gap is None else abs(value)) - self.mean
        return (math.remainder(distance, self.period) if self.periodic else distance) / self.sigma

    def within(self, lower: float, upper: float) -> "Parameter":
        return replace(self, lower=max(self.lower, lower), upper=min(self.upper, upper))

    def supported(self, low: float, high: float) -> "Parameter":
        """Kept to where its prior is not 0."""
        if self.periodic:
            return self
        item = self.within(low, high) if self.gap is None else replace(self.within(-high, high), gap=max(self.gap, low))
        item.check_inside()
        return item

    def check_inside(self) -> None:
        for key, value in ("the nominal value", self.nominal), ("fixed_at", self.start):
            if not self.allows(value):
                bounds = f"[{self.lower:g}, {self.upper:g}]" if self.gap is None else f"±[{self.gap:g}, {self.upper:g}]"
                raise UserError(f"{key} {value:g} is outside the bounds {bounds}; change one of them")


def spread(key: str, values: Sequence[Any] | None, n: int) -> list[Any]:
    """One value for each of `n` elements, from one for all or one each."""
    if values is not None and len(values) not in (1, n):
        raise UserError(f"{key} has {len(values)} values; give one" + (f" or {n}" if n > 1 else ", or set `size`"))
    return [None if values is None else values[i % len(values)] for i in range(n)]


def elements(name: str, given: spec.Parameter) -> Iterator[Parameter]:
    """The scalar parameters of one entry of the config."""
    n, prior = given.size or 1, given.gaussian
    lower, upper = given.bounds or given.periodic or (-math.inf, math.inf)
    if given.abs_bounds:
        lower, upper = -given.abs_bounds[1], given.abs_bounds[1]
    if given.periodic and not math.isfinite(upper - lower):
        raise UserError("a periodic range must be finite")
    if (given.role or name).startswith("sin2_theta") and not given.size:
        lower, upper = max(lower, 0.0), min(upper, 1.0)
    columns = (
        spread("value", given.nominal, n),
        spread("fixed_at", given.fixed_at, n),
        spread("mean", prior.mean if prior else None, n),
        spread("sigma", prior.sigma if prior else None, n),
    )
    for i, (nominal, fixed_at, mean, sigma) in enumerate(zip(*columns, strict=True)):
        if sigma is not None and sigma <= 0:
            raise UserError(f"sigma is {sigma:g}, and must be positive; use fixed_at to hold a parameter")
        gap = given.abs_bounds[0] if given.abs_bounds else None
        parameter = Parameter(
            f"{name}_{i}" if given.size else name, nominal, fixed_at, lower, upper, gap, bool(given.periodic),
            abs(mean) if mean and given.abs_bounds else mean, sigma, given.group, given.stepwise, given.blind,
            given.prior.model_dump_json(exclude_none=True) if given.prior else None,
        )  # fmt: skip
        parameter.check_inside()
        yield replace(parameter, nominal=parameter.wrap(nominal))
