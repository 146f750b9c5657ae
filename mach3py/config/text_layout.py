"""Finds a text table's separator, header and rows among its title, comments and blank lines."""

import csv
import re
from collections import Counter
from typing import NamedTuple

from mach3py.errors import UserError

SEPARATORS = ";", "\t", ",", " "  # the last stands for any white space
HEAD = 200  # lines that decide the layout

# Whatever is meant as a number, so that a wrong one is refused as such, and is not taken for a name.
_NUMBER = re.compile(r"[-+−]?((\d+([.,]\d*)?|[.,]\d+)([ed][-+−]?\d+)?|inf(inity)?|nan|n/?a)", re.IGNORECASE)
_UNIT_OR_RULE = re.compile(r"[-=+|]*|[\[(].*[\])]|[kMGT]?eV(\^?2|²|/c)?|[ck]?m|rad|deg|%")
_SPREADSHEET_ERROR = re.compile(r"#(DIV/0!|N/A\b|VALUE!|REF!|NUM!|NAME\?)")


class Layout(NamedTuple):
    separator: str
    width: int
    header: list[str] | None
    rows: dict[int, str]  # by line number


def layout_of(lines: list[str]) -> Layout:
    """No line with a number in a column of numbers is passed over, unless a header follows it."""
    content, comments = dict[int, str](), dict[int, str]()
    for number, line in enumerate(lines, 1):
        if "#" in line and (error := _SPREADSHEET_ERROR.search(line)):
            raise UserError(f"line {number} holds the spreadsheet error {error[0]}; mend it")
        if line.strip(' \t\xa0,;"') and not line.startswith("```"):
            (comments if line.lstrip().startswith("#") else content)[number] = line
    if not content:
        return Layout(",", 0, None, {})
    numbers = list(content)[:HEAD]
    separator = max(SEPARATORS, key=lambda mark: _fitness([_cells(content[n], mark) for n in numbers]))
    head = {n: _cells(content[n], separator) for n in numbers}
    place, first = _boundary(head)
    header = head[place] if place else None
    if not header and (above := [n for n in comments if n < first]):  # as numpy's savetxt writes it
        names = _cells(comments[above[-1]].lstrip("# \t"), separator)
        header = names if len(names) == len(head[first]) and not any(_pattern(names)) else None
    rows = {n: line for n, line in content.items() if n >= first and not (n in head and _is_decoration(head[n]))}
    width = len(_trimmed(header)) if header else _commonest([len(_trimmed(head[n])) for n in rows if n in head])
    _check_widths(rows, separator, width)
    return Layout(separator, width, header and header[:width], rows)


def _cells(line: str, separator: str) -> list[str]:
    line = re.sub(r'("[^"]*")|#.*', r"\1", line)
    line = " ".join(line.split()) if separator == " " else line
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((i + 1 for i, cell in enumerate(cells) if cell), default=0)]


def _pattern(cells: list[str]) -> tuple[bool, ...]:
    return tuple(bool(_NUMBER.fullmatch(cell)) for cell in _trimmed(cells))


def _is_decoration(cells: list[str]) -> bool:
    return all(map(_UNIT_OR_RULE.fullmatch, cells))


def _commonest(widths: list[int]) -> int:
    return max(widths[::-1], key=Counter(widths).__getitem__)


def _fitness(rows: list[list[str]]) -> tuple[int, int, bool]:
    """The right separator finds the most numbers in rows of one length, and then the most such rows."""
    width = _commonest([len(row) for row in rows if any(_pattern(row))] or [len(row) for row in rows])
    even = [row for row in rows if len(row) == width]
    return sum(sum(_pattern(row)) for row in even), len(even), width > 1


def _boundary(head: dict[int, list[str]]) -> tuple[int | None, int]:
    """The line of the header, if there is one, and the line from which all are rows."""
    patterns = {n: _pattern(cells) for n, cells in head.items()}
    if not (counts := Counter(pattern for pattern in patterns.values() if any(pattern))):
        return min(head), min(head) + 1
    usual = max(reversed(counts), key=counts.__getitem__)
    clean = next(n for n in head if patterns[n] == usual)
    above = [n for n in head if n < clean and not _is_decoration(head[n])]
    for n in reversed(above):
        indexed = head[n] == ["", *map(str, range(len(head[n]) - 1))]  # as pandas writes an array
        if len(usual) <= len(patterns[n]) <= len(head[clean]) and (indexed or not any(patterns[n])):
            return n, n + 1
    rows = (n for n in above if patterns[n][:1] == (True,) or (len(patterns[n]) == len(usual) and any(patterns[n])))
    return None, next(rows, clean)


def _check_widths(rows: dict[int, str], separator: str, width: int) -> None:
    """A missing value would move the rest of its row into the wrong columns."""
    for number, line in rows.items():
        if len(line.split(separator.strip(" ") or None)) != width or '"' in line or "#" in line:
            cells = _cells(line, separator)
            if not len(_trimmed(cells)) <= width <= len(cells):
                raise UserError(
                    f"line {number} has {len(cells)} value(s), and the table has {width} column(s): {line[:80]!r}; "
                    "give each row all of them, with decimal points, and put # before remarks"
                )
