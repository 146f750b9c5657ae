"""Rates, scans, variations and predictive checks, as tables and lines of text."""

import math

import numpy as np

from mach3py.cli.study_tables import Items, columns, describe
from mach3py.errors import listing
from mach3py.results.tables import Table, figure
from mach3py.studies.predictive import Prediction
from mach3py.studies.predictive_results import PValue
from mach3py.studies.projections import Projections
from mach3py.studies.rates import Rates
from mach3py.studies.scans import Scan, Scans
from mach3py.studies.variations import Variations


def rate_tables(found: dict[str, Rates], stacks: Projections | None) -> Items:
    yield Table("", ["sample", "predicted", "data"], [[n, f"{r.total:.2f}", f"{r.data:.2f}"] for n, r in found.items()])
    for split in "by_mode", "by_channel":
        rows = {name: getattr(sample, split) for name, sample in found.items()}
        labels = list({label: None for row in rows.values() for label in row})
        cells = [[name, *(figure(row.get(key), ".2f") for key in labels)] for name, row in rows.items()]
        yield Table("", [split.replace("_", " "), *labels], cells)
    for name, stack in ((n, s) for n, some in (stacks.samples if stacks else {}).items() for s in some):
        parts = stack.parts | ({} if stack.data is None else {"(data)": stack.data})
        beyond = f"; {stack.outside:.2f} more lie outside" if stack.outside >= 0.005 else ""
        yield columns(f"{name}, up to {stack.edges[-1]:.6g}{beyond}", f"{stack.variable} from", stack.edges[:-1], parts)


@describe.register
def _scans(found: Scans) -> Items:
    first = found.scans[0]
    if len(found.scans) == len(first.axes) == 1:
        ((name, values),) = first.axes.items()
        yield columns("χ²", name, values, {"(total)": first.total, "(penalty)": first.penalty, **first.samples})
    rows = [row for scan in found.scans for row in _scan_rows(scan)]
    header = ["", "from", "to", "least at", "least χ²", "rise", "of the penalty", "most from"]
    yield Table("", header, rows)


def _scan_rows(scan: Scan) -> list[list[str]]:
    with np.errstate(invalid="ignore"):
        rises = {name: np.nan_to_num(np.ptp(part), posinf=np.inf) for name, part in scan.samples.items()}
        strongest = max(rises, key=rises.__getitem__) if any(rise > 1e-9 for rise in rises.values()) else ""
        common = [f"{scan.total.min():.3f}", f"{np.ptp(scan.total):.4g}", f"{np.ptp(scan.penalty):.4g}", strongest]
    places = np.unravel_index(scan.total.argmin(), scan.total.shape)
    return [
        [name, *(f"{x:.5g}" for x in values[[0, -1, int(place)]]), *common]
        for (name, values), place in zip(scan.axes.items(), places, strict=True)
    ]


@describe.register
def _variations(found: Variations) -> Items:
    totals, rows = {sample: spectrum.sum() for sample, spectrum in found.central.items()}, []
    for name, (values, sigmas, spectra) in found.parameters.items():
        for k, (value, sigma) in enumerate(zip(values, sigmas, strict=True)):
            changes = (
                spectra[s][k].sum() / total - 1 if s in spectra and total else None for s, total in totals.items()
            )
            rows.append([name * (k == 0), f"{sigma:+.2g}", f"{value:.5g}", *(figure(x, "+.2%") for x in changes)])
    rows.append(["(events)", "", "", *(f"{total:.2f}" for total in totals.values())])
    yield Table("change of each sample's total", ["", "σ", "value", *totals], rows)


def _p(found: PValue | None) -> list[str]:
    if not found:
        return ["", "", ""]
    return [
        f"{found.data_chi2.mean():.1f}",
        f"{found.replica_chi2.mean():.1f}",
        f"{found.value:.3f} ± {found.error:.3f}",
    ]


@describe.register
def _prediction(found: Prediction) -> Items:
    rows = [
        [
            name,
            f"{s.total.data:.2f}",
            f"{s.total.expected.mean:.2f} ± {s.total.expected.sd:.2f}",
            f"{s.total_p_value:.3f}",
        ]
        for name, s in found.samples.items()
    ]
    rows += [[name, "", "", ""] for name in found.p_values if name not in found.samples]
    rows = [[*row, *_p(found.p_values.get(row[0]))] for row in rows]
    title = ", where ".join([f"{found.kind} predictive, {found.throws} throws", *found.conditions])
    if rows:
        header = ["", "data", "predicted", "P(no fewer)", "χ² of data", "of replicas", "p-value"]
        yield Table(title, header, [*rows, ["(all)", "", "", "", *_p(found.overall)]])
    if found.budget:
        rows = [[name, *(f"{shares[name]:.2%}" for shares in found.budget.values())] for name in found.samples]
        yield Table("error of each total, with one group varying", ["", *found.budget], rows)
    if found.statistics:
        rows = [
            [
                name, f"{s.spread.mean:.5g} ± {s.spread.sd:.3g}",
                *(f"[{low:.5g}, {high:.5g}]" for low, high in s.spread.bands.values()),
                figure(s.observed, ".5g"), figure(s.p_value, ".3f"),
            ]
            for name, s in found.statistics.items()
        ]  # fmt: skip
        levels = next(iter(found.statistics.values())).spread.bands
        yield Table("future data", ["", "predicted", *levels, "observed", "P(no less)"], rows)
    if (c := found.criteria) and not math.isnan(c.waic):
        yield f"WAIC {c.waic:.1f} ± {c.waic_error:.1f}, with {c.waic_parameters:.1f} effective parameters" + (
            f"; optimistic, since ln L varies widely in {c.unreliable_bins} bins" if c.unreliable_bins else ""
        )
    if c:
        yield f"DIC {c.dic:.1f}, with {c.dic_parameters:.1f} effective parameters"
    if found.held:
        yield f"held: {listing(found.held)}"
    if not found.converged:
        yield "NOT CONVERGED: the chain is too short for these numbers; see `diagnose`"
