"""The parameter values that a prediction is averaged over."""

from collections.abc import Sequence

import numpy as np

from mach3py.errors import UserError
from mach3py.model.model import Model
from mach3py.packing import Array, Reals
from mach3py.results.chain import Chain
from mach3py.studies.quantities import meaning
from mach3py.studies.truths import Truths

MOST_TRIES = 1000  # for each throw that meets a condition


def from_posterior(model: Model, chain: Chain, throws: int, rng: np.random.Generator) -> Array:
    """Shaped (throw, parameter): draws at even steps through the chains, by their weights."""
    whole = Chain(chain.stored, unblind=True)
    for condition in chain.conditions:
        whole = whole.where(condition)
    reached = whole.weights.cumsum()
    rows = np.searchsorted(reached, (np.arange(throws) + rng.random()) / throws * reached[-1], side="right")
    return np.column_stack([whole[name][rows.clip(0, len(reached) - 1)] for name in model.parameters])


def from_prior(
    model: Model, names: Sequence[str], condition: str | None, throws: int, rng: np.random.Generator
) -> Array:
    """The named parameters are thrown, given that the others are where they start."""
    tracker, kept = model.parameters, list[Array]()
    truths = Truths(tracker, tracker.vector(), names, keep_signs=False)
    for _ in range(MOST_TRIES):
        vectors = truths.draw(rng, throws)
        holds = np.broadcast_to(tracker.value(meaning(tracker, condition or "1"), vectors.T), throws)
        if ((holds != 0) & (holds != 1)).any():
            raise UserError(f"'{condition}' is not a condition; write one such as: {condition} > 0")
        kept.append(vectors[holds == 1])
        if sum(map(len, kept)) >= throws:
            return np.concatenate(kept)[:throws]
    raise UserError(f"fewer than 1 in {MOST_TRIES} throws from the prior have {condition}; narrow the bounds instead")


def centre_of(model: Model, vectors: Array) -> Reals:
    """The medians, on the likelier side of each parameter that has two; on a circle, the mean direction."""
    tracker = model.parameters
    for i, item in enumerate(tracker.values()):
        if item.gap is not None or item is tracker.role("dm2_32", "dm2_31"):
            vectors = vectors[(vectors[:, i] > 0) == (np.mean(vectors[:, i] > 0) >= 0.5)]
    centre = np.median(vectors, 0)
    for i, item in enumerate(tracker.values()):
        if item.periodic and item.fixed_at is None:
            turn = np.angle(np.exp(2j * np.pi * vectors[:, i] / item.period).mean()) / (2 * np.pi)
            centre[i] = item.wrap(turn * item.period)
    return centre


def varying(model: Model, vectors: Array, centre: Reals, names: Sequence[str]) -> Array:
    """The vectors, with all but these parameters at the centre."""
    moved, columns = np.tile(centre, (len(vectors), 1)), [model.parameters.slots[name] - 1 for name in names]
    moved[:, columns] = vectors[:, columns]
    return moved
