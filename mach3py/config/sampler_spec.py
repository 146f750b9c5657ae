"""The `sampler` section."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from mach3py.config.fields import Count, Expression, Number, Positive, Spec
from mach3py.errors import UserError


class SamplerSpec(Spec):
    """How to sample, and when to stop: at `draws` or `target_ess`, whichever comes first."""

    method: Literal["hamiltonian", "metropolis"] = "hamiltonian"
    """The first follows the gradients; the second is an adaptive random walk."""
    chains: Annotated[Count, Field(le=10_000)] = 4
    """How many independent chains."""
    draws: Count | None = None
    """Draws that each chain holds at the end, warm-up aside."""
    target_ess: Positive | None = None
    """Effective samples of the worst quantity, over all chains; 1000 if `draws` is not given either."""
    seed: Annotated[int, Field(ge=0)] | None = None
    """Drawn and recorded if not given."""
    warmup: Annotated[int, Field(ge=0)] | None = None
    """Steps of warm-up in each chain; chosen from the number of parameters if not given."""
    thin: Count | None = None
    """Steps per stored draw; by default 1, and for Metropolis a tenth of the number of parameters."""
    draws_per_step: Count | None = None
    """Draws for each trajectory; all but one move only the oscillation parameters. By default 4 if that is cheap."""
    jumps: Literal["modes", "flip", "none"] = "modes"
    """Between modes: by maps and a fitted mixture, by plain reflections, or not at all and with no search for them."""
    step_scales: dict[str, Positive] = Field(default_factory=dict)
    """Metropolis: proposal widths by name or pattern, for every free parameter. They are then not tuned."""
    tail: Expression | None = None
    """A parameter or expression whose far tails get a large share of the draws, which are then weighted."""
    tail_sigma: Annotated[Number, Field(ge=1, le=6)] | None = None
    """How far out; 3 if not given."""
    both_orderings: bool | None = None
    """Give each mass ordering half of the draws, however unlikely it is. They are then weighted."""
    checkpoint_seconds: Positive = 60
    """How often the chains are saved."""
    cores: Count | None = None
    """By default, all that the process may use. Chains run at once, and large ones share any cores left over."""

    @model_validator(mode="after")
    def _scales_need_metropolis(self) -> Self:
        if self.step_scales and self.method != "metropolis":
            raise UserError("step_scales are for method: metropolis; choose that, or remove them")
        if (self.draws_per_step or 1) > 1 and (self.method == "metropolis" or (self.thin or 1) > 1):
            raise UserError("draws_per_step is for method: hamiltonian without `thin`; remove one of them")
        if self.tail_sigma and not self.tail:
            raise UserError("tail_sigma needs `tail`: the parameter or expression whose tails are wanted")
        return self
