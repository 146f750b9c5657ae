"""Results as tables, and tables as CSV."""

import csv
import io
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from mach3py.chains.records import Record
from mach3py.results.covariance import Covariance
from mach3py.results.levels import level_name
from mach3py.results.odds import Probability, describe_evidence
from mach3py.results.regions import Region
from mach3py.results.weights import Estimate

MOMENTS = "mean", "sd", "median", "mode"
NOTATION = (
    "Brackets hold the Monte Carlo error of the last digits. A wrapping interval runs round the circle. "
    "A mode or a highest-density set is that of the variable in its row."
)


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]


def figure(value: float | None, form: str) -> str:
    return "" if value is None or math.isnan(value) else format(value, form)


def quantity_table(title: str, entries: Record) -> Table:
    levels = list({level: None for entry in entries.values() for level in (*entry["intervals"], *entry["refused"])})
    kinds = sorted(
        {interval.kind.replace("_", " ") for entry in entries.values() for interval in entry["intervals"].values()}
    )
    checks = {"ESS": ("ess", ".0f"), "R-hat": ("r_hat", ".3f")} if all("ess" in e for e in entries.values()) else {}
    priors, rows = ["prior"] * all("prior" in entry for entry in entries.values()), []
    for name, entry in entries.items():
        mean, sd, _, mode = (str(Estimate(entry[key], entry[f"{key}_error"])) for key in MOMENTS)
        cells = [sd, mode, *(str(entry["intervals"].get(level, "chain too short")) for level in levels)]
        cells += [entry[key] for key in priors] + [figure(entry[key], form) for key, form in checks.values()]
        rows.append([name, mean, *(["fixed", *[""] * (len(cells) - 1)] if entry.get("fixed") else cells)])
    intervals = [f"{level} {' or '.join(kinds)}" for level in levels]
    return Table(title, ["", "mean", "sd", "mode", *intervals, *priors, *checks], rows)


def hypothesis_table(hypotheses: Record) -> Table:
    rows = []
    for name, entry in hypotheses.items():
        factor, bound = entry["bayes_factor"], entry["bound"]
        cells = [str(Probability(entry["probability"], entry["error"], bound)), figure(entry["prior"], ".4g"), "", ""]
        if factor:
            odds = Probability(factor, entry["bayes_factor_error"], bound)
            cells[2:] = str(odds), describe_evidence(odds)
        rows.append([name.replace("_", " ") if name.isidentifier() else name, *cells])
    return Table("hypotheses", ["", "probability", "prior", "Bayes factor", "strength"], rows)


def by_group(summary: Record) -> dict[str, Record]:
    groups: dict[str, Record] = {"oscillation": {}}
    for name, entry in summary["parameters"].items():
        groups.setdefault(entry["group"], {})[name] = entry
    return {group: entries for group, entries in groups.items() if entries}


def ordering_tables(summary: Record) -> list[Table]:
    return [quantity_table(f"given the {name} ordering", entries) for name, entries in summary["by_ordering"].items()]


def summary_tables(summary: Record) -> list[Table]:
    tables = [quantity_table(group, entries) for group, entries in by_group(summary).items()]
    tables += ordering_tables(summary)
    return [*tables, hypothesis_table(summary["hypotheses"])] if summary["hypotheses"] else tables


def refusals(summary: Record) -> list[str]:
    """For each level that some quantity lacks, why the first of them does."""
    found: dict[tuple[str, str], str] = {}
    for given, entries in {"": summary["parameters"], **summary["by_ordering"]}.items():
        for entry in sorted(entries.values(), key=lambda entry: entry.get("ess", 0)):
            for level, reason in entry["refused"].items():
                found.setdefault((given, level), f"given the {given} ordering, {reason}" if given else reason)
    return list(found.values())


def closing_lines(summary: Record) -> list[str]:
    """What is said below a summary's tables."""
    return [NOTATION, *summary["notes"], *refusals(summary), *verdict_lines(summary)]


def verdict_lines(overview: Record) -> list[str]:
    found = overview["convergence"]
    figures = f"; least ESS {found['ess']:.0f} ({found['slowest']}), largest R-hat {found['r_hat']:.3f}"
    return [
        f"{overview['file']}: {overview['chains']} × {overview['draws']} draws{figures if found['slowest'] else ''}",
        "converged" if found["converged"] else f"NOT CONVERGED: {'; '.join(found['problems'])}",
    ]


def summary_data(summary: Record) -> Table:
    """Every number of a summary in full, one to a row."""
    rows: list[list[Any]] = []
    for given, entries in {"": summary["parameters"], **summary["by_ordering"]}.items():
        for name, entry in entries.items():
            rows += [
                [name, given, key, entry[key], entry.get(f"{key}_error")]
                for key in (*MOMENTS, "ess", "r_hat")
                if key in entry
            ]
            for level, interval in entry["intervals"].items():
                for piece, errors in zip(interval.pieces, interval.errors, strict=True):
                    ends = zip(("low", "high"), piece, errors, strict=True)
                    rows += [[name, given, f"{level} {interval.kind} {end}", *numbers] for end, *numbers in ends]
    for name, entry in summary["hypotheses"].items():
        limit = f" {entry['bound']} bound" if entry["bound"] else ""
        rows += [
            [name, "", f"probability{limit}", entry["probability"], entry["error"]],
            [name, "", "prior", entry["prior"], None],
            [name, "", f"bayes_factor{limit}", entry["bayes_factor"], entry["bayes_factor_error"]],
        ]
    return Table("summary", ["name", "ordering", "statistic", "value", "error"], rows)


def mixing_table(diagnosis: Record, most: int | None = None) -> Table:
    forms = {
        "ess": ".0f",
        "bulk_ess": ".0f",
        "tail_ess": ".0f",
        "squared_ess": ".0f",
        "r_hat": ".3f",
        "autocorrelation_time": ".1f",
    }
    entries = list(diagnosis["quantities"].items())
    rows = [[name, *(figure(entry[key], form) for key, form in forms.items())] for name, entry in entries[:most]]
    title = "mixing, the worst first" + (f" ({len(rows)} of {len(entries)})" if len(rows) < len(entries) else "")
    return Table(title, ["", "ESS", "bulk", "tail", "squared", "R-hat", "autocorrelation time"], rows)


def build_mode_table(diagnosis: Record, max_rows: int | None = None) -> Table:
    modes = diagnosis["modes"]
    rows = [
        [
            str(index + 1),
            *(f"{value:.5g}" for value in mode["values"].values()),
            f"{mode['mass']:.3g}",
            f"{mode['visit_fraction']:.3g}",
        ]
        for index, mode in enumerate(modes[:max_rows])
    ]
    title = "modes, the heaviest first" + (f" ({len(rows)} of {len(modes)})" if len(rows) < len(modes) else "")
    return Table(title, ["", *modes[0]["values"], "mass", "visit fraction"], rows)


def chain_table(diagnosis: Record) -> Table:
    columns = {key: diagnosis[key] for key in ("acceptance", "divergences") if diagnosis[key]}
    columns |= {f"{name} crossings": counts for name, counts in diagnosis["crossings"].items()}
    rows = [
        [str(i), *(format(x[i], ".2f" if key == "acceptance" else "d") for key, x in columns.items())]
        for i in range(diagnosis["chains"])
    ]
    return Table("chains", ["", *columns], rows)


def matrix_data(found: Covariance, which: str) -> Table:
    return Table(
        which,
        ["", *found.names],
        [[name, *row] for name, row in zip(found.names, getattr(found, which).tolist(), strict=True)],
    )


def matrix_table(found: Covariance, which: str) -> Table:
    rows = zip(found.names, getattr(found, which), getattr(found, f"{which}_error"), strict=True)
    return Table(
        which, ["", *found.names], [[name, *map(str, map(Estimate, row, errors))] for name, row, errors in rows]
    )


def region_table(regions: Sequence[tuple[str, Region]]) -> Table:
    rows = [
        [
            ordering,
            level_name(region.level),
            *map(str, (region.content, region.area, len(region.contours), *region.mode)),
        ]
        for ordering, region in regions
    ]
    peaks = (f"peak in {name}" for name in regions[0][1].names)
    return Table("", ["ordering", "level", "probability", "area", "outlines", *peaks], rows)


def contour_data(regions: Sequence[tuple[str, Region]]) -> Table:
    """The points of the outlines of regions, each with the name of its ordering."""
    rows = [
        [ordering, region.level, number, *point]
        for ordering, region in regions
        for number, line in enumerate(region.contours)
        for point in line.tolist()
    ]
    return Table("contours", ["ordering", "level", "outline", *regions[0][1].names], rows)


def to_csv(table: Table) -> str:
    """Text that a spreadsheet would run as a formula gets a leading quote."""

    def cell(item: Any) -> Any:
        if isinstance(item, str):
            item = item.replace("\r", " ")  # which would begin a row, as the writer does not quote it
            return f"'{item}" if re.match(r"\s*[-+=@]", item) else item
        return "" if item != item else item

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(cell, row) for row in (table.header, *table.rows))
    return text.getvalue()
