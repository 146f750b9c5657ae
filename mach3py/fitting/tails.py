"""Sampling under a bias that favours far tails or a disfavoured ordering: its formula, and how it is learned."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from mach3py.chains.records import Record
from mach3py.config.expressions import Node, constant
from mach3py.errors import UserError, located
from mach3py.fitting.checkpoints import read_state_record, to_record
from mach3py.fitting.preparation_checkpoint import PreparationCheckpoint
from mach3py.fitting.progress import Progress
from mach3py.formulas.curves import lookup
from mach3py.model.coordinates import Coordinates
from mach3py.model.model import Model
from mach3py.model.target import vectors_at
from mach3py.packing import Array
from mach3py.samplers.flattening import Curve, Round, bias_at, has_settled, next_bias
from mach3py.samplers.sampler import Sampler
from mach3py.samplers.state import Settings, State, Survey
from mach3py.samplers.target import Target

MOST_ROUNDS = 20
MOST_DRAWS = 4000  # that a round keeps
CALLS_PER_ROUND = 50  # a signal can stop the learning after each
PILOT = 1 << 30  # the index of the chain that learns, which no other has


@dataclass
class _Pilot:
    """The chain that learns a bias: its finished `rounds`, and its `draws` so far under the present `bias`."""

    bias: list[Curve]
    rounds: list[Round] = field(default_factory=list)
    state: State | None = None
    draws: list[Array] = field(default_factory=list)

    @property
    def is_finished(self) -> bool:
        return len(self.rounds) >= MOST_ROUNDS or (len(self.rounds) > 1 and has_settled(self.rounds[-1], self.bias))

    def to_record(self) -> Record:
        assert self.state
        rounds = [{"bias": _record(bias), "values": values, "layers": layers} for bias, values, layers in self.rounds]
        return {
            "bias": _record(self.bias),
            "rounds": {str(index): record for index, record in enumerate(rounds)},
            "state": to_record(self.state, True),
            "draws": np.array(self.draws),
        }

    @classmethod
    def from_record(cls, record: Record) -> "_Pilot":
        records = [record["rounds"][str(index)] for index in range(len(record["rounds"]))]
        rounds = [Round(_read_curves(saved["bias"]), saved["values"], saved["layers"]) for saved in records]
        return cls(_read_curves(record["bias"]), rounds, read_state_record(record["state"]), list(record["draws"]))


class Tails:
    """What a run's bias depends on: an expression, and which of one or two layers a point is in."""

    def __init__(self, model: Model, sampler: Record) -> None:
        """`sampler` is that part of a header."""
        self._model, tracker = model, model.parameters
        self._of, self._layer, self._circle = constant(0), constant(0), None
        self._least = math.erfc(sampler["tail_sigma"] / math.sqrt(2)) / 5
        self._layers = 1 + sampler["both_orderings"]
        if sampler["tail"]:
            with located("tail"):
                self._of = tracker.bind(sampler["tail"])
                if self._of.names.isdisjoint(tracker.slots[name] for name in tracker.free):
                    raise UserError(f"{sampler['tail']} depends on no free parameter, so it has no tails")
            if (item := tracker.get(sampler["tail"])) and item.periodic:
                self._circle = item.lower, item.upper
        if sampler["both_orderings"]:
            item = tracker.role("dm2_32", "dm2_31")
            if not (item and item.fixed_at is None and item.lower < 0 < item.upper and sampler["jumps"] != "none"):
                raise UserError("both_orderings needs a free dm2_32 or dm2_31 with both signs, and jumps between them")
            self._layer = Node("<", tracker.meaning(item.name), constant(0))

    def formula(self, record: Record) -> Node:
        """What is added to the log posterior."""
        terms = [lookup(self._of, **record[str(k)]) for k in range(self._layers)]
        return Node("where", self._layer, *terms[::-1]) if self._layers > 1 else terms[0]

    def learn(
        self, target_under: Callable[[Node], Target], coordinates: Coordinates, survey: Survey, settings: Settings,
        seed: int, checkpoint: PreparationCheckpoint | None,
    ) -> tuple[Record, Survey]:  # fmt: skip
        """The bias, and the survey as it suits chains under it. One chain runs in rounds, each under the last bias."""
        step_count = 2 * max(settings.warmup, 300)
        settings = replace(settings, warmup=settings.warmup // 2, thin=-(-step_count // MOST_DRAWS), draws_per_step=1)
        draws_per_call = -(-step_count // settings.thin // CALLS_PER_ROUND)
        saved = checkpoint.bias_state if checkpoint else {}
        pilot = _Pilot.from_record(saved) if saved else _Pilot(self._first_bias(coordinates, survey))
        while not pilot.is_finished:
            target = target_under(self.formula(_record(pilot.bias)))
            sampler = Sampler(target, settings)
            state = pilot.state or sampler.init(survey, seed, PILOT)
            state = replace(state, log_density=target.log_density(state.x))
            while len(pilot.draws) < CALLS_PER_ROUND * draws_per_call:
                if state.warmed < sampler.warmup_rows:
                    state = sampler.warm(state, min(draws_per_call, 50))
                else:
                    state, draws = sampler.step(state, draws_per_call)
                    pilot.draws += list(draws[:, : len(state.x)])
                pilot.state = state
                if checkpoint:
                    progress = Progress("learning the bias", note=f"round {len(pilot.rounds) + 1}")
                    checkpoint.update_bias_state(pilot.to_record, progress)
            rounds = [*pilot.rounds, Round(pilot.bias, *self._places(coordinates, np.array(pilot.draws)))]
            pilot = _Pilot(next_bias(rounds, self._least, self._circle), rounds, replace(state, warmed=0))
        assert pilot.state
        bias = pilot.bias
        heights = survey.heights + bias_at(bias, *self._places(coordinates, survey.modes))
        order = np.argsort(-np.where(np.isfinite(survey.heights), heights, -np.inf), kind="stable")
        return _record(bias), Survey(survey.modes[order], heights[order], pilot.state.geometry.factors)

    def _places(self, coordinates: Coordinates, u: Array) -> tuple[Array, Array]:
        tracker, vectors = self._model.parameters, vectors_at(self._model, coordinates.parameters(u)[0])
        s, layer = (np.broadcast_to(tracker.value(node, vectors), len(u)) for node in (self._of, self._layer))
        if not np.isfinite(s).all():
            raise UserError("tail: the expression is not a finite number at every draw; choose one that is")
        return s.astype(float), layer.astype(int)

    def _first_bias(self, coordinates: Coordinates, survey: Survey) -> list[Curve]:
        """Flat, with the best modes of the layers level."""
        layer = self._places(coordinates, survey.modes)[1]
        tops = [survey.heights[layer == k].max(initial=-np.inf) for k in range(self._layers)]
        if not np.isfinite(tops).all():
            raise UserError("both_orderings: the likelihood is 0 in one ordering, so there is nothing to sample there")
        return [Curve(np.zeros(1), np.array([max(tops) - top])) for top in tops]


def bias_of(model: Model, header: Record) -> Node | None:
    """What a run adds to the log posterior, if anything."""
    return Tails(model, header["sampler"]).formula(header["bias"]) if "bias" in header else None


def _read_curves(record: Record) -> list[Curve]:
    return [Curve(**record[str(layer)]) for layer in range(len(record))]


def _record(bias: list[Curve]) -> Record:
    return {str(k): curve._asdict() for k, curve in enumerate(bias)}
