"""What the preparation of all samples shares."""

from dataclasses import dataclass, field
from typing import TypeVar

from mach3py.config.spec import Config, matching
from mach3py.config.systematic_spec import Systematic, parameter_of
from mach3py.errors import UserError
from mach3py.formulas.interpreter import Tape
from mach3py.formulas.layout import Layout
from mach3py.packing import Array
from mach3py.parameters.tracker import Tracker
from mach3py.spectra.binning import Binning
from mach3py.spectra.plugin_calls import Call
from mach3py.spectra.responses import Block

Kind = TypeVar("Kind", bound=Systematic)


@dataclass
class Context:
    config: Config
    tracker: Tracker
    layout: Layout
    tapes: list[Tape] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    binned_blocks: list[Block] = field(default_factory=list)
    binned_slots: dict[tuple[int, ...], tuple[Binning | None, Array]] = field(default_factory=dict)  # by systematics
    layer_of: dict[object, int] = field(default_factory=dict)  # where a factor went in earlier samples
    reached: set[int] = field(default_factory=set)  # the systematics that have found an event

    def __post_init__(self) -> None:
        self._acting: dict[str, list[int]] = {name: [] for name, spec in self.config.samples.items() if spec.events}
        for position, systematic in enumerate(self.config.systematics):
            with self.config.at("systematics", position):
                if parameter_of(systematic) not in self.tracker.vectors:
                    self.tracker.meaning(parameter_of(systematic))
                names = (
                    matching("sample", systematic.samples, self.config.samples) if systematic.samples else self._acting
                )
                for name in names:
                    if name not in self._acting:
                        raise UserError(f"{name} has a generator, not events; let the generator take the parameter")
                    self._acting[name].append(position)

    def systematics(self, sample: str, kind: type[Kind]) -> list[tuple[int, Kind]]:
        """Those of one kind that act on a sample, with their positions in the config."""
        return [(i, spec) for i in self._acting[sample] if isinstance(spec := self.config.systematics[i], kind)]
