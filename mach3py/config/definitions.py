"""Checks how large `derived` quantities and computed columns get when they are written out, before they are."""

from collections.abc import Mapping

from mach3py.config.expressions import check_size, extent, parse
from mach3py.config.limits import MAX_DEFINITIONS
from mach3py.config.spec import Config
from mach3py.errors import UserError


def check_definitions(config: Config) -> None:
    _check(config, config.derived, "derived")
    for title in "samples", "unbinned":
        for name, spec in getattr(config, title).items():
            _check(config, spec.columns, title, name, "columns", others=config.derived)


def _check(config: Config, own: Mapping[str, str], *keys: str, others: Mapping[str, str] | None = None) -> None:
    """A name that is met inside its own definition counts as a column of the file, or is refused later."""
    texts, extents, chains = {**(others or {}), **own}, dict[str, tuple[int, int]](), dict[str, int]()

    def measure(name: str, level: int) -> None:
        if name in texts and name not in extents:
            extents[name], node = (1, 1), parse(texts[name])
            for inner in node.names if level <= MAX_DEFINITIONS else ():
                measure(inner, level + 1)
            chains[name] = 1 + max((chains.get(inner, 0) for inner in node.names), default=0)
            if chains[name] > MAX_DEFINITIONS:
                raise UserError(f"more than the limit of {MAX_DEFINITIONS} names are defined by one another; join some")
            extents[name] = extent(node, lambda inner: extents.get(inner, (1, 1)))
            check_size(*extents[name])

    for name in own:
        with config.at(*keys, name):
            measure(name, 0)
