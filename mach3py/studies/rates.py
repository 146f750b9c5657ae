"""Predicted event rates by sample, interaction mode and oscillation channel."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mach3py.config.sample_spec import Axis, Sample
from mach3py.model.evaluator import Evaluator
from mach3py.model.model import Model, scalar_formulas
from mach3py.model.posterior import UNBOUNDED
from mach3py.packing import Array
from mach3py.parameters.tracker import Values
from mach3py.spectra.event_files import Opener
from mach3py.spectra.events import Scope
from mach3py.spectra.grouping import distinct
from mach3py.spectra.prepare import prepare

FLAVOURS = {12: "nue", 14: "numu", 16: "nutau"}
UNSPLIT = "all"
WHOLE = [(UNSPLIT, UNSPLIT)]
SPLITS = "mode", "channel"


class Rates(NamedTuple):
    """One sample's predicted `total`, split in two ways, and its number of observed events."""

    total: float
    data: float
    by_mode: dict[str, float]
    by_channel: dict[str, float]


class Split(NamedTuple):
    spectra: Array  # with a last axis of categories
    categories: list[tuple[str, str]]  # mode and channel

    def summed(self, by: str) -> dict[str, Array]:
        """The spectra of each "mode" or each "channel"."""
        found = dict[str, Array]()
        for labels, spectrum in zip(self.categories, np.moveaxis(self.spectra, -1, 0), strict=True):
            label = labels[SPLITS.index(by)]
            found[label] = found.get(label, 0.0) + spectrum
        return found


def rates(model: Model, values: Values = None, oscillated: bool = True) -> dict[str, Rates]:
    """Rates inside each sample's bins. Modes come from the column `mode`, and channels from the two flavours."""
    found = {}
    for name, split in split_spectra(model, values, oscillated, {}).items():
        by_mode, by_channel = ({label: float(x.sum()) for label, x in split.summed(by).items()} for by in SPLITS)
        found[name] = Rates(float(split.spectra.sum()), float(model.data[name].sum()), by_mode, by_channel)
    return found


def split_spectra(model: Model, values: Values, oscillated: bool, extra: Mapping[str, Axis]) -> dict[str, Split]:
    """Some samples get an `extra` axis, after their own."""
    samples, tracker, vector = dict(model.config.samples), model.parameters, model.vector(values)
    for name, spec in samples.items():
        changes: dict[str, Any] = {"bins": (*spec.bins, extra[name])} if name in extra else {}
        samples[name] = spec.model_copy(update=changes | ({} if oscillated else _unoscillated(spec)))
    config = model.config.model_copy(update={"samples": samples})
    prepared = prepare(config, tracker, Opener(), scalar_formulas(config, tracker), _categories)
    evaluator = Evaluator(tracker, prepared)
    evaluator(vector, UNBOUNDED)
    return {
        name: Split(spectra, found)
        if (found := prepared.samples[name].categories)
        else Split(spectra[..., None], WHOLE)
        for name, spectra in evaluator.spectra().items()
    }


def _unoscillated(spec: Sample) -> dict[str, Any]:
    """The changes to a sample that let every neutrino keep its flavour."""
    if not (old := spec.oscillation):
        return {}
    if old.flux:
        at_source = {"baseline_km": "0", "density_g_cm3": "0", "earth": None, "energy_spread": 0}
        return {"oscillation": old.model_copy(update=at_source)}
    kept = f"not ({old.where or 1}) or flavour_from == flavour_to"
    return {"oscillation": None, "select": f"({spec.select or 1}) and ({kept})"}


def _categories(scope: Scope) -> tuple[list[Any], Array]:
    mode, before, after = (
        scope.values(scope.meaning(name)) if scope.has_column(name) else np.full(scope.events.size, np.nan)
        for name in ("mode", "flavour_from", "flavour_to")
    )
    names = {code: name for name, codes in reversed(list(scope.modes.items())) for code in codes}
    example, kind = distinct([mode, before, after])
    return [(_mode_label(mode[i].item(), names), _channel_label(before[i], after[i])) for i in example], kind


def _mode_label(mode: Any, names: dict[int, str]) -> str:
    return mode if isinstance(mode, str) else UNSPLIT if np.isnan(mode) else names.get(mode, f"{mode:g}")


def _channel_label(*codes: float) -> str:
    known = [code for code in codes if not np.isnan(code)]
    return (
        " -> ".join(FLAVOURS.get(int(abs(code)), f"{abs(code):g}") + "bar" * bool(code < 0) for code in known)
        or UNSPLIT
    )
