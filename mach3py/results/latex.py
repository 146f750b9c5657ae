"""Tables as LaTeX that needs no package, whatever their cells hold."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from mach3py.results.tables import Table

_TEXT = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}", "]": "{]}",
    "*": "{*}", "-": "{-}", '"': r"\texttt{\char34}", "`": r"{\`{}}",
}  # fmt: skip
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
_MATH = {
    **{sign: sign for sign in "<>|"}, "−": "-", "∪": r"\cup", "±": r"\pm", "×": r"\times", "∞": r"\infty",
    "≤": r"\leq", "≥": r"\geq", "→": r"\to", "⊗": r"\otimes", "√": r"\surd", "…": r"\ldots", "µ": r"\mu",
    **{character: f"{{}}^{digit}" for digit, character in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    **{character: f"{{}}_{digit}" for digit, character in enumerate("₀₁₂₃₄₅₆₇₈₉")},
}  # fmt: skip
_ACCENTS = {"\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0308": '"', "\u030a": "r", "\u0327": "c"}


def to_latex(tables: Iterable[Table], notes: Iterable[str] = ()) -> str:
    """One `tabular` each. Notes become comments."""
    lines = [f"% {''.join(c if c.isprintable() else ' ' for c in note)}" for note in notes]
    for title, header, rows in tables:
        lines += ["", rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", r"\hline", _line([title, *header[1:]])]
        lines += [r"\hline", *map(_line, rows), r"\hline", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def _line(cells: Sequence[str]) -> str:
    return " & ".join("".join(map(_character, re.sub(r"-(?=\d|inf)", "−", cell))) for cell in cells) + r" \\"


def _character(character: str) -> str:
    """One that LaTeX's own fonts lack is written as its code."""
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if character in _GREEK:
        name = unicodedata.name(character).split()[-1].lower().replace("lamda", "lambda")
        return f"$\\{name.title() if character.isupper() else name}$"
    if character in _MATH:
        return f"${_MATH[character]}$"
    if character.isspace():
        return " "
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return _TEXT.get(character, character) if " " < character <= "~" else f"(U+{ord(character):04X})"
