"""Turns SIGTERM and SIGINT into a request to stop, so that work can be saved first."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def defer_signals(stop: threading.Event) -> Iterator[list[int]]:
    """Set `stop` on SIGTERM or SIGINT in place of their handlers, and yield the list of the signals received."""
    received: list[int] = []

    def handle_signal(number: int, _: Any) -> None:
        received.append(number)
        stop.set()

    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    previous_handlers = {number: signal.signal(number, handle_signal) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
