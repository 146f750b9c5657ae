"""Advances one chain, a fraction of a second at a time, and saves it."""

import threading
import time
from collections.abc import Callable

import numpy as np

from mach3py.chains.segments import Segments
from mach3py.fitting.checkpoints import environment, from_record, to_record
from mach3py.fitting.draw_monitor import DrawMonitor
from mach3py.packing import Array
from mach3py.samplers.sampler import Sampler
from mach3py.samplers.state import State

SLICE_SECONDS = 0.25
MOST_UNSAVED = 1 << 24  # numbers


class ChainRunner:
    """The clock decides only when a chain pauses or is saved, never where it goes."""

    def __init__(
        self, index: int, segments: Segments, sampler: Sampler, begin: Callable[[int], State], monitor: DrawMonitor
    ) -> None:
        self._monitor = monitor
        self._index, self._segments = index, segments
        self.draws, record = segments.resume(index)
        self.state = from_record(record, sampler.target) if record else begin(index)
        self._saved = self.state if record else None
        self._environments = record.get("environments", [])
        if not self._environments or self._environments[-1]["environment"] != environment():
            self._environments.append({"from_draw": self.draws, "environment": environment()})
        self._rows = 1

    def advance(
        self, sampler: Sampler, goal: int, columns: Callable[[Array], Array], every: float, stop: threading.Event
    ) -> None:
        """Run until the chain has `goal` draws or `stop` is set. Whatever happens, what was drawn is saved."""
        unsaved: list[Array] = [np.empty((0, self.state.window.shape[1]))]
        saved_at = time.monotonic()
        try:
            while self.draws < goal and not stop.is_set():
                began, warmed = time.monotonic(), self.state.warmed
                if warmed < sampler.warmup_rows:
                    state = sampler.warm(self.state, self._rows)
                    self._monitor.check_finite(state.x[None])
                    self.state = state
                    # It stops at a window's end. After the last, rows are thinned otherwise, and their cost is unknown.
                    rows = self.state.warmed - warmed if self.state.warmed < sampler.warmup_rows else 0
                else:
                    rows = min(self._rows, goal - self.draws)
                    state, made = sampler.step(self.state, rows, self.draws)
                    self._monitor.check_draws(made[:, : len(state.x)])
                    self.state = state
                    unsaved.append(made)
                    self.draws += rows
                now = time.monotonic()
                fitting = min(SLICE_SECONDS, every) * rows / (now - began + 1e-9)
                self._rows = int(np.clip(fitting, 1, min(8 * self._rows, MOST_UNSAVED // unsaved[0].shape[1])))
                if now - saved_at >= every or sum(part.size for part in unsaved) >= MOST_UNSAVED:
                    self._save(unsaved, columns)
                    saved_at = time.monotonic()
        finally:
            self._save(unsaved, columns)

    def _save(self, unsaved: list[Array], columns: Callable[[Array], Array]) -> None:
        state, before, draws = self.state, self._saved, np.concatenate(unsaved)
        del unsaved[1:]
        if state is not before:
            self._saved = state  # first: after a failed write nothing later may be saved, or draws would be missing
            record = to_record(state, before is None or before.geometry is not state.geometry)
            self._segments.append(self._index, columns(draws), record | {"environments": self._environments})
