"""Saves the figures of a study."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mach3py.errors import unknown
from mach3py.plots import frequentist, scans, spectra  # noqa: F401  (they register their sheets)
from mach3py.plots.gallery import FORMATS
from mach3py.plots.study_sheets import Labels, sheets_of
from mach3py.results.outputs import claim, write_file


def plot_study(
    result: Any, folder: str | Path, *,
    formats: Sequence[str] = ("png", "pdf"), roles: Mapping[str, str] | None = None, everything: bool = False,
    force: bool = False,
) -> list[Path]:  # fmt: skip
    """Save the figures of what `project`, `scan`, `vary`, `predict`, `optimize`, `profile` or `toys` has returned.

    `roles` is `model.parameters.aliases`, which gives oscillation parameters of other names their symbols.
    Of many parameters only those that matter most are drawn, unless `everything` is asked for.
    """
    for name in set(formats) - set(FORMATS):
        raise unknown("format", name, FORMATS)
    sheets = list(sheets_of(result, Labels(roles or {}, everything)))
    for sheet in sheets:
        for suffix in formats:
            claim(Path(folder) / f"{sheet.stem}.{suffix}", force)
    return [
        write_file(Path(folder) / f"{sheet.stem}.{suffix}", content, force)
        for sheet in sheets
        for suffix, content in sheet.render(formats).items()
    ]
