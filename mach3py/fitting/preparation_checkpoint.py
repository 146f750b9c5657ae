"""Saves the work that precedes a run's chains: the mode search, and the learning of a bias.

The search is deterministic, so it is saved as the results of its calls to the density. A resumed search runs from its
start and takes those results from the file, which costs little and gives the same catalogue, bit for bit.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py
import numpy as np

from mach3py.chains.hdf5_output import new_hdf5
from mach3py.chains.records import Record, read_record, write_record
from mach3py.errors import Interrupted, UserError
from mach3py.files import digest, reading
from mach3py.fitting.checkpoints import environment
from mach3py.fitting.progress import Progress, ProgressMonitor, Report
from mach3py.fitting.signals import defer_signals
from mach3py.packing import Array


class PreparationCheckpoint(ProgressMonitor):
    """The saved work of one model, sampler settings and seed. A file of any other, or a damaged one, is ignored.

    Attributes
    ----------
    seed
        That of the saved work if `header` has only a drawn one, so that the same command resumes it.
    bias_state
        The saved state of the learning of a bias; empty if that had not begun.
    """

    def __init__(self, path: Path, header: Record, is_seed_drawn: bool, interval: float, report: Report) -> None:
        super().__init__(report)
        self._path = path
        self._interval = interval
        self._identity = digest(repr((header["model"], header["sampler"], environment())))
        self._results: dict[str, Array] = {}
        self._received_signals: list[int] = []
        self._saved_at = time.monotonic()
        self.seed: int = header["seed"]
        self.bias_state: Record = {}
        self._get_bias_state: Callable[[], Record] | None = None
        with suppress(UserError), reading(path), h5py.File(path, locking=False) as file:
            record = read_record(file)
            if record["identity"] == self._identity and (is_seed_drawn or record["seed"] == self.seed):
                self._restore(record)

    @contextmanager
    def save_on_interruption(self) -> Iterator[None]:
        """Let SIGTERM and SIGINT stop the body at its next call, and save before any interruption is raised."""
        try:
            with defer_signals(threading.Event()) as self._received_signals:
                yield
            self._check_signals()
        except (Interrupted, KeyboardInterrupt):
            self._save()
            raise

    def run_operation(self, operation: str, argument: Array, compute: Callable[[], Array]) -> Array:
        key = digest(operation, np.ascontiguousarray(argument).ravel().data)
        if key not in self._results:
            self._results[key] = compute()
            self._handle_pause()
        return self._results[key].copy()

    def update_bias_state(self, get_state: Callable[[], Record], progress: Progress) -> None:
        """Pause the learning of a bias. `get_state` is called only if the work is then saved."""
        self._get_bias_state = get_state
        self.report_progress(progress)
        self._handle_pause()

    def _handle_pause(self) -> None:
        self._check_signals()
        self.repeat_progress()
        if time.monotonic() - self._saved_at > self._interval:
            self._save()

    def _check_signals(self) -> None:
        if self._received_signals:
            activity = "the learning of the bias" if self._get_bias_state else "the mode search"
            raise Interrupted(self._received_signals[0], f"{activity} saved")

    def _save(self) -> None:
        record = {
            "identity": self._identity,
            "seed": self.seed,
            "shapes": {key: result.shape for key, result in self._results.items()},
            "results": np.concatenate([np.empty(0), *(result.ravel() for result in self._results.values())]),
            "bias_state": self._get_bias_state() if self._get_bias_state else self.bias_state,
        }
        with new_hdf5(self._path) as (file, _):
            write_record(file, record)
        self._saved_at = time.monotonic()

    def _restore(self, record: Record) -> None:
        self.seed = record["seed"]
        self.bias_state = record["bias_state"]
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in record["shapes"].values()])
        for (key, shape), result in zip(record["shapes"].items(), np.split(record["results"], ends), strict=False):
            self._results[key] = result.reshape(shape)
