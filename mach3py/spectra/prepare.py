"""Decides everything that can be decided once: from a config to the arrays that the engine reads."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from mach3py.config.expressions import Node
from mach3py.config.fields import TableSpec
from mach3py.config.plugin_spec import Function
from mach3py.config.sample_spec import Axis, Source
from mach3py.config.spec import Config
from mach3py.config.systematic_spec import Response
from mach3py.formulas.interpreter import Tape
from mach3py.formulas.layout import Layout
from mach3py.packing import Array
from mach3py.parameters.tracker import Tracker
from mach3py.spectra import stages
from mach3py.spectra.binning import Binning
from mach3py.spectra.cells import Products
from mach3py.spectra.context import Context
from mach3py.spectra.contraction import Piece, contract
from mach3py.spectra.event_files import Opener
from mach3py.spectra.events import Scope, in_chunks
from mach3py.spectra.merging import Merged, merge_chunks
from mach3py.spectra.plugin_calls import Call, argument_names, make_call
from mach3py.spectra.probabilities import Probabilities, plan_probabilities
from mach3py.spectra.responses import Block
from mach3py.spectra.sketch import sketches_of

CHUNK = 1 << 20  # events that are read and reduced at a time
RESPONSE_CHUNK = 1 << 16  # likewise if they have responses of their own; each such chunk stays a piece by itself

Split = Callable[[Scope], tuple[list[Any], Array]]  # gives categories, and the index of each event's


@dataclass
class PreparedSample:
    """A sample's spectrum fills `size` slots from `out`. One slot for events in no bin follows, then Σw² likewise."""

    shape: tuple[int, ...]
    size: int
    out: int
    needs: int  # the stages that feed it
    categories: list[Any]  # those of a last axis that a `Split` has added

    @property
    def spectrum(self) -> slice:
        return slice(self.out, self.out + self.size)

    @property
    def variance(self) -> slice:
        return slice(self.out + self.size + 1, self.out + 2 * self.size + 1)


@dataclass
class Prepared:
    """Read-only, shared by threads, and cached on disk."""

    layout: Layout
    scalars: Tape
    samples: dict[str, PreparedSample]
    binned_blocks: list[Block]
    tapes: list[Tape]
    products: Products
    pieces: dict[str, list[Piece]]  # by sample
    sketches: dict[str, list[Piece]]  # far cheaper stand-ins for all of them; empty if there are none to be had
    probabilities: Probabilities
    calls: list[Call]
    log_densities: Array  # the slots of the measurements that plug-ins give
    unreached: list[int]  # positions of the systematics that found no event


def open_scope(
    config: Config, tracker: Tracker, sample: str, sources: Sequence[Source], opener: Opener, stack: ExitStack
) -> Scope:
    """All the events of these sources at once."""
    return next(scopes(config, tracker, sample, sources, opener, stack, sys.maxsize))


def scopes(
    config: Config, tracker: Tracker, sample: str, sources: Sequence[Source], opener: Opener, stack: ExitStack,
    most: int = CHUNK,
) -> Iterator[Scope]:  # fmt: skip
    """The events of these sources, a chunk at a time."""
    spec = config.samples[sample]
    for events in in_chunks(sources, opener, stack, most):
        yield (scope := Scope(events, spec.columns, config.modes if spec.modes is None else spec.modes, tracker))
        scope.keep(np.zeros(events.size, bool))  # now, since bound expressions keep a scope alive until a collection


def prepare(
    config: Config, tracker: Tracker, opener: Opener, wanted: Sequence[Node], split: Split | None = None
) -> Prepared:
    """Prepare all samples. The expressions of parameters in `wanted` get slots too."""
    context = Context(config, tracker, layout := Layout(len(tracker)))
    samples, merged = {}, {}
    for name in config.samples:
        with ExitStack() as stack:
            samples[name], merged[name] = _prepare_sample(name, context, opener, stack, split)
    probabilities = plan_probabilities(merged, context)
    products, pieces = contract(merged, layout)
    for node in wanted:
        layout.scalar(node)
    log_densities = []
    for name, measurement in config.measurements.items():
        if measurement.function:
            with config.at("measurements", name):
                log_densities.append(out := layout.allocate(1))
                _add_generator(measurement, [slice(out, out + 1)], context)
    unreached = sorted(set(range(len(config.systematics))) - context.reached)
    return Prepared(
        layout, layout.scalar_tape(), samples, context.binned_blocks, context.tapes, products, pieces,
        {} if split else sketches_of(pieces), probabilities, context.calls,
        np.array(log_densities, np.int64), unreached,
    )  # fmt: skip


def _prepare_sample(
    name: str, context: Context, opener: Opener, stack: ExitStack, split: Split | None
) -> tuple[PreparedSample, list[Merged]]:
    config, spec = context.config, context.config.samples[name]
    own_responses = spec.events and any(response.column for _, response in context.systematics(name, Response))

    def chunks() -> Iterator[Scope]:
        with config.at("samples", name, "events"):
            most = RESPONSE_CHUNK if own_responses else CHUNK
            for scope in scopes(config, context.tracker, name, spec.events or (), opener, stack, most):
                if split:
                    found, index = split(scope)
                    numbers = [categories.setdefault(category, len(categories)) for category in found]
                    scope.events["/category"], scope.events.names["/category"] = np.array(numbers, int)[index], None
                yield scope

    axes, categories = list(spec.bins), dict[Any, int]()
    if split and spec.events:
        for _ in chunks():  # the binning needs all the categories
            pass
        axes.append(Axis(variable="`/category`", edges=TableSpec(values=[*range(max(len(categories), 1) + 1)])))
    with config.at("samples", name, "bins"):
        binning = Binning(axes)
    out = context.layout.allocate(2 * binning.size + 2)
    sample = PreparedSample(binning.shape, binning.size, out, stages.GENERATOR, list(categories))
    if spec.generator:
        with config.at("samples", name, "generator"):
            _add_generator(spec.generator, [sample.spectrum, sample.variance], context)
        return sample, []
    merged = merge_chunks(name, binning, chunks(), context)
    moves = any(piece.movers for piece in merged)
    sample.needs = stages.WEIGHT | stages.SHIFT * moves | stages.OSCILLATION * bool(spec.oscillation)
    return sample, merged


def _add_generator(spec: Function, outputs: list[slice], context: Context) -> None:
    """A plug-in that takes only parameters."""
    _, parameters = argument_names(spec, context.tracker, lambda _: False)
    context.calls.append(make_call(spec, stages.GENERATOR, {}, parameters, outputs, context.tracker, context.layout))
