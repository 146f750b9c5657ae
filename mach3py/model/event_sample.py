"""One sample of events as a building block for generators."""

from collections.abc import Mapping, Sequence
from typing import Any

from mach3py.config.loading import load_config
from mach3py.model.model import Model
from mach3py.packing import Array


class EventSample:
    """Events with their responses and binning, run by the same engine as a config's samples.

    `parameters` and `systematics` are written as those sections of a config, and the keyword arguments as the keys
    of a sample, without `data`. `events` may also be a dict of arrays.
    """

    def __init__(
        self, events: Any, parameters: Mapping[str, Any], systematics: Sequence[Mapping[str, Any]] = (), **sample: Any
    ) -> None:
        source = {"arrays": dict(events)} if hasattr(events, "keys") and not {"file", "reader"} & {*events} else events
        samples = {"sample": {"events": source, "data": {"asimov": "nominal"}, **sample}}
        self._model = Model(load_config({"parameters": parameters, "samples": samples, "systematics": systematics}))

    def __call__(self, **values: Any) -> tuple[Array, Array]:
        """The spectrum and its Σw². Parameters that are left out are at their nominal."""
        return self._model.predict(values)["sample"], self._model.mc_variance(values)["sample"]
