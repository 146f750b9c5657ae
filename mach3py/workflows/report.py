"""One self-contained HTML page of a run."""

import base64
from collections.abc import Mapping
from pathlib import Path

import jinja2

from mach3py import __version__
from mach3py.plots.gallery import sheets, warning_for
from mach3py.results import tables
from mach3py.results.chain import Chain, open_chain
from mach3py.results.diagnostics import diagnose
from mach3py.results.outputs import claim, write_file
from mach3py.results.summary import summarize

MOST_OPEN = 40  # a longer table is folded away
WORST = 15
SECTIONS = {
    "results": ("posterior", "orderings", "polar", "jarlskog", "region"),
    "wide": ("triangle", "unitarity"),
    "log": ("log",),
    "priors": ("priors",),
    "correlations": ("correlations",),
    "mixing": ("traces", "autocorrelation"),
}


def report(chain: Chain | str | Path, path: str | Path, force: bool = False, drawn: Mapping[str, bytes] = {}) -> Path:
    """Write the page, which needs no other file and no network. `drawn` holds PNGs that `plot` has made, by stem."""
    chain = chain if isinstance(chain, Chain) else open_chain(chain)
    claim(Path(path), force)
    summary, diagnosis, fits, header = summarize(chain), diagnose(chain), {"": chain}, chain.stored.header
    images = [
        (sheet, base64.b64encode(drawn.get(sheet.stem) or sheet.render(["png"], warning_for(fits))["png"]).decode())
        for sheet in sheets(fits)
    ]
    groups = {group: tables.quantity_table(group, entries) for group, entries in tables.by_group(summary).items()}
    facts = {
        "sampler": header["sampler"].get("method"), "seed": header["seed"], "model hash": header["model"],
        "free parameters": len(header["free"]), "report made by": f"mach3py {__version__}",
    }  # fmt: skip
    mixing = [tables.mixing_table(diagnosis, WORST), tables.chain_table(diagnosis)]
    if diagnosis["modes"]:
        mixing.append(tables.build_mode_table(diagnosis, WORST))
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = environment.get_template("report.html").render(
        summary=summary, verdict=tables.verdict_lines(summary), diagnosis=diagnosis, most_open=MOST_OPEN,
        notes=[*summary["notes"], *tables.refusals(summary)], notation=tables.NOTATION,
        facts={key: value for key, value in facts.items() if value is not None},
        hypotheses=tables.hypothesis_table(summary["hypotheses"]),
        oscillation=[groups.pop(group) for group in ("oscillation", "pmns") if group in groups], groups=groups.values(),
        by_ordering=tables.ordering_tables(summary),
        mixing=mixing,
        figures={name: [image for image in images if image[0].kind in kinds] for name, kinds in SECTIONS.items()},
    )  # fmt: skip
    return write_file(Path(path), page, force)
