"""The exceptions that users meet, and helpers that word them."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class UserError(ValueError):
    """Bad input. The message names the file, key and value, and says what to do."""


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put `place` before the message of any `UserError` raised inside."""
    try:
        yield
    except UserError as error:
        error.args = (f"{place}: {error}",)
        raise


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a name that does not exist, with the nearest one that does."""
    names = list(known)
    by_case = {candidate.lower(): candidate for candidate in names}
    if close := difflib.get_close_matches(name.lower(), by_case, n=1):
        return UserError(f"unknown {kind} '{name}'; did you mean '{by_case[close[0]]}'?")
    return UserError(f"unknown {kind} '{name}'; " + (f"choose from {listing(names)}" if names else "none is defined"))


def listing(items: Iterable[object], most: int = 16) -> str:
    """The first few items, comma-separated."""
    words = [str(item) for item in items]
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "")


class Interrupted(BaseException):
    """A signal has stopped a fit. Its work is saved, and the same call resumes it."""

    def __init__(self, signal: int, outcome: str = "the chains saved") -> None:
        super().__init__(f"stopped by a signal, with {outcome}; run the same fit again to resume")
        self.signal = signal
