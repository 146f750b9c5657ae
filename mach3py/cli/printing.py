"""Tables and JSON on standard output. Names are printed as text, never as markup."""

import sys
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

from mach3py.results.plain import to_json

MOST_RICH_CELLS = 20_000  # rich takes 70 µs for each, so larger tables are printed plainly


def print_json(result: Any) -> None:
    print(to_json(result))


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """The first column is aligned left, and the rest right. Nothing is cut to fit the terminal."""
    if len(header) * len(rows := list(rows)) > MOST_RICH_CELLS:
        widths = [max(map(len, column)) for column in zip_longest(header, *rows, fillvalue="")]
        lines = (
            [cell.rjust(n) if i else cell.ljust(n) for i, (cell, n) in enumerate(zip(row, widths, strict=False))]
            for row in (header, *rows)
        )
        return print(title, *map("   ".join, lines), sep="\n")
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(title=title or None, box=box.SIMPLE_HEAD, title_justify="left", pad_edge=False)
    for i, name in enumerate(header):
        table.add_column(name, justify="right" if i else "left")
    for row in rows:
        table.add_row(*row)
    Console(file=sys.stdout, width=10_000, markup=False, emoji=False, highlight=False).print(table)
